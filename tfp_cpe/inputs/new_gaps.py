"""Gaps in columns that had none in training, and the values that such a cell might have held."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfp_cpe.inputs.examples import Examples

NUM_STAND_INS = 64
_MOST_CELLS = 2**22  # Of the completed inputs that are in memory at once.
_MOST_ROWS = 250


@dataclass(frozen=True)
class NewGaps:
    """Where some encoded inputs are unknown.

    Attributes:
        rows: The positions of the examples that have such a gap.
        is_unknown: [those rows, inputs].
        stand_ins: [NUM_STAND_INS, inputs], which are spread as the training data is.
    """

    rows: NDArray[np.intp]
    is_unknown: NDArray[np.bool_]
    stand_ins: NDArray[np.float32]

    def completions(self, x: NDArray[Any]) -> Iterator[tuple[NDArray[np.intp], Examples]]:
        """Yield a few of the rows at a time, and each of them completed by every stand-in, given all the inputs `x`."""
        size = int(np.clip(_MOST_CELLS // self.stand_ins.size, 1, _MOST_ROWS))
        for start in range(0, len(self.rows), size):
            rows = self.rows[start : start + size]
            is_unknown = self.is_unknown[start : start + size]
            completed = np.where(is_unknown[:, None], self.stand_ins, x[rows][:, None])
            yield rows, Examples(completed.reshape(-1, x.shape[1]))


@dataclass(frozen=True)
class ExamplesWithGaps(Examples):
    """A table's encoded inputs, some of which are only imputed.

    Attributes:
        gaps: Which those are.
    """

    gaps: NewGaps | None = None


def stand_ins_for_numbers(numbers: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the means of equal slices of the sorted `numbers`, which keep their mean and nearly all their spread."""
    centre = np.median(numbers)  # Sums of large numbers would lose their differences.
    sums = np.append(0, np.cumsum(np.sort(numbers) - centre))
    edges = np.linspace(0, len(numbers), NUM_STAND_INS + 1)
    means = centre + np.diff(np.interp(edges, np.arange(len(sums)), sums)) / np.diff(edges)
    return means[_ranks_of_some_rows(numbers)]


def stand_ins_among(values: NDArray[Any]) -> NDArray[Any]:
    """Return evenly spaced quantiles of `values` that can't be averaged, such as the indices of categories."""
    middles = (np.arange(NUM_STAND_INS) + 0.5) / NUM_STAND_INS
    return np.sort(values)[(middles * len(values)).astype(int)][_ranks_of_some_rows(values)]


def _ranks_of_some_rows(values: NDArray[Any]) -> NDArray[np.intp]:
    """All columns order their stand-ins by the same rows, so that those of several gaps vary together as theirs do."""
    rows = np.linspace(0, len(values) - 1, NUM_STAND_INS).astype(int)
    return np.argsort(np.argsort(values[rows], kind="stable"))
