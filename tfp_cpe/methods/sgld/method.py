"""SGLD and cyclical SGLD as methods of `sweep`."""

import math
from dataclasses import dataclass

import keras

from tfp_cpe.aliases import Json
from tfp_cpe.checks import InputError, fraction, positive_number, whole_number
from tfp_cpe.methods.sgld.optimizer import SGLD
from tfp_cpe.methods.sgld.sampler import GivenRateSampler, Layout
from tfp_cpe.methods.sgld.schedules import Cyclical
from tfp_cpe.methods.sgld.self_tuning import Length, SelfTuningSampler
from tfp_cpe.notices import Notice
from tfp_cpe.training.batches import BATCH_SIZE
from tfp_cpe.training.chains.method import ChainMethod, count_weights
from tfp_cpe.training.chains.runner import ChainRunner
from tfp_cpe.training.method import Fit, Run, Target, Training
from tfp_cpe.training.on_features import on_features

_MOMENTUM_AT_A_GIVEN_RATE = 0.9
# Up to these sizes, a step costs little more on a large batch than on a small one.
_SMALL_MODEL = 20_000
_SMALL_EXAMPLE = 500
_LARGE_BATCH = 1000
_BUDGET_OF_A_SMALL_MODEL = 200_000
_BUDGET = 32_000
_BUDGET_IN_PASSES = 400
_LONGER_IF_AUGMENTED = 4  # Its noise does not cancel within a pass, which forces smaller steps.


@dataclass(frozen=True)
class Langevin(ChainMethod):
    """SGLD with momentum. It tunes itself, unless it is given a rate.

    Attributes:
        cyclical: Whether the step goes through cycles.
        momentum: β. By default it is tuned, or 0.9 at a given rate.
        summed_rate: The rate on the summed loss, as the CPE paper gives it: λN times this is `learning_rate`.
        cycles: How many cycles a cyclical chain has.
    """

    cyclical: bool
    momentum: float | None = None
    summed_rate: float | None = None
    cycles: int = 4

    revision = 3

    def __post_init__(self) -> None:
        super().__post_init__()
        whole_number("cycles", self.cycles)
        if self.momentum is not None:
            fraction("momentum", self.momentum)
        if self.summed_rate is not None:
            positive_number("summed_rate", self.summed_rate)

    @property
    def options(self) -> tuple[str, ...]:
        options = ("chains", "max_steps", "momentum", "summed_rate")
        return (*options, "cycles") if self.cyclical else options

    def check(self, model: keras.Model, target: Target, training: Training) -> list[Notice]:
        if training.optimizer is not None:
            optimizer_class, config = training.optimizer
            if not issubclass(optimizer_class, SGLD):
                raise InputError(f"SGLD can't sample with {optimizer_class.__name__}. Leave `optimizer` out.")
            if config["temperature"] != 1:
                raise InputError("A sweep's verdict is about λ at T = 1. Give its SGLD no other `temperature`.")
        rate = training.learning_rate
        if isinstance(rate, Cyclical) or (self.cyclical and not isinstance(rate, float | None)):
            raise InputError("The method 'cyclical-sgld' lays out its own cycles. Give it the peak rate, as a number.")
        if rate is not None and self.summed_rate is not None:
            raise InputError("`summed_rate` sets the learning rate. Leave out `learning_rate` and `optimizer`.")
        self.refuse_a_budget_if(training.epochs is not None or rate is not None or self.summed_rate is not None)
        return super().check(model, target, training)

    def fit(self, model: keras.Model, target: Target, training: Training, run: Run) -> Fit:
        rate = training.learning_rate
        if self.summed_rate is not None:
            rate = self.summed_rate / target.penalty_weight
        if rate is None:
            return self._fit_self_tuning(model, target, training, run)
        return self._fit_at_rate(model, target, training, run, rate)

    def _fit_self_tuning(self, model: keras.Model, target: Target, training: Training, run: Run) -> Fit:
        is_small = _is_small(model, target)
        # `epochs` counts passes, so larger batches would shorten the chain that the user asked for.
        default_batch_size = _LARGE_BATCH if is_small and training.epochs is None else BATCH_SIZE
        batch_size = min(training.batch_size or default_batch_size, len(target.train))
        steps_per_epoch = math.ceil(len(target.train) / batch_size)
        if training.epochs:
            budget = 0
            length = Length(training.epochs * steps_per_epoch, is_fixed=True, num_draws=run.num_draws)
        else:
            budget = self.max_steps or _default_budget(target, steps_per_epoch, is_small=is_small)
            length = Length(budget, is_fixed=False, num_draws=run.num_draws)
        cycles = min(self.cycles, run.num_draws) if self.cyclical else 0
        reduced = on_features(model, target)
        sampler = SelfTuningSampler(
            reduced.network,
            reduced.target,
            batch_size,
            length,
            _config(target),
            momentum=self.momentum,
            cycles=cycles,
            is_small=is_small,
        )
        return ChainRunner(sampler, model, target, run, chains=self.chains, budget=budget).fit()

    def _fit_at_rate(
        self,
        model: keras.Model,
        target: Target,
        training: Training,
        run: Run,
        rate: float | keras.optimizers.schedules.LearningRateSchedule,
    ) -> Fit:
        batch_size = min(training.batch_size or BATCH_SIZE, len(target.train))
        steps_per_epoch = math.ceil(len(target.train) / batch_size)
        cycles = min(self.cycles, run.num_draws) if self.cyclical else 1
        layout = Layout.of(run.num_draws, cycles, training.epochs, steps_per_epoch)
        if training.optimizer is None:
            users_config = {"momentum": _MOMENTUM_AT_A_GIVEN_RATE if self.momentum is None else self.momentum}
        else:
            _, users_config = training.optimizer
        config = users_config | _config(target)
        reduced = on_features(model, target)
        sampler = GivenRateSampler(
            reduced.network, reduced.target, batch_size, layout, rate, config, cyclical=self.cyclical
        )
        return ChainRunner(sampler, model, target, run, chains=self.chains, budget=0).fit()


def _config(target: Target) -> Json:
    """Return the part of the config of `SGLD` that a sweep sets, whatever the user's optimizer says."""
    return {"num_data": len(target.train), "lam": target.lam, "prior": target.prior, "seed": 0}


def _is_small(model: keras.Model, target: Target) -> bool:
    """Whether a step takes hardly longer than its overheads."""
    inputs = keras.tree.flatten(target.train.at_hand[:1].x)
    example_size = sum(array[0].size for array in inputs if array.ndim > 1)
    return count_weights(model) <= _SMALL_MODEL and example_size <= _SMALL_EXAMPLE


def _default_budget(target: Target, steps_per_epoch: int, *, is_small: bool) -> int:
    """Return the steps up to which a self-tuning chain may grow."""
    least = _BUDGET_OF_A_SMALL_MODEL if is_small else _BUDGET
    budget = max(least, _BUDGET_IN_PASSES * steps_per_epoch)
    if target.augmented is not None or target.train.has_training_noise:
        budget *= _LONGER_IF_AUGMENTED
    return budget
