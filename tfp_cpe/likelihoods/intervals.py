"""Tail probabilities and quantiles of the targets, in TensorFlow's operations, so that a SavedModel has them too."""

import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike
from scipy import special

from tfp_cpe._backend.cdfs import Cdf, accurate_cdf, whole_cdf
from tfp_cpe._backend.probability import is_discrete
from tfp_cpe._backend.roots import find_roots
from tfp_cpe.aliases import Distribution, Shape, Tensor
from tfp_cpe.checks import InputError, fraction, positive_number, unmasked
from tfp_cpe.likelihoods.shapes import are_alike
from tfp_cpe.metrics.estimate import Array

if TYPE_CHECKING:
    from tfp_cpe.likelihoods.base import Likelihood

_WIDEST_GUESS = 100.0  # In the standard deviations of the narrowest draw. A wide one may be off by many orders.
_SURE = 1 - 1e-16
_IMPOSSIBLE = 1e-300


def tail_probabilities(distribution: Distribution, targets: Tensor) -> Tensor:
    """Return P(Y < y) and P(Y > y) on a last axis, or raise `NotImplementedError` if there is no `cdf`."""
    at_most = accurate_cdf(distribution)(targets)
    below = at_most
    if is_discrete(distribution):
        below = at_most - distribution.prob(targets)
    return tf.stack([below, 1 - at_most], -1)


def checked_shares(shares: float | Sequence[float]) -> list[float]:
    """Return one or more probabilities as a list, if each lies between 0 and 1."""
    listed = np.ravel(shares).tolist()
    if not listed:
        raise InputError("Give at least one share for a quantile, such as 0.5 for the median.")
    return [fraction("quantile", positive_number("quantile", share)) for share in listed]


def value_for_each_target(values: ArrayLike, shape: Shape) -> Array:
    """Return `values` in the targets' `shape`, with no broadcasting of (n,) against (n, 1)."""
    given = np.asarray(unmasked("`values`", values), np.float64)
    if np.isnan(given).any():
        raise InputError("`values` has a gap or a NaN, at which there is no probability. Leave out those examples.")
    if given.ndim == 0:
        return np.broadcast_to(given, shape)
    if not are_alike(given.shape, shape):
        raise InputError(f"`values` must be one number, or have the targets' shape {shape}. Its own is {given.shape}.")
    return given.reshape(shape)


class Marginals:
    """The model average's distribution of each target: the equal mixture over the draws, noise included.

    Args:
        parameters: What the likelihood's `distribution` takes, [draws, examples, ...].
    """

    def __init__(self, likelihood: "Likelihood", parameters: Tensor) -> None:
        if likelihood.is_classification:
            raise InputError("Intervals and quantiles are for regression. For classes, `predict` gives probabilities.")
        self._likelihood = likelihood
        self._parameters = tf.convert_to_tensor(parameters, tf.float64)
        self._num_draws = tf.shape(self._parameters)[0]
        # The likelihood sees all the draws' outputs as one long batch.
        self._distribution = likelihood.distribution(first_axes_joined(self._parameters))
        self._zeros = tf.zeros_like(self._parameters[0][..., :: likelihood.outputs_per_target])

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the targets."""
        return tuple(self._zeros.shape)

    def cdf(self, values: Tensor) -> Tensor:
        """Return P(Y ≤ value), for `values` of the targets' shape. It is NaN where the outputs are."""
        below = self._mean_cdf(whole_cdf(self._distribution), tf.convert_to_tensor(values, tf.float64))
        return tf.where(self._has_nan(), np.float64(math.nan), below)

    def quantiles(self, shares: Sequence[float]) -> Tensor:
        """Return the lowest values at which `cdf` reaches each share, on a last axis, or NaN where the outputs are."""
        centre, unit = self._centre_and_unit()
        centre = tf.where(self._has_nan(), np.float64(math.nan), centre)
        probits = special.ndtri(shares)
        guesses = centre[..., None] + probits * unit[..., None]
        units = unit[..., None] + np.zeros_like(probits)
        excess_in = functools.partial(self._excess_in, probits)
        return find_roots(excess_in, guesses, units, are_whole=is_discrete(self._distribution))

    def _mean_cdf(self, cdf_by_draw: Cdf, values: Tensor) -> Tensor:
        if is_discrete(self._distribution):
            values = tf.floor(values)
        repeated = tf.tile(values, [self._num_draws, *[1] * (values.shape.rank - 1)])
        try:
            return tf.reduce_mean(self._by_draw(cdf_by_draw(repeated)), axis=0)
        except NotImplementedError:
            raise InputError(f"The distribution of {self._likelihood!r} has no `cdf`, which intervals need.") from None

    def _excess_in(self, probits: Array, rows: Tensor) -> Cdf:
        """The `cdf` of some rows less each share, on the probit scale, where it is often nearly a straight line."""
        part = Marginals(self._likelihood, tf.gather(self._parameters, rows, axis=1))
        cdf_by_draw = whole_cdf(part._distribution)

        def excess(values: Tensor) -> Tensor:
            by_share = tf.unstack(values, len(probits), axis=-1)
            below = tf.stack([part._mean_cdf(cdf_by_draw, of_share) for of_share in by_share], axis=-1)
            return tf.math.ndtri(tf.clip_by_value(below, _IMPOSSIBLE, _SURE)) - probits

        return excess

    def _has_nan(self) -> Tensor:
        is_nan = tf.reduce_any(tf.math.is_nan(self._parameters), axis=0)
        return is_nan[..., :: self._likelihood.outputs_per_target]

    def _centre_and_unit(self) -> tuple[Tensor, Tensor]:
        """The mixture's mean and sd, or those of its narrowest draw if they are far smaller. Otherwise 0 and 1."""
        try:
            means = self._by_draw(self._distribution.mean())
            variances = self._by_draw(self._distribution.variance())
        except NotImplementedError:
            return self._zeros, self._zeros + 1
        centre, spread = tf.nn.moments(means, [0])
        variance = spread + tf.reduce_mean(variances, axis=0)
        least = tf.reduce_min(variances, axis=0)
        of_narrowest = tf.reduce_max(tf.where(variances == least, means, np.float64(-math.inf)), axis=0)
        is_ordinary = variance <= _WIDEST_GUESS**2 * least
        centre = tf.where(is_ordinary, centre, of_narrowest)
        variance = tf.where(is_ordinary, variance, least)
        is_usable = tf.math.is_finite(centre) & tf.math.is_finite(variance) & (variance > 0)
        return tf.where(is_usable, centre, self._zeros), tf.where(is_usable, tf.sqrt(variance), self._zeros + 1)

    def _by_draw(self, of_all: Tensor) -> Tensor:
        shape = tf.concat([[self._num_draws], tf.shape(self._zeros)], axis=0)
        return tf.ensure_shape(tf.reshape(of_all, shape), [None, *self._zeros.shape])


def first_axes_joined(by_draw: Tensor) -> Tensor:
    """Turn [draws, examples, ...] into [draws × examples, ...]."""
    shape = tf.shape(by_draw)
    joined = tf.reshape(by_draw, tf.concat([[shape[0] * shape[1]], shape[2:]], axis=0))
    return tf.ensure_shape(joined, [None, *by_draw.shape[2:]])
