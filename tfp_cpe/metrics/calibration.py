"""Accuracy and calibration of predicted class probabilities."""

import numpy as np
from numpy.typing import ArrayLike

from tfp_cpe.metrics.classes import as_labels, as_probabilities, bin_of, is_correct, sums_by_bin
from tfp_cpe.metrics.curve import Curve
from tfp_cpe.metrics.estimate import Array, Estimate, Statistic


def accuracy(probabilities: ArrayLike, labels: ArrayLike) -> Estimate:
    """The share of examples whose most probable class is the true one. The error covers the examples.

    Args:
        probabilities: [examples, classes], such as `posterior.predict(x).mean`. For two classes, the
            probability of class 1 will do: [examples] or [examples, 1].
        labels: Class indices, [examples] or [examples, 1], or one-hot rows.
    """
    return accuracy_statistic(probabilities, labels).estimate()


def ece(probabilities: ArrayLike, labels: ArrayLike, num_bins: int = 15, *, binning: str = "width") -> Estimate:
    """The expected calibration error: the mean gap between confidence and accuracy, over bins of confidence.

    Takes the arrays that `accuracy` takes. The error covers the examples. Noise only ever adds to the gaps,
    so a perfectly calibrated model scores above 0, the more so on few examples.

    Args:
        binning: Bins of equal `width`, or of equal `mass`, which hold equally many examples.
    """
    return ece_statistic(probabilities, labels, num_bins, binning).estimate()


def reliability_curve(
    probabilities: ArrayLike, labels: ArrayLike, num_bins: int = 15, *, binning: str = "width"
) -> Curve:
    """Accuracy against mean confidence, in the bins of `ece`. Below the diagonal is overconfident."""
    p = as_probabilities(probabilities)
    confidence = p.max(axis=1)
    bins = bin_of(confidence, num_bins, binning)
    return Curve.of_shares("reliability_curve", *sums_by_bin(bins, num_bins, confidence, is_correct(p, labels)))


def brier_score(probabilities: ArrayLike, labels: ArrayLike) -> Estimate:
    """The squared distance from the one-hot label, summed over the classes: from 0 to 2, also for two classes.

    >>> round(brier_score([[0.8, 0.2]], [0]).value, 6)
    0.08
    """
    return brier_statistic(probabilities, labels).estimate()


def accuracy_statistic(probabilities: ArrayLike, labels: ArrayLike) -> Statistic:
    return Statistic(is_correct(as_probabilities(probabilities), labels))


def ece_statistic(probabilities: ArrayLike, labels: ArrayLike, num_bins: int = 15, binning: str = "width") -> Statistic:
    p = as_probabilities(probabilities)
    return Statistic(calibration_gaps(p.max(axis=1), is_correct(p, labels), num_bins, binning))


def calibration_gaps(confidence: Array, correct: Array, num_bins: int = 15, binning: str = "width") -> Array:
    """Each answer's term of the ECE."""
    bins, gap = bin_of(confidence, num_bins, binning), correct - confidence
    return gap * np.sign(np.bincount(bins, gap))[bins]


def brier_statistic(probabilities: ArrayLike, labels: ArrayLike) -> Statistic:
    p = as_probabilities(probabilities)
    return Statistic(np.square(p - (as_labels(labels, p)[:, None] == np.arange(p.shape[1]))).sum(axis=1))
