"""Training a plain model by SGD, with the prior as its penalty: the start of `sgd`, SWA, SWAG and Laplace."""

import math
from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf
from scipy import stats

from tfp_cpe.networks.batch_statistics import StatisticsRefresher
from tfp_cpe.notices import Notice, notice
from tfp_cpe.random_streams import RandomStream
from tfp_cpe.training.batches import BATCH_SIZE, block_length
from tfp_cpe.training.method import DIVERGED, Fit, Method, Run, Target, Training
from tfp_cpe.training.trainer import Trainer

_MOMENTUM = 0.9
_RATES = [0.05 / 4**tries for tries in range(12)]
_MIN_STEPS = 3000
_MIN_EPOCHS = 50
_MIN_PERIODS = 75
_LARGE_FALL = 0.1
_SHARE_OF_TRAVEL = 0.1


@dataclass(frozen=True)
class Descent:
    """A finished training run.

    Attributes:
        fit: Its length and its trouble, with no posterior yet.
        schedule: The callback that steered it.
    """

    model: keras.Model
    fit: Fit
    schedule: Any


class DescentMethod(Method):
    """A method that first descends mean NLL − ln p(θ)/(λN), and then makes a posterior from that run.

    A Keras epoch here is a period: one pass over the data, or less where that would give under 75 of them.
    """

    revision = 2
    takes_callbacks = True

    @property
    def training_key(self) -> Hashable:
        return type(self)

    @abstractmethod
    def make_posterior(self, descent: Descent, target: Target, run: Run) -> Fit:
        """Complete the fit of a run that did not diverge. The model must stay as it is."""

    def schedule(self, rate: float | None, periods: int, sharers: Sequence[Self], run: Run) -> Any:
        """A callback that holds the rate for half the run, then lowers it to 0. None is the user's own schedule."""
        if rate is None:
            return keras.callbacks.Callback()
        return keras.callbacks.LearningRateScheduler(lambda period: rate * min(2 - (2 * period + 1) / periods, 1))

    def default_batch_size(self, num_data: int) -> int:
        return BATCH_SIZE

    def check(self, model: keras.Model, target: Target, training: Training) -> list[Notice]:
        training.refuse_sampler()
        return super().check(model, target, training)

    def fit(self, model: keras.Model, target: Target, training: Training, run: Run) -> Fit:
        return next(self.fit_together([self], model, target, training, run))

    def fit_together(
        self, methods: Sequence[Self], model: keras.Model, target: Target, training: Training, run: Run
    ) -> Iterator[Fit]:
        descent = self.descend(model, target, training, run, methods)
        for method in methods:
            yield descent.fit if descent.fit.trouble == DIVERGED else method.make_posterior(descent, target, run)

    def descend(
        self, model: keras.Model, target: Target, training: Training, run: Run, sharers: Sequence[Self]
    ) -> Descent:
        """Train for all of `sharers`. Unless the user chose a rate, take the highest that doesn't blow up."""
        batch_size = min(training.batch_size or self.default_batch_size(len(target.train)), len(target.train))
        periods, period_steps = _lay_out(training.epochs, math.ceil(len(target.train) / batch_size))
        block = block_length(period_steps)
        sizes: dict[str, Any] = {"blocks_per_epoch": period_steps // block, "num_epochs": periods}
        target.add_prior(model)
        start = model.get_weights()
        highest = _highest_sound_loss(model, target, batch_size * period_steps)

        for rate in _RATES if training.learning_rate is None else [training.learning_rate]:
            model.set_weights(start)
            peak = rate if isinstance(rate, float) else None
            ceiling = highest if training.learning_rate is None else math.inf
            schedule = self.schedule(peak, periods, sharers, run)
            watch = _Watch(ceiling, run.report)
            optimizer = training.build_optimizer() or keras.optimizers.SGD(rate, _MOMENTUM)
            options: Any = {"seed": run.seed, "checkpoint": run.checkpoint(f"rate{peak}"), "validation": run.validation}
            trainer = Trainer(model, optimizer, target, batch_size, block)
            trainer.fit(target, [watch, schedule, *training.callbacks], **options, **sizes)
            figures = {"learning_rate": peak} if peak else {}
            fit = Fit(None, steps=len(watch.losses) * period_steps, figures=figures, history=watch.losses)
            if not watch.blew_up and all(np.isfinite(weight).all() for weight in model.get_weights()):
                StatisticsRefresher(model, target.train)()
                status = "stopped-early" if len(watch.losses) < periods else "still-falling" * is_falling(watch.losses)
                trouble = notice(status) if status else None
                return Descent(model, replace(fit, trouble=trouble), schedule)
        return Descent(model, replace(fit, trouble=DIVERGED), schedule)


def is_falling(losses: Sequence[float]) -> bool:
    """Whether the loss fell, from the third quarter of a run to the fourth, by more than its noise and by much.

    Much is 0.1 nats, or a tenth of its whole fall, which shows a rate too low to get anywhere.
    """
    quarter = len(losses) // 4
    if quarter < 2:
        return True
    first = losses[0]
    third = np.median(losses[-2 * quarter : -quarter])
    fourth = np.median(losses[-quarter:])
    noise = stats.median_abs_deviation(np.diff(losses[-2 * quarter :]), scale="normal") / math.sqrt(2)
    much = min(_LARGE_FALL, _SHARE_OF_TRAVEL * abs(first - fourth))
    return bool(third - fourth > much + 2 * noise * math.sqrt(math.pi / quarter))


class _Watch(keras.callbacks.Callback):
    _checkpointed = ("losses", "blew_up")

    def __init__(self, ceiling: float, report: Callable[[float], None]) -> None:
        super().__init__()
        self._ceiling = ceiling
        self._report = report
        self.losses: list[float] = []
        self.blew_up = False

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.losses.append(logs["loss"])
        self.blew_up = self.model.stop_training = not logs["loss"] < self._ceiling
        self._report((epoch + 1) / self.params["epochs"])


def _lay_out(epochs: int | None, steps_per_epoch: int) -> tuple[int, int]:
    """The number of periods, and the steps in each."""
    if epochs is None:
        return _MIN_PERIODS, 10 * math.ceil(max(_MIN_STEPS, _MIN_EPOCHS * steps_per_epoch) / _MIN_PERIODS / 10)
    steps = epochs * steps_per_epoch
    period_steps = min(steps_per_epoch, max(steps // _MIN_PERIODS, 1))
    return round(steps / period_steps), period_steps


def _highest_sound_loss(model: keras.Model, target: Target, num_examples: int) -> float:
    """The mean loss over that many examples beyond which training has blown up: well above that at the start."""
    train = target.train.at_hand
    sample = train[np.resize(RandomStream.PROBES.generator().permutation(len(train)), BATCH_SIZE)]
    with keras.StatelessScope():
        outputs = model(keras.tree.map_structure(tf.convert_to_tensor, sample.x), training=True)
    log_p = target.likelihood.log_prob_of_model(sample.y, outputs, sample.weights)
    start = float(-tf.reduce_mean(log_p)) + sum(map(float, model.losses))
    return start + max(abs(start), 1, 5 * float(np.std(log_p)) / math.sqrt(num_examples))
