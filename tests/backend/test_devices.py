"""Each branch of the GPU's path, forced on a CPU."""

import gc
import os
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import tfp_cpe as cpe
from tests.problems import BLOBS, DATA_B, linear_model, planned
from tfp_cpe._backend import devices
from tfp_cpe._backend.probability import distributions
from tfp_cpe.cli.main import main
from tfp_cpe.data.own_augmentation import augmentation_of
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.methods.dropout.posterior import DropoutMasks
from tfp_cpe.methods.hmc.sampler import NoUTurnSampler
from tfp_cpe.networks.batch_statistics import BatchStatistics
from tfp_cpe.networks.probing import check_indices
from tfp_cpe.study.fitting.job import Job
from tfp_cpe.study.pools.local import LocalPool, worker_setups
from tfp_cpe.study.pools.pool import OUT_OF_MEMORY, Failure, Workspace
from tfp_cpe.study.pools.remote import RemotePool
from tfp_cpe.training import compiling
from tfp_cpe.training.batches import endless_batches

IMAGES = np.random.default_rng(0).normal(size=(12, 4, 4, 1)).astype("float32"), np.arange(12) % 2
QUICK = {"lams": [1], "epochs": 2, "num_draws": 3, "point_fit": False, "workers": 1, "verbose": False}
GAUSSIAN, CATEGORICAL = cpe.likelihoods.Gaussian(1.0), cpe.likelihoods.Categorical()
has_tf32 = tf.config.experimental.tensor_float_32_execution_enabled
pytestmark = pytest.mark.filterwarnings("ignore:.*converged")


@pytest.fixture(autouse=True)
def _default_choices():
    tf.config.experimental.enable_tensor_float_32_execution(True)  # An earlier test's bare SGLD leaves it off.
    yield
    cpe.configure()


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setattr(devices, "visible_gpus", lambda: [0])
    monkeypatch.setattr(devices, "device_name", lambda: "GPU (forced)")


def on_images(*hidden, dtype=None):
    return keras.Sequential([keras.Input((4, 4, 1)), *hidden, layers.Flatten(), layers.Dense(2, dtype=dtype)])


class Witness(layers.Layer):
    """Records the size of each batch, and whether TF32 was on, when the graph runs."""

    seen = []  # noqa: RUF012

    def __init__(self, **options):
        super().__init__(**options)
        self.supports_jit = False

    def call(self, x):
        if tf.inside_function():
            tf.numpy_function(lambda size: Witness.seen.append((size, has_tf32())), [tf.shape(x)[0]], [])
        return x


@dataclass
class Call:
    function: object
    key = title = "call"
    files = ()

    def run(self, workspace, report):
        return self.function()


@pytest.mark.parametrize(
    ("xla", "has_gpu", "expected"),
    [(None, False, False), (None, True, True), (False, True, False), (True, False, True)],
)
def test_xla_follows_the_device_unless_the_user_chooses(xla, has_gpu, expected, monkeypatch):
    monkeypatch.setattr(devices, "visible_gpus", lambda: [0] * has_gpu)
    cpe.configure(xla=xla)
    assert devices.uses_xla(on_images(layers.Conv2D(2, 3)), IMAGES[0]) == expected


@pytest.mark.parametrize("name", ["sys.platform", "is_deterministic"])
def test_xla_is_off_on_a_macs_gpu_and_for_deterministic_operations(name, gpu, monkeypatch):
    assert devices.allows_xla()
    monkeypatch.setattr(f"{devices.__name__}.{name}", "darwin" if name == "sys.platform" else lambda: True)
    assert not devices.uses_xla(linear_model(2), BLOBS[0])


@pytest.mark.slow
@pytest.mark.parametrize(
    "resizing", [layers.UpSampling2D(interpolation="bicubic"), layers.Resizing(3, 3, antialias=True)]
)
def test_a_model_that_xla_cannot_compile_is_swept_without_it(resizing, gpu):
    model = on_images(layers.Conv2D(2, 1), resizing)
    assert resizing.supports_jit
    assert not devices.uses_xla(model, IMAGES[0])
    study = cpe.sweep(model, IMAGES, (-IMAGES[0], IMAGES[1]), **QUICK)
    assert np.isfinite(study.table["bayes_test"]).all()
    assert study.summary["devices"] == ["GPU (forced)"]


def test_an_operation_between_dense_layers_is_probed_too():
    inputs = keras.Input((4, 4, 1))
    resized = keras.ops.image.resize(layers.Dense(2)(inputs), (3, 3), "bicubic")
    assert not devices.uses_xla(keras.Model(inputs, layers.Dense(2)(resized)), IMAGES[0], pays_on_cpu=True)
    assert devices.uses_xla(on_images(layers.Dense(2)), IMAGES[0], pays_on_cpu=True)


def test_a_likelihood_that_xla_cannot_compile_is_swept_without_it(gpu):
    def normal(outputs):
        scale = tf.numpy_function(np.ones_like, [tf.stop_gradient(outputs)], outputs.dtype)
        return distributions().Normal(outputs, tf.ensure_shape(scale, outputs.shape))

    data, likelihood = (BLOBS[0], BLOBS[0][:, 0]), cpe.likelihoods.FromDistribution(normal)
    study = cpe.sweep(linear_model(2), data, (data[0] + 1, data[1]), likelihood=likelihood, **QUICK)
    assert np.isfinite(study.table["bayes_test"]).all()


class PriorInNumPy(cpe.priors.Prior):
    def distribution(self, dtype="float32"):
        scale = tf.numpy_function(np.ones_like, [tf.zeros((), dtype)], dtype)
        return distributions().Normal(tf.zeros((), dtype), tf.ensure_shape(scale, ()))


@pytest.mark.parametrize("is_variational", [False, True])
def test_a_prior_that_xla_cannot_compile_is_fitted_without_it(is_variational):
    def uses_xla(prior):
        model = cpe.to_variational(linear_model(2), prior=prior) if is_variational else linear_model(2)
        target = cpe.Target(Examples(BLOBS[0].astype("float32"), BLOBS[0][:, :1]), prior, GAUSSIAN, 1.0)
        return compiling.uses_xla(model, target, pays_on_cpu=True)

    class Plain(cpe.priors.Prior):
        def distribution(self, dtype="float32"):
            return distributions().Normal(tf.zeros((), dtype), 1)

    assert (uses_xla(Plain()), uses_xla(PriorInNumPy())) == (True, False)


def test_hmc_keeps_no_variable_that_a_gpu_cannot_hold():
    target = cpe.Target(Examples(BLOBS[0], BLOBS[0][:, :1]), cpe.priors.Normal(), GAUSSIAN, 1.0)
    dtypes = {own.dtype for own in NoUTurnSampler(linear_model(2), target, burn_in=5, thinning=1).variables}
    assert tf.int64 in dtypes
    assert tf.int32 not in dtypes


def test_mc_dropout_has_the_same_draws_on_a_gpu(request):
    model = on_images(layers.Dropout(0.5))
    on_cpu = DropoutMasks(model, CATEGORICAL).predict_draws(IMAGES[0], num_draws=3)
    request.getfixturevalue("gpu")
    np.testing.assert_array_equal(DropoutMasks(model, CATEGORICAL).predict_draws(IMAGES[0], num_draws=3), on_cpu)


def test_batchnorm_statistics_do_not_depend_on_the_batch_size(gpu):
    model, x = keras.Sequential([keras.Input((4, 4, 1)), layers.Flatten(), layers.BatchNormalization()]), IMAGES[0]
    with devices.batches_within(3):
        found = BatchStatistics(model, Examples(*IMAGES))([own.value for own in model.weights])
    np.testing.assert_allclose(found, np.concatenate([x.mean(axis=0), x.var(axis=0)]).ravel(), atol=1e-4)


def test_a_hidden_gpu_comes_back_or_the_error_says_to_restart(monkeypatch):
    visible, has_started = ["card"], False

    def show(gpus, kind):
        if has_started:
            raise RuntimeError
        visible[:] = gpus

    monkeypatch.setattr(tf.config, "list_physical_devices", lambda kind: ["card"])
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: list(visible))
    monkeypatch.setattr(tf.config, "set_visible_devices", show)
    cpe.configure(device="cpu")
    assert not devices.has_gpu()
    has_started = True
    with pytest.raises(cpe.InputError, match=r"started without the GPU.*Restart"):
        cpe.configure()
    has_started = False
    cpe.configure()
    assert devices.has_gpu()


def test_a_run_on_an_executor_names_its_workers_device(capsys):
    with ThreadPoolExecutor(1) as executor:
        cpe.sweep(linear_model(1), DATA_B, DATA_B, method="exact", likelihood=GAUSSIAN, executor=executor)
    assert capsys.readouterr().out.count("The workers' device: CPU.") == 1


@pytest.mark.slow
def test_a_linearised_laplace_in_mixed_precision_predicts_on_a_gpu_as_on_a_cpu(request):
    half = {"dtype": "mixed_bfloat16"}
    model = on_images(layers.Conv2D(2, 1, **half), layers.MaxPooling2D(**half), **half)

    def predicted():
        return cpe.laplace(model, IMAGES, CATEGORICAL).predict(IMAGES[0], num_draws=2).mean

    on_cpu = predicted()
    request.getfixturevalue("gpu")
    np.testing.assert_array_equal(predicted(), on_cpu)


@pytest.mark.slow
def test_cudnn_is_kept_out_of_an_export_and_of_a_tangent(monkeypatch, tmp_path):
    model = keras.Sequential([keras.Input((3, 2)), layers.Bidirectional(layers.LSTM(2)), layers.Dense(1)])
    x = np.ones((4, 3, 2), "float32")
    posterior = cpe.laplace(model, (x, np.ones(4)), GAUSSIAN)
    plain = posterior.replace(linearised=False)
    monkeypatch.setattr(sys.modules["keras.src.backend.tensorflow.rnn"], "_is_gpu_available", lambda: True)
    assert "Cudnn" in str(tf.function(lambda: model(x)).get_concrete_function().graph.as_graph_def())

    assert np.isfinite(posterior.predict(x, num_draws=2).mean).all()
    plain.export(tmp_path / "served", num_draws=2)
    assert b"CudnnRNN" not in (tmp_path / "served" / "saved_model.pb").read_bytes()
    assert model.layers[0].forward_layer.use_cudnn == "auto"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "tf32", "expected"),
    [
        ("mclmc", None, {False}),
        ("mclmc", True, {True}),
        ("mfvi", None, {True, False}),
        ("mfvi", False, {False}),
        ("sgld", None, {False}),
    ],
)
def test_only_training_uses_tf32_unless_the_user_chooses(method, tf32, expected):
    cpe.configure(tf32=tf32)
    Witness.seen.clear()
    model = keras.Sequential([keras.Input((2,)), Witness(), layers.Dense(3)])
    method = ("mclmc", {"chains": 1}) if method == "mclmc" else method
    cpe.sweep(model, BLOBS, (BLOBS[0] + 1, BLOBS[1]), method=method, **QUICK)
    assert {is_on for size, is_on in Witness.seen if size == len(BLOBS[1])} == expected
    assert has_tf32() == (tf32 is not False)


def fit_by_sgld(model, callbacks):
    """Whether TF32 was on, in each step."""
    Witness.seen.clear()
    model.fit(*BLOBS, batch_size=50, callbacks=callbacks, verbose=0)
    return {is_on for _, is_on in Witness.seen}


def sgld_model():
    model = keras.Sequential([keras.Input((2,)), Witness(), layers.Dense(3)])
    model.compile(cpe.SGLD(0.01, num_data=len(BLOBS[1])), CATEGORICAL)
    return model


@pytest.mark.slow
@pytest.mark.parametrize("collects", [False, True])
@pytest.mark.parametrize(("tf32", "expected"), [(None, {False}), (True, {True})])
def test_sgld_in_a_stock_fit_uses_no_tf32_unless_the_user_chooses(collects, tf32, expected):
    cpe.configure(tf32=tf32)
    model = sgld_model()
    assert fit_by_sgld(model, [cpe.CollectDraws()] if collects else []) == expected
    assert fit_by_sgld(model, []) == expected  # A second fit traces nothing.


def test_a_chain_with_a_collector_leaves_tf32_to_other_models_even_if_it_is_interrupted():
    def interrupt(batch, logs):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit_by_sgld(sgld_model(), [cpe.CollectDraws(), keras.callbacks.LambdaCallback(on_train_batch_end=interrupt)])
    assert has_tf32()


@pytest.mark.slow
def test_a_lower_batch_size_bounds_evaluation_batchnorm_and_curvature(gpu):
    Witness.seen.clear()
    model = keras.Sequential([keras.Input((2,)), Witness(), layers.BatchNormalization(), layers.Dense(3)])
    cpe.sweep(model, BLOBS, (BLOBS[0] + 1, BLOBS[1]), method="laplace-kfac", batch_size=10, **QUICK)
    assert max(size for size, _ in Witness.seen) == 10


@pytest.mark.parametrize("index", [5, -6])
def test_a_bad_index_is_refused_where_the_lookup_raises_nothing(index, monkeypatch):
    model = keras.Sequential([keras.Input((1,), dtype="int32"), layers.Embedding(5, 2), layers.Flatten()])
    monkeypatch.setattr(layers.Embedding, "call", lambda self, inputs: tf.zeros((*inputs.shape, 2)))
    check_indices("train", model, Examples(np.array([[0], [4]])))
    with pytest.raises(cpe.InputError, match="index that an Embedding layer lacks"):
        check_indices("train", model, Examples(np.array([[0], [index]])))


@pytest.mark.slow
def test_a_full_card_fails_one_fit_and_other_internal_errors_surface(tmp_path):
    (setting,) = planned(linear_model(2, 3), BLOBS, BLOBS)

    def failing(message, kind=tf.errors.InternalError):
        class Failing(cpe.Method):
            def fit(self, *_):
                raise kind(None, None, message)

        return Job([replace(setting.whole, method=Failing())]).run(Workspace(tmp_path), print)

    assert failing("Failed copying input tensor: Dst tensor is not initialized.") == Failure(OUT_OF_MEMORY)
    assert failing("No algorithm worked! CUDNN_STATUS_ALLOC_FAILED", tf.errors.NotFoundError) == Failure(OUT_OF_MEMORY)
    with pytest.raises(tf.errors.InternalError):
        failing("libdevice not found")


def test_a_fits_copy_of_large_data_is_freed_when_it_ends():
    x = np.zeros((4200, 1000), "float32")
    gc.disable()
    try:
        cpe.sweep(linear_model(1000), (x, x[:, 0]), (x[:9] + 1, x[:9, 0]), likelihood=GAUSSIAN, **QUICK)
        assert not [own for own in gc.get_objects() if type(own).__name__ == "EagerTensor" and own.shape == x.shape]
    finally:
        gc.enable()


@pytest.mark.parametrize("augment", ["standard", lambda x: x + tf.random.normal(tf.shape(x))])
def test_a_gpu_gets_the_same_augmented_batches(augment, request):
    train = Examples(*IMAGES)
    target = cpe.Target(
        train, cpe.priors.Normal(), CATEGORICAL, 1.0, augmented=(train, augmentation_of(augment, train))
    )

    def batches():
        return [x.numpy() for x, _ in endless_batches(target, 4, 0).take(300)]

    serial = batches()
    request.getfixturevalue("gpu")
    np.testing.assert_array_equal(batches(), serial)


def test_the_choices_reach_a_local_worker_and_an_executor(tmp_path, monkeypatch):
    cpe.configure(xla=False, tf32=False)
    task = Call(lambda: (devices.allows_xla(), tf.config.experimental.tensor_float_32_execution_enabled()))

    class Forgetful(ThreadPoolExecutor):
        def submit(self, *call):
            cpe.configure()
            return super().submit(*call)

    with Forgetful(1) as executor:
        for pool in LocalPool(worker_setups(1, [])), RemotePool(executor, Examples):
            assert list(pool.run({0: task}, Workspace(tmp_path), print)) == [(0, (False, False))]
            pool.close()


def test_a_run_names_its_device_and_refuses_a_cpu_if_told_to(tmp_path, capsys):
    np.savez(tmp_path / "data.npz", x=BLOBS[0], y=BLOBS[0] @ [1.0, 2.0] + BLOBS[1])
    flags = "--model linear --method exact --noise-scale 1 --lambda 1 --no-point-fit"
    command = f"sweep --data {tmp_path}/data.npz {flags} --out {tmp_path}/run".split()
    assert main([*command, "--device", "gpu"]) == 2
    assert "[gpu]" in capsys.readouterr().err
    assert main([*command, "--no-xla"]) == 0
    assert "Device: CPU." in capsys.readouterr().out
    assert cpe.Study(tmp_path / "run").summary["devices"] == ["CPU"]


@pytest.mark.parametrize(("device", "expected"), [("auto", True), ("cpu", False)])
def test_a_gpu_that_tensorflow_did_not_find_is_mentioned(device, expected, tmp_path, monkeypatch):
    (program := tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: Tesla T4'\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    cpe.configure(device=device)
    with warnings.catch_warnings(record=True, action="always") as caught:
        cpe.sweep(linear_model(1), DATA_B, DATA_B, method="exact", likelihood=GAUSSIAN, verbose=False)
    assert any("GPU that TensorFlow can't use" in str(own.message) for own in caught) == expected
