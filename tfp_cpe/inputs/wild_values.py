"""Telling a wild value, such as a slip of the keys or a code for "unknown", from the tail of a skewed column."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

MOST_COLUMNS = 500  # A wider array holds pixels, counts of words or the like, which share one scale.

_WILD_SHARE = 0.005  # More far values than this are a kind of example, and no accident.
_FEWEST_ORDINARY = 5
_TAIL_LENGTH = 30
_SHORTEST_TAIL = 10
_FALSE_ALARMS = 1e-4

# A leap is how many times further out a value lies than the next one does.
_LEAST_LEAP = 4.0
_LEAP_AMONG_FEW_LEVELS = 20.0
_SURE_LEAP = 100.0


def wild_values(numbers: NDArray[Any], centre: float | None = None, share: float = _WILD_SHARE) -> NDArray[np.bool_]:
    """Return which `numbers` lie many times further out than all the others, by more than their tail explains.

    Args:
        numbers: One column. Those that are not finite are passed over.
        centre: Where distances are measured from. By default it is the median.
        share: How many of them may be wild at most, though two always may.
    """
    numbers = np.asarray(numbers, np.float64)
    is_finite = np.isfinite(numbers)
    is_wild = np.zeros(len(numbers), bool)
    if not is_finite.any():
        return is_wild
    if centre is None:
        centre = float(np.median(numbers[is_finite]))
    distances = np.abs(numbers[is_finite] - centre)
    # The zeros of a sparse column say nothing of how large its other values get, and nor does rounding error.
    is_apart = distances > 1e-6 * abs(centre)
    descending = np.sort(distances[is_apart])[::-1]
    most_by_share = max(2, int(share * len(distances)))
    most_wild = min(most_by_share, len(descending) // (_FEWEST_ORDINARY + 1))
    leaps = descending[:most_wild] / descending[1 : most_wild + 1]
    for last_wild in np.flatnonzero(leaps > _LEAST_LEAP)[::-1]:
        if leaps[last_wild] > _greatest_ordinary_leap(descending[last_wild + 1 :]):
            is_wild[is_finite] = distances >= descending[last_wild]
            break
    return is_wild


def _greatest_ordinary_leap(descending: NDArray[np.float64]) -> float:
    """Return the leap that a column with these distances from its centre would hardly ever make by itself.

    In a tail that falls as a power, the logarithm of the last leap is exponential, and Hill's estimator is its mean.
    """
    if len(descending) < _SHORTEST_TAIL:
        return _SURE_LEAP
    if len(np.unique(descending)) < _SHORTEST_TAIL:
        return _LEAP_AMONG_FEW_LEVELS
    tail = np.log(descending[: min(_TAIL_LENGTH, len(descending) // 2)])
    mean_log_leap = float(np.mean(tail[:-1] - tail[-1]))
    return math.exp(min(-math.log(_FALSE_ALARMS) * mean_log_leap, math.log(_SURE_LEAP)))
