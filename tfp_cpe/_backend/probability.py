"""TensorFlow Probability, imported when first needed: that takes over a second, and edits warning filters."""

import functools
from types import ModuleType
from typing import Any

import tensorflow as tf

from tfp_cpe._lazy import import_quietly
from tfp_cpe.aliases import Distribution, Tensor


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


def is_outside_support(distribution: Distribution, values: Tensor) -> Tensor:
    """Which `values` lie outside it, where some of TFP's densities and distribution functions still give a number."""
    bijector = onto_support(distribution)
    if bijector is None:
        return tf.math.is_nan(values)
    return tf.math.is_nan(bijector.inverse(values))


def onto_support(distribution: Distribution) -> Any:
    """The bijector from the real numbers onto the distribution's support, or None if TFP has none."""
    try:
        return distribution.experimental_default_event_space_bijector()
    except NotImplementedError:
        return None
