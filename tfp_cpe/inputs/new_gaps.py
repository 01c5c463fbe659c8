"""Gaps in columns that had none in training."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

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

    def among(self, rows: slice) -> "NewGaps":
        """Return the gaps in a stretch of the examples, whose positions then count from its start."""
        is_inside = (rows.start <= self.rows) & (self.rows < rows.stop)
        return NewGaps(self.rows[is_inside] - rows.start, self.is_unknown[is_inside], self.stand_ins)

    def completions(self, x: NDArray[Any]) -> Iterator[tuple[NDArray[np.intp], NDArray[Any]]]:
        """Yield a few of the rows at a time, and each of them completed by every stand-in, given all the inputs `x`."""
        size = int(np.clip(_MOST_CELLS // self.stand_ins.size, 1, _MOST_ROWS))
        for start in range(0, len(self.rows), size):
            rows = self.rows[start : start + size]
            is_unknown = self.is_unknown[start : start + size]
            completed = np.where(is_unknown[:, None], self.stand_ins, x[rows][:, None])
            yield rows, completed.reshape(-1, x.shape[1])
