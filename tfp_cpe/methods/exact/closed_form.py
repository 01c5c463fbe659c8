"""The tempered posterior of y = Φw + N(0, s²) under the prior N(0, σ²), and its losses, in NumPy."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from tfp_cpe.metrics.estimate import Array


class Losses(NamedTuple):
    """Each example's Gibbs loss and Bayes loss, and their derivatives in λ."""

    gibbs: Array
    bayes: Array
    gibbs_slope: Array
    bayes_slope: Array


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
    noise_variance: Array | float
    unit: Array | float = 1.0

    @classmethod
    def fit(
        cls,
        features: Array,
        targets: Array,
        prior_scale: Array | float,
        noise_variance: Array | float,
        lam: float,
        unit: Array | float = 1.0,
    ) -> Self:
        """The precision is λΦᵀΦ/s² + I/σ², and the mean is the covariance times λΦᵀy/s². σ may vary by feature."""
        num_features = features.shape[1]
        data_weight = np.asarray(lam * np.square(unit) / noise_variance)
        # The triangles of QR factorisations, since ΦᵀΦ would square the condition number.
        of_data = np.sqrt(data_weight)[..., None, None] * np.linalg.qr(features, "r")
        of_prior = np.broadcast_to(np.eye(num_features) / prior_scale, (*data_weight.shape, num_features, num_features))
        root_of_precision = np.linalg.qr(np.concatenate([of_data, of_prior], axis=-2), "r")
        factor = np.linalg.inv(root_of_precision)
        pull_of_data = features.T @ targets * data_weight / unit
        mean = _times(factor, _times(factor.swapaxes(-1, -2), pull_of_data))
        return cls(mean, factor, noise_variance, unit)

    @property
    def covariance(self) -> Array:
        """The covariance of each output's weights, in the shape of `factor`."""
        return self.factor @ self.factor.swapaxes(-1, -2)

    @property
    def weight_variances(self) -> Array:
        """The variance of each weight, in the shape of `mean`."""
        return np.broadcast_to(_by_output(np.sum(self.factor**2, axis=-1)), self.mean.shape)

    def weights_for(self, standard: Array) -> Array:
        """The draw of the weights that some `standard` normal noise gives. Both have the shape of `mean`."""
        return self.mean + _times(self.factor, standard)

    def kl(self, prior_scale: Array) -> float:
        """KL(posterior ‖ prior), given the prior's σ for each feature."""
        scale = prior_scale[:, None]
        diagonal = _by_output(np.diagonal(self.factor, 0, -2, -1))
        log_ratios = np.log(np.abs(diagonal) / scale)
        second_moments = self.weight_variances + self.mean**2
        return float(np.sum((second_moments / scale**2 - 1) / 2 - log_ratios))

    def variance(self, features: Array) -> Array:
        """The variance of each example's prediction, without the noise: [examples, 1 or outputs]."""
        return np.square(self.unit) * _by_output(np.sum((features @ self.factor) ** 2, axis=-1))

    def losses(self, train: tuple[Array, Array], features: Array, targets: Array) -> Losses:
        """The losses of some examples, and their derivatives in λ, given the training features and targets."""
        train_features, train_targets = train
        covariance = self.covariance
        noise = self.noise_variance
        unit = self.unit
        train_residual = train_targets - unit * (train_features @ self.mean)
        d_mean = _times(covariance, train_features.T @ train_residual * unit / noise)
        shrinking = covariance @ (train_features.T @ train_features) @ covariance

        residual = targets - unit * (features @ self.mean)
        variance = self.variance(features)
        total = noise + variance
        d_square = -2 * residual * unit * (features @ d_mean)
        d_variance = -(np.square(unit) ** 2) / noise * _by_output(np.sum(features @ shrinking * features, axis=-1))
        return Losses(
            gibbs=_half_sum(np.log(2 * np.pi * noise) + (residual**2 + variance) / noise),
            bayes=_half_sum(np.log(2 * np.pi * total) + residual**2 / total),
            gibbs_slope=_half_sum((d_square + d_variance) / noise),
            bayes_slope=_half_sum((d_square + d_variance * (1 - residual**2 / total)) / total),
        )


def _half_sum(terms: Array) -> Array:
    """Half the sum over each example's outputs."""
    return terms.sum(axis=1) / 2


def _times(matrices: Array, columns: Array) -> Array:
    """Each output's column times its own matrix, or times the one that they share."""
    return (matrices @ columns.T[..., None])[..., 0].T


def _by_output(values: Array) -> Array:
    """[1 or outputs] as the last axis, from values that have any axis of outputs first."""
    return np.atleast_2d(values).T
