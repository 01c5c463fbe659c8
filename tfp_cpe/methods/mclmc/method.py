"""MCLMC as a method of `sweep`."""

from dataclasses import dataclass, replace

import keras

from tfp_cpe.aliases import Json
from tfp_cpe.checks import InputError, positive_number
from tfp_cpe.methods.mclmc.sampler import MicrocanonicalSampler
from tfp_cpe.notices import Notice, notice
from tfp_cpe.training.chains.method import ChainMethod, check_full_batch, count_weights
from tfp_cpe.training.chains.runner import ChainRunner
from tfp_cpe.training.method import Fit, Run, Target, Training
from tfp_cpe.training.reuse import kept_like

_MIN_WEIGHTS = 3
_MAX_WEIGHTS_TIMES_EXAMPLES = 10**9
_BUDGET = 100_000
_AUXILIARY_BUDGET = 10_000
_MAX_REJECTED_SHARE = 0.002


@dataclass(frozen=True, kw_only=True)
class MCLMC(ChainMethod):
    """An ensemble of microcanonical Langevin chains, each from a fit of its own (Sommer et al., 2025).

    An epoch is one step.

    Attributes:
        energy_error: The variance of a step's energy error for each weight. No step is corrected, so it sets the bias.
    """

    chains: int = 4
    energy_error: float = 5e-4

    is_full_batch = True

    def __post_init__(self) -> None:
        super().__post_init__()
        positive_number("energy_error", self.energy_error)

    def check(self, model: keras.Model, target: Target, training: Training) -> list[Notice]:
        check_full_batch("mclmc", model, target, training)
        count = count_weights(model)
        if count < _MIN_WEIGHTS:
            raise InputError(
                f"MCLMC needs at least {_MIN_WEIGHTS} trainable weights to turn its velocity among, and this model "
                f"has {count}. Use the method 'hmc'."
            )
        if count * len(target.train) > _MAX_WEIGHTS_TIMES_EXAMPLES:
            raise InputError(
                f"MCLMC uses all the data in each step, so weights times examples may be at most "
                f"{_MAX_WEIGHTS_TIMES_EXAMPLES:,}. Here they are {count:,} and {len(target.train):,}. Use 'sgld'."
            )
        self.refuse_a_budget_if(training.epochs is not None)
        return []

    def fit(self, model: keras.Model, target: Target, training: Training, run: Run) -> Fit:
        budget = 0 if training.epochs else self.max_steps or _BUDGET
        budget = min(budget, _AUXILIARY_BUDGET) if training.is_auxiliary else budget
        options: Json = {"energy_error": self.energy_error, "num_draws": run.num_draws, "is_fixed": not budget}
        options["steps"] = training.epochs or budget
        fixed = "mclmc", target.prior, target.likelihood._without_parameter()
        kept = kept_like(model, model, *fixed)
        kept.trainer = kept.trainer or MicrocanonicalSampler(kept.model, target, **options)
        kept.trainer.aim_at(target, **options)
        fit = ChainRunner(kept.trainer, kept.model, target, run, chains=self.chains, budget=budget).fit()
        is_rough = fit.figures.get("divergent_share", 0) > _MAX_REJECTED_SHARE
        return replace(fit, trouble=notice("rejected-steps")) if is_rough else fit
