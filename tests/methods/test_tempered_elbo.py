import json

import keras
import numpy as np
import pytest

import tfp_cpe as cpe
from tests.problems import DATA_A, KL_A, NLL_A, layer_a, model_a, run_python


def fit(model, lam=1.0, callbacks=(), **options):
    return model.fit(*DATA_A, callbacks=[cpe.TemperedELBO(1000, lam), *callbacks], verbose=0, **options).history


@pytest.mark.parametrize("batch_size", [1, 32, 1000])
@pytest.mark.parametrize(("lam", "loss"), [(1, 1.103521), (4, 1.099840)])
def test_the_kl_is_scaled_by_lambda_and_n_whatever_the_batch(batch_size, lam, loss):
    assert fit(model_a(), lam, batch_size=batch_size)["loss"] == pytest.approx([loss], abs=2e-5)


@pytest.mark.slow
@pytest.mark.parametrize("xla", [False, True])
def test_n_is_never_guessed(xla):
    model = model_a(jit_compile=xla)
    with pytest.raises(ValueError, match="TemperedELBO"):
        model.fit(*DATA_A, verbose=0)
    assert fit(model)["loss"] == pytest.approx([1.103521], abs=1e-5)


def test_layers_that_the_first_batch_builds_are_tempered_too():
    class Late(keras.Model):
        def build(self, input_shape):
            self.layer = layer_a()

        def call(self, x):
            return self.layer(x)

    for model in (Late(), keras.Sequential([layer_a()])):
        model.compile(keras.optimizers.SGD(0.0), cpe.likelihoods.Categorical())
        assert fit(model, lam=4)["loss"] == pytest.approx([1.099840], abs=1e-5)


@pytest.mark.slow
def test_nll_and_kl_are_logged_apart():
    logs = fit(model_a(), lam=2, validation_data=DATA_A)
    expected = {"nll": NLL_A, "val_nll": NLL_A, "kl": KL_A, "lam": 2, "loss": NLL_A + KL_A / 2000}
    assert {key: logs[key][0] for key in expected} == pytest.approx(expected, abs=1e-5)
    assert "val_nll" not in fit(model_a())


@pytest.mark.slow
def test_the_nll_is_exact_while_the_kl_moves_and_batches_are_uneven():
    logs = fit(model_a(rate=0.01), lam=0.001, batch_size=300, epochs=2, validation_data=DATA_A)
    assert logs["kl"][1] < logs["kl"][0] < KL_A
    assert logs["nll"] + logs["val_nll"] == pytest.approx([NLL_A] * 4, abs=1e-6)


def test_training_and_validation_do_not_mix():
    model = keras.Sequential([keras.Input((2,)), layer_a(1)])
    model.compile(keras.optimizers.SGD(0.0), "mse")
    x = np.zeros((4, 2))
    options = {"validation_data": (x, np.full(4, 3.0)), "validation_freq": 2, "epochs": 3, "verbose": 0}
    logs = model.fit(x, np.ones(4), callbacks=[cpe.TemperedELBO(4)], **options).history
    assert (logs["nll"], logs["val_nll"]) == ([1, 1, 1], [9])


def test_lambda_changes_during_fit_and_between_fits_without_a_new_trace():
    traces = []
    model = keras.Sequential([keras.Input((2,)), layer_a(activation=lambda x: traces.append(1) or x)])
    model.compile(keras.optimizers.SGD(0.0), cpe.likelihoods.Categorical())
    fit(model, batch_size=500)
    traces.clear()
    logs = fit(model, lam=lambda epoch: [1, 4][epoch], epochs=2, batch_size=500)
    assert logs["loss"] == pytest.approx([1.103521, 1.099840], abs=1e-5)
    assert logs["lam"] == [1, 4]
    assert not traces


@pytest.mark.slow
def test_later_callbacks_can_monitor_val_nll():
    stop = keras.callbacks.EarlyStopping("val_nll", mode="min", patience=1, restore_best_weights=True)
    assert len(fit(model_a(), callbacks=[stop], validation_data=DATA_A, epochs=9)["loss"]) == 2


@pytest.mark.slow
def test_the_result_does_not_depend_on_the_replicas():
    code = """
        import json, tensorflow as tf
        (cpu,) = tf.config.list_physical_devices("CPU")
        tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
        from tests.problems import DATA_A, cpe, model_a
        results = []
        for devices in (["CPU:0"], ["CPU:0", "CPU:1"]):
            with tf.distribute.MirroredStrategy(devices).scope():
                model = model_a(rate=1.0)
            logs = model.fit(*DATA_A, batch_size=1000, callbacks=[cpe.TemperedELBO(1000)], verbose=0).history
            results.append([*model.trainable_weights[0].numpy().ravel().tolist(), *logs["nll"], *logs["loss"]])
        print(json.dumps(results))
    """
    for result in json.loads(run_python(code)):
        assert result == pytest.approx([0.999] * 6 + [NLL_A, 1.103521], abs=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cpe.TemperedELBO(0), "`num_data`"),
        (lambda: cpe.TemperedELBO(10, lam=0), "`lam` must be a finite number above 0"),
        (lambda: cpe.TemperedELBO(10, lam=float("nan")), "`lam`"),
        (lambda: fit(model_a(), lam=lambda epoch: epoch), r"`lam\(0\)`"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_plain_model_and_a_summed_loss_are_refused():
    plain, summed = cpe.models.linear((2,), 3), model_a()
    plain.compile(loss=cpe.likelihoods.Categorical())
    summed.compile(loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True, reduction="sum"))
    for model, message in ((plain, "to_variational"), (summed, "rescale λ")):
        with pytest.raises(ValueError, match=message):
            fit(model)
