"""Examples with several targets, such as the tokens of a sentence or the pixels of an image.

Each target is a position, and has a weight: 1 by default, and 0 for padding. A measure is a weighted mean over the
positions. Its error takes the example as the unit, since the positions of one example are not independent.
"""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tfp_cpe.checks import InputError, unmasked
from tfp_cpe.metrics.curve import Curve
from tfp_cpe.metrics.estimate import Array, Statistic


class Positions:
    """The positions that count, in an array of targets.

    Args:
        shape: The targets' shape, [examples, ...].
        weights: For the leading axes of that shape. None gives each position the weight 1.
        clusters: For the errors of curves, the independent unit that each example belongs to.
    """

    def __init__(self, shape: tuple[int, ...], weights: ArrayLike | None = None, clusters: Any = None) -> None:
        self._clusters = np.arange(shape[0]) if clusters is None else clusters
        self.weights = spread_over(1.0 if weights is None else as_weights("`weights`", weights), shape)
        self._counts = self.weights > 0
        self._own = self.weights[self._counts]
        self._examples = np.nonzero(self._counts)[0]

    def select(self, values: NDArray[Any]) -> NDArray[Any]:
        """A row for each position that counts, from an array whose leading axes have the targets' shape."""
        return values[self._counts]

    def mean(self, terms: NDArray[Any]) -> Statistic:
        """The weighted mean of `select`ed terms. Each example's term is its influence on that ratio of two sums."""
        sums = self._by_example(terms)
        sizes = self._by_example(1.0)
        relative = sizes / sizes.mean()
        return Statistic(sums / sizes.mean() + (1 - relative) * sums.sum() / sizes.sum())

    def sums_by_bin(self, bins: NDArray[Any], terms: NDArray[Any]) -> Array:
        """The weighted sum of the `select`ed terms in each bin."""
        return np.bincount(bins, self._own * terms).astype(np.float64)

    def share_curve(self, name: str, points: Iterable[tuple[Any, Any, NDArray[Any]]]) -> Curve:
        """A curve of shares, such as the accuracy in each bin of confidence.

        Args:
            points: For each, three `select`ed arrays or single values: what to average for its x, which positions are
                its members, and which are hits.
        """
        rows = []
        for x, members, hits in points:
            sizes = self._by_example(members)
            total = sizes.sum() or math.nan
            place = self._by_example(members * x).sum() / total if np.ndim(x) else x
            # Kish's effective number of units, as if the positions of one unit were hits or misses together.
            count = total**2 / np.square(np.bincount(self._clusters, sizes)).sum()
            rows.append((place, self._by_example(members * hits).sum() / total * count, count))
        return Curve.of_shares(name, *np.array(rows).T)

    def _by_example(self, terms: Any) -> Array:
        return np.bincount(self._examples, self._own * terms, len(self.weights)).astype(np.float64)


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
    own = without_trailing_ones(array.shape)
    check_leading(array.shape, shape)
    return np.broadcast_to(array.reshape(own + (1,) * (len(shape) - len(own))), shape)


def check_leading(given: tuple[Any, ...], shape: tuple[Any, ...], what: str = "The weights have") -> None:
    """Refuse a shape that is not the start of the positions' `shape`. A length of 1 or None matches any."""
    own = without_trailing_ones(given)
    if len(own) > len(shape) or any(a not in (1, None, b) and b is not None for a, b in zip(own, shape, strict=False)):
        raise InputError(
            f"{what} the shape {given}, but the targets stand at positions of the shape {shape}. Give one value for "
            "each position, or for each index of its leading axes."
        )


def without_trailing_ones(shape: tuple[Any, ...]) -> tuple[Any, ...]:
    """(n, 1) and (n,) mean the same. The axis of the examples always stays."""
    return without_trailing_ones(shape[:-1]) if len(shape) > 1 and shape[-1] == 1 else shape


def product_of(*weights: NDArray[Any] | None) -> Array | None:
    """The product of those masks and weights that there are, over the leading axes that any of them has."""
    given = [part.reshape(without_trailing_ones(part.shape)) for part in weights if part is not None]
    if not given:
        return None
    rank = max(part.ndim for part in given)
    return math.prod(part.reshape(part.shape + (1,) * (rank - part.ndim)).astype(np.float64) for part in given)  # type: ignore[return-value]


def with_padding_filled(targets: NDArray[Any], weights: NDArray[Any] | None) -> NDArray[Any]:
    """The targets, with a real one in the place of each that has no weight. Padding may hold anything, such as −100."""
    if weights is None:
        return targets
    check_leading(weights.shape, targets.shape)
    counts = spread_over(weights, targets.shape[: len(without_trailing_ones(weights.shape))]) > 0
    if not counts.any():
        raise InputError("Every position is masked or has the weight 0, which leaves no targets. Check the padding.")
    filled = targets.copy()
    filled[~counts] = targets[counts][0]
    return filled


def weighted_variance(values: NDArray[Any], weights: ArrayLike | None) -> float:
    """The variance over the examples at each position, as a weighted mean over the positions."""
    own = spread_over(1.0 if weights is None else weights, values.shape)
    counted = np.where(own > 0, values, 0)
    totals = own.sum(axis=0)
    means = (own * counted).sum(axis=0) / np.where(totals > 0, totals, 1)
    return float((own * (counted - means) ** 2).sum() / own.sum())
