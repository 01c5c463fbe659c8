"""Ensembles: ordinary fits from several starts, whose posteriors are mixed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import keras

from tfp_cpe.checks import whole_number
from tfp_cpe.metrics.estimate import Array
from tfp_cpe.notices import Notice
from tfp_cpe.posteriors.base import Mixture
from tfp_cpe.posteriors.renormalised import Renormalised
from tfp_cpe.training.method import Fit, Method, Run, Target, Training


@dataclass(frozen=True)
class Ensemble(Method):
    """With SGD's points as its members, this is a deep ensemble (Lakshminarayanan et al., 2017).

    Attributes:
        of: The method that fits each member.
        members: How many to fit.
    """

    of: Method
    members: int = 5

    def __post_init__(self) -> None:
        whole_number("members", self.members, minimum=2)
        # These are class variables of other methods, and the dataclass is frozen.
        object.__setattr__(self, "revision", self.of.revision)
        object.__setattr__(self, "is_bayesian", self.of.is_bayesian)
        object.__setattr__(self, "keeps_dropout", self.of.keeps_dropout)
        object.__setattr__(self, "takes_callbacks", self.of.takes_callbacks)
        object.__setattr__(self, "is_chain", self.of.is_chain)
        object.__setattr__(self, "is_full_batch", self.of.is_full_batch)
        object.__setattr__(self, "checks_draws", self.of.checks_draws)

    @property
    def options(self) -> tuple[str, ...]:
        return ("members",)

    @property
    def member_methods(self) -> Sequence[Method]:
        return [self.of] * self.members

    def check(self, model: keras.Model, target: Target, training: Training) -> list[Notice]:
        return self.of.check(model, target, training)

    def check_draws(self, fit: Fit, target: Target, train: Array, test: Array) -> Fit:
        return self.of.check_draws(fit, target, train, test)

    def with_care(self) -> "Ensemble | None":
        careful = self.of.with_care()
        return None if careful is None else replace(self, of=careful)

    def check_fits(self, figures: Sequence[Mapping[str, float]]) -> list[Notice]:
        return self.of.check_fits(figures)

    def fit(self, model: keras.Model, target: Target, training: Training, run: Run) -> Fit:
        posteriors = [fit.posterior for fit in run.members if fit.posterior is not None]
        for posterior in posteriors:
            if isinstance(posterior, Renormalised):  # Its file has BatchNorm's statistics only for other draws.
                posterior.renormalise_on(target.train)
        merged = posteriors[0].merge(*posteriors[1:]) if self.is_chain else Mixture(posteriors)
        longest = max(run.members, key=lambda fit: fit.steps)
        first_trouble = next((fit.trouble for fit in run.members if fit.trouble), None)
        is_near_prior = all(fit.is_near_prior for fit in run.members)
        return replace(longest, posterior=merged, trouble=first_trouble, is_near_prior=is_near_prior)
