"""TensorFlow Probability, imported when first needed: that takes over a second, and edits warning filters."""

import functools
from types import ModuleType

import tensorflow as tf

from tfp_cpe._lazy import import_quietly


def distributions() -> ModuleType:
    """The module `tfp.distributions`."""
    return _import("distributions")


def bijectors() -> ModuleType:
    """The module `tfp.bijectors`."""
    return _import("bijectors")


def mcmc() -> ModuleType:
    """The module `tfp.mcmc`."""
    return _import("mcmc")


@functools.cache
def _import(name: str) -> ModuleType:
    with tf.init_scope():  # The first need often arises while a training step is being traced.
        return import_quietly(f"tensorflow_probability.python.{name}")


def is_discrete(distribution: object) -> bool:
    """Whether a TFP distribution is one over whole numbers, also where it is made of others."""
    tfd = distributions()
    if isinstance(distribution, tfd.Mixture):
        return all(map(is_discrete, distribution.components))
    if isinstance(distribution, tfd.MixtureSameFamily):
        return is_discrete(distribution.components_distribution)
    mixin = _import("distributions.distribution").DiscreteDistributionMixin
    return isinstance(distribution, (mixin, tfd.Deterministic, tfd.QuantizedDistribution))
