"""SGLD and cyclical SGLD as methods of `sweep`."""

import math
from dataclasses import dataclass
from typing import Any

import keras

from tfp_cpe.checks import InputError, fraction, positive_number, whole_number
from tfp_cpe.methods.sgld.given_rate import GivenRateSampler, Layout
from tfp_cpe.methods.sgld.optimizer import SGLD
from tfp_cpe.methods.sgld.schedules import Cyclical
from tfp_cpe.methods.sgld.self_tuning import Length, SelfTuningSampler
from tfp_cpe.notices import Notice
from tfp_cpe.training.batches import BATCH_SIZE
from tfp_cpe.training.chains.method import ChainMethod, count_weights
from tfp_cpe.training.chains.runner import ChainRunner
from tfp_cpe.training.chains.sampler import Sampler
from tfp_cpe.training.method import Fit, Run, Target, Training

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
        momentum: β. By default it is tuned, or 0.9 at a given rate.
        summed_rate: The rate on the summed loss, as the CPE paper gives it: λN times this is `learning_rate`.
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
        return ("chains", "max_steps", "momentum", "summed_rate", *(["cycles"] if self.cyclical else []))

    def check(self, model: keras.Model, target: Target, training: Training) -> list[Notice]:
        if training.optimizer is not None and not issubclass(training.optimizer[0], SGLD):
            raise InputError(f"SGLD can't sample with {training.optimizer[0].__name__}. Leave `optimizer` out.")
        if training.optimizer is not None and training.optimizer[1]["temperature"] != 1:
            raise InputError("A sweep's verdict is about λ at T = 1. Give its SGLD no other `temperature`.")
        rate = training.learning_rate
        if isinstance(rate, Cyclical) or (self.cyclical and not isinstance(rate, float | None)):
            raise InputError("The method 'cyclical-sgld' lays out its own cycles. Give it the peak rate, as a number.")
        if rate is not None and self.summed_rate is not None:
            raise InputError("`summed_rate` sets the learning rate. Leave out `learning_rate` and `optimizer`.")
        self.refuse_a_budget_if(any(own is not None for own in (training.epochs, rate, self.summed_rate)))
        return super().check(model, target, training)

    def fit(self, model: keras.Model, target: Target, training: Training, run: Run) -> Fit:
        rate = training.learning_rate if self.summed_rate is None else self.summed_rate / target.penalty_weight
        settings = {"num_data": len(target.train), "lam": target.lam, "prior": target.prior, "seed": 0}
        if rate is None:
            sampler, budget = self._self_tuning(model, target, training, run, settings)
        else:
            sampler = self._at_given_rate(model, target, training, run, settings, rate)
            budget = 0
        return ChainRunner(sampler, model, target, run, chains=self.chains, budget=budget).fit()

    def _self_tuning(
        self, model: keras.Model, target: Target, training: Training, run: Run, settings: dict[str, Any]
    ) -> tuple[Sampler, int]:
        """The sampler, and the steps up to which its chains may grow."""
        example_size = sum(part[0].size for part in keras.tree.flatten(target.train.at_hand[:1].x) if part.ndim > 1)
        is_small = count_weights(model) <= _SMALL_MODEL and example_size <= _SMALL_EXAMPLE
        # `epochs` counts passes, so larger batches would shorten the chain that the user asked for.
        usual = _LARGE_BATCH if is_small and training.epochs is None else BATCH_SIZE
        batch_size = min(training.batch_size or usual, len(target.train))
        steps_per_epoch = math.ceil(len(target.train) / batch_size)
        own_budget = max(_BUDGET_OF_A_SMALL_MODEL if is_small else _BUDGET, _BUDGET_IN_PASSES * steps_per_epoch)
        own_budget *= _LONGER_IF_AUGMENTED if target.augmented or target.train.has_training_noise else 1
        budget = 0 if training.epochs else self.max_steps or own_budget
        length = Length(budget or (training.epochs or 0) * steps_per_epoch, not budget, run.num_draws)
        cycles = min(self.cycles, run.num_draws) * self.cyclical
        options: dict[str, Any] = {"momentum": self.momentum, "cycles": cycles, "is_small": is_small}
        return SelfTuningSampler(model, target, batch_size, length, settings, **options), budget

    def _at_given_rate(
        self, model: keras.Model, target: Target, training: Training, run: Run, settings: dict[str, Any], rate: Any
    ) -> Sampler:
        batch_size = min(training.batch_size or BATCH_SIZE, len(target.train))
        cycles = min(self.cycles, run.num_draws) if self.cyclical else 1
        layout = Layout.of(run.num_draws, cycles, training.epochs, math.ceil(len(target.train) / batch_size))
        momentum = _MOMENTUM_AT_A_GIVEN_RATE if self.momentum is None else self.momentum
        chosen = {"momentum": momentum} if training.optimizer is None else training.optimizer[1]
        return GivenRateSampler(model, target, batch_size, layout, rate, chosen | settings, cyclical=self.cyclical)
