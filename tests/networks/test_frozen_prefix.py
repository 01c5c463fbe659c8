"""Where a network is cut, and that its two parts are the network."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import tfp_cpe as cpe
from tests import frozen_models as frozen
from tests.frozen_models import COLUMNS, IMAGES, TOKENS, backbone, stacked
from tfp_cpe._backend.keras_internals import outer_mode_wins
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.networks.frozen_prefix import find_cut


def cut_of(model, x=IMAGES, training=True):
    return find_cut(model, Examples(x), training=training)


def head_layers(cut):
    return [step.operation.name for step in cut.head.program.steps if isinstance(step.operation, keras.Layer)]


@pytest.mark.parametrize(
    ("make", "x", "feature_shapes"),
    [
        (stacked, IMAGES, [(16,)]),
        (frozen.with_skip_connection, IMAGES, [(12, 12, 32)]),
        (frozen.with_two_inputs, {"image": IMAGES, "columns": COLUMNS}, [(2,), (16,)]),
        (frozen.with_shared_layer, IMAGES, [(16,)]),
        (frozen.with_shared_backbone, IMAGES, [(16,)]),
        (frozen.partly_frozen, IMAGES, [(12, 12, 12)]),
        (lambda: frozen.with_mask(pooled=True), TOKENS, [(128,)]),
    ],
)
def test_the_parts_are_the_model_and_list_its_weights_in_order(make, x, feature_shapes):
    model = make()
    config = model.get_config()
    cut = cut_of(model, x)
    features = cut.prefix(x)
    assert [tuple(feature.shape[1:]) for feature in keras.tree.flatten(features)] == feature_shapes
    np.testing.assert_array_equal(cut.head(features), model(x))
    assert list(map(id, cut.head.weights)) == list(map(id, model.weights))
    assert list(map(id, cut.head.trainable_weights)) == list(map(id, model.trainable_weights))
    assert model.get_config() == config


def test_the_head_keeps_the_weights_of_a_layer_that_both_parts_call():
    model = frozen.with_shared_layer()
    cut = cut_of(model)
    still_read = set(cut.prefix_positions) - cut.idle_positions
    assert {id(model.weights[position]) for position in still_read} == set(map(id, model.get_layer("shared").weights))


class RarelyDropped(keras.Layer):
    def call(self, inputs, training=False):
        return inputs * tf.cast(tf.random.uniform(()) > 1e-6, inputs.dtype) if training else inputs


class ClippedInTraining(keras.Layer):
    def call(self, inputs, training=False):
        return tf.minimum(inputs, 1e6) if training else inputs


@pytest.mark.parametrize(
    "make",
    [
        lambda: layers.Dropout(0.3),
        layers.RandomFlip,
        lambda: layers.GaussianNoise(1e-9),
        RarelyDropped,
        ClippedInTraining,
    ],
)
def test_a_layer_that_acts_in_training_ends_the_prefix_only_there(make):
    layer = make()
    model = stacked(base=backbone(layer))
    assert head_layers(cut_of(model)) == [layer.name, "top", "pooling", "features", "last"]
    assert head_layers(cut_of(model, training=False)) == ["last"]


def test_dropout_in_a_backbone_that_is_called_as_in_inference_is_in_the_prefix():
    inputs = keras.Input(frozen.SHAPE)
    features = backbone(layers.Dropout(0.3, name="dropout"))(inputs, training=False)
    model = keras.Model(inputs, layers.Dense(3, name="last")(features))
    assert head_layers(cut_of(model))[0] == ("dropout" if outer_mode_wins() else "last")


@pytest.mark.parametrize(
    "make",
    [
        lambda: layers.BatchNormalization(center=False, scale=False),
        lambda: layers.Lambda(lambda batch: batch - tf.reduce_mean(batch, axis=0), output_shape=(16,)),
        lambda: layers.ActivityRegularization(l2=0.1),
        lambda: cpe.layers.VariationalDense(4, trainable=False),
    ],
)
def test_a_layer_with_statistics_losses_or_draws_stays_in_the_head(make):
    layer = make()
    assert head_layers(cut_of(stacked(layer))) == [layer.name, "last"]


def test_there_is_no_cut_where_it_would_be_wrong_or_would_not_pay():
    assert cut_of(frozen.with_mask(pooled=False), TOKENS) is None
    assert cut_of(backbone()) is None
    assert (
        cut_of(keras.Sequential([keras.Input(frozen.SHAPE), layers.Conv2D(3, 1), backbone(), layers.Dense(3)])) is None
    )
    small = cpe.models.mlp((2,), 3)
    for layer in small.layers[:-1]:
        layer.trainable = False
    assert cut_of(small, COLUMNS) is None


def test_a_model_with_a_call_of_its_own_is_not_opened():
    class Doubled(keras.Sequential):
        def call(self, inputs, training=None):
            return super().call(2 * inputs, training)

    assert cut_of(Doubled([keras.Input(frozen.SHAPE), backbone(), layers.Dense(3)])) is None
