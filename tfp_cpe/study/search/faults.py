"""What makes a regression unfit to deploy, though its loss may be the lowest.

The loss hardly notices means that are off by a tenth, or a rare target that lies far beyond every interval.
"""

import numpy as np
from scipy import stats

from tfp_cpe.metrics.estimate import Array, Statistic
from tfp_cpe.metrics.scoring.answers import Answers
from tfp_cpe.notices import Notice, notice

_FALSE_ALARMS = 0.01
# With many examples every small flaw is significant, so it must be large too.
_LARGE_BIAS = 0.1  # Of the root mean squared error.
_WILD_ERROR = 1.5  # Of that of the constant.
_OUTER_LEVEL = 0.99
_MANY_MISSES = 0.025


def faults_of(answers: Answers | None) -> list[Notice]:
    """Return the faults that a fit's answers on held-out data show. Classes and weighted targets are not judged."""
    if answers is None or answers.residuals is None or answers.means is None or answers.weights is not None:
        return []
    faults = []
    level = 1 - _FALSE_ALARMS / answers.residuals.shape[1]
    for number, (residuals, means) in enumerate(zip(answers.residuals.T, answers.means.T, strict=True), 1):
        target = "the target" if answers.means.shape[1] == 1 else f"target {number}"
        if _are_biased(Statistic(residuals, clusters=answers.clusters), level):
            faults.append(notice("biased-means", target=target, bias=-float(residuals.mean())))
        elif _root_mean_square(residuals) > _WILD_ERROR * np.std(means + residuals):
            faults.append(notice("wild-means", target=target))
    is_missed = answers.confidence > _OUTER_LEVEL
    share = float(is_missed.mean())
    # The targets of one example may all miss together, so only the examples count as trials.
    chance = stats.binom.sf(round(share * len(is_missed)) - 1, len(is_missed), 1 - _OUTER_LEVEL)
    if share > _MANY_MISSES and chance < _FALSE_ALARMS:
        faults.append(notice("thin-tails", share=1 - share))
    return faults


def _are_biased(residuals: Statistic, level: float) -> bool:
    low, high = residuals.estimate().interval(level)
    is_clear = low > 0 or high < 0
    return is_clear and abs(residuals.value) > _LARGE_BIAS * _root_mean_square(residuals.by_example)


def _root_mean_square(values: Array) -> float:
    return float(np.sqrt(np.mean(values**2)))
