"""A measure along an axis, such as accuracy by confidence."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from tfp_cpe.metrics.estimate import Array, Estimate, Statistic


@dataclass(frozen=True)
class Curve:
    """Points with standard errors over the examples. `tfp_cpe.plot` draws them.

    Attributes:
        name: The name of the function that made it, which sets the labels of its axes.
        x, y: The points. `y` is NaN where no example falls.
        stderr: The standard error of each `y`.
    """

    name: str
    x: Array
    y: Array
    stderr: Array

    @classmethod
    def of_estimates(cls, name: str, x: ArrayLike, estimates: Sequence[Estimate]) -> Self:
        """The curve called `name` that has one of the `estimates` at each `x`."""
        y = np.array([estimate.value for estimate in estimates])
        stderr = np.array([estimate.stderr for estimate in estimates])
        return cls(name, np.asarray(x, np.float64), y, stderr)

    @classmethod
    def of_means(cls, name: str, x: ArrayLike, terms: Sequence[Array]) -> Self:
        """The curve called `name` whose point at each `x` is the mean of its `terms`, one for each example."""
        return cls.of_estimates(name, x, [Statistic(by_example).estimate() for by_example in terms])

    @classmethod
    def of_shares(cls, name: str, x: ArrayLike, hits: Array, counts: Array) -> Self:
        """The curve `name` of `hits` over `counts` at each `x`, with Agresti and Coull's error, which is never 0."""
        counts = np.where(counts > 0, counts, np.nan)
        shrunk = (hits + 2) / (counts + 4)
        stderr = np.sqrt(shrunk * (1 - shrunk) / (counts + 4))
        return cls(name, np.asarray(x, np.float64), hits / counts, stderr)


def mean_curve(seeds: Sequence[Curve]) -> Curve:
    """The mean over seeds that share their examples, so that only the spread between them averages out."""
    x = np.ma.masked_invalid([curve.x for curve in seeds])
    y = np.ma.masked_invalid([curve.y for curve in seeds])
    stderr = np.ma.masked_invalid([curve.stderr for curve in seeds])
    num_seeds = y.count(axis=0)
    variance = stderr.mean(axis=0) ** 2 + y.var(axis=0) / np.maximum(num_seeds - 1, 1)
    return Curve(
        name=seeds[0].name,
        x=x.mean(axis=0).filled(np.nan),
        y=y.mean(axis=0).filled(np.nan),
        stderr=(variance**0.5).filled(np.nan),
    )


def mean_of_folds(folds: Sequence[Curve]) -> Curve:
    """The mean over folds, each of which has examples of its own."""
    y = np.mean([curve.y for curve in folds], axis=0)
    stderr = np.linalg.norm([curve.stderr for curve in folds], axis=0)
    return Curve(folds[0].name, folds[0].x, y, stderr / len(folds))
