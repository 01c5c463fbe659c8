"""TensorFlow Probability, imported when first needed: that takes over a second, and edits warning filters."""

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import tensorflow as tf
from scipy import special

from tfp_cpe._lazy import import_quietly
from tfp_cpe.aliases import Distribution, Tensor

# Beyond this count, the series that TensorFlow sums for a distribution function need more terms than it takes.
_LARGE_COUNT = 20_000
_MOST_ROOT_STEPS = 500


def distributions() -> ModuleType:
    """The module `tfp.distributions`."""
    return _import("distributions")


def bijectors() -> ModuleType:
    """The module `tfp.bijectors`."""
    return _import("bijectors")


def mcmc() -> ModuleType:
    """The module `tfp.mcmc`."""
    return _import("mcmc")


def find_root(function: Callable[[Tensor], Tensor], low: Tensor, high: Tensor, tolerance: float) -> Tensor:
    """A root of an elementwise `function` between each `low` and `high`, by Chandrupatla's method."""
    search = _import("math.root_search").find_root_chandrupatla
    return search(function, low, high, position_tolerance=tolerance, max_iterations=_MOST_ROOT_STEPS).estimated_root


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
    bijector = _onto_support(distribution)
    if bijector is None:
        return tf.math.is_nan(values)
    return tf.math.is_nan(bijector.inverse(values))


def whole_cdf(distribution: Distribution, values: Tensor) -> Tensor:
    """The distribution function at `values` of the batch's shape, with 0 below the support and 1 above it."""
    below = accurate_cdf(distribution, values)
    bijector = _onto_support(distribution)
    if bijector is not None:
        is_above = values > bijector.forward(tf.zeros_like(values))
        below = tf.where(is_outside_support(distribution, values), tf.cast(is_above, below.dtype), below)
    return tf.where(tf.math.is_nan(below), tf.zeros_like(below), below)


def accurate_cdf(distribution: Distribution, values: Tensor) -> Tensor:
    """The distribution function at `values`, also for counts so large that TFP's own is wrong."""
    if isinstance(distribution, distributions().Poisson):
        return _poisson_cdf(distribution, values)
    if isinstance(distribution, distributions().NegativeBinomial):
        return _negative_binomial_cdf(distribution, values)
    if isinstance(distribution, distributions().StudentT):
        return _student_t_cdf(distribution, values)
    return distribution.cdf(values)


def _student_t_cdf(distribution: Distribution, values: Tensor) -> Tensor:
    """In one operation. TFP's own takes hundreds, which are slow to run and slower to export."""
    score = (values - distribution.loc) / distribution.scale
    df = distribution.df + tf.zeros_like(score)
    tail = tf.math.betainc(df / 2, tf.ones_like(df) / 2, df / (df + score**2)) / 2
    return tf.where(score > 0, 1 - tail, tail)


def _poisson_cdf(distribution: Distribution, counts: Tensor) -> Tensor:
    rate = distribution.rate_parameter()
    if tf.executing_eagerly():
        return _zero_below_support(counts, special.pdtr(counts, rate))
    # The cube root of a gamma variable is nearly Normal (Wilson and Hilferty).
    shape = counts + 1
    score = 3 * tf.sqrt(shape) * (1 - 1 / (9 * shape) - (rate / shape) ** (1 / 3))
    is_large = counts > _LARGE_COUNT
    return tf.where(is_large, _normal_cdf(score), distribution.cdf(tf.minimum(counts, _LARGE_COUNT)))


def _negative_binomial_cdf(distribution: Distribution, counts: Tensor) -> Tensor:
    size = tf.convert_to_tensor(distribution.total_count)
    logits = distribution.logits_parameter()
    if tf.executing_eagerly():
        # Of a probability and its complement, only the smaller keeps all its digits.
        from_failure = special.betainc(size, counts + 1, special.expit(-logits))
        from_success = special.betaincc(counts + 1, size, special.expit(logits))
        return _zero_below_support(counts, tf.where(logits > 0, from_failure, from_success))
    # The same cube root, of a ratio of two gamma variables (Camp and Paulson).
    shape = counts + 1
    root = (size * tf.exp(logits) / shape) ** (1 / 3)
    gap = 1 - 1 / (9 * shape) - (1 - 1 / (9 * size)) * root
    score = 3 * gap * tf.math.rsqrt(1 / shape + root**2 / size)
    is_large = tf.minimum(counts, size) > _LARGE_COUNT
    return tf.where(is_large, _normal_cdf(score), distribution.cdf(counts))


def _zero_below_support(counts: Tensor, below: Tensor) -> Tensor:
    return tf.where(counts < 0, tf.zeros_like(counts), tf.cast(below, counts.dtype))


def _normal_cdf(score: Tensor) -> Tensor:
    return tf.math.erfc(-score / 2**0.5) / 2


def _onto_support(distribution: Distribution) -> Any:
    """The bijector from the real numbers onto the distribution's support, or None if TFP has none."""
    try:
        return distribution.experimental_default_event_space_bijector()
    except NotImplementedError:
        return None
