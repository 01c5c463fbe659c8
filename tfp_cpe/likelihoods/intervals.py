"""Tail probabilities and quantiles of the targets, in TensorFlow's operations, so that a SavedModel has them too."""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from tfp_cpe._backend.probability import accurate_cdf, find_root, is_discrete, whole_cdf
from tfp_cpe._backend.tracing import traced
from tfp_cpe.aliases import Distribution, Shape, Tensor
from tfp_cpe.checks import InputError, fraction, positive_number, unmasked
from tfp_cpe.likelihoods.shapes import are_alike
from tfp_cpe.metrics.estimate import Array

if TYPE_CHECKING:
    from tfp_cpe.likelihoods.base import Likelihood

_FIRST_REACH = 8.0  # In the standard deviations of the narrowest draw.
_WIDENING = 16.0
_MOST_WIDENINGS = 80
_TOLERANCE = 1e-12
_SURE = 1 - 1e-16
_IMPOSSIBLE = 1e-300


def tail_probabilities(distribution: Distribution, targets: Tensor) -> Tensor:
    """Return P(Y < y) and P(Y > y) on a last axis, or raise `NotImplementedError` if there is no `cdf`."""
    at_most = accurate_cdf(distribution, targets)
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
        parameters = tf.convert_to_tensor(parameters, tf.float64)
        self._likelihood = likelihood
        self._num_draws = tf.shape(parameters)[0]
        # The likelihood sees all the draws' outputs as one long batch.
        self._distribution = likelihood.distribution(first_axes_joined(parameters))
        self._zeros = tf.zeros_like(parameters[0][..., :: likelihood.outputs_per_target])
        self._has_nan = tf.reduce_any(tf.math.is_nan(parameters), axis=0)[..., :: likelihood.outputs_per_target]
        # The search for a quantile asks for it in seven places, which in a graph share one trace.
        self._shared_cdf = self.cdf if tf.executing_eagerly() else traced(self.cdf, reduce_retracing=True)

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the targets."""
        return tuple(self._zeros.shape)

    def cdf(self, values: Tensor) -> Tensor:
        """Return P(Y ≤ value), for `values` of the targets' shape."""
        values = tf.convert_to_tensor(values, tf.float64)
        if is_discrete(self._distribution):
            values = tf.floor(values)
        repeated = first_axes_joined(tf.repeat(values[None], self._num_draws, axis=0))
        try:
            by_draw = self._by_draw(whole_cdf(self._distribution, repeated))
        except NotImplementedError:
            raise InputError(f"The distribution of {self._likelihood!r} has no `cdf`, which intervals need.") from None
        return tf.where(self._has_nan, np.float64(math.nan), tf.reduce_mean(by_draw, axis=0))

    def quantile(self, share: float) -> Tensor:
        """Return the lowest values at which `cdf` reaches a `share`. They are NaN where the outputs are."""
        centre, unit = self._centre_and_unit()
        wanted = tf.math.ndtri(tf.constant(share, tf.float64))

        def excess(offset: Tensor) -> Tensor:
            # On the probit scale a nearly Normal distribution is nearly a straight line, whose root is found at once.
            below = tf.clip_by_value(self._shared_cdf(centre + unit * offset), _IMPOSSIBLE, _SURE)
            return tf.where(self._has_nan, offset, tf.math.ndtri(below) - wanted)  # A stand-in, with a root.

        reach, is_enclosed = _enclosing_reach(excess, self._zeros + _FIRST_REACH)
        quantile = centre + unit * find_root(excess, -reach, reach, _TOLERANCE)
        if is_discrete(self._distribution):  # The root is a jump, which may have been approached from either side.
            quantile = tf.floor(quantile + 0.5)
        return tf.where(is_enclosed & ~self._has_nan, quantile, np.float64(math.nan))

    def _centre_and_unit(self) -> tuple[Tensor, Tensor]:
        """The mean and the sd of the narrowest draw, since a wide one may be off by many orders. Otherwise 0 and 1."""
        try:
            means = self._by_draw(self._distribution.mean())
            variances = self._by_draw(self._distribution.variance())
        except NotImplementedError:
            return self._zeros, self._zeros + 1
        least = tf.reduce_min(variances, axis=0)
        centre = tf.reduce_max(tf.where(variances == least, means, np.float64(-math.inf)), axis=0)
        is_usable = tf.math.is_finite(centre) & tf.math.is_finite(least) & (least > 0)
        return tf.where(is_usable, centre, self._zeros), tf.where(is_usable, tf.sqrt(least), self._zeros + 1)

    def _by_draw(self, of_all: Tensor) -> Tensor:
        shape = tf.concat([[self._num_draws], tf.shape(self._zeros)], axis=0)
        return tf.ensure_shape(tf.reshape(of_all, shape), [None, *self._zeros.shape])


def first_axes_joined(by_draw: Tensor) -> Tensor:
    """Turn [draws, examples, ...] into [draws × examples, ...]."""
    shape = tf.shape(by_draw)
    joined = tf.reshape(by_draw, tf.concat([[shape[0] * shape[1]], shape[2:]], axis=0))
    return tf.ensure_shape(joined, [None, *by_draw.shape[2:]])


def _enclosing_reach(rising: Callable[[Tensor], Tensor], first_reach: Tensor) -> tuple[Tensor, Tensor]:
    """How far to go either way from 0 to enclose the roots of a `rising` function, and where that succeeded."""

    def encloses(reach: Tensor) -> Tensor:
        return (rising(-reach) < 0) & (rising(reach) >= 0)

    def widen(reach: Tensor, is_enclosed: Tensor) -> tuple[Tensor, Tensor]:
        wider = tf.where(is_enclosed, reach, _WIDENING * reach)
        return wider, encloses(wider)

    return tf.while_loop(
        lambda _, is_enclosed: ~tf.reduce_all(is_enclosed),
        widen,
        (first_reach, encloses(first_reach)),
        maximum_iterations=_MOST_WIDENINGS,
    )
