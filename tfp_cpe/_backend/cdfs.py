"""Distribution functions of TFP's distributions, where its own are wrong for large counts, or take too long."""

import functools
import math
from collections.abc import Callable

import tensorflow as tf
from scipy import special

from tfp_cpe._backend.probability import distributions, is_outside_support, onto_support
from tfp_cpe.aliases import Distribution, Tensor

Cdf = Callable[[Tensor], Tensor]  # It takes values in the shape of the distribution's batch.

# Beyond this count, the series that TensorFlow sums for a distribution function need more terms than it takes.
_LARGE_COUNT = 20_000


def accurate_cdf(distribution: Distribution) -> Cdf:
    """Return the distribution function, which raises `NotImplementedError` if there is none."""
    if isinstance(distribution, distributions().Poisson):
        return functools.partial(_poisson_cdf, distribution)
    if isinstance(distribution, distributions().NegativeBinomial):
        return functools.partial(_negative_binomial_cdf, distribution)
    return _quick_cdf(distribution) or distribution.cdf


def whole_cdf(distribution: Distribution) -> Cdf:
    """Return `accurate_cdf`, with 0 below the support and 1 above it."""
    return _quick_cdf(distribution) or functools.partial(_beyond_support, distribution)


def _beyond_support(distribution: Distribution, values: Tensor) -> Tensor:
    below = accurate_cdf(distribution)(values)
    bijector = onto_support(distribution)
    if bijector is not None:
        is_above = values > bijector.forward(tf.zeros_like(values))
        below = tf.where(is_outside_support(distribution, values), tf.cast(is_above, below.dtype), below)
    return tf.where(tf.math.is_nan(below), tf.zeros_like(below), below)


def _quick_cdf(distribution: Distribution) -> Cdf | None:
    """That of a usual distribution, for any real values and in a few operations. TFP's own take up to hundreds."""
    tfd = distributions()
    if type(distribution) is tfd.Normal:
        return _shifted_normal_cdf(distribution.loc, distribution.scale)
    if type(distribution) is tfd.LogNormal:
        of_logarithm = _shifted_normal_cdf(distribution.loc, distribution.scale)
        return lambda values: of_logarithm(tf.math.log(tf.maximum(values, 0)))
    if type(distribution) is tfd.StudentT:
        return functools.partial(_student_t_cdf, distribution)
    if type(distribution) is tfd.MixtureSameFamily and distribution.event_shape.rank == 0:
        return _mixture_cdf(distribution)
    return None


def _shifted_normal_cdf(mean: Tensor, scale: Tensor) -> Cdf:
    factor = math.sqrt(0.5) / scale
    return lambda values: tf.math.erfc((mean - values) * factor) / 2


def _mixture_cdf(mixture: Distribution) -> Cdf | None:
    """One component at a time, since TensorFlow is slow along a short last axis."""
    shares = tf.unstack(mixture.mixture_distribution.probs_parameter(), axis=-1)
    components = mixture.components_distribution
    if _quick_cdf(components) is None:
        return None
    cdfs = [accurate_cdf(components[..., index]) for index in range(len(shares))]
    return lambda values: tf.add_n([share * cdf(values) for share, cdf in zip(shares, cdfs, strict=True)])


def _student_t_cdf(distribution: Distribution, values: Tensor) -> Tensor:
    score = (values - distribution.loc) / distribution.scale
    df = distribution.df
    if df.shape.rank == 0 and tf.get_static_value(df) == 4:  # The default has a closed form, ten times as quick.
        root = tf.sqrt(4 + tf.square(score))
        gap = 4 / (root * (root + tf.abs(score)))
        tail = tf.square(gap) * (3 - gap) / 4
    else:
        df += tf.zeros_like(score)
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
