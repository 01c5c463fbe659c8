"""Tail probabilities and quantiles of the targets. Each raises `NotImplementedError` if there is no `cdf`."""

import numpy as np
import tensorflow as tf

from tfp_cpe._backend.probability import accurate_cdf, is_discrete, whole_cdf
from tfp_cpe.aliases import Distribution, Shape, Tensor
from tfp_cpe.metrics.estimate import Array
from tfp_cpe.metrics.scoring.regression import mixture_quantile


def tail_probabilities(distribution: Distribution, targets: Tensor) -> Tensor:
    """Return P(Y < y) and P(Y > y) on a last axis."""
    at_most = accurate_cdf(distribution, targets)
    below = at_most
    if is_discrete(distribution):
        below = at_most - distribution.prob(targets)
    return tf.stack([below, 1 - at_most], -1)


def quantile_of_average(distribution: Distribution, num_draws: int, positions: Shape, share: float) -> Array:
    """Return the value at each position below which `share` of the mixture over the draws lies.

    Args:
        distribution: Its first batch axis runs through the examples once for each draw.
        positions: The shape of the targets under one draw.
    """
    has_whole_values = is_discrete(distribution)

    def mixture_cdf(values: Array) -> Array:
        if has_whole_values:
            values = np.floor(values)
        repeated = tf.constant(np.concatenate([values] * num_draws))
        by_draw = np.reshape(whole_cdf(distribution, repeated), (num_draws, *positions))
        return by_draw.mean(axis=0)

    quantile = mixture_quantile(mixture_cdf, share, np.zeros(positions))
    return np.floor(quantile) if has_whole_values else quantile
