"""What one fit measured."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from tfp_cpe.metrics.curve import Curve, mean_of_folds
from tfp_cpe.metrics.estimate import UNMEASURED, Array, Statistic
from tfp_cpe.metrics.scoring.answers import Answers
from tfp_cpe.notices import Notice
from tfp_cpe.posteriors.mixing import Temperatures
from tfp_cpe.training.tempering import penalty_weight

if TYPE_CHECKING:
    from tfp_cpe.study.fitting.profile import Profile

LOSSES = ("gibbs_train", "gibbs_test", "bayes_test")


@dataclass(frozen=True)
class Outcome:
    """What a job measured. All of it is NaN for a fit that diverged.

    Attributes:
        statistics: By their names in the results table.
        is_near_prior: Whether nothing shows that the posterior has left the prior.
        trouble: Why the fit has not converged, and what to try. None if it has.
        figures: The method's own columns of the results table.
        temperatures: Each tensor's temperatures, for an SGLD chain.
        explained: The share of the training targets' variance that the model average explains.
        squared_error: The model average's squared error on each test example.
        epistemic_variance: The mean variance of the draws' predictions there. For regression only.
        standardised_error: The mean of the squared errors over their predicted variances, in records of version 0.1.
        file: Where its posterior lies in the run folder.
        version, revision: Of the library and of the method that made it. The first release recorded neither.
        seconds_scoring: The part of `seconds` that went to measuring and saving.
        by_chain: If the posterior pools several chains, the Bayes loss on test data of each alone.
        curves: For a comparison, the scores by the number of draws.
        uncertainties: For a comparison: of each kind, and for `test` and `ood`, a value for each example.
        tempers_prior: Whether the prior had the power λ too.
        profile: From a fit that served to learn the likelihood's free parameter.
        prior_scales, learned_weights: From one that served to learn the prior.
        device: The name of what it ran on. The first release did not record it.
    """

    lam: float
    seed: int
    num_data: int
    statistics: dict[str, Statistic]
    kl: float = math.nan
    is_near_prior: bool = False
    steps: int = 0
    seconds: float = 0.0
    has_posterior: bool = False
    num_draws: int | None = None
    trouble: Notice | None = None
    figures: dict[str, float] = field(default_factory=dict)
    temperatures: Mapping[str, Temperatures] = field(default_factory=dict)
    explained: float = math.nan
    squared_error: Array = field(default_factory=lambda: np.full(1, np.nan))
    epistemic_variance: float = math.nan
    standardised_error: float = math.nan
    answers: Answers | None = None
    history: Sequence[float] = ()
    file: str | None = None
    version: str = "0.1.0"
    revision: int = 1
    seconds_scoring: float = 0.0
    by_chain: Sequence[float] = ()
    curves: Sequence[Curve] = ()
    uncertainties: Mapping[str, Mapping[str, Array]] = field(default_factory=dict)
    tempers_prior: bool = False
    profile: "Profile | None" = None
    prior_scales: Mapping[str, Sequence[Array]] = field(default_factory=dict)
    learned_weights: Sequence[Array] = ()
    device: str = ""

    @property
    def status(self) -> dict[str, Any]:
        """The columns of the results table that say whether it converged, and what made it."""
        trouble = {"status": self.trouble.code, "trouble": str(self.trouble)} if self.trouble else {}
        sound = {"converged": self.trouble is None, "status": "converged", "trouble": None}
        return sound | trouble | {"version": self.version, "revision": self.revision}

    def free_energy(self, lam: float) -> Statistic:
        """F = Ĝ + KL/(λN) of this posterior, at its own λ, or at another that has the same prior."""
        if self.tempers_prior and lam != self.lam:
            return UNMEASURED
        gibbs = self.statistics["gibbs_train"]
        penalty = self.kl * penalty_weight(lam, self.num_data)
        return replace(gibbs, by_example=gibbs.by_example + penalty, without_draw=gibbs.without_draw + penalty)

    def clustered(self, clusters: Mapping[str, NDArray[np.intp] | None]) -> Self:
        """With errors whose unit is the cluster, given each part's. `validation` stands in for a missing `test`."""
        by_part = {"test": clusters.get("validation"), **clusters}
        statistics = {name: own.clustered(by_part.get(_part_of(name))) for name, own in self.statistics.items()}
        return replace(
            self, statistics=statistics, answers=self.answers and replace(self.answers, clusters=by_part["test"])
        )

    @classmethod
    def of_folds(cls, folds: Sequence[Self], rows: Sequence[Mapping[str, NDArray[Any]]], final: Self | None) -> Self:
        """The measurements of the folds' fits as one, with each example's terms from the fits that it was in.

        Args:
            rows: For each fold, where each part's examples stand in the whole.
            final: The fit to all the data, whose posterior is kept, if there is one.
        """
        fits = [*folds, final] if final else folds
        oldest = min(fits, key=lambda fit: fit.revision)
        merged = replace(
            folds[0],
            num_data=round(np.mean([fit.num_data for fit in folds])),
            is_near_prior=any(fit.is_near_prior for fit in folds),
            steps=sum(fit.steps for fit in fits),
            seconds=sum(fit.seconds for fit in fits),
            seconds_scoring=sum(fit.seconds_scoring for fit in fits),
            has_posterior=all(fit.has_posterior for fit in fits),
            file=final.file if final else None,
            version=oldest.version,
            revision=oldest.revision,
            trouble=next((fit.trouble for fit in fits if fit.trouble), None),
            **{name: np.mean([getattr(fit, name) for fit in folds]) for name in _AVERAGED},
        )
        if not all(fit.has_posterior for fit in folds):
            return replace(
                merged, statistics=dict.fromkeys(LOSSES, UNMEASURED), answers=None, curves=(), uncertainties={}
            )

        order = np.argsort(np.concatenate([own["test"] for own in rows]))
        statistics = {
            name: _of_folds([fit.statistics[name] for fit in folds], [own[_part_of(name)] for own in rows])
            for name in folds[0].statistics
            if all(name in fit.statistics for fit in folds)
        }
        answered = [fit.answers for fit in folds if fit.answers]
        if len(answered) < len(folds):
            return replace(merged, statistics=statistics, answers=None, curves=(), uncertainties={})
        errors = np.concatenate([fit.squared_error for fit in folds])
        return replace(
            merged,
            statistics=statistics | (answers := Answers.joined(answered, order)).statistics(),
            answers=answers,
            by_chain=np.mean([fit.by_chain for fit in folds], axis=0).tolist(),
            squared_error=errors[order] if len(errors) == len(order) else errors,
            curves=[mean_of_folds(own) for own in zip(*(fit.curves for fit in folds), strict=True)],
            uncertainties={
                kind: {part: np.concatenate([fit.uncertainties[kind][part] for fit in folds]) for part in parts}
                for kind, parts in folds[0].uncertainties.items()
            },
        )


_AVERAGED = ("kl", "explained", "epistemic_variance")


def _part_of(name: str) -> str:
    return next((part for part in ("train", "validation") if name.endswith(part)), "test")


def _of_folds(statistics: Sequence[Statistic], rows: Sequence[NDArray[Any]]) -> Statistic:
    if any(math.isnan(statistic.value) for statistic in statistics):
        return UNMEASURED
    places = np.concatenate(rows)
    terms = np.concatenate([statistic.by_example for statistic in statistics])
    shares = np.array([len(own) for own in rows]) / len(places)
    without_draw = shares @ np.stack([statistic.without_draw for statistic in statistics])
    places = np.unique(places, return_inverse=True)[1]
    # In folds by time, examples are in unequally many. Each one's term is its influence on the mean of all the terms.
    by_example = terms.mean() + np.bincount(places, terms - terms.mean()) / np.bincount(places).mean()
    return Statistic(by_example, without_draw, statistics[0].chains)
