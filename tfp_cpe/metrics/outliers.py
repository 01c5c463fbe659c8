"""The few examples or draws, if any, that rule a mean loss."""

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from tfp_cpe.metrics.estimate import Array, Statistic

_FALSE_ALARMS = 1e-4
_MIN_EXAMPLES = 10
_MOST_EXAMPLES = 0.05
_RULING_SHARE = 1 / 3
_MOST_DRAWS = 0.2
_NOTICEABLE_NATS = 0.01


def ruling_examples(
    losses: Array, num_squares: int | None, most: float = _MOST_EXAMPLES
) -> tuple[NDArray[np.intp], float]:
    """The examples whose losses are far beyond chance, if they hold a third of the spread of all the losses.

    Under a model that fits, a loss is about a constant plus a gamma variable: an exponential one for a class, and half
    a χ² for squared errors.

    Args:
        losses: Each example's negative log-likelihood.
        num_squares: How many squared errors over a noise scale each loss sums, or None for classes. A wild example
            inflates an estimated scale until it looks tame itself, so the other losses set the unit.
        most: The largest share of the examples that counts as a few.

    Returns:
        Their indices, from the worst down, and their share of the summed distances from the median loss.
    """
    none = (np.empty(0, np.intp), 0.0)
    count = len(losses)
    if count < _MIN_EXAMPLES or not np.isfinite(losses).all():
        return none
    expected = stats.gamma((num_squares or 2) / 2)
    excess = losses - np.median(losses)
    unit = stats.iqr(losses) / (expected.ppf(0.75) - expected.ppf(0.25))
    unit = unit * (1 + 60 / count) if num_squares and unit else max(unit, 1)  # From few examples it is uncertain.
    is_wild = excess > unit * (expected.isf(_FALSE_ALARMS / count) - expected.median())
    if not 0 < is_wild.sum() <= max(most * count, 1):
        return none
    share = float(excess[is_wild].sum() / np.abs(excess).sum())
    return (np.argsort(-excess)[: is_wild.sum()], share) if share > _RULING_SHARE else none


def rise_by_rare_draws(gibbs: Statistic) -> float:
    """By how many nats a few draws raise a Gibbs loss above that of the others, or 0 if none stands out.

    Under a Gaussian posterior, a draw's loss is most skewed when one weight decides it, as one squared error.
    """
    losses = (1 - len(gibbs.without_draw)) * gibbs.without_draw  # Each draw's own, up to a constant.
    rare, _ = ruling_examples(losses, num_squares=1, most=_MOST_DRAWS)
    rise = float(losses.mean() - np.delete(losses, rare).mean()) if len(rare) else 0.0
    return rise if rise > _NOTICEABLE_NATS else 0.0
