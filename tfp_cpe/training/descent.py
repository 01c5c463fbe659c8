"""Training a plain model by SGD, with the prior as its penalty: the start of `sgd`, SWA, SWAG and Laplace."""

import math
from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import keras
import numpy as np
import tensorflow as tf

from tfp_cpe.networks.batch_statistics import StatisticsRefresher
from tfp_cpe.notices import Notice, notice
from tfp_cpe.random_streams import RandomStream
from tfp_cpe.training.batches import BATCH_SIZE, block_length
from tfp_cpe.training.method import DIVERGED, Fit, Method, Run, Target, Training
from tfp_cpe.training.trainer import Trainer
from tfp_cpe.training.trend import FEWEST_VALUES, error_of_fall, last_quarter, recent_fall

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
    schedule: keras.callbacks.Callback


class _Layout(NamedTuple):
    """How a run is divided: into periods, those into blocks, and those into steps of one batch each."""

    batch_size: int
    periods: int
    period_steps: int

    @property
    def block_steps(self) -> int:
        return block_length(self.period_steps)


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

    def schedule(self, rate: float | None, periods: int, sharers: Sequence[Self], run: Run) -> keras.callbacks.Callback:
        """A callback that holds the rate for half the run, then lowers it to 0. None is the user's own schedule."""
        if rate is None:
            return keras.callbacks.Callback()

        def rate_in(period: int) -> float:
            return rate * min(2 - (2 * period + 1) / periods, 1)

        return keras.callbacks.LearningRateScheduler(rate_in)

    def default_batch_size(self, num_data: int) -> int:
        """The batch size for that many examples, unless the user chose one."""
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
            if descent.fit.trouble == DIVERGED:
                yield descent.fit
            else:
                yield method.make_posterior(descent, target, run)

    def descend(
        self, model: keras.Model, target: Target, training: Training, run: Run, sharers: Sequence[Self]
    ) -> Descent:
        """Train for all of `sharers`. Unless the user chose a rate, take the highest that doesn't blow up."""
        num_data = len(target.train)
        batch_size = training.batch_size or self.default_batch_size(num_data)
        layout = _lay_out(num_data, min(batch_size, num_data), training.epochs)
        target.add_prior(model)
        start = model.get_weights()
        highest_sound_loss = _highest_sound_loss(model, target, layout.batch_size * layout.period_steps)
        is_searching = training.learning_rate is None
        rates = _RATES if is_searching else [training.learning_rate]
        ceiling = highest_sound_loss if is_searching else math.inf

        for rate in rates:
            model.set_weights(start)
            peak = rate if isinstance(rate, float) else None
            schedule = self.schedule(peak, layout.periods, sharers, run)
            watch = _Watch(ceiling, run.report)
            optimizer = training.build_optimizer() or keras.optimizers.SGD(rate, _MOMENTUM)
            trainer = Trainer(model, optimizer, target, layout.batch_size, layout.block_steps)
            trainer.fit(
                target,
                [watch, schedule, *training.callbacks],
                num_epochs=layout.periods,
                blocks_per_epoch=layout.period_steps // layout.block_steps,
                seed=run.seed,
                checkpoint=run.checkpoint(f"rate{peak}"),
                validation=run.validation,
            )
            fit = _judged_fit(model, watch, layout, peak)
            if fit.trouble != DIVERGED:
                refresh_statistics = StatisticsRefresher(model, target.train)
                refresh_statistics()
                break
        return Descent(model, fit, schedule)


def is_falling(losses: Sequence[float]) -> bool:
    """Whether the loss fell, from the third quarter of a run to the fourth, by more than its noise and by much.

    Much is 0.1 nats, or a tenth of its whole fall, which shows a rate too low to get anywhere.
    """
    if len(losses) < FEWEST_VALUES:
        return True
    travel = abs(losses[0] - np.median(last_quarter(losses)))
    much = min(_LARGE_FALL, _SHARE_OF_TRAVEL * travel)
    return bool(recent_fall(losses) > much + 2 * error_of_fall(losses))


class _Watch(keras.callbacks.Callback):
    """Records the loss of each period, and stops a run once that is not below the `ceiling`."""

    _checkpointed = ("losses", "blew_up")

    def __init__(self, ceiling: float, report: Callable[[float], None]) -> None:
        super().__init__()
        self._ceiling = ceiling
        self._report = report
        self.losses: list[float] = []
        self.blew_up = False

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        loss = logs["loss"]
        self.losses.append(loss)
        self.blew_up = not loss < self._ceiling  # NaN counts too.
        self.model.stop_training = self.blew_up
        self._report((epoch + 1) / self.params["epochs"])


def _lay_out(num_data: int, batch_size: int, epochs: int | None) -> _Layout:
    steps_per_epoch = math.ceil(num_data / batch_size)
    if epochs is None:
        steps = max(_MIN_STEPS, _MIN_EPOCHS * steps_per_epoch)
        period_steps = 10 * math.ceil(steps / _MIN_PERIODS / 10)  # A multiple of ten divides into long blocks.
        return _Layout(batch_size, _MIN_PERIODS, period_steps)
    steps = epochs * steps_per_epoch
    period_steps = min(steps_per_epoch, max(steps // _MIN_PERIODS, 1))
    return _Layout(batch_size, round(steps / period_steps), period_steps)


def _judged_fit(model: keras.Model, watch: _Watch, layout: _Layout, peak_rate: float | None) -> Fit:
    """The length and any trouble of a finished run, with no posterior yet."""
    trouble = None
    if watch.blew_up or not all(np.isfinite(weight).all() for weight in model.get_weights()):
        trouble = DIVERGED
    elif len(watch.losses) < layout.periods:
        trouble = notice("stopped-early")
    elif is_falling(watch.losses):
        trouble = notice("still-falling")
    figures = {"learning_rate": peak_rate} if peak_rate else {}
    steps = len(watch.losses) * layout.period_steps
    return Fit(None, steps=steps, trouble=trouble, figures=figures, history=watch.losses)


def _highest_sound_loss(model: keras.Model, target: Target, num_examples: int) -> float:
    """The mean loss over that many examples beyond which training has blown up: well above that at the start."""
    train = target.train.at_hand
    order = RandomStream.PROBES.generator().permutation(len(train))
    sample = train[np.resize(order, BATCH_SIZE)]
    with keras.StatelessScope():
        outputs = model(keras.tree.map_structure(tf.convert_to_tensor, sample.x), training=True)
    log_p = target.likelihood.log_prob_of_model(sample.y, outputs, sample.weights)
    start = float(-tf.reduce_mean(log_p)) + sum(map(float, model.losses))
    five_standard_errors = 5 * float(np.std(log_p)) / math.sqrt(num_examples)
    return start + max(abs(start), 1, five_standard_errors)
