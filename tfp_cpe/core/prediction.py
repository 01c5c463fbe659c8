"""What a posterior says about a data set: its model average, and its losses."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tfp_cpe.core.likelihoods import Categorical, Likelihood
from tfp_cpe.metrics.covariance import bayes_slope_statistic, gibbs_slope_statistic
from tfp_cpe.metrics.estimate import Array, Statistic
from tfp_cpe.metrics.losses import bayes_statistic, gibbs_statistic


@dataclass(frozen=True)
class Prediction:
    """The model average and its uncertainty.

    For classes the uncertainties are entropies in nats, one for each example. For regression they are
    variances, in the shape of `mean`.

    Attributes:
        mean: Class probabilities, or the predicted values.
        aleatoric: What a single draw is unsure of, on average: the noise in the data.
        epistemic: How much the draws disagree: what more data would remove.
    """

    mean: Array
    aleatoric: Array
    epistemic: Array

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

    @np.errstate(invalid="ignore")
    def add(self, mean: Array) -> None:
        self._count += 1
        surprise = mean - self._mean
        self._mean += surprise / self._count
        self._variance += (surprise * (mean - self._mean) - self._variance) / self._count
        self._spread += (self._likelihood.spread(mean) - self._spread) / self._count

    def result(self) -> Prediction:
        epistemic = self._likelihood.disagreement(self._mean, self._variance, self._spread)
        return Prediction(self._mean, self._spread, epistemic)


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


def label_rows(likelihood: Likelihood, mean: Array, y: Any) -> tuple[Array, Array]:
    """Probabilities and labels as the metrics take them, with a row for each label of each example."""
    width = mean.shape[-1] if isinstance(likelihood, Categorical) else 1
    return mean.reshape(-1, width), targets_like(mean, y).reshape(-1, width)
