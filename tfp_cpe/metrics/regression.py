"""The accuracy and calibration of predicted values."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from tfp_cpe.checks import InputError, fraction, positive_number
from tfp_cpe.metrics.curve import Curve
from tfp_cpe.metrics.estimate import Array, Estimate, Statistic


def rmse(predictions: ArrayLike, targets: ArrayLike) -> Estimate:
    """The root mean squared error of `predictions`, such as `posterior.predict(x).mean`, over every target."""
    squares = Statistic(np.square(_residuals(np.asarray(predictions)[None], targets)[0]).mean(axis=1)).estimate()
    root = math.sqrt(squares.value)
    return Estimate(root, squares.stderr / (2 * root) if root else 0.0, squares.dof)


def coverage(predictions: ArrayLike, targets: ArrayLike, noise_scale: float, level: float = 0.95) -> Estimate:
    """The share of targets in the central interval that should hold `level` of them.

    The intervals are those of the model average itself, a mixture of Gaussians with one for each draw.

    Args:
        predictions: [draws, examples, ...], such as `posterior.predict_draws(x)`.
        noise_scale: That of the Gaussian likelihood.
    """
    is_inside = _levels_needed(predictions, targets, noise_scale) <= fraction("level", level)
    return Statistic(is_inside.mean(axis=1)).estimate()


def coverage_curve(predictions: ArrayLike, targets: ArrayLike, noise_scale: float) -> Curve:
    """`coverage` against its level. Below the diagonal is overconfident."""
    needed, levels = _levels_needed(predictions, targets, noise_scale), np.append(np.arange(1, 20) / 20, 0.99)
    return Curve.of_means("coverage_curve", levels, [(needed <= level).mean(axis=1) for level in levels])


def mixture_quantile(means: Array, scale: ArrayLike, share: float) -> Array:
    """The value below which that share of an equal mixture of Gaussians lies. `means` is [draws, ...]."""
    own = means + np.asarray(scale) * special.ndtri(share)
    low, high = own.min(axis=0), own.max(axis=0)  # The components' own quantiles bracket it.
    for _ in range(40):
        middle = (low + high) / 2
        is_below = special.ndtr((middle - means) / scale).mean(axis=0) < share
        low, high = np.where(is_below, middle, low), np.where(is_below, high, middle)
    return (low + high) / 2


def _levels_needed(predictions: ArrayLike, targets: ArrayLike, noise_scale: float) -> Array:
    """For each target, the level of the narrowest central interval that holds it."""
    below = special.ndtr(_residuals(predictions, targets) / positive_number("noise_scale", noise_scale)).mean(axis=0)
    return np.abs(2 * below - 1)


def _residuals(predictions: ArrayLike, targets: ArrayLike) -> Array:
    """[draws, examples, outputs], with no broadcasting of (n,) against (n, 1)."""
    means, y = np.asarray(predictions, np.float64), np.asarray(targets, np.float64)
    is_aligned = means.ndim > 1 and y.ndim > 0 and means.shape[1] == len(y) and means.size == len(means) * y.size > 0
    if not is_aligned or not (np.isfinite(means).all() and np.isfinite(y).all()):
        raise InputError(
            f"Each draw needs one finite prediction for each finite target, but a draw has the shape "
            f"{means.shape[1:]} and the targets have {y.shape}. `rmse` takes one mean, and `coverage` all draws."
        )
    return y.reshape(len(y), -1) - means.reshape(len(means), len(y), -1)
