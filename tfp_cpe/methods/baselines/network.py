"""The user's network as one set of weights: trained by Adam with early stopping, or as it was given."""

import math
from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np

from tfp_cpe.aliases import Logs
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
from tfp_cpe.training.temperature import best_temperature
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
_FEWEST_EPOCHS = 5
_MOST_EPOCHS = 300
_PATIENCE = 10
_LEAST_GAIN = 1e-4  # In nats.


class _PlainNetwork(Method):
    """One set of weights of the user's network, which keeps its Dropout."""

    is_bayesian = False
    keeps_dropout = True

    def check(self, model: keras.Model, target: Target, training: Training) -> list[Notice]:
        _plain(model)  # Refuses a variational model that has no plain form.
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
        is_fine_tuning: Whether the network has been trained, so that a lower rate is tried too. A classifier then
            gets a fitted temperature as well, since fine-tuning leaves it too sure.
        spares_validation: Whether to hold out a fifth in any case, since the validation data is to score it.
    """

    is_fine_tuning: bool = False
    spares_validation: bool = False

    learns_noise = True

    def fit(self, model: keras.Model, target: Target, training: Training, run: Run) -> Fit:
        model = _plain(model)
        validation = run.validation
        if validation is None or self.spares_validation:
            target, validation = target.with_rows_held_out(run.seed)
        target = replace(target, likelihood=_with_a_parameter(target.likelihood, model, target.train))
        batch_size = _batch_size(len(target.train))
        steps_per_pass = math.ceil(len(target.train) / batch_size)
        epoch_steps = min(max(steps_per_pass, _SHORTEST_EPOCH), _LONGEST_EPOCH)
        block_steps = block_length(epoch_steps)
        trainer = Trainer(model, keras.optimizers.Adam(), target, batch_size, block_steps)
        stopper = _BestEpoch(model, target, validation, run)
        start = model.get_weights()
        rates = self._rates(model)
        for number, rate in enumerate(rates):
            stopper.num_later_runs = len(rates) - number - 1
            model.set_weights(start)
            trainer.fit(
                target,
                [_at_rate(rate), stopper],
                num_epochs=_MOST_EPOCHS,
                blocks_per_epoch=epoch_steps // block_steps,
                seed=run.seed,
            )
        if stopper.best_weights is None:
            return Fit(None, trouble=DIVERGED)
        model.set_weights(stopper.best_weights)
        likelihood = target.likelihood
        if self.is_fine_tuning and likelihood.gamma is not None:
            likelihood = likelihood.softened(best_temperature(model, likelihood, validation))
        point = _point_with_best_noise(model, likelihood, validation)
        return Fit(point, steps=epoch_steps * stopper.num_epochs)

    def _rates(self, model: keras.Model) -> list[float]:
        """The learning rates to try, each in a run of its own."""
        rates = [_USUAL_RATE]
        if sum(math.prod(weight.shape) for weight in model.trainable_weights) <= _FEW_WEIGHTS:
            rates.append(_RATE_FOR_FEW_WEIGHTS)
        if self.is_fine_tuning:
            rates.append(_RATE_FOR_FINE_TUNING)
        return rates


class _BestEpoch(keras.callbacks.Callback):
    """Keeps the best weights of all its runs, from the start on, and stops a run that no longer improves.

    Attributes:
        num_later_runs: How many more are to share the time with the present one.
    """

    def __init__(self, network: keras.Model, target: Target, validation: Examples, run: Run) -> None:
        super().__init__()
        self._network = network
        self._validation = validation
        self._report = run.report
        self._deadline = run.deadline
        self._start_of_run = 0.0
        self.num_later_runs = 0
        self._point = Point(network, target.likelihood)
        self._refresh_statistics = StatisticsRefresher(network, target.train)
        self._best_loss = math.inf
        self._best_of_run = math.inf
        self._epoch_of_last_gain = 0
        self.best_weights: list[Any] | None = None
        self.num_epochs = 0

    def on_train_begin(self, logs: Logs = None) -> None:
        self._score_and_keep()
        self._start_of_run = self._deadline.elapsed
        self._best_of_run = math.inf
        self._epoch_of_last_gain = 0

    def on_epoch_end(self, epoch: int, logs: Logs = None) -> None:
        self.num_epochs += 1
        self._refresh_statistics()  # They lag behind, and would make the early epochs look the best.
        loss = self._score_and_keep()
        if loss < self._best_of_run - _LEAST_GAIN:
            self._best_of_run = loss
            self._epoch_of_last_gain = epoch
        self.model.stop_training = epoch - self._epoch_of_last_gain >= _PATIENCE or self._is_out_of_time(epoch + 1)
        self._report(1 - 0.97**self.num_epochs)  # The length is unknown, so progress only ever nears 1.

    def _is_out_of_time(self, epochs_done: int) -> bool:
        if epochs_done < _FEWEST_EPOCHS:
            return False
        seconds = self._deadline.elapsed - self._start_of_run
        return not self._deadline.allows(seconds / epochs_done + self.num_later_runs * seconds)

    def _score_and_keep(self) -> float:
        """Return the validation loss of the present weights, and keep them if they are the best so far."""
        self._point._take_weights()
        evaluations = self._point.evaluate({"validation": self._validation}, 1, seed=0)
        loss = evaluations["validation"].losses()[0].value
        if loss < self._best_loss:
            self._best_loss = loss
            self.best_weights = self._network.get_weights()
        return loss


def _plain(model: keras.Model) -> keras.Model:
    return to_plain(model) if is_variational(model) else model


def _batch_size(num_data: int) -> int:
    usual = _SMALL_BATCH if num_data < _MANY_EXAMPLES else _LARGE_BATCH
    return min(usual, num_data)


def _at_rate(rate: float) -> keras.callbacks.Callback:
    """A callback that holds the optimizer at `rate`."""
    return keras.callbacks.LearningRateScheduler(lambda epoch, present_rate: rate)


def _with_a_parameter(likelihood: Likelihood, model: keras.Model, train: Examples) -> Likelihood:
    """The likelihood with a rough value of any free parameter, to train with."""
    if not likelihood.is_incomplete:
        return likelihood
    outputs = outputs_of_first("train", model, train)
    targets = counted_targets("train", model, train, outputs).astype(np.float64)
    shape_of_one = likelihood.positions(tuple(outputs.shape))[1:] or (1,)
    targets = targets.reshape(len(targets), *shape_of_one)
    guess = likelihood.first_guess(targets, weights_of("train", model, train, outputs))
    return likelihood.with_parameter(guess)


def _point_with_best_noise(model: keras.Model, likelihood: Likelihood, validation: Examples) -> Point:
    """The model's present weights, with any free parameter of the likelihood chosen on `validation`."""
    point = Point(model, likelihood)
    if likelihood.free_parameter is None:
        return point
    validation = validation.at_hand
    network = point.draw(0)
    outputs = validation.map(lambda batch: [network(batch)], BATCH_SIZE)[0]
    weights = product_of(point.predict(validation).mask, validation.weights)
    best = with_best_parameter(likelihood, outputs, replace(validation, weights=weights))
    return Point(model, best)
