"""How far a noisy series, such as a training loss, has fallen from its last quarter but one to its last.

Everything here goes by medians, since a wide prior makes the loss spike.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy import stats

# A shorter series has no two values in each quarter.
FEWEST_VALUES = 8


def last_quarter(series: Sequence[float]) -> Sequence[float]:
    """Return the last quarter of a `series`."""
    quarter = len(series) // 4
    return series[-quarter:]


def recent_fall(series: Sequence[float]) -> float:
    """Return the median of the third quarter, less that of the fourth."""
    quarter = len(series) // 4
    return float(np.median(series[-2 * quarter : -quarter]) - np.median(series[-quarter:]))


def error_of_fall(series: Sequence[float]) -> float:
    """Return the standard error of `recent_fall`, by the differences between neighbours in the second half."""
    quarter = len(series) // 4
    differences = np.diff(series[-2 * quarter :])
    noise = stats.median_abs_deviation(differences, scale="normal") / math.sqrt(2)
    return noise * math.sqrt(math.pi / quarter)
