"""Accuracy and calibration of predicted class probabilities."""

import numpy as np
from numpy.typing import ArrayLike

from tfp_cpe.metrics.curve import Curve
from tfp_cpe.metrics.estimate import Array, Estimate, Statistic
from tfp_cpe.metrics.scoring.classes import Labelled, bin_of, binned_accuracy
from tfp_cpe.metrics.scoring.positions import Positions


def accuracy(probabilities: ArrayLike, labels: ArrayLike, *, weights: ArrayLike | None = None) -> Estimate:
    """The share of labels that are the most probable class. The error covers the examples.

    >>> accuracy([[[0.8, 0.2], [0.8, 0.2]]], [[0, -1]], weights=[[1, 0]]).value
    1.0

    Args:
        probabilities: [examples, classes], such as `posterior.predict(x).mean`, or [examples, ..., classes] with a
            label for each token or pixel. For labels of 0 or 1, the probabilities of 1 will do, in their shape.
        labels: Class indices, or one-hot rows.
        weights: For each label, or for the labels' leading axes. Those of weight 0, such as padding, are left out.
            Pass `prediction.mask` for a model that masks its outputs.
    """
    rows = Labelled.of(probabilities, labels, weights)
    return rows.positions.mean(rows.is_correct).estimate()


def ece(
    probabilities: ArrayLike,
    labels: ArrayLike,
    num_bins: int = 15,
    *,
    binning: str = "width",
    weights: ArrayLike | None = None,
) -> Estimate:
    """The expected calibration error: the mean gap between confidence and accuracy, over bins of confidence.

    The error covers the examples. Noise only ever adds to the gaps, so a perfectly calibrated model scores above 0,
    the more so on few examples.

    Args:
        probabilities, labels, weights: As for `accuracy`.
        num_bins: How many bins to use.
        binning: Bins of equal `width`, or of equal `mass`, which hold equally many labels.
    """
    rows = Labelled.of(probabilities, labels, weights)
    return ece_statistic(rows.positions, rows.confidence, rows.is_correct, num_bins, binning).estimate()


def reliability_curve(
    probabilities: ArrayLike,
    labels: ArrayLike,
    num_bins: int = 15,
    *,
    binning: str = "width",
    weights: ArrayLike | None = None,
) -> Curve:
    """Accuracy against mean confidence, in bins of confidence. Below the diagonal is overconfident.

    Args:
        probabilities, labels, weights: As for `accuracy`.
        num_bins, binning: As for `ece`.
    """
    rows = Labelled.of(probabilities, labels, weights)
    return binned_accuracy("reliability_curve", rows.positions, rows.confidence, rows.is_correct, num_bins, binning)


def brier_score(probabilities: ArrayLike, labels: ArrayLike, *, weights: ArrayLike | None = None) -> Estimate:
    """The squared distance from the one-hot label, summed over the classes: from 0 to 2, also for two classes.

    >>> round(brier_score([[0.8, 0.2]], [0]).value, 6)
    0.08

    Args:
        probabilities, labels, weights: As for `accuracy`.
    """
    rows = Labelled.of(probabilities, labels, weights)
    one_hot = rows.labels[:, None] == np.arange(rows.probabilities.shape[1])
    distances = np.square(rows.probabilities - one_hot).sum(axis=1)
    return rows.positions.mean(distances).estimate()


def ece_statistic(
    positions: Positions, confidence: Array, is_correct: Array, num_bins: int = 15, binning: str = "width"
) -> Statistic:
    """The ECE, from the confidence and the correctness of each position that counts."""
    bins = bin_of(confidence, num_bins, binning)
    gaps = is_correct - confidence
    sign_by_bin = np.sign(positions.sums_by_bin(bins, gaps))
    return positions.mean(gaps * sign_by_bin[bins])
