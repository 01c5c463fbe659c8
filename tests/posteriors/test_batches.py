"""How examples and draws are batched changes no prediction."""

import keras
import numpy as np
import pytest

import tfp_cpe as cpe


class Picky(keras.Layer):
    def call(self, x):
        assert x.shape[0] != 1, "oneDNN may convolve a lone image a hundred times as slowly."
        return x


def test_no_image_goes_through_a_network_alone():
    layers = [keras.Input((4, 4, 1)), Picky(), cpe.layers.VariationalConv2D(2, 3), keras.layers.Flatten()]
    posterior = cpe.MeanField(keras.Sequential(layers), cpe.likelihoods.Categorical())
    x = np.random.default_rng(0).normal(size=(3, 4, 4, 1))
    alone = posterior.predict(x[2:], num_draws=2).mean
    drawn_alone = posterior.draw(0)(x[2:])
    assert alone == pytest.approx(posterior.predict(x, num_draws=2).mean[2:], abs=1e-6)
    assert drawn_alone == pytest.approx(posterior.draw(0)(x)[2:], abs=1e-6)


def test_a_wrapped_dense_layer_takes_all_draws_at_once_and_gives_what_each_does():
    model = cpe.to_variational(cpe.models.tabular((3,), 1), initial_scale=0.2)
    assert any(type(layer) is cpe.layers.Variational for layer in model.layers)
    posterior = cpe.MeanField(model, cpe.likelihoods.Gaussian(1.0))
    x = np.random.default_rng(0).normal(size=(5, 3))
    in_turn = np.array([posterior.draw(index)(x) for index in range(4)])
    assert posterior.predict_draws(x, num_draws=4) == pytest.approx(in_turn, abs=1e-5)
    assert posterior._stack is not None
