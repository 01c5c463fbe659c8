"""How many draws a Bayes loss needs. As the logarithm of a mean over draws, it is too high when they are few."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from tfp_cpe.metrics.estimate import Statistic

MOST_DRAWS = 4096
_MOST_LOG_LIKELIHOODS = 5 * 10**7  # 400 MB.
_SHARE_OF_ERROR = 0.2  # A bias of this size adds 2% to the whole error.
_NEGLIGIBLE_NATS = 0.002


def growth_of_draws(losses: Sequence[Statistic], num_draws: int) -> int:
    """The power of two by which `num_draws` must grow for each loss's bias to be small beside its error.

    It is 1 if they suffice, or if more would pass the limits. The bias falls at most as 1/draws, so ask again after.
    """
    excess = max(map(_excess_of_bias, losses), default=0.0)
    if excess <= 1:
        return 1
    num_examples = sum(len(loss.by_example) for loss in losses)
    room = min(MOST_DRAWS, _MOST_LOG_LIKELIHOODS // num_examples) / num_draws
    if room < 2:
        return 1
    doublings_needed = math.ceil(math.log2(excess))
    doublings_allowed = math.floor(math.log2(room))
    return 2 ** min(doublings_needed, doublings_allowed)


def with_grouped_draws(statistic: Statistic, groups: NDArray[np.intp]) -> Statistic:
    """The same statistic, whose jackknife leaves out a group of draws at a time, with the same variance and bias.

    Fits that took different numbers of draws then have equally many groups, and can be paired.

    Args:
        groups: For each draw, the number of its group. All are of one size.
    """
    num_draws = len(statistic.without_draw)
    num_groups = int(groups.max()) + 1
    if num_draws != len(groups) or num_draws == num_groups:
        return statistic
    with np.errstate(invalid="ignore"):
        shifts = np.bincount(groups, statistic.without_draw - statistic.value)
        without_group = statistic.value + shifts * (num_draws - 1) / (num_draws - num_draws / num_groups)
    return replace(statistic, without_draw=without_group)


def _excess_of_bias(loss: Statistic) -> float:
    """The ratio of a loss's jackknife bias to the largest bias that would do no harm."""
    num_draws = len(loss.without_draw)
    if not math.isfinite(loss.value) or num_draws < 2 or not np.isfinite(loss.without_draw).all():
        return 0.0
    bias = (num_draws - 1) * (float(loss.without_draw.mean()) - loss.value)
    error_of_examples = Statistic(loss.by_example).estimate().stderr
    return bias / max(_SHARE_OF_ERROR * error_of_examples, _NEGLIGIBLE_NATS)
