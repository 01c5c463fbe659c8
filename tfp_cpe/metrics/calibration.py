"""Accuracy and calibration of predicted class probabilities."""

import numpy as np
from numpy.typing import ArrayLike

from tfp_cpe.checks import InputError, whole_number
from tfp_cpe.metrics.estimate import Array, Estimate, Statistic


def accuracy(probabilities: ArrayLike, labels: ArrayLike) -> Estimate:
    """The share of examples whose most probable class is the true one. The error covers the examples.

    Args:
        probabilities: [examples, classes], such as `posterior.predict(x).mean`. For two classes, the
            probability of class 1 will do: [examples] or [examples, 1].
        labels: Class indices, [examples] or [examples, 1], or one-hot rows.
    """
    return accuracy_statistic(probabilities, labels).estimate()


def ece(probabilities: ArrayLike, labels: ArrayLike, num_bins: int = 15) -> Estimate:
    """The expected calibration error: the mean gap between confidence and accuracy, over equal-width bins.

    Takes the arrays that `accuracy` takes. The error covers the examples. Noise only ever adds to the gaps,
    so a perfectly calibrated model scores above 0, the more so on few examples.
    """
    return ece_statistic(probabilities, labels, whole_number("num_bins", num_bins)).estimate()


def accuracy_statistic(probabilities: ArrayLike, labels: ArrayLike) -> Statistic:
    return Statistic(_top_class(probabilities, labels)[1])


def ece_statistic(probabilities: ArrayLike, labels: ArrayLike, num_bins: int = 15) -> Statistic:
    confidence, correct = _top_class(probabilities, labels)
    bins = np.digitize(confidence, np.linspace(0, 1, num_bins + 1)[1:-1], right=True)
    gap = correct - confidence
    return Statistic(gap * np.sign(np.bincount(bins, gap))[bins])


def _top_class(probabilities: ArrayLike, labels: ArrayLike) -> tuple[Array, Array]:
    """The confidence in each example's most probable class, and whether that class is right."""
    p, y = np.asarray(probabilities, dtype=np.float64), np.asarray(labels)
    if p.ndim == 1 or p.shape[1:] == (1,):
        p = np.column_stack([1 - p, p])
    if p.ndim != 2 or not p.size or not (p >= 0).all() or not np.allclose(p.sum(axis=1), 1, atol=1e-2):
        raise InputError(
            "`probabilities` must have the shape [examples, classes], with rows that are not negative and sum "
            "to 1. Apply a softmax to logits, and average over draws first."
        )
    if y.shape == p.shape:
        y = y.argmax(axis=1)
    if y.shape not in ((len(p),), (len(p), 1)) or not np.isin(y, np.arange(p.shape[1])).all():
        raise InputError(
            f"`labels` must be {len(p)} class indices from 0 to {p.shape[1] - 1}, or one-hot rows. "
            f"Received the shape {y.shape}, with the values {np.unique(y)[:12].tolist()}."
        )
    return p.max(axis=1), (p.argmax(axis=1) == y.ravel()).astype(np.float64)
