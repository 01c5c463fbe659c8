"""The user's network as one set of weights: trained by Adam with early stopping, or as it was given."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np

from tfp_cpe.inputs.examples import Examples
from tfp_cpe.layers.conversion import to_plain
from tfp_cpe.layers.weight import is_variational
from tfp_cpe.likelihoods import Likelihood
from tfp_cpe.methods.baselines.noise import with_best_parameter
from tfp_cpe.metrics.scoring.positions import product_of
from tfp_cpe.networks.batch_statistics import StatisticsRefresher
from tfp_cpe.networks.probing import counted_targets, outputs_of_first, weights_of
from tfp_cpe.notices import Notice
from tfp_cpe.posteriors.base import BATCH_SIZE
from tfp_cpe.posteriors.point import Point
from tfp_cpe.training.batches import block_length
from tfp_cpe.training.method import DIVERGED, Fit, Method, Run, Target, Training
from tfp_cpe.training.trainer import Trainer

_USUAL_RATE = 0.001
_RATE_FOR_FEW_WEIGHTS = 0.01
_RATE_FOR_FINE_TUNING = 0.0001
_FEW_WEIGHTS = 10_000
_MANY_EXAMPLES = 10_000
_SMALL_BATCH = 32
_LARGE_BATCH = 100
# In steps.
_SHORTEST_EPOCH = 5
_LONGEST_EPOCH = 500
_MOST_EPOCHS = 300
_PATIENCE = 10
_LEAST_GAIN = 1e-4  # In nats.


class _PlainNetwork(Method):
    """One set of weights of the user's network, which keeps its Dropout."""

    is_bayesian = False
    keeps_dropout = True

    def check(self, model: keras.Model, target: Target, training: Training) -> list[Notice]:
        _plain(model)
        return []


class AsGiven(_PlainNetwork):
    """The network at the weights that it has, with no training."""

    def fit(self, model: keras.Model, target: Target, training: Training, run: Run) -> Fit:
        return Fit(Point(_plain(model), target.likelihood))


@dataclass(frozen=True)
class EarlyStopped(_PlainNetwork):
    """The network by Adam, with its Dropout and no prior, at the epoch that predicts the validation data best.

    Without validation data, a fifth of the training data serves as that.

    Attributes:
        is_fine_tuning: Whether the network has been trained, so that a lower rate is tried too.
    """

    is_fine_tuning: bool = False

    def fit(self, model: keras.Model, target: Target, training: Training, run: Run) -> Fit:
        model = _plain(model)
        validation = run.validation
        if validation is None:
            target, validation = target.with_rows_held_out(run.seed)
        target = replace(target, likelihood=_with_a_parameter(target.likelihood, model, target.train))
        batch_size = min(_SMALL_BATCH if len(target.train) < _MANY_EXAMPLES else _LARGE_BATCH, len(target.train))
        steps = min(max(math.ceil(len(target.train) / batch_size), _SHORTEST_EPOCH), _LONGEST_EPOCH)
        block_steps = block_length(steps)
        optimizer = keras.optimizers.Adam()
        trainer = Trainer(model, optimizer, target, batch_size, block_steps)
        stopper = _BestEpoch(model, target, validation, run.report)
        start = model.get_weights()
        for rate in self._rates(model):
            model.set_weights(start)
            schedule = keras.callbacks.LearningRateScheduler(lambda epoch, rate=rate: rate)
            trainer.fit(
                target,
                [schedule, stopper],
                num_epochs=_MOST_EPOCHS,
                blocks_per_epoch=steps // block_steps,
                seed=run.seed,
            )
        if stopper.best_weights is None:
            return Fit(None, trouble=DIVERGED)
        model.set_weights(stopper.best_weights)
        return Fit(_point_with_best_noise(model, target.likelihood, validation), steps=steps * stopper.num_epochs)

    def _rates(self, model: keras.Model) -> list[float]:
        rates = [_USUAL_RATE]
        if sum(math.prod(weight.shape) for weight in model.trainable_weights) <= _FEW_WEIGHTS:
            rates.append(_RATE_FOR_FEW_WEIGHTS)
        if self.is_fine_tuning:
            rates.append(_RATE_FOR_FINE_TUNING)
        return rates


class _BestEpoch(keras.callbacks.Callback):
    """Keeps the best weights of all its runs, from the start on, and stops a run that no longer improves."""

    def __init__(
        self, network: keras.Model, target: Target, validation: Examples, report: Callable[[float], None]
    ) -> None:
        super().__init__()
        self._network = network
        self._validation = validation
        self._report = report
        self._point = Point(network, target.likelihood)
        self._refresh_statistics = StatisticsRefresher(network, target.train)
        self._best_loss = math.inf
        self._best_of_run = math.inf
        self._last_gain = 0
        self.best_weights: list[Any] | None = None
        self.num_epochs = 0

    def on_train_begin(self, logs: Any = None) -> None:
        self._score()
        self._best_of_run = math.inf
        self._last_gain = 0

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.num_epochs += 1
        self._refresh_statistics()  # They lag behind, and would make the early epochs look the best.
        loss = self._score()
        if loss < self._best_of_run - _LEAST_GAIN:
            self._best_of_run = loss
            self._last_gain = epoch
        self.model.stop_training = epoch - self._last_gain >= _PATIENCE
        self._report(1 - 0.97**self.num_epochs)

    def _score(self) -> float:
        self._point._take_weights()
        loss = self._point.evaluate({"validation": self._validation}, 1, seed=0)["validation"].losses()[0].value
        if loss < self._best_loss:
            self._best_loss = loss
            self.best_weights = self._network.get_weights()
        return loss


def _plain(model: keras.Model) -> keras.Model:
    return to_plain(model) if is_variational(model) else model


def _with_a_parameter(likelihood: Likelihood, model: keras.Model, train: Examples) -> Likelihood:
    """A rough value of any free parameter, to train with."""
    if not likelihood.is_incomplete:
        return likelihood
    outputs = outputs_of_first("train", model, train)
    targets = counted_targets("train", model, train, outputs).astype(np.float64)
    targets = targets.reshape(len(targets), *likelihood.positions(tuple(outputs.shape))[1:] or [1])
    return likelihood.with_parameter(likelihood.first_guess(targets, weights_of("train", model, train, outputs)))


def _point_with_best_noise(model: keras.Model, likelihood: Likelihood, validation: Examples) -> Point:
    point = Point(model, likelihood)
    if likelihood.free_parameter is None:
        return point
    validation = validation.at_hand
    network = point.draw(0)
    outputs = validation.map(lambda batch: [network(batch)], BATCH_SIZE)[0]
    weights = product_of(point.predict(validation).mask, validation.weights)
    return Point(model, with_best_parameter(likelihood, outputs, replace(validation, weights=weights)))
