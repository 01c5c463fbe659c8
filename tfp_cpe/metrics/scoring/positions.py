"""Examples with several targets, such as the tokens of a sentence or the pixels of an image.

Each target is a position, and has a weight: 1 by default, and 0 for padding. A measure is a weighted mean over the
positions. Its error takes the example as the unit, since the positions of one example are not independent.
"""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tfp_cpe.checks import InputError, unmasked
from tfp_cpe.metrics.curve import Curve
from tfp_cpe.metrics.estimate import Array, Statistic


class CurvePoint(NamedTuple):
    """One point of a curve of shares. An array has a value for each position that counts.

    Attributes:
        x: The point's place, or the values whose mean over its members is that place.
        members: Which positions belong to the point. True for all.
        hits: Which positions count towards its share.
    """

    x: float | Array
    members: bool | NDArray[np.bool_]
    hits: NDArray[Any]


class Positions:
    """The positions that count, in an array of targets.

    Args:
        shape: The targets' shape, [examples, ...].
        weights: For the leading axes of that shape. None gives each position the weight 1.
        clusters: For the errors of curves, the independent unit that each example belongs to.
    """

    def __init__(
        self, shape: tuple[int, ...], weights: ArrayLike | None = None, clusters: NDArray[np.intp] | None = None
    ) -> None:
        self._clusters = np.arange(shape[0]) if clusters is None else clusters
        checked = 1.0 if weights is None else as_weights("`weights`", weights)
        self.weights = spread_over(checked, shape)
        self._is_counted = self.weights > 0
        self._counted_weights = self.weights[self._is_counted]
        self._counted_examples = np.nonzero(self._is_counted)[0]

    def select(self, values: NDArray[Any]) -> NDArray[Any]:
        """A row for each position that counts, from an array whose leading axes have the targets' shape."""
        return values[self._is_counted]

    def mean(self, terms: NDArray[Any]) -> Statistic:
        """The weighted mean of `select`ed terms. Each example's term is its influence on that ratio of two sums."""
        sums = self._sums_by_example(terms)
        sizes = self._sums_by_example(1.0)
        relative_sizes = sizes / sizes.mean()
        return Statistic(sums / sizes.mean() + (1 - relative_sizes) * sums.sum() / sizes.sum())

    def sums_by_bin(self, bins: NDArray[Any], terms: NDArray[Any]) -> Array:
        """The weighted sum of the `select`ed terms in each bin."""
        return np.bincount(bins, self._counted_weights * terms).astype(np.float64)

    def share_curve(self, name: str, points: Iterable[CurvePoint]) -> Curve:
        """A curve of shares, such as the accuracy in each bin of confidence."""
        places = []
        hits = []
        counts = []
        for point in points:
            sizes = self._sums_by_example(point.members)
            total = sizes.sum()
            if total == 0:
                total = math.nan
            if np.ndim(point.x):
                places.append(self._sums_by_example(point.members * point.x).sum() / total)
            else:
                places.append(point.x)
            share = self._sums_by_example(point.members * point.hits).sum() / total
            # Kish's effective number of units, as if the positions of one unit were hits or misses together.
            count = total**2 / np.square(np.bincount(self._clusters, sizes)).sum()
            hits.append(share * count)
            counts.append(count)
        return Curve.of_shares(name, places, np.array(hits), np.array(counts))

    def _sums_by_example(self, terms: float | NDArray[Any]) -> Array:
        """The weighted sum of the `select`ed terms in each example."""
        return np.bincount(self._counted_examples, self._counted_weights * terms, len(self.weights)).astype(np.float64)


def as_weights(what: str, weights: ArrayLike) -> Array:
    """Checked weights, in float64."""
    try:
        array = np.asarray(unmasked(what, weights), np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must be a rectangular array of numbers: {error}") from None
    if not (np.isfinite(array).all() and (array >= 0).all() and array.any()):
        raise InputError(f"{what} must be finite and not negative, and at least one must be above 0.")
    return array


def spread_over(weights: ArrayLike, shape: tuple[int, ...]) -> Array:
    """Weights for the leading axes of `shape`, repeated along the others. NumPy would align the last axes."""
    array = np.asarray(weights, np.float64)
    check_leading(array.shape, shape)
    return np.broadcast_to(_with_rank(array, len(shape)), shape)


def check_leading(given: tuple[Any, ...], shape: tuple[Any, ...], what: str = "The weights have") -> None:
    """Refuse a shape that is not the start of the positions' `shape`. A length of 1 or None matches any."""
    leading = without_trailing_ones(given)
    pairs = zip(leading, shape, strict=False)
    lengths_match = all(length in (1, None, expected) or expected is None for length, expected in pairs)
    if len(leading) > len(shape) or not lengths_match:
        raise InputError(
            f"{what} the shape {given}, but the targets stand at positions of the shape {shape}. Give one value for "
            "each position, or for each index of its leading axes."
        )


def without_trailing_ones(shape: tuple[Any, ...]) -> tuple[Any, ...]:
    """(n, 1) and (n,) mean the same. The axis of the examples always stays."""
    while len(shape) > 1 and shape[-1] == 1:
        shape = shape[:-1]
    return shape


def product_of(*weights: NDArray[Any] | None) -> Array | None:
    """The product of those masks and weights that there are, over the leading axes that any of them has."""
    factors = [factor for factor in weights if factor is not None]
    if not factors:
        return None
    rank = max(len(without_trailing_ones(factor.shape)) for factor in factors)
    product = _with_rank(factors[0], rank).astype(np.float64)
    for factor in factors[1:]:
        product = product * _with_rank(factor, rank).astype(np.float64)
    return product


def with_padding_filled(targets: NDArray[Any], weights: NDArray[Any] | None) -> NDArray[Any]:
    """The targets, with a real one in the place of each that has no weight. Padding may hold anything, such as −100."""
    if weights is None:
        return targets
    check_leading(weights.shape, targets.shape)
    rank = len(without_trailing_ones(weights.shape))
    is_counted = spread_over(weights, targets.shape[:rank]) > 0
    if not is_counted.any():
        raise InputError("Every position is masked or has the weight 0, which leaves no targets. Check the padding.")
    filled = targets.copy()
    filled[~is_counted] = targets[is_counted][0]
    return filled


def weighted_variance(values: NDArray[Any], weights: ArrayLike | None) -> float:
    """The variance over the examples at each position, as a weighted mean over the positions."""
    full_weights = spread_over(1.0 if weights is None else weights, values.shape)
    counted = np.where(full_weights > 0, values, 0)
    totals = full_weights.sum(axis=0)
    means = (full_weights * counted).sum(axis=0) / np.where(totals > 0, totals, 1)
    return float((full_weights * (counted - means) ** 2).sum() / full_weights.sum())


def _with_rank(array: NDArray[Any], rank: int) -> NDArray[Any]:
    """The array with trailing axes of length 1 added or removed, so that it has `rank` axes."""
    leading = without_trailing_ones(array.shape)
    return array.reshape(leading + (1,) * (rank - len(leading)))
