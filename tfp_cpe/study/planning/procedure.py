"""`Procedure`: how all the fits of a run are started, trained, repeated and measured."""

import numbers
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Self

import keras
from keras.optimizers.schedules import LearningRateSchedule

from tfp_cpe.checks import InputError, positive_number, whole_number
from tfp_cpe.methods.mfvi.natural_gradient import NaturalGradient
from tfp_cpe.metrics.axis import LAMBDA, TEMPERATURE, Axis
from tfp_cpe.metrics.covariance import MIN_DRAWS
from tfp_cpe.study.options import TrainingOptions
from tfp_cpe.study.planning.callbacks import Callbacks, callbacks_for
from tfp_cpe.study.planning.model_template import Start
from tfp_cpe.study.planning.variant import NamedMethod
from tfp_cpe.training.method import Training
from tfp_cpe.training.trainer import monitors_validation


@dataclass(frozen=True)
class Procedure:
    """By default each method makes its own choices, for one seed.

    Attributes:
        is_start_open: Whether the user has not said if trained weights are to be kept.
        num_draws: None stands for as many as the losses need.
        temperatures: The grid of a sweep in T. Otherwise it is empty.
        keeps_posteriors: Otherwise the fits are only measured, and under cross-validation none takes all the data.
        measures_slopes: Whether to measure the loss on training data, which takes a pass over it for each draw.
        is_comparison: Whether to measure the scores by draws and the uncertainties, in place of the slopes.
        measures_columns: Whether to measure how much each column of a table matters.
    """

    seeds: Sequence[int] = (0,)
    start: Start = field(default_factory=Start)
    is_start_open: bool = False
    training: Training = field(default_factory=Training)
    callbacks: Callbacks = ()
    num_draws: int | None = None
    temperatures: Sequence[float] = ()
    keeps_posteriors: bool = True
    measures_slopes: bool = True
    is_comparison: bool = False
    measures_columns: bool = False

    @property
    def axis(self) -> Axis:
        return TEMPERATURE if self.temperatures else LAMBDA

    @classmethod
    def of(cls, options: TrainingOptions, methods: Sequence[NamedMethod]) -> Self:
        """Check the options, also against what the methods need."""
        warm_start = False if options.warm_start is None else options.warm_start
        start = Start(warm_start, options.centre_prior, options.freeze_batchnorm)
        callbacks = callbacks_for(options.callbacks, "check")
        _require_validation(options, methods, callbacks)
        return cls(
            seeds=plan_seeds(options.seeds),
            start=start,
            is_start_open=options.warm_start is None,
            training=plan_training(options.epochs, options.batch_size, options.optimizer, options.learning_rate),
            callbacks=options.callbacks if callable(options.callbacks) else callbacks,
            num_draws=None if options.num_draws is None else whole_number("num_draws", options.num_draws, MIN_DRAWS),
        )


def plan_seeds(seeds: int | Iterable[int]) -> list[int]:
    """Return the seeds that a count or a list stands for."""
    if not isinstance(seeds, Iterable):
        return list(range(whole_number("seeds", seeds)))
    listed = [whole_number("seeds", seed, minimum=0) for seed in seeds]
    if not listed or len(set(listed)) < len(listed):
        raise InputError(f"`seeds` must be a count, or a list of different seeds. Received: {listed}.")
    return listed


def plan_training(
    epochs: int | None,
    batch_size: int | None,
    optimizer: keras.optimizers.Optimizer | str | None,
    learning_rate: float | LearningRateSchedule | None,
) -> Training:
    """Check the user's choices. An optimizer's own rate counts unless a `learning_rate` is given."""
    recipe = None
    if optimizer is not None:
        built = _as_optimizer(optimizer)
        config = built.get_config()
        rate = config.pop("learning_rate")
        recipe = (type(built), config)
        if learning_rate is None:
            learning_rate = rate if isinstance(rate, numbers.Real) else keras.optimizers.schedules.deserialize(rate)
    if not isinstance(learning_rate, LearningRateSchedule | None):
        learning_rate = positive_number("learning_rate", learning_rate)
    return Training(
        epochs=None if epochs is None else whole_number("epochs", epochs),
        batch_size=None if batch_size is None else whole_number("batch_size", batch_size),
        optimizer=recipe,
        learning_rate=learning_rate,
    )


def _as_optimizer(given: keras.optimizers.Optimizer | str) -> keras.optimizers.Optimizer:
    try:
        optimizer = NaturalGradient() if given == "natural-gradient" else keras.optimizers.get(given)
    except (TypeError, ValueError):
        raise InputError(f"Unknown optimizer {given!r}. Pass a Keras optimizer, or a name such as 'adam'.") from None
    if optimizer.weight_decay:
        raise InputError("The optimizer's `weight_decay` would act as a second prior. Set it to None.")
    return optimizer


def _require_validation(
    options: TrainingOptions, methods: Sequence[NamedMethod], callbacks: Sequence[keras.callbacks.Callback]
) -> None:
    choosers = [f"The method {named.label!r}" for named in methods if named.method.needs_validation]
    choosers += [f"The callback {type(callback).__name__}" for callback in filter(monitors_validation, callbacks)]
    if choosers and options.folds is not None:
        raise InputError(f"{choosers[0]} needs validation data, which the last fit of `folds` lacks. Leave one out.")
    if choosers and options.validation is None:
        raise InputError(f"{choosers[0]} chooses on validation data. Pass `validation=(x, y)`.")
    if options.warm_start and options.validation is None:
        raise InputError("`warm_start` needs `validation` and `test` data that the trained model has never seen.")
