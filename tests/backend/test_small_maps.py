"""Padding a small map by hand computes what Keras's `same` does."""

import keras
import numpy as np
import pytest

import tfp_cpe as cpe
from tfp_cpe._backend.small_maps import with_small_maps_padded


@pytest.mark.parametrize("options", [{}, {"strides": 2}, {"dilation_rate": 2}])
@pytest.mark.parametrize("size", [3, (4, 2)])
def test_the_outputs_are_those_of_kerass_own_padding(size, options):
    inputs = keras.Input((2, 5, 3))
    hidden = keras.layers.Conv2D(2, size, padding="same", bias_initializer="ones", **options)(inputs)
    model = keras.Model(inputs, hidden + keras.layers.Conv2D(2, 1, padding="same")(hidden))
    x = np.random.default_rng(0).normal(size=(2, 2, 5, 3)).astype("float32")
    expected = np.asarray(model(x))

    copy = with_small_maps_padded(model)
    assert sum(isinstance(layer, keras.layers.ZeroPadding2D) for layer in copy.layers) == 1
    assert np.asarray(copy(x)) == pytest.approx(expected, abs=1e-5)
    variational = cpe.to_variational(model, initial_scale=1e-8)
    assert np.asarray(variational(x)) == pytest.approx(expected, abs=1e-5)
