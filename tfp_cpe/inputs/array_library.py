"""The few array operations that encode a column, so that `predict` and an exported model run the same code."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class ArrayLibrary:
    """NumPy or TensorFlow.

    Attributes:
        math: The module of elementwise functions, `numpy` or `tf.math`.
        where: Chooses between two arrays by a mask.
        one_hot: Turns indices into rows of a given width. The row of -1 is all zeros.
        side_by_side: Joins vectors of numbers or booleans as the columns of a matrix of floats.
    """

    math: ModuleType
    where: Callable[[Any, Any, Any], Any]
    one_hot: Callable[[Any, int], Any]
    side_by_side: Callable[[Sequence[Any]], Any]


def _one_hot(indices: NDArray[np.intp], width: int) -> NDArray[np.bool_]:
    encoded = np.zeros((len(indices), width), bool)
    rows = np.flatnonzero(indices >= 0)
    encoded[rows, indices[rows]] = True
    return encoded


NUMPY = ArrayLibrary(math=np, where=np.where, one_hot=_one_hot, side_by_side=np.column_stack)
