"""`FitResult`: what a fit leaves in the run folder, beside its posterior."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from tfp_cpe.metrics.curve import Curve
from tfp_cpe.metrics.estimate import UNMEASURED, Array, Statistic
from tfp_cpe.metrics.scoring.answers import Answers
from tfp_cpe.notices import Notice
from tfp_cpe.posteriors.mixing import Temperatures
from tfp_cpe.training.tempering import penalty_weight

if TYPE_CHECKING:
    from tfp_cpe.study.fitting.profile import Profile

LOSSES = ("gibbs_train", "gibbs_test", "bayes_test")
_MOST_ROWS_FOR_COLUMNS = 500


@dataclass(frozen=True)
class FitResult:
    """What one fit measured. All of it is NaN for a fit that diverged.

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
        by_column: If it was measured, how far the error rises when each column of the inputs is shuffled.
        cut_after: If it was cut short for lack of time, the seconds that it had.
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
    by_column: Mapping[str, Statistic] = field(default_factory=dict)
    cut_after: float | None = None

    @property
    def gibbs_train(self) -> Statistic:
        return self.statistic("gibbs_train")

    @property
    def bayes_test(self) -> Statistic:
        """The Bayes loss on test data, or on validation data where there is none."""
        return self.statistic("bayes_test")

    @property
    def bayes_validation(self) -> Statistic:
        return self.statistic("bayes_validation")

    @property
    def is_branch(self) -> bool:
        """Whether it is a short branch of a trunk, which was never meant to converge."""
        return self.trouble is not None and self.trouble.code == "branch"

    @property
    def status_columns(self) -> dict[str, Any]:
        """The columns of the results table that say whether it converged, and what made it."""
        return {
            "converged": self.trouble is None,
            "status": "converged" if self.trouble is None else self.trouble.code,
            "trouble": None if self.trouble is None else str(self.trouble),
            "version": self.version,
            "revision": self.revision,
        }

    def statistic(self, name: str) -> Statistic:
        """Return the statistic with that name in the results table, which is NaN if it wasn't measured."""
        return self.statistics.get(name, UNMEASURED)

    def free_energy(self, lam: float) -> Statistic:
        """Return F = Ĝ + KL/(λN) of this posterior, at its own λ, or at another that has the same prior."""
        if self.tempers_prior and lam != self.lam:
            return UNMEASURED
        gibbs = self.gibbs_train
        penalty = self.kl * penalty_weight(lam, self.num_data)
        return replace(gibbs, by_example=gibbs.by_example + penalty, without_draw=gibbs.without_draw + penalty)

    def clustered(self, clusters: Mapping[str, NDArray[np.intp] | None]) -> Self:
        """Return it with errors whose unit is the cluster, given each part's."""
        of_scored = clusters.get("test", clusters.get("validation"))
        by_part = {**clusters, "test": of_scored}
        statistics = {name: found.clustered(by_part.get(part_of(name))) for name, found in self.statistics.items()}
        answers = None if self.answers is None else replace(self.answers, clusters=of_scored)
        of_sample = None if of_scored is None else of_scored[rows_for_columns(len(of_scored))]
        by_column = {name: rise.clustered(of_sample) for name, rise in self.by_column.items()}
        return replace(self, statistics=statistics, answers=answers, by_column=by_column)


def rows_for_columns(num_examples: int) -> slice:
    """Return the evenly spread examples that `by_column` is measured on."""
    return slice(None, None, math.ceil(num_examples / _MOST_ROWS_FOR_COLUMNS))


def part_of(statistic: str) -> str:
    """Return the part of the data that the statistic of this name is measured on."""
    return next((part for part in ("train", "validation") if statistic.endswith(part)), "test")
