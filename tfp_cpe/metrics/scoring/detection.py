"""Telling out-of-distribution inputs by a score of uncertainty, such as `predictive_entropy`.

Each function takes the scores of `inside` examples, which are like the training data, and those of `outside`
ones, which should score higher. Errors cover the sampling of both.
"""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tfp_cpe.checks import InputError, unmasked
from tfp_cpe.metrics.curve import Curve
from tfp_cpe.metrics.estimate import Array, Estimate, Statistic
from tfp_cpe.metrics.scoring.entropy import NUM_THRESHOLDS


def auroc(inside: ArrayLike, outside: ArrayLike) -> Estimate:
    """The chance that an outside example scores above an inside one, with ties as half. The error is DeLong's.

    >>> auroc([0.1, 0.4], [0.4, 0.9]).value
    0.875

    Args:
        inside, outside: A score for each example from the training distribution, and for each from another, such as
            the predictive entropy. Higher means more likely outside.
    """
    inside = _as_scores("inside", inside)
    outside = _as_scores("outside", outside)
    wins = _share_below(inside, outside)
    losses = _share_below(outside, inside)
    variance = wins.var(ddof=1) / len(wins) + losses.var(ddof=1) / len(losses)
    return Estimate(float(wins.mean()), math.sqrt(variance))


def auc_statistic(scores: Array, is_positive: NDArray[np.bool_]) -> Statistic:
    """`auroc` of the positive examples against the others, with each example's influence on it."""
    positives = scores[is_positive]
    negatives = scores[~is_positive]
    wins = _share_below(np.sort(negatives), positives)
    area = wins.mean()
    influence = np.empty(len(scores))
    influence[is_positive] = (wins - area) / len(positives)
    influence[~is_positive] = (1 - _share_below(np.sort(positives), negatives) - area) / len(negatives)
    return Statistic(area + len(scores) * influence)


def fpr95(inside: ArrayLike, outside: ArrayLike) -> Estimate:
    """The share of outside examples that pass for inside, at the lowest threshold that passes 95% of the inside.

    Args:
        inside, outside: A score for each example from the training distribution, and for each from another, such as
            the predictive entropy. Higher means more likely outside.
    """
    flagged = roc_curve(inside, outside, [0.05])
    return Estimate(1 - float(flagged.y[0]), float(flagged.stderr[0]))


def roc_curve(inside: ArrayLike, outside: ArrayLike, false_alarms: ArrayLike | None = None) -> Curve:
    """The share of outside examples that are flagged, against the largest share of inside ones that may be.

    Args:
        inside, outside: A score for each example from the training distribution, and for each from another, such as
            the predictive entropy. Higher means more likely outside.
        false_alarms: Those shares of the inside examples. By default 0, 0.01, …, 1.
    """
    inside = _as_scores("inside", inside)
    outside = _as_scores("outside", outside)
    if false_alarms is None:
        false_alarms = np.linspace(0, 1, 101)
    alarms = np.atleast_1d(np.asarray(false_alarms, np.float64))
    if not ((alarms >= 0) & (alarms <= 1)).all():
        raise InputError(f"`false_alarms` must be shares from 0 to 1. Received: {false_alarms!r}.")
    flagged = _share_flagged(inside, outside, alarms)

    # The threshold is a quantile of a sample too. This is its effect, one standard error either way.
    error_of_alarms = np.sqrt(alarms * (1 - alarms) / len(inside))
    most_flagged = _share_flagged(inside, outside, alarms + error_of_alarms)
    fewest_flagged = _share_flagged(inside, outside, alarms - error_of_alarms)
    error_of_threshold = (most_flagged - fewest_flagged) / 2
    variance = flagged * (1 - flagged) / len(outside) + error_of_threshold**2
    return Curve("roc_curve", alarms, flagged, np.sqrt(variance))


def detection_accuracy(inside: ArrayLike, outside: ArrayLike, thresholds: ArrayLike | None = None) -> Curve:
    """The accuracy of calling an example outside when it scores above a threshold, with both kinds weighted alike.

    Args:
        inside, outside: A score for each example from the training distribution, and for each from another, such as
            the predictive entropy. Higher means more likely outside.
        thresholds: By default they are spread evenly over the scores.
    """
    inside = _as_scores("inside", inside)
    outside = _as_scores("outside", outside)
    if thresholds is None:
        thresholds = np.linspace(min(inside[0], outside[0]), max(inside[-1], outside[-1]), NUM_THRESHOLDS)
    thresholds = np.atleast_1d(np.asarray(thresholds, np.float64))
    passed = _share_up_to(inside, thresholds)
    missed = _share_up_to(outside, thresholds)
    variance = passed * (1 - passed) / len(inside) + missed * (1 - missed) / len(outside)
    return Curve("detection_accuracy", thresholds, (passed + 1 - missed) / 2, np.sqrt(variance) / 2)


def _as_scores(name: str, values: ArrayLike) -> Array:
    """Check the scores, and return them sorted."""
    scores = np.asarray(unmasked(f"`{name}`", values), dtype=np.float64)
    if scores.size < 2 or scores.size != len(scores) or not np.isfinite(scores).all():
        raise InputError(
            f"`{name}` must hold one finite score for each of at least 2 examples, such as their predictive "
            f"entropies. Received the shape {scores.shape}."
        )
    return np.sort(scores.ravel())


def _share_flagged(inside: Array, outside: Array, false_alarms: Array) -> Array:
    """The true positive rate at each false positive rate, from sorted scores."""
    num_passing = (1 - false_alarms.clip(0, 1)) * len(inside)
    num_passing = np.ceil(np.round(num_passing, 9)).astype(int)  # Rounding first keeps a whole number whole.
    thresholds = np.concatenate([[-np.inf], inside])[num_passing]
    return 1 - _share_up_to(outside, thresholds)


def _share_up_to(ordered: Array, limits: Array) -> Array:
    """The share of the sorted scores that are at most each limit."""
    return np.searchsorted(ordered, limits, side="right") / len(ordered)


def _share_below(ordered: Array, limits: Array) -> Array:
    """The share of the sorted scores that are below each limit, with ties as half."""
    return (np.searchsorted(ordered, limits) / len(ordered) + _share_up_to(ordered, limits)) / 2
