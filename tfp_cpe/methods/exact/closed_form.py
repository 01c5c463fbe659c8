"""The tempered posterior of y = Φw + N(0, s²) under the prior N(0, σ²), and its losses, in NumPy."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import linalg

from tfp_cpe.metrics.estimate import Array


@dataclass(frozen=True)
class Regression:
    """A Gaussian over the weights.

    Attributes:
        mean: [features, outputs].
        factor: Each output's weights are independent, with the covariance factor · factorᵀ.
    """

    mean: Array
    factor: Array
    noise_variance: float

    @classmethod
    def fit(
        cls, features: Array, targets: Array, prior_scale: float | Array, noise_variance: float, lam: float
    ) -> Self:
        """The precision is λΦᵀΦ/s² + I/σ², and the mean is the covariance times λΦᵀy/s². σ may vary by feature."""
        data_weight, identity = lam / noise_variance, np.eye(features.shape[1])
        # The triangle of a QR factorisation, since ΦᵀΦ would square the condition number.
        upper = np.linalg.qr(np.vstack([math.sqrt(data_weight) * features, identity / prior_scale]), "r")
        factor = linalg.solve_triangular(upper, identity)
        return cls(factor @ (factor.T @ (data_weight * features.T @ targets)), factor, noise_variance)

    def kl(self, prior_scale: Array) -> float:
        log_det = 2 * np.log(np.abs(np.diag(self.factor)) / prior_scale).sum()
        of_spread = (np.sum((self.factor.T / prior_scale) ** 2) - len(self.factor) - log_det) / 2
        return float(self.mean.shape[1] * of_spread + np.sum((self.mean.T / prior_scale) ** 2) / 2)

    def variance(self, features: Array) -> Array:
        """The variance of each example's prediction, without the noise: [examples, 1]."""
        return np.sum((features @ self.factor) ** 2, axis=1, keepdims=True)

    def losses(self, train: tuple[Array, Array], features: Array, targets: Array) -> list[Array]:
        """Each example's Gibbs loss and Bayes loss, and their derivatives in λ, given the training set."""
        covariance, noise = self.factor @ self.factor.T, self.noise_variance
        d_mean = covariance @ train[0].T @ (train[1] - train[0] @ self.mean) / noise
        d_covariance = -covariance @ train[0].T @ train[0] @ covariance / noise

        residual, variance = targets - features @ self.mean, self.variance(features)
        total, d_square = noise + variance, -2 * residual * (features @ d_mean)
        d_variance = np.sum(features @ d_covariance * features, axis=1, keepdims=True)
        terms = (
            math.log(2 * math.pi * noise) + (residual**2 + variance) / noise,
            np.log(2 * math.pi * total) + residual**2 / total,
            (d_square + d_variance) / noise,
            (d_square + d_variance * (1 - residual**2 / total)) / total,
        )
        return [term.sum(axis=1) / 2 for term in terms]
