"""Networks with a frozen prefix, and a count of the rows that pass through it."""

from contextlib import contextmanager

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from tfp_cpe.networks import frozen_prefix
from tfp_cpe.networks.layer_calls import _PROBE_SIZE

SHAPE = (12, 12, 3)
RNG = np.random.default_rng(0)
IMAGES = RNG.uniform(0, 255, (60, *SHAPE)).astype(np.float32)
COLUMNS = RNG.normal(size=(60, 2)).astype(np.float32)
TOKENS = RNG.integers(1, 20, (60, 8)) * (np.arange(8) < RNG.integers(2, 9, (60, 1)))
LABELS = RNG.integers(0, 3, 60)


def backbone(*middle):
    inputs = keras.Input(SHAPE)
    hidden = layers.Conv2D(12, 3, padding="same")(layers.Rescaling(1 / 255)(inputs))
    hidden = layers.BatchNormalization(moving_mean_initializer="random_normal")(hidden)
    hidden = hidden + layers.Conv2D(12, 3, padding="same", activation="relu")(hidden)
    for layer in middle:
        hidden = layer(hidden)
    hidden = layers.MaxPooling2D(6, name="pooling")(layers.Conv2D(4, 3, padding="same", name="top")(hidden))
    model = keras.Model(inputs, layers.Flatten(name="features")(hidden), name="backbone")
    model.trainable = False
    return model


def stacked(*head, base=None, outputs=3):
    return keras.Sequential([keras.Input(SHAPE), base or backbone(), *head, layers.Dense(outputs, name="last")])


def with_skip_connection():
    inputs = keras.Input(SHAPE)
    early = layers.Conv2D(32, 3, padding="same", trainable=False)(inputs / 255)
    late = layers.Conv2D(32, 1, trainable=False)(layers.Conv2D(32, 1)(early))
    pooled = layers.GlobalAveragePooling2D()(early + late)
    return keras.Model(inputs, layers.Dense(3)(pooled))


def with_two_inputs():
    inputs = {"image": keras.Input(SHAPE, name="image"), "columns": keras.Input((2,), name="columns")}
    joined = layers.Concatenate()([backbone()(inputs["image"]), layers.Dense(4)(inputs["columns"])])
    return keras.Model(inputs, layers.Dense(3)(joined))


def with_shared_layer():
    shared = layers.Dense(16, "tanh", trainable=False, name="shared")
    inputs = keras.Input(SHAPE)
    hidden = shared(layers.Dense(16)(shared(backbone()(inputs))))
    return keras.Model(inputs, layers.Dense(3)(hidden))


def with_shared_backbone():
    base = backbone()
    inputs = keras.Input(SHAPE)
    return keras.Model(inputs, layers.Dense(3)(base(inputs) - base(255 - inputs)))


def partly_frozen():
    base = backbone()
    base.get_layer("top").trainable = True
    inputs = keras.Input(SHAPE)
    return keras.Model(inputs, layers.Dense(3)(base(inputs, training=False)))


def with_mask(*, pooled):
    frozen = [layers.Embedding(20, 128, mask_zero=True), layers.Dense(128, "tanh")]
    if pooled:
        frozen.append(layers.GlobalAveragePooling1D())
    for layer in frozen:
        layer.trainable = False
    return keras.Sequential([keras.Input((8,), dtype="int32"), *frozen, layers.Dense(3)])


class AddedToEachToken(keras.Layer):
    def __init__(self, **options):
        super().__init__(**options)
        self.supports_masking = True

    def call(self, tokens, image):
        return tokens + image[:, None]


def with_mask_in_head():
    inputs = keras.Input(SHAPE), keras.Input((8,), dtype="int32")
    tokens = layers.Embedding(20, 16, mask_zero=True, trainable=False)(inputs[1])
    return keras.Model(inputs, layers.Dense(3)(AddedToEachToken()(tokens, backbone()(inputs[0]))))


def in_mixed_precision(policy):
    keras.config.set_dtype_policy(policy)
    try:
        return stacked(layers.Dense(8, "relu"))
    finally:
        keras.config.set_dtype_policy("float32")


@contextmanager
def uncut():
    """No prefix has enough work to be cut off."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(frozen_prefix, "_LEAST_WORK", np.inf)
        yield


@contextmanager
def counting_rows():
    """Yields a variable that counts the rows in traced calls of a backbone's pooling, apart from probes."""
    rows = tf.Variable(0)
    call = layers.MaxPooling2D.call

    def counted(layer, inputs):
        if not tf.executing_eagerly() and inputs.shape[0] != _PROBE_SIZE:
            rows.assign_add(tf.shape(inputs)[0])
        return call(layer, inputs)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(layers.MaxPooling2D, "call", counted)
        yield rows
