"""The accuracy and calibration of predicted values."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from tfp_cpe.checks import InputError, fraction, positive_number, unmasked
from tfp_cpe.metrics.curve import Curve
from tfp_cpe.metrics.estimate import Array, Estimate, Statistic
from tfp_cpe.metrics.scoring.positions import Positions


def rmse(predictions: ArrayLike, targets: ArrayLike, *, weights: ArrayLike | None = None) -> Estimate:
    """The root mean squared error of `predictions`, such as `posterior.predict(x).mean`, over every target.

    Args:
        targets: The true values, in the shape of the predictions.
        weights: For each target, or for the targets' leading axes. Those of weight 0, such as padding, are left out.
    """
    single_draw = np.asarray(unmasked("`predictions`", predictions))[None]
    positions, residuals = _residuals(single_draw, targets, weights)
    return root_of_mean(positions.mean(np.square(residuals[0]))).estimate()


def coverage(
    predictions: ArrayLike,
    targets: ArrayLike,
    noise_scale: float,
    level: float = 0.95,
    *,
    weights: ArrayLike | None = None,
) -> Estimate:
    """The share of targets in the central interval that should hold `level` of them.

    The intervals are those of the model average itself, a mixture of Gaussians with one for each draw.

    Args:
        predictions: [draws, examples, ...], such as `posterior.predict_draws(x)`.
        targets: The true values, in the shape of one draw.
        noise_scale: The standard deviation of the Gaussian likelihood.
        weights: As for `rmse`.
    """
    positions, needed = _levels_needed(predictions, targets, noise_scale, weights)
    return positions.mean(needed <= fraction("level", level)).estimate()


def coverage_curve(
    predictions: ArrayLike, targets: ArrayLike, noise_scale: float, *, weights: ArrayLike | None = None
) -> Curve:
    """`coverage` against its level. Below the diagonal is overconfident.

    Args:
        predictions, targets, noise_scale, weights: As for `coverage`.
    """
    positions, needed = _levels_needed(predictions, targets, noise_scale, weights)
    return coverage_by_level(positions, needed)


def coverage_by_level(positions: Positions, needed: Array) -> Curve:
    """The coverage curve, from the level of the narrowest central interval that holds each target."""
    levels = np.append(np.arange(1, 20) / 20, 0.99)
    return Curve.of_means("coverage_curve", levels, [positions.mean(needed <= level).by_example for level in levels])


def root_of_mean(squares: Statistic) -> Statistic:
    """The square root of a mean, with each example's influence on it to first order."""
    root = math.sqrt(squares.value)
    if root == 0:
        return squares
    return Statistic(root + (squares.by_example - root**2) / (2 * root))


def _levels_needed(
    predictions: ArrayLike, targets: ArrayLike, noise_scale: float, weights: ArrayLike | None
) -> tuple[Positions, Array]:
    """For each target that counts, the level of the narrowest central interval that holds it."""
    positions, residuals = _residuals(predictions, targets, weights)
    below = special.ndtr(residuals / positive_number("noise_scale", noise_scale)).mean(axis=0)
    return positions, np.abs(2 * below - 1)


def _residuals(predictions: ArrayLike, targets: ArrayLike, weights: ArrayLike | None) -> tuple[Positions, Array]:
    """The residuals [draws, targets that count], with no broadcasting of (n,) against (n, 1)."""
    means = np.asarray(unmasked("`predictions`", predictions), np.float64)
    truth = np.asarray(unmasked("`targets`", targets), np.float64)
    has_same_examples = means.ndim > 1 and truth.ndim > 0 and means.shape[1] == len(truth)
    if has_same_examples and means.size > 0 and means.size == len(means) * truth.size:
        positions = Positions(truth.shape, weights)
        with np.errstate(invalid="ignore"):
            residuals = np.array([positions.select(truth - draw.reshape(truth.shape)) for draw in means])
        if np.isfinite(residuals).all():
            return positions, residuals
    raise InputError(
        f"Each draw needs one finite prediction for each finite target, but a draw has the shape "
        f"{means.shape[1:]} and the targets have {truth.shape}. `rmse` takes one mean, and `coverage` all draws."
    )
