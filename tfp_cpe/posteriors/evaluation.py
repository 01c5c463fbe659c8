"""What a posterior's draws say about a data set, gathered one draw at a time."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfp_cpe._backend.keras_internals import mask_of
from tfp_cpe.aliases import Tensor
from tfp_cpe.likelihoods.base import Likelihood
from tfp_cpe.metrics.covariance import bayes_slope_statistic, gibbs_slope_statistic
from tfp_cpe.metrics.estimate import Array, Statistic
from tfp_cpe.metrics.losses import bayes_statistic, gibbs_statistic
from tfp_cpe.metrics.prediction import Prediction


class OfOneDraw(NamedTuple):
    """One draw's results for some examples. What it lacks is empty, since a traced function returns only tensors."""

    log_p: Any
    mean: Any
    aleatoric: Any
    tails: Any
    mask: Any

    @classmethod
    def of(cls, likelihood: Likelihood, outputs: Tensor, y: Tensor | None, weights: Tensor | None) -> "OfOneDraw":
        """Compute them from a model's outputs for a batch."""
        own = likelihood.parameters(outputs)
        log_p = None if y is None else likelihood.log_prob_of_model(y, outputs, weights)
        parts = log_p, likelihood.mean(own), likelihood.aleatoric(own), None if y is None else likelihood.tails(y, own)
        return cls(*(tf.zeros(0, tf.float64) if part is None else part for part in (*parts, mask_of(outputs))))


@dataclass(frozen=True)
class Evaluation:
    """A posterior's model average on one data set, and its losses there.

    Attributes:
        tails: The average's probabilities below and above each target, if it has such.
        log_likelihoods: [draws, examples]. None for a closed form.
        means: What each draw predicts, if that was to be kept.
        closed_form: Otherwise the Gibbs loss, the Bayes loss, and their derivatives in λ.
    """

    prediction: Prediction
    tails: Array | None
    log_likelihoods: Any = None
    means: Array | None = None
    closed_form: tuple[Statistic, ...] = ()

    def losses(self) -> tuple[Statistic, ...]:
        """The Gibbs loss and the Bayes loss."""
        return self.closed_form[:2] or (gibbs_statistic(self.log_likelihoods), bayes_statistic(self.log_likelihoods))

    def slopes(self, train: "Evaluation") -> tuple[Statistic, ...]:
        """The covariance slopes of both losses, given the same draws' evaluation of the training set."""
        arrays = train.log_likelihoods, self.log_likelihoods
        return self.closed_form[2:] or (gibbs_slope_statistic(*arrays), bayes_slope_statistic(*arrays))


class ModelAverage:
    """Gathers an `Evaluation` by Welford's update, so that memory holds one draw's predictions at a time."""

    def __init__(self, likelihood: Likelihood, num_draws: int, *, keeps_means: bool = False) -> None:
        self._likelihood = likelihood
        self._num_draws = num_draws
        self._keeps_means = keeps_means
        self._count = 0
        self._means = list[Array]()
        self._mean = self._variance = self._aleatoric = self._tails = np.zeros(())

    @np.errstate(invalid="ignore")
    def add(self, draw: OfOneDraw) -> None:
        if not self._count:
            self._log_p = np.empty((self._num_draws, len(draw.log_p)))
            self._mask = draw.mask if len(draw.mask) else None
        self._log_p[self._count] = draw.log_p
        self._count = self._count + 1
        self._means += [draw.mean] * self._keeps_means
        surprise = draw.mean - self._mean
        self._mean = self._mean + surprise / self._count
        self._variance = self._variance + (surprise * (draw.mean - self._mean) - self._variance) / self._count
        self._aleatoric = self._aleatoric + draw.aleatoric / self._num_draws
        self._tails = self._tails + draw.tails / self._num_draws

    def result(self) -> Evaluation:
        epistemic = np.asarray(self._likelihood.epistemic(self._mean, self._variance, self._aleatoric, self._mask))
        prediction = Prediction(self._mean, self._aleatoric, epistemic, self._mask)
        means = np.array(self._means) if self._keeps_means else None
        return Evaluation(prediction, self._tails if self._tails.size else None, self._log_p, means)
