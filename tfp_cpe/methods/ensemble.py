"""Ensembles: ordinary fits from several starts, whose posteriors are mixed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import keras

from tfp_cpe.checks import whole_number
from tfp_cpe.metrics.estimate import Array
from tfp_cpe.notices import Notice
from tfp_cpe.posteriors.mixture import Mixture
from tfp_cpe.posteriors.renormalised import Renormalised
from tfp_cpe.training.method import Fit, Method, Run, Target, Training

_INHERITED = "revision", "is_bayesian", "keeps_dropout", "takes_callbacks", "is_chain", "is_full_batch", "checks_draws"


@dataclass(frozen=True)
class Ensemble(Method):
    """With SGD's points as its members, this is a deep ensemble (Lakshminarayanan et al., 2017).

    Attributes:
        of: The method that fits each member.
    """

    of: Method
    members: int = 5

    def __post_init__(self) -> None:
        whole_number("members", self.members, minimum=2)
        for name in _INHERITED:
            object.__setattr__(self, name, getattr(self.of, name))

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

    def check_fits(self, figures: Sequence[Mapping[str, float]]) -> list[Notice]:
        return self.of.check_fits(figures)

    def fit(self, model: keras.Model, target: Target, training: Training, run: Run) -> Fit:
        posteriors = [fit.posterior for fit in run.members if fit.posterior is not None]
        for posterior in posteriors:
            if isinstance(posterior, Renormalised):  # Its file has BatchNorm's statistics only for other draws.
                posterior.renormalise_on(target.train)
        return replace(
            max(run.members, key=lambda fit: fit.steps),
            posterior=posteriors[0].merge(*posteriors[1:]) if self.is_chain else Mixture(posteriors),
            trouble=next((fit.trouble for fit in run.members if fit.trouble), None),
            is_near_prior=all(fit.is_near_prior for fit in run.members),
        )
