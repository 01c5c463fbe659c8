"""Examples that are copies of each other, which would let a fit be tested on what it has seen."""

import math
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import stats

_CHANCE = 1e-4
_ALLOWANCE_FOR_DEPENDENCE = 3  # Columns that go together repeat more often than independent ones would.
_FEWEST_DISTINCT = 20
_MOST_COPIES = 20
_SAMPLED_ROWS = 2000
_SAMPLED_COLUMNS = 200


def copies_in(x: Any, y: Any) -> NDArray[np.intp] | None:
    """Return a number for each example that its copies share, or None if they repeat no more than by chance.

    A few categorical columns repeat honestly. New data would repeat them too, so those stay independent.
    """
    inputs = _inputs(x)
    arrays = [*inputs, y]
    are_arrays = all(hasattr(array, "__array__") and np.ndim(array) and np.size(array) for array in arrays)
    if not are_arrays or len({len(array) for array in arrays}) > 1:  # A later check says what is wrong.
        return None
    by_inputs = _joined([_row_codes(part) for part in inputs])
    if _num_pairs(by_inputs) == 0:
        return None
    by_targets = _row_codes(y)
    by_example = _joined([by_inputs, by_targets])
    distinct = np.unique(by_example, return_index=True)[1]
    if len(distinct) < max(_FEWEST_DISTINCT, len(y) / _MOST_COPIES):
        return None
    # Where equal inputs often have different targets, they were drawn anew, and not copied.
    agreement = _num_pairs(by_example) / _num_pairs(by_inputs)
    if agreement < (1 + _chance_of_a_tie(by_targets)) / 2:
        return None
    sample = distinct[:: math.ceil(len(distinct) / _SAMPLED_ROWS)]
    expected_pairs = _ALLOWANCE_FOR_DEPENDENCE * _chance_of_equal_rows(arrays, sample) * math.comb(len(y), 2)
    p_value = stats.poisson.sf(_num_pairs(by_example) - 1, expected_pairs)
    return by_example if p_value < _CHANCE else None


def _inputs(x: Any) -> list[Any]:
    if isinstance(x, dict):
        return list(x.values())
    return list(x) if isinstance(x, tuple) else [x]


def _chance_of_equal_rows(arrays: list[Any], sample: NDArray[np.intp]) -> float:
    """The probability that two examples are equal if their columns are independent, estimated on a `sample`."""
    chance = 1.0
    for array in arrays:
        for column in _columns(array, sample):
            chance *= _chance_of_a_tie(_row_codes(column))
    return chance


def _row_codes(array: Any) -> NDArray[np.intp]:
    """A code for each row, from 0 up, that equal rows share."""
    if not isinstance(array, pd.DataFrame):
        rows = np.asarray(array).reshape(len(array), -1)
        if rows.dtype != object:
            return pd.factorize(np.array([hash(row.tobytes()) for row in rows], np.int64))[0]
        array = pd.DataFrame(rows)
    as_text = {name: str for name, kind in array.dtypes.items() if kind == np.dtype(object)}
    hashable = array.astype(as_text) if as_text else array
    return pd.factorize(pd.util.hash_pandas_object(hashable, index=False).to_numpy())[0]


def _joined(codes: list[NDArray[np.intp]]) -> NDArray[np.intp]:
    """A code for each row, from 0 up, that rows share if they are equal in all of the `codes`."""
    joined = codes[0]
    for further in codes[1:]:
        joined = pd.factorize(joined * (further.max() + 1) + further)[0]
    return joined


def _columns(array: Any, rows: NDArray[np.intp]) -> list[pd.DataFrame]:
    """Some columns of an array or a table, at those `rows`. Leaving columns out only makes a tie look likelier."""
    if isinstance(array, pd.DataFrame):
        table = array.iloc[rows]
    else:
        table = pd.DataFrame(np.asarray(array)[rows].reshape(len(rows), -1))
    step = math.ceil(table.shape[1] / _SAMPLED_COLUMNS)
    return [table.iloc[:, [position]] for position in range(0, table.shape[1], step)]


def _num_pairs(codes: NDArray[np.intp]) -> int:
    sizes = np.bincount(codes)
    return int(sizes @ (sizes - 1)) // 2


def _chance_of_a_tie(codes: NDArray[np.intp]) -> float:
    shares = np.bincount(codes) / len(codes)
    return float(shares @ shares)
