"""What a posterior's draws say about a data set, gathered one draw at a time."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfp_cpe._backend.keras_internals import mask_of
from tfp_cpe.aliases import Tensor
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.likelihoods.base import Likelihood
from tfp_cpe.metrics.covariance import bayes_slope_statistic, gibbs_slope_statistic
from tfp_cpe.metrics.estimate import Array, Statistic
from tfp_cpe.metrics.losses import bayes_statistic, gibbs_statistic
from tfp_cpe.metrics.prediction import Prediction
from tfp_cpe.posteriors.average import RunningMoments


class OfOneDraw(NamedTuple):
    """One draw's results for some examples. What it lacks is empty, since a traced function returns only tensors."""

    log_p: Tensor
    mean: Tensor
    aleatoric: Tensor
    tails: Tensor
    mask: Tensor

    @classmethod
    def of(cls, likelihood: Likelihood, outputs: Tensor, y: Tensor | None, weights: Tensor | None) -> "OfOneDraw":
        """Compute them from a model's `outputs` for a batch, with any targets `y` and their `weights`."""
        parameters = likelihood.parameters(outputs)
        log_p = None
        tails = None
        if y is not None:
            log_p = likelihood.log_prob_of_model(y, outputs, weights)
            tails = likelihood.tails(y, parameters)
        return cls(
            log_p=_or_empty(log_p),
            mean=_or_empty(likelihood.mean(parameters)),
            aleatoric=_or_empty(likelihood.aleatoric(parameters)),
            tails=_or_empty(tails),
            mask=_or_empty(mask_of(outputs)),
        )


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
        """Return the Gibbs loss and the Bayes loss."""
        if self.closed_form:
            return self.closed_form[:2]
        return gibbs_statistic(self.log_likelihoods), bayes_statistic(self.log_likelihoods)

    def slopes(self, train: "Evaluation") -> tuple[Statistic, ...]:
        """Return the covariance slopes of both losses, given the same draws' evaluation of the training set."""
        if self.closed_form:
            return self.closed_form[2:]
        gibbs = gibbs_slope_statistic(train.log_likelihoods, self.log_likelihoods)
        bayes = bayes_slope_statistic(train.log_likelihoods, self.log_likelihoods)
        return gibbs, bayes


class ModelAverage:
    """Gathers an `Evaluation` from `num_draws` draws, with one draw's predictions in memory at a time."""

    def __init__(self, likelihood: Likelihood, num_draws: int, *, keeps_means: bool = False) -> None:
        self._likelihood = likelihood
        self._num_draws = num_draws
        self._keeps_means = keeps_means
        self._count = 0
        self._running = RunningMoments(num_draws)
        self._means: list[Array] = []
        self._tails = np.zeros(())

    def add(self, draw: OfOneDraw) -> None:
        """Add the next draw's results for the whole data set, as arrays."""
        if self._count == 0:
            self._log_p = np.empty((self._num_draws, len(draw.log_p)))
            self._mask = draw.mask if len(draw.mask) else None
        self._log_p[self._count] = draw.log_p
        self._count += 1
        self._running.add(draw.mean, draw.aleatoric)
        self._tails = self._tails + draw.tails / self._num_draws
        if self._keeps_means:
            self._means.append(draw.mean)

    def result(self) -> Evaluation:
        """Return the evaluation, once all draws have been added."""
        prediction = self._running.moments.prediction(self._likelihood, self._mask)
        return Evaluation(
            prediction=replace(prediction, epistemic=np.asarray(prediction.epistemic)),
            tails=self._tails if self._tails.size else None,
            log_likelihoods=self._log_p,
            means=np.array(self._means) if self._keeps_means else None,
        )


def evaluated_by_batch(evaluate: Callable[[Examples], Evaluation], examples: Examples, batch_size: int) -> Evaluation:
    """Return the evaluation of all the `examples`, from what `evaluate` gives for each batch."""

    def by_example(batch: Examples) -> list[Array]:
        evaluation = evaluate(replace(batch, has_training_noise=examples.has_training_noise))
        prediction = evaluation.prediction
        arrays = [prediction.mean, prediction.aleatoric, prediction.epistemic, prediction.mask, evaluation.tails]
        arrays.append(evaluation.log_likelihoods.T)
        arrays.append(None if evaluation.means is None else evaluation.means.swapaxes(0, 1))
        return [np.empty(0) if array is None else np.asarray(array) for array in arrays]

    mean, aleatoric, epistemic, mask, tails, log_p, means = examples.map(by_example, batch_size)
    return Evaluation(
        prediction=Prediction(mean, aleatoric, epistemic, mask if len(mask) else None),
        tails=tails if len(tails) else None,
        log_likelihoods=np.ascontiguousarray(log_p.T),
        means=means.swapaxes(0, 1) if len(means) else None,
    )


def _or_empty(tensor: Tensor | None) -> Tensor:
    return tf.zeros(0, tf.float64) if tensor is None else tensor
