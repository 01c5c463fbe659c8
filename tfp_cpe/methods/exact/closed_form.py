"""The tempered posterior of y = Φw + N(0, s²) under the prior N(0, σ²), and its losses, in NumPy."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tfp_cpe.metrics.estimate import Array


@dataclass(frozen=True)
class Regression:
    """A Gaussian over the weights, in which the outputs are independent.

    Attributes:
        mean: [features, outputs].
        factor: Each output's weights have the covariance factor · factorᵀ. It has a first axis of outputs if they
            differ in their noise or their unit.
        noise_variance, unit: s², and a fixed factor on Φw. Each is a number, or has a value for each output.
    """

    mean: Array
    factor: Array
    noise_variance: Any
    unit: Any = 1.0

    @classmethod
    def fit(
        cls, features: Array, targets: Array, prior_scale: Any, noise_variance: Any, lam: float, unit: Any = 1.0
    ) -> Self:
        """The precision is λΦᵀΦ/s² + I/σ², and the mean is the covariance times λΦᵀy/s². σ may vary by feature."""
        data_weight = np.asarray(lam * np.square(unit) / noise_variance)
        # The triangles of QR factorisations, since ΦᵀΦ would square the condition number.
        of_data = np.sqrt(data_weight)[..., None, None] * np.linalg.qr(features, "r")
        of_prior = np.broadcast_to(
            np.eye(features.shape[1]) / prior_scale, (*data_weight.shape, *[features.shape[1]] * 2)
        )
        factor = np.linalg.inv(np.linalg.qr(np.concatenate([of_data, of_prior], axis=-2), "r"))
        mean = _times(factor, _times(factor.swapaxes(-1, -2), features.T @ targets * data_weight / unit))
        return cls(mean, factor, noise_variance, unit)

    @property
    def weight_variances(self) -> Array:
        """The variance of each weight, in the shape of `mean`."""
        return np.broadcast_to(_by_output(np.sum(self.factor**2, axis=-1)), self.mean.shape)

    def kl(self, prior_scale: Array) -> float:
        log_ratios = np.log(np.abs(_by_output(np.diagonal(self.factor, 0, -2, -1))) / prior_scale[:, None])
        return float(np.sum(((self.weight_variances + self.mean**2) / prior_scale[:, None] ** 2 - 1) / 2 - log_ratios))

    def variance(self, features: Array) -> Array:
        """The variance of each example's prediction, without the noise: [examples, 1 or outputs]."""
        return np.square(self.unit) * _by_output(np.sum((features @ self.factor) ** 2, axis=-1))

    def losses(self, train: tuple[Array, Array], features: Array, targets: Array) -> list[Array]:
        """Each example's Gibbs loss and Bayes loss, and their derivatives in λ, given the training set."""
        covariance = self.factor @ self.factor.swapaxes(-1, -2)
        noise = self.noise_variance
        unit = self.unit
        d_mean = _times(covariance, train[0].T @ (train[1] - unit * (train[0] @ self.mean)) * unit / noise)
        shrinking = covariance @ (train[0].T @ train[0]) @ covariance

        residual = targets - unit * (features @ self.mean)
        variance = self.variance(features)
        total = noise + variance
        d_square = -2 * residual * unit * (features @ d_mean)
        d_variance = -(np.square(unit) ** 2) / noise * _by_output(np.sum(features @ shrinking * features, axis=-1))
        terms = (
            np.log(2 * np.pi * noise) + (residual**2 + variance) / noise,
            np.log(2 * np.pi * total) + residual**2 / total,
            (d_square + d_variance) / noise,
            (d_square + d_variance * (1 - residual**2 / total)) / total,
        )
        return [term.sum(axis=1) / 2 for term in terms]


def _times(matrices: Array, columns: Array) -> Array:
    """Each output's column times its own matrix, or times the one that they share."""
    return (matrices @ columns.T[..., None])[..., 0].T


def _by_output(values: Array) -> Array:
    """[1 or outputs] as the last axis, from values that have any axis of outputs first."""
    return np.atleast_2d(values).T
