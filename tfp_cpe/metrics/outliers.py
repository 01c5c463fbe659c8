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
    no_examples = (np.empty(0, np.intp), 0.0)
    if len(losses) < _MIN_EXAMPLES or not np.isfinite(losses).all():
        return no_examples
    excess = losses - np.median(losses)
    is_wild = excess > _largest_excess_by_chance(losses, num_squares)
    num_wild = is_wild.sum()
    if not 0 < num_wild <= max(most * len(losses), 1):
        return no_examples
    share = float(excess[is_wild].sum() / np.abs(excess).sum())
    if share > _RULING_SHARE:
        return np.argsort(-excess)[:num_wild], share
    return no_examples


def rise_by_rare_draws(gibbs: Statistic) -> float:
    """By how many nats a few draws raise a Gibbs loss above that of the others, or 0 if none stands out.

    Under a Gaussian posterior, a draw's loss is most skewed when one weight decides it, as one squared error.
    """
    losses = (1 - len(gibbs.without_draw)) * gibbs.without_draw  # The loss of each draw, up to a constant.
    rare, _ = ruling_examples(losses, num_squares=1, most=_MOST_DRAWS)
    if len(rare) == 0:
        return 0.0
    rise = float(losses.mean() - np.delete(losses, rare).mean())
    return rise if rise > _NOTICEABLE_NATS else 0.0


def _largest_excess_by_chance(losses: Array, num_squares: int | None) -> float:
    """How far above the median the largest of these losses could lie under a model that fits."""
    gamma = stats.gamma(num_squares / 2 if num_squares else 1.0)
    unit = stats.iqr(losses) / (gamma.ppf(0.75) - gamma.ppf(0.25))
    if num_squares and unit != 0:
        margin = 1 + 60 / len(losses)  # From few examples the unit is uncertain.
        unit = unit * margin
    else:
        unit = max(unit, 1)
    return unit * (gamma.isf(_FALSE_ALARMS / len(losses)) - gamma.median())
