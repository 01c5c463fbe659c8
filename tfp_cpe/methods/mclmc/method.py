"""MCLMC as a method of `sweep`."""

from dataclasses import dataclass, replace

import keras

from tfp_cpe.checks import InputError, positive_number
from tfp_cpe.methods.mclmc.sampler import MicrocanonicalSampler
from tfp_cpe.notices import Notice, notice
from tfp_cpe.training.chains.method import ChainMethod, check_full_batch, count_weights
from tfp_cpe.training.chains.runner import ChainRunner
from tfp_cpe.training.method import Fit, Run, Target, Training
from tfp_cpe.training.on_features import on_features
from tfp_cpe.training.reuse import kept_like

_MIN_WEIGHTS = 3
_MAX_WEIGHTS_TIMES_EXAMPLES = 10**9
_BUDGET = 100_000
_AUXILIARY_BUDGET = 10_000
_MAX_REJECTED_SHARE = 0.002
_MORE_CARE = 64  # The energy error goes with the sixth power of the step, so this halves the step.


@dataclass(frozen=True, kw_only=True)
class MCLMC(ChainMethod):
    """An ensemble of microcanonical Langevin chains, each from a fit of its own (Sommer et al., 2025).

    An epoch is one step.

    Attributes:
        energy_error: The variance of a step's energy error for each weight. No step is corrected, so it sets the bias.
    """

    chains: int = 4
    energy_error: float = 5e-4

    revision = 2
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
        budget = self._budget(training)
        steps = training.epochs or budget
        is_fixed = budget == 0
        kept = kept_like(model, model, "mclmc", target.prior, target.likelihood._without_parameter())
        reduced = on_features(kept.model, target)
        if kept.trainer is None or kept.place != reduced.place:
            kept.place = reduced.place
            kept.trainer = MicrocanonicalSampler(
                reduced.network,
                reduced.target,
                energy_error=self.energy_error,
                num_draws=run.num_draws,
                steps=steps,
                is_fixed=is_fixed,
            )
        else:
            kept.trainer.aim_at(
                reduced.target, energy_error=self.energy_error, num_draws=run.num_draws, steps=steps, is_fixed=is_fixed
            )
        fit = ChainRunner(kept.trainer, kept.model, target, run, chains=self.chains, budget=budget).fit()
        if fit.posterior is not None:
            kept.posterior = fit.posterior._with_traces_of(kept.posterior)
        if fit.figures.get("divergent_share", 0) > _MAX_REJECTED_SHARE:
            return replace(fit, trouble=notice("rejected-steps"))
        return fit

    def with_care(self) -> "MCLMC":
        return replace(self, energy_error=self.energy_error / _MORE_CARE)

    def _budget(self, training: Training) -> int:
        """Return the steps up to which a chain may grow, or 0 if its length is fixed."""
        if training.epochs:
            return 0
        budget = self.max_steps or _BUDGET
        if training.is_auxiliary:
            return min(budget, _AUXILIARY_BUDGET)
        return budget
