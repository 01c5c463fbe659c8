"""Whether the free energy F has settled, from its course at a constant learning rate."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import stats

_MIN_POINTS = 8
_SHARE_OF_PENALTY = 0.1
# A steady drift covers a quarter of its range in a quarter of the time.
_SHARE_OF_TRAVEL = 1 / 6


def has_settled(free_energy: Sequence[float], penalty: Sequence[float], lam: float) -> bool:
    """Compare the last quarter of training with the one before.

    F must have fallen by at most a tenth of the penalty, beyond its noise. That yardstick is the part of F
    that tempering acts on, and doesn't depend on the likelihood's constant. Above λ = 1 it is multiplied by √λ,
    since a network's penalty shrinks there but its F creeps on as fast: this gives the fits of a sweep about the
    same tolerance in nats, and so the same length. F is also level when the rate is too low to move it, so
    the penalty's own movement must have slowed as well.

    Args:
        free_energy: The mean training loss in each of a series of equal blocks of steps.
        penalty: KL/(λN) after each block.
    """
    if len(free_energy) < _MIN_POINTS:
        return False
    quarter = len(free_energy) // 4

    # Medians, since a wide prior makes the loss spike.
    def fall(series: Sequence[float]) -> float:
        return float(np.median(series[-2 * quarter : -quarter]) - np.median(series[-quarter:]))

    noise = stats.median_abs_deviation(np.diff(free_energy[-2 * quarter :]), scale="normal") / math.sqrt(2)
    error_of_fall = noise * math.sqrt(math.pi / quarter)
    yardstick = np.median(penalty[-quarter:]) * math.sqrt(max(lam, 1))
    is_level = fall(free_energy) <= _SHARE_OF_PENALTY * yardstick + 2 * error_of_fall
    return bool(is_level and abs(fall(penalty)) < _SHARE_OF_TRAVEL * np.ptp(penalty))
