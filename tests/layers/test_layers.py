import keras
import numpy as np
import pytest
import tensorflow as tf

import tfp_cpe as cpe
from tests.problems import DATA_A, KL_A, assert_mean, layer_a, model_a, run_python
from tfp_cpe import layers
from tfp_cpe.layers.affine import ESTIMATORS
from tfp_cpe.networks.random_layers import at_means

MODES = {"eager": lambda f: f, "graph": tf.function, "xla": lambda f: tf.function(f, jit_compile=True)}
GEOMETRIES = [
    ("Dense", {"units": 3}, (5, 4)),
    ("Conv1D", {"filters": 3, "kernel_size": 2, "padding": "causal", "dilation_rate": 2}, (7, 2)),
    ("Conv2D", {"filters": 3, "kernel_size": (3, 2), "strides": 2, "padding": "same"}, (6, 5, 2)),
    ("Conv2D", {"filters": 4, "kernel_size": 2, "groups": 2, "use_bias": False}, (4, 4, 4)),
    ("Conv2D", {"filters": 3, "kernel_size": 2, "data_format": "channels_first"}, (2, 4, 5)),
    ("Conv3D", {"filters": 2, "kernel_size": 2}, (3, 3, 3, 2)),
]


def built(layer):
    layer.build((None, 2))
    return layer


@pytest.mark.parametrize(("units", "kl"), [(3, KL_A), (6, 9.817766)])
def test_the_kl_is_summed_over_weights(units, kl):
    assert float(cpe.kl_divergence(built(layer_a(units)))) == pytest.approx(kl, abs=1e-5)


def test_the_kl_covers_the_bias_and_matches_tfp():
    layer = built(layers.VariationalDense(3, bias_initializer="ones", prior=cpe.priors.Normal(0.3)))
    expected = 0
    for name in ("kernel", "bias"):
        posterior, prior = layer.posterior_distribution(name), layer.prior_distribution(name)
        assert posterior.event_shape == prior.event_shape
        expected += posterior.distribution.kl_divergence(prior.distribution).numpy().sum()
    assert float(cpe.kl_divergence(layer)) == pytest.approx(expected, rel=1e-6)


def test_a_shared_layer_counts_its_kl_once():
    layer, inputs = layer_a(), [keras.Input((2,)), keras.Input((2,))]
    model = keras.Model(inputs, layer(inputs[0]) + layer(inputs[1]))
    model.compile(loss=cpe.likelihoods.Categorical())
    x, y = DATA_A
    assert float(cpe.kl_divergence(model)) == pytest.approx(KL_A, abs=1e-5)
    assert model.evaluate([x, x], y, callbacks=[cpe.TemperedELBO(1000)], verbose=0) == pytest.approx(1.103521, abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
def test_means_and_scales_get_the_kls_gradient(mode):
    layer = built(layer_a())

    def gradients():
        with tf.GradientTape() as tape:
            kl = cpe.kl_divergence(layer)
        return tape.gradient(kl, layer.trainable_weights)

    by_mean, by_log_scale = MODES[mode](gradients)()
    np.testing.assert_allclose(by_mean, 1, rtol=1e-6)
    np.testing.assert_allclose(by_log_scale / 0.5, -1.5, rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("estimator", "mode"),
    [
        pytest.param("reparameterization", "eager", marks=pytest.mark.slow),
        *((e, m) for e in ESTIMATORS for m in ("graph", "xla")),
    ],
)
def test_each_call_and_each_layer_has_noise_of_its_own(estimator, mode):
    first, second = built(layer_a(estimator=estimator)), built(layer_a(estimator=estimator))
    call = MODES[mode](lambda: tf.concat([first(tf.ones((1, 2))), second(tf.ones((1, 2)))], axis=0))
    noise = np.array([call() for _ in range(4000)]) - 2
    assert_mean(noise, 0)
    assert_mean(noise**2, 0.5)
    assert_mean(noise[:, 0] * noise[:, 1], 0)
    assert_mean(noise[1:] * noise[:-1], 0)


@pytest.mark.parametrize(("estimator", "covariance"), zip(ESTIMATORS, [0.5, 0, 0], strict=True))
def test_only_reparameterization_shares_noise_across_a_batch(estimator, covariance):
    layer = built(layer_a(estimator=estimator))
    call = tf.function(lambda: layer(tf.ones((2, 2))))
    noise = np.array([call() for _ in range(1000)]) - 2
    assert_mean(noise[:, 0] * noise[:, 1], covariance)


def test_flipout_keeps_the_correlation_between_positions_of_one_example():
    layer = layers.VariationalConv1D(2, 1, initial_scale=1.0, estimator="flipout")
    outputs = layer(np.ones((8, 2, 3), "float32"))
    np.testing.assert_allclose(outputs[:, 0], outputs[:, 1], atol=1e-6)


def test_the_noise_is_the_same_eagerly_and_in_a_graph():
    layer, outputs = built(layer_a()), []
    start = layer.noise_state.numpy()
    for wrap in (MODES["eager"], MODES["graph"]):
        layer.noise_state.assign(start)
        outputs.append(wrap(lambda: layer(tf.ones((1, 2))))())
    np.testing.assert_allclose(outputs[1], outputs[0], atol=1e-5)


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize(("name", "options", "shape"), GEOMETRIES)
def test_outputs_have_the_moments_of_the_keras_twin_under_gaussian_weights(name, options, shape, estimator):
    x = tf.constant(np.random.default_rng(0).normal(size=(1, *shape)), "float32")
    twin = getattr(keras.layers, name)(bias_initializer="glorot_uniform", **options)
    layer = getattr(layers, f"Variational{name}")(initial_scale=0.5, estimator=estimator, **options)
    layer = type(layer).from_config(layer.get_config())
    mean = twin(x).numpy()
    assert layer(x).shape == layer.compute_output_shape(x.shape) == mean.shape
    for variable, weight in zip(layer.trainable_weights[::2], twin.weights, strict=True):
        variable.assign(weight)
    with at_means():
        np.testing.assert_allclose(layer(x), mean, atol=1e-5)

    twin.set_weights([np.full(weight.shape, 0.25) for weight in twin.weights])
    call = tf.function(lambda: layer(x))
    standardised = (np.array([call() for _ in range(500)]) - mean) / np.sqrt(twin(x**2))
    assert_mean(standardised.reshape(500, -1).mean(axis=1), 0)
    assert_mean((standardised**2).reshape(500, -1).mean(axis=1), 1)


@pytest.mark.parametrize("dtype", ["float32", "mixed_float16"])
def test_local_reparameterization_has_finite_gradients_on_zero_inputs(dtype):
    layer, x = built(layer_a(estimator="local_reparameterization", dtype=dtype)), tf.Variable(tf.zeros((4, 2)))
    with tf.GradientTape() as tape:
        outputs = layer(x)
    assert all(np.isfinite(g).all() for g in tape.gradient(outputs, [x, *layer.trainable_weights]))


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_the_kl_stays_in_float32_under_mixed_precision(policy):
    model = keras.Sequential([keras.Input((400,)), layer_a(500, dtype=policy)])
    model.compile(keras.optimizers.SGD(0.0), cpe.likelihoods.Categorical())
    logs = model.fit(np.zeros((4, 400)), np.zeros(4), callbacks=[cpe.TemperedELBO(1)], verbose=0).history
    assert cpe.kl_divergence(model).dtype == tf.float32
    assert logs["kl"] == pytest.approx([163_629], abs=2)
    assert logs["loss"] == pytest.approx([163_629 + np.log(500)], abs=2)


class Subclassed(keras.Model):
    def __init__(self, **options):
        super().__init__()
        self.convolution = layers.VariationalConv1D(4, 2, activation="relu", **options)
        self.dense = layers.VariationalDense(2, prior=cpe.priors.Laplace(), **options)

    def call(self, x):
        return self.dense(keras.ops.max(self.convolution(x), axis=1))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("estimator", "dtype", "xla"),
    [
        pytest.param("reparameterization", "float32", True, marks=pytest.mark.slow),
        pytest.param("flipout", "mixed_bfloat16", True, marks=pytest.mark.slow),
        ("local_reparameterization", "mixed_float16", False),
    ],
)
def test_a_subclassed_model_learns(estimator, dtype, xla):
    y = np.arange(200) % 2
    x = (np.random.default_rng(0).normal(size=(200, 5, 1)) + 4 * y[:, None, None] - 2).astype("float32")
    model, likelihood = Subclassed(estimator=estimator, dtype=dtype), cpe.likelihoods.Categorical()
    model.compile(keras.optimizers.Adam(0.05), likelihood, jit_compile=xla)
    model.fit(x, y, batch_size=50, epochs=15, callbacks=[cpe.TemperedELBO(200)], verbose=0)
    assert model.jit_compile == xla
    assert cpe.metrics.accuracy(cpe.MeanField(model, likelihood).predict(x, num_draws=4).mean, y).value > 0.95


@pytest.mark.parametrize("imports", ["import keras, tfp_cpe", "import tfp_cpe, keras"])
@pytest.mark.slow
def test_a_model_loads_in_a_new_process_with_its_lambda_and_its_noise(tmp_path, imports):
    model = model_a()
    model.fit(*DATA_A, callbacks=[cpe.TemperedELBO(1000, lam=4)], verbose=0)
    model.save(tmp_path / "a.keras")
    code = f"""
        {imports}
        import sys, numpy as np
        model = keras.saving.load_model(sys.argv[1], safe_mode=True)
        print(float(model(np.ones((1, 2)))[0, 0]), model.evaluate(np.zeros((9, 2)), np.zeros(9), verbose=0))
    """
    output, loss = map(float, run_python(code, tmp_path / "a.keras").split())
    assert loss == pytest.approx(1.099840, abs=1e-5)
    assert output == pytest.approx(float(model(np.ones((1, 2)))[0, 0]))


def test_every_layer_survives_a_keras_file(tmp_path):
    options = {"prior": cpe.priors.ScaleMixture([1, 0.1]), "estimator": "flipout", "kernel_constraint": "non_neg"}
    stack = [keras.Input((3, 3, 3, 1)), layers.VariationalConv3D(2, 2, **options), keras.layers.Reshape((4, 2, 2))]
    stack += [layers.VariationalConv2D(2, 2), keras.layers.Reshape((3, 2)), layers.VariationalConv1D(2, 2)]
    model, x = keras.Sequential([*stack, layers.VariationalDense(2)]), np.ones((2, 3, 3, 3, 1))
    model.save(tmp_path / "all.keras")
    loaded = keras.saving.load_model(tmp_path / "all.keras")
    assert loaded.layers[0].get_config() == model.layers[0].get_config()
    assert np.array_equal(loaded(x), model(x))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: layer_a(estimator="flip-out"), "Did you mean 'flipout'"),
        (lambda: layer_a(kernel_regularizer="l2"), "second prior"),
        (lambda: layers.VariationalDense(3, initial_scale=-1), "`initial_scale`"),
        (lambda: layers.VariationalConv2D(3, 2, padding="causal"), "padding"),
        (lambda: layer_a().posterior_distribution(), "no weights yet"),
        (lambda: built(layer_a()).prior_distribution("bias"), "Choose from: kernel"),
    ],
)
def test_bad_arguments_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()
