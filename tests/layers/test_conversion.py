import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import tfp_cpe as cpe
from tests.problems import DATA_B, Network, assert_covariance, linear_model
from tfp_cpe.layers import VariationalConv2D, VariationalDense
from tfp_cpe.layers.weight import gaussian_weights
from tfp_cpe.networks.model_files import load_model


class Block(layers.Layer):
    def build(self, shape):
        self.dense, self.norm = layers.Dense(2), layers.LayerNormalization(name="norm")

    def call(self, x):
        return self.norm(self.dense(x))


def at_means(model, x):
    return cpe.MeanField(model, cpe.likelihoods.Gaussian(1.0)).outputs_at_means(x)


@pytest.mark.slow
def test_conversion_keeps_the_function_and_leaves_the_original_alone():
    rng = np.random.default_rng(0)
    x, y = rng.normal(1, 2, size=(32, 6, 6, 1)).astype("float32"), rng.normal(size=(32, 2))
    stack = [layers.Conv2D(3, 3), layers.BatchNormalization(name="norm"), layers.Flatten(), layers.Dense(2, "tanh")]
    plain = keras.Sequential([keras.Input((6, 6, 1)), *stack])
    plain.compile("adam", lambda y, outputs: (y - outputs) ** 2)
    plain.fit(x, y, epochs=5, verbose=0)
    weights = plain.get_weights()

    with pytest.warns(UserWarning, match=r"point weights.*norm \(BatchNormalization\)"):
        model = cpe.to_variational(plain, prior=cpe.priors.Normal(0.5), estimator="flipout")
    assert isinstance(model.layers[0], VariationalConv2D)
    assert (model.layers[-1].prior, model.layers[-1].estimator) == (cpe.priors.Normal(0.5), "flipout")
    np.testing.assert_allclose(at_means(model, x), plain(x), atol=1e-6)

    model.compile("adam", cpe.likelihoods.Gaussian(1.0))
    model.fit(x, y, callbacks=[cpe.TemperedELBO(32)], verbose=0)
    assert all(map(np.array_equal, plain.get_weights(), weights))


@pytest.mark.filterwarnings("error::UserWarning")
def test_shared_and_nested_layers_and_custom_parts_convert():
    def cube(x):
        return x**3

    shared, inputs = layers.Dense(2, activation=cube), {name: keras.Input((2,), name=name) for name in "ab"}
    nested = keras.Sequential([layers.Lambda(lambda x: x + 1), layers.Dense(1)])
    plain = keras.Model(inputs, nested(shared(inputs["a"]) * 2 + shared(inputs["b"])))
    model, x = cpe.to_variational(plain), {"a": np.ones((3, 2)), "b": np.eye(3, 2)}
    assert len(model.trainable_weights) == 2 * len(plain.trainable_weights)
    np.testing.assert_allclose(at_means(model, x), plain(x), rtol=1e-5)


def test_layers_that_keep_point_weights_are_named_at_any_depth():
    normalization = layers.Normalization(name="scaler")
    normalization.adapt(np.random.default_rng(0).normal(3, 2, size=(9, 4, 2)))
    stack = [normalization, Block(), layers.Dense(2, name="cold", trainable=False), layers.Dense(1, name="head")]
    plain = keras.Sequential([keras.Input((4, 2)), *stack])
    with pytest.warns(UserWarning, match=r"draw: cold \(Dense, frozen\), scaler \(\w+\), norm \(\w+\)\.$"):
        model = cpe.to_variational(plain)
    x = np.ones((2, 4, 2), "float32")
    assert not model.get_layer("cold").trainable_weights
    np.testing.assert_allclose(at_means(model, x), plain(x), atol=1e-6)


def transformer():
    tokens = keras.Input((6,), dtype="int32")
    x = layers.Embedding(9, 4, mask_zero=True)(tokens)
    x = x + layers.MultiHeadAttention(2, 3, dropout=0.1)(query=x, value=x, use_causal_mask=True)
    x = layers.EinsumDense("abc,cd->abd", (None, 4), bias_axes="d")(x)
    x = layers.Bidirectional(layers.GRU(2, return_sequences=True))(layers.TimeDistributed(layers.Dense(3))(x))
    return keras.Model(tokens, layers.GlobalAveragePooling1D()(x)), np.arange(30).reshape(5, 6) % 9


def convolutions():
    stack = [layers.DepthwiseConv2D(3), layers.SeparableConv2D(2, 2), layers.Conv2DTranspose(1, 2, strides=2)]
    return keras.Sequential([keras.Input((5, 5, 2)), *stack, layers.Flatten()]), np.ones((5, 5, 5, 2), "float32")


def subclassed():
    model, x = Network(), np.ones((5, 2), "float32")
    model(x)
    return model, x


@pytest.mark.filterwarnings("ignore:The prior replaces")
@pytest.mark.parametrize("make", [transformer, convolutions, subclassed])
@pytest.mark.slow
def test_any_model_converts_trains_saves_and_converts_back(make, tmp_path):
    plain, x = make()
    model, y = cpe.to_variational(plain, prior=cpe.priors.Normal(), initial_scale=0.5), np.zeros(plain(x).shape)
    np.testing.assert_allclose(at_means(model, x), plain(x), atol=1e-6)
    np.testing.assert_allclose(cpe.to_plain(model)(x), plain(x), atol=1e-6)
    assert not np.allclose(model(x), model(x))
    means = np.concatenate([np.ravel(weight) for weight in plain.weights])
    assert float(cpe.kl_divergence(model)) == pytest.approx(np.sum((0.25 + means**2 - 1) / 2 + np.log(2)), rel=1e-5)

    log_scales = [gaussian.log_scale for gaussian in gaussian_weights(model)]
    model.compile("adam", cpe.likelihoods.Gaussian(1.0))
    model.fit(x, y, callbacks=[cpe.TemperedELBO(5)], verbose=0)
    assert all((np.abs(log_scale - np.log(0.5)) > 1e-4).any() for log_scale in log_scales)
    model.save(tmp_path / "model.keras")
    loaded = load_model(tmp_path / "model.keras", {"Network": Network})
    np.testing.assert_allclose(loaded(x), model(x), atol=1e-6)


@pytest.mark.slow
def test_a_wrapped_layer_has_the_moments_of_its_weights_and_one_draw_for_all_steps():
    inner = layers.TimeDistributed(layers.Dense(1, use_bias=False, kernel_initializer="ones"))
    call = tf.function(cpe.layers.Variational(inner, initial_scale=0.5))
    outputs = np.array([call(tf.ones((1, 3, 2)))[0, :, 0] for _ in range(1000)])
    assert np.ptp(outputs, axis=1).max() < 1e-6
    assert_covariance(outputs[:, :1], [2], [[0.5]])


def test_the_calls_of_a_shared_layer_share_their_draw():
    x, shared = keras.Input((2,)), layers.Dense(3)
    model = cpe.to_variational(keras.Model(x, layers.Concatenate()([shared(x), shared(x)])), initial_scale=1.0)
    first, second = (model.predict_on_batch(np.ones((1, 2))).reshape(2, 3) for _ in range(2))
    assert np.array_equal(*first)
    assert np.array_equal(*second)
    assert not np.allclose(first, second)


def test_batch_norm_inside_a_wrapper_goes_on_updating():
    norm = layers.BatchNormalization(momentum=0.0)
    cpe.layers.Variational(keras.Sequential([norm, layers.Dense(1)]))(np.array([[1.0], [5.0]]), training=True)
    assert norm.moving_mean.numpy() == 3


@pytest.mark.parametrize("layer", [lambda: layers.Dense(2), lambda: layers.EinsumDense("ab,bc->ac", 2)])
def test_a_prior_centred_on_the_given_weights_stays_there(layer):
    plain = keras.Sequential([keras.Input((3,)), layer()])
    with pytest.warns(UserWarning, match="used twice"):
        model = cpe.to_variational(plain, prior=cpe.priors.Normal(0.5), initial_scale=0.5, centre_prior=True)
    assert float(cpe.kl_divergence(model)) == pytest.approx(0, abs=1e-5)
    gaussian = gaussian_weights(model)[0]
    gaussian.mean.assign_add(np.ones((3, 2)))
    assert float(cpe.kl_divergence(model)) == pytest.approx(6 / 2 / 0.25, rel=1e-5)
    assert float(gaussian.prior_distribution().log_prob(plain.weights[0].numpy())) == pytest.approx(-1.354748)


@pytest.mark.parametrize(("only", "left"), [("last", "a.*b"), (["body"], "c"), ("b", "a.*c")])
def test_only_chosen_layers_convert(only, left):
    body = keras.Sequential([layers.Dense(2, name="a"), layers.Dense(2, name="b")], name="body")
    plain = keras.Sequential([keras.Input((2,)), body, layers.Dense(2, name="c"), layers.ReLU()])
    with pytest.warns(UserWarning, match=rf"draw: {left} \(Dense\)\.$"):
        cpe.to_variational(plain, only=only)


def test_an_inherited_regularizer_is_no_second_prior():
    with pytest.warns(UserWarning, match="replaces the weight regularizers"):
        model = cpe.to_variational(linear_model(1, kernel_regularizer=keras.regularizers.L2(10.0)))
    model.compile(loss=cpe.likelihoods.Gaussian(1.0))
    model.evaluate(*DATA_B, callbacks=[cpe.TemperedELBO(2)], verbose=0)
    assert float(sum(model.losses)) == pytest.approx(float(cpe.kl_divergence(model)) / 2)


def test_a_model_without_an_input_converts():
    model = cpe.to_variational(keras.Sequential([layers.Dense(2)]))
    assert isinstance(model.layers[0], VariationalDense)
    assert model(np.ones((1, 3))).shape == (1, 2)


def test_models_that_cannot_convert_are_refused():
    x, dense = keras.Input((2, 2)), layers.Dense(2)
    with pytest.raises(ValueError, match="would untie them"):
        cpe.to_variational(keras.Model(x, layers.TimeDistributed(dense)(dense(x))))
    with pytest.raises(ValueError, match="Call it on a batch first"):
        cpe.to_variational(Network())
    with pytest.raises(ValueError, match="Unknown layer 'head'"):
        cpe.to_variational(linear_model(1), only="head")
    with pytest.raises(ValueError, match="nothing to make variational"):
        cpe.to_variational(keras.Sequential([keras.Input((2,)), layers.Flatten()]))


def test_a_layer_that_rewrites_its_weights_is_refused():
    with pytest.raises(ValueError, match="rewrites its own weights"):
        cpe.layers.Variational(layers.SpectralNormalization(layers.Dense(2)))(np.ones((1, 2)), training=True)


@pytest.mark.parametrize("steps", [("backbone", "head"), ("head", "backbone"), ("head", None)])
def test_converting_in_two_steps_leaves_each_part_its_own_prior(steps, tmp_path):
    backbone = keras.Sequential([keras.Input((2,)), keras.layers.Dense(3)], name="backbone")
    model = keras.Sequential([keras.Input((2,)), backbone, keras.layers.Dense(1, name="head")])
    scales = {"backbone": 0.1, None: 0.1, "head": 2.0}
    for step in steps:
        model = cpe.to_variational(model, only=step and [step], prior=cpe.priors.Normal(scales[step]))
    model.save(tmp_path / "model.keras")
    for version in (model, keras.saving.load_model(tmp_path / "model.keras")):
        assert [gaussian.prior.scale for gaussian in gaussian_weights(version)] == [0.1, 0.1, 2, 2]

    changed = cpe.to_variational(model, only=["head"], prior=cpe.priors.Normal(5.0))
    assert [gaussian.prior.scale for gaussian in gaussian_weights(changed)] == [0.1, 0.1, 5, 5]


def test_many_layers_with_point_weights_are_counted_and_the_unexpected_ones_come_first():
    norms = [layers.LayerNormalization() for _ in range(7)]
    plain = keras.Sequential(
        [keras.Input((2,)), layers.Dense(2), *norms, layers.Dense(2, name="last", trainable=False)]
    )
    with pytest.warns(UserWarning, match=r"draw: last \(Dense, frozen\).* 3 more"):
        cpe.to_variational(plain)
