"""Randomness inside a model: the noise of variational layers, and layers such as RandomFlip and GaussianNoise."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import keras
import tensorflow as tf

from tfp_cpe._backend.keras_internals import all_layers, calls_replaced, seed_states
from tfp_cpe._backend.stateless_random import tf_random_seeded
from tfp_cpe.aliases import Tensor
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.networks.penalties import dropout_suspended

_sampling = ContextVar("sampling", default=True)


@contextmanager
def at_means() -> Iterator[None]:
    """Make variational layers that are called or traced inside act as plain ones, with their means as weights."""
    token = _sampling.set(False)
    try:
        yield
    finally:
        _sampling.reset(token)


def is_sampling() -> bool:
    """Whether variational layers draw their weights, as they do outside of `at_means`."""
    return _sampling.get()


def outputs_at_means(model: keras.Model, x: Any) -> Any:
    """The model's outputs in inference for the arrays `x`, with no weights drawn and no variable changed."""
    with keras.StatelessScope(), at_means():
        return model(keras.tree.map_structure(tf.convert_to_tensor, x), training=False)


def as_seen_by(examples: Examples, model: keras.Model) -> keras.Layer:
    """The model to measure `examples` with."""
    return WithTrainingNoise(model) if examples.has_training_noise else model


class WithTrainingNoise(keras.Layer):
    """A model as in inference, except that its augmentation and noise layers act as in training.

    Their noise follows from the batch's content, so every draw and every λ sees the same augmented examples. Call it in
    a `keras.StatelessScope`.
    """

    def __init__(self, model: keras.Model) -> None:
        super().__init__(name="with_training_noise", autocast=False)
        self.model = model
        self.supports_masking = True
        self.supports_jit = False
        self.built = True

    def call(self, x: Any, training: Any = None) -> Any:
        count = _hash_of_batch(x)
        for layer in all_layers(self.model):
            for state in seed_states(layer):
                state.assign(tf.stack([state.value[0], tf.cast(count, state.dtype)]))
        with only_noise_training(self.model), tf_random_seeded(count):
            return self.model(x, training=True)

    def compute_mask(self, inputs: Any, previous_mask: Tensor = None) -> None:
        """The model has put its mask on the outputs."""


@contextmanager
def only_noise_training(model: keras.Model) -> Iterator[None]:
    """Keep Dropout, and the layers that learn from a call, as in inference while the model is called as in training."""
    learning = keras.layers.BatchNormalization, keras.layers.SpectralNormalization
    layers = [layer for layer in all_layers(model) if isinstance(layer, learning)]
    with calls_replaced({layer: _in_inference(layer.call) for layer in layers}), dropout_suspended(model):
        yield


def _in_inference(call: Callable[..., Any]) -> Callable[..., Any]:
    """A layer's `call` that always acts as in inference."""

    def call_in_inference(*args: Any, **kwargs: Any) -> Any:
        return call(*args, **kwargs | {"training": False})

    return call_in_inference


def _hash_of_batch(x: Any) -> Tensor:
    """A number from 0 to 2³⁰ that follows from the content of the inputs."""
    by_input = [tf.fingerprint(tf.reshape(tensor, [1, -1])) for tensor in keras.tree.flatten(x)]
    first_bytes = tf.fingerprint(tf.concat(by_input, axis=1))[0, :4]
    return tf.bitcast(first_bytes, tf.int32) % 2**30
