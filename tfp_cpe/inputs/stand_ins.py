"""The values that a gap in a column might have held."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

NUM_STAND_INS = 64


def stand_ins_for_numbers(numbers: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the means of equal slices of the sorted `numbers`, which keep their mean and nearly all their spread."""
    centre = np.median(numbers)  # Sums of large numbers would lose their differences.
    sums = np.append(0, np.cumsum(np.sort(numbers) - centre))
    edges = np.linspace(0, len(numbers), NUM_STAND_INS + 1)
    sums_at_edges = np.interp(edges, np.arange(len(sums)), sums)
    means = centre + np.diff(sums_at_edges) / np.diff(edges)
    return means[_ranks_of_some_rows(numbers)]


def stand_ins_among(values: NDArray[Any]) -> NDArray[Any]:
    """Return evenly spaced quantiles of `values` that can't be averaged, such as the indices of categories."""
    middles = (np.arange(NUM_STAND_INS) + 0.5) / NUM_STAND_INS
    quantiles = np.sort(values)[(middles * len(values)).astype(int)]
    return quantiles[_ranks_of_some_rows(values)]


def _ranks_of_some_rows(values: NDArray[Any]) -> NDArray[np.intp]:
    """The ranks of evenly spaced rows. In that order, the stand-ins of several columns keep their correlation."""
    rows = np.linspace(0, len(values) - 1, NUM_STAND_INS).astype(int)
    return np.argsort(np.argsort(values[rows], kind="stable"))
