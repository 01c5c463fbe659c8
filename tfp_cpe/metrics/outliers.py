"""The few examples, if any, that rule a mean loss."""

import math

import numpy as np
from numpy.typing import NDArray

from tfp_cpe.metrics.estimate import Array

# Under a model that fits, a loss exceeds the usual one by t nats with a probability of about exp(−t).
_FALSE_ALARMS = 1e-4
_MEDIAN_OF_HALF_A_SQUARE = 0.2275  # Of a standard normal number.
_MIN_EXAMPLES, _LARGEST_SHARE = 10, 0.05


def ruling_examples(losses: Array, *, has_free_scale: bool) -> tuple[NDArray[np.intp], float]:
    """The examples whose losses are far beyond chance, if they hold most of the spread of all the losses.

    Args:
        losses: Each example's negative log-likelihood.
        has_free_scale: Whether the losses are squares over a noise scale. A wild example inflates an estimated scale
            until it looks tame itself, so the others' losses then set the unit.

    Returns:
        Their indices, from the worst down, and their share of the summed distances from the median loss.
    """
    none = np.empty(0, np.intp), 0.0
    if len(losses) < _MIN_EXAMPLES or not np.isfinite(losses).all():
        return none
    excess = losses - np.median(losses)
    unit = -excess.min() / _MEDIAN_OF_HALF_A_SQUARE
    # From few examples that unit is itself uncertain.
    unit = unit * (1 + 40 / len(losses)) if has_free_scale and unit > 0 else max(unit, 1)
    is_wild = excess > unit * math.log(len(losses) / _FALSE_ALARMS)
    if not 0 < is_wild.sum() <= max(_LARGEST_SHARE * len(losses), 1):
        return none
    share = float(excess[is_wild].sum() / np.abs(excess).sum())
    return (np.argsort(-excess)[: is_wild.sum()], share) if share > 0.5 else none
