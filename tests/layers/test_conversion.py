import keras
import numpy as np
import pytest
from keras import layers

import tfp_cpe as cpe
from tests.problems import DATA_B, linear_model
from tfp_cpe.layers import VariationalConv2D, VariationalDense


def at_means(model, x):
    return cpe.MeanField(model, cpe.likelihoods.Gaussian(1.0)).outputs_at_means(x)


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


def test_layers_that_cannot_be_converted_are_named_and_stay_fixed():
    normalization = layers.Normalization(name="scaler")
    normalization.adapt(np.random.default_rng(0).normal(3, 2, size=(9, 4, 2)))
    fixed = [normalization, layers.TimeDistributed(layers.Dense(2), name="wrapped"), layers.LSTM(2, name="memory")]
    fixed.append(layers.Dense(2, name="cold", trainable=False))
    plain = keras.Sequential([keras.Input((4, 2)), *fixed, layers.Dense(1)])
    with pytest.warns(UserWarning, match=r"scaler.*wrapped.*memory.*cold \(Dense, frozen\)"):
        model = cpe.to_variational(plain)
    x = np.ones((2, 4, 2), "float32")
    assert not model.get_layer("cold").trainable_weights
    np.testing.assert_allclose(at_means(model, x), plain(x), atol=1e-6)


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
    class Subclassed(keras.Model):
        pass

    with pytest.raises(ValueError, match="Sequential or functional"):
        cpe.to_variational(Subclassed())
    with pytest.raises(ValueError, match="nothing to make variational"):
        cpe.to_variational(keras.Sequential([keras.Input((2,)), layers.Flatten()]))
