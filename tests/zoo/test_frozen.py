"""Frozen up to its last layer, every model of the zoo gives the same outputs from its features."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.zoo.animals import ANIMALS
from tfp_cpe.inputs.gathering import as_inputs
from tfp_cpe.networks import frozen_prefix
from tfp_cpe.networks.copying import leaf_layers
from tfp_cpe.networks.features import Extractor

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]


@pytest.mark.parametrize("name", ANIMALS)
def test_the_head_on_the_features_is_the_model(name, monkeypatch):
    monkeypatch.setattr(frozen_prefix, "_LEAST_WORK", 1)
    monkeypatch.setattr(frozen_prefix, "_is_faithful", lambda *_, **__: True)  # It would hide a wrong cut.
    model, x = ANIMALS[name]()
    for layer in leaf_layers(model)[:-1]:
        layer.trainable = False
    examples = as_inputs("x", x, model)
    cut = frozen_prefix.find_cut(model, examples, training=True)
    if cut is None:
        return
    features = Extractor(cut)([tf.identity(weight.value) for weight in model.weights], examples).x
    with keras.StatelessScope():
        expected = model(keras.tree.map_structure(tf.constant, examples.x), training=True)
    with keras.StatelessScope():
        found = cut.head(keras.tree.map_structure(tf.constant, features), training=True)
    tolerance = 3e-3 if name == "mixed_precision" else 1e-4
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)
