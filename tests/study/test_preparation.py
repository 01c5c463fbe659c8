import random

import keras
import numpy as np
import pytest
from keras import layers

from tfp_cpe.inputs.gathering import as_examples
from tfp_cpe.study.planning.model_template import ModelTemplate, Start
from tfp_cpe.study.planning.preparation import built_copy, prepare

TRAIN = as_examples("train", (np.random.default_rng(0).normal(3, 2, size=(8, 2)), np.zeros(8)))


def prepared(*stack, logits=True):
    model, changes = prepare(built_copy(keras.Sequential(list(stack)), TRAIN)[0], TRAIN, logits=logits)
    return model, list(map(str, changes))


@pytest.mark.parametrize(
    "ending",
    [
        lambda: [layers.Dense(3, "softmax", kernel_initializer="ones")],
        lambda: [layers.Dense(3, kernel_initializer="ones"), layers.Softmax()],
        lambda: [layers.Dense(1, "sigmoid", kernel_initializer="ones"), layers.Flatten()],
        lambda: [layers.Dense(3, kernel_initializer="ones"), layers.Activation("sigmoid")],
        lambda: [layers.Dense(3, kernel_initializer="ones"), layers.Lambda(lambda x: keras.ops.softmax(x))],
        lambda: [keras.Model(x := keras.Input((2,)), layers.Dense(3, "log_softmax", kernel_initializer="ones")(x))],
    ],
)
def test_a_final_softmax_or_sigmoid_is_removed(ending):
    model, changes = prepared(*ending())
    np.testing.assert_allclose(model(np.ones((1, 2))), 2)
    assert "final softmax or sigmoid is removed" in changes[0]


def test_regression_keeps_its_final_sigmoid():
    model, changes = prepared(layers.Dense(1, "sigmoid"), logits=False)
    assert (model.layers[0].activation, changes) == (keras.activations.sigmoid, [])


def test_dropout_and_regularizers_go_at_any_depth():
    inner = layers.TimeDistributed(layers.Dense(4, kernel_regularizer="l2"), name="wrapped")
    stack = [layers.RepeatVector(3), inner, layers.GRU(4, dropout=0.5, name="gru"), layers.Dropout(0.5, name="drop")]
    model, changes = prepared(*stack, layers.Dense(3))
    assert np.array_equal(model(TRAIN.x, training=True), model(TRAIN.x, training=False))
    assert model.losses == []
    assert changes == ["The prior replaces the weight regularizers of wrapped.", "Dropout is turned off in gru, drop."]


class AddsLoss(layers.Layer):
    def call(self, x):
        self.add_loss(keras.ops.sum(x))
        return x


@pytest.mark.parametrize(
    ("stack", "message"),
    [
        (lambda: [layers.Dense(3, activity_regularizer="l2")], "only penalty"),
        (lambda: [AddsLoss(), layers.Dense(3)], "only penalty"),
        (
            lambda: [layers.Dense(3), layers.Lambda(lambda x: x**2 / keras.ops.sum(x**2, 1, True))],
            "gives probabilities",
        ),
        (lambda: [layers.Dense(1), layers.Lambda(lambda x: 1 / (1 + keras.ops.exp(-x)))], "Remove that sigmoid"),
    ],
)
def test_what_cannot_be_removed_is_refused(stack, message):
    with pytest.raises(ValueError, match=message):
        prepared(*stack())


def test_trainable_weights_are_fresh_and_the_rest_are_kept():
    scaler = layers.Normalization()
    scaler.adapt(TRAIN.x)
    model = keras.Sequential([keras.Input((2,)), scaler, layers.Dense(2, trainable=False), layers.Dense(3)])
    template = ModelTemplate.of(built_copy(model, TRAIN)[0], TRAIN, Start(), keeps_dropout=False)

    def build(seed):
        random.seed(seed)
        return template.build()

    copy = build(1)
    np.testing.assert_allclose(copy.layers[1](copy.layers[0](TRAIN.x)), model.layers[1](scaler(TRAIN.x)))
    assert np.array_equal(copy.layers[2].kernel, build(1).layers[2].kernel)
    assert not np.array_equal(copy.layers[2].kernel, build(2).layers[2].kernel)
    assert not np.array_equal(copy.layers[2].kernel, model.layers[2].kernel)
