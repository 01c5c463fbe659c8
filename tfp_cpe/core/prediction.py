"""What a posterior says about a data set: its model average, and its losses."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfp_cpe.core.likelihoods import Categorical, Likelihood
from tfp_cpe.metrics.covariance import bayes_slope_statistic, gibbs_slope_statistic
from tfp_cpe.metrics.estimate import Array, Statistic
from tfp_cpe.metrics.losses import bayes_statistic, gibbs_statistic
from tfp_cpe.metrics.positions import spread_over


@dataclass(frozen=True)
class Prediction:
    """The model average and its uncertainty.

    For classes the uncertainties are entropies in nats, one for each example, summed over its positions that are not
    masked. For regression they are variances, in the shape of `mean`.

    Attributes:
        mean: Class probabilities, or the predicted values.
        aleatoric: What a single draw is unsure of, on average: the noise in the data.
        epistemic: How much the draws disagree: what more data would remove.
        mask: The Keras mask of the model's outputs, which is False at padding. None if they have none. Pass it to
            `tfp_cpe.metrics` as `weights`.
    """

    mean: Array
    aleatoric: Array
    epistemic: Array
    mask: NDArray[np.bool_] | None = None

    @property
    def total(self) -> Array:
        """The entropy or the variance of the model average."""
        return self.aleatoric + self.epistemic


class ModelAverage:
    """Gathers a `Prediction` one draw at a time, by Welford's update."""

    def __init__(self, likelihood: Likelihood) -> None:
        self._likelihood = likelihood
        self._count = 0
        self._mean: Any = 0.0
        self._variance: Any = 0.0
        self._spread: Any = 0.0
        self._mask: Any = None

    @np.errstate(invalid="ignore")
    def add(self, mean: Array, mask: Any = ()) -> None:
        """Take in what one draw predicts, and the mask of its outputs, which is empty if they have none."""
        self._count, self._mask = self._count + 1, mask if len(mask) else None
        surprise = mean - self._mean
        self._mean += surprise / self._count
        self._variance += (surprise * (mean - self._mean) - self._variance) / self._count
        self._spread += (self._likelihood.spread(self._unpadded(mean)) - self._spread) / self._count

    def result(self) -> Prediction:
        epistemic = self._likelihood.disagreement(self._unpadded(self._mean), self._variance, self._spread)
        return Prediction(self._mean, self._spread, epistemic, self._mask)

    def _unpadded(self, mean: Array) -> Array:
        """Probabilities of 0 add nothing to an entropy."""
        return mean if self._mask is None else np.where(spread_over(self._mask, mean.shape), mean, 0)


@dataclass(frozen=True)
class Scores:
    """The losses of one posterior on one data set, their covariance slopes, and its prediction.

    Attributes:
        log_likelihoods: What they were measured from. None for a closed form.
    """

    gibbs: Statistic
    bayes: Statistic
    gibbs_slope: Statistic
    bayes_slope: Statistic
    prediction: Prediction
    log_likelihoods: Array | None = None

    @classmethod
    def from_draws(cls, train: Array, log_p: Array, prediction: Prediction) -> "Scores":
        """From log-likelihoods of the training set and of this data set, under the same draws."""
        slopes = gibbs_slope_statistic(train, log_p), bayes_slope_statistic(train, log_p)
        return cls(gibbs_statistic(log_p), bayes_statistic(log_p), *slopes, prediction, log_p)


def targets_like(mean: Array, y: Any) -> Array:
    """The targets in the shape of the predicted mean: class indices become one-hot rows."""
    if y.size == mean.size:
        return y.reshape(mean.shape).astype(np.float64)
    return (y.reshape(*mean.shape[:-1], 1) == np.arange(mean.shape[-1])).astype(np.float64)


def class_probabilities(likelihood: Likelihood, mean: Array) -> Array:
    """Predicted means with a last axis of classes, which independent labels lack."""
    return mean if isinstance(likelihood, Categorical) else np.stack([1 - mean, mean], axis=-1)
