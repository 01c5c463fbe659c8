"""TensorFlow Probability, imported when first needed: that takes over a second, and edits warning filters."""

import functools
from types import ModuleType

import tensorflow as tf

from tfp_cpe._lazy import import_quietly


@functools.cache
def distributions() -> ModuleType:
    """The module `tfp.distributions`."""
    with tf.init_scope():  # The first need often arises while a training step is being traced.
        return import_quietly("tensorflow_probability.python.distributions")
