"""Which of the candidates that `fit` has tried is the best."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from tfp_cpe.metrics.estimate import Statistic
from tfp_cpe.notices import Notice
from tfp_cpe.study.analysis.attribution import is_better
from tfp_cpe.study.fitting.result import FitResult
from tfp_cpe.study.planning.variant import Variant
from tfp_cpe.study.search.faults import faults_of
from tfp_cpe.study.search.titles import key_of
from tfp_cpe.study.search.trials import Wanted

# In nats. A candidate with a fault is passed over, unless all that have none are further behind than this.
_HANDICAP = 0.25
# These need nothing to be learned, so they stay unless a posterior is clearly better.
_DEFAULT_ANSWERS = ("constant", "as-given")


class Candidate(NamedTuple):
    """A variant at one λ."""

    variant: Variant
    lam: float = 1.0

    @property
    def wanted(self) -> Wanted:
        return Wanted(self.variant, [self.lam])

    @property
    def key(self) -> tuple[str, float]:
        return key_of(self.variant), self.lam


@dataclass(frozen=True)
class Tried:
    """A candidate, the number of its round, and what it measured on the validation data."""

    candidate: Candidate
    round: int
    result: FitResult

    @property
    def loss(self) -> Statistic:
        return self.result.bayes_test

    @cached_property
    def faults(self) -> list[Notice]:
        return faults_of(self.result.answers)

    @property
    def score(self) -> float:
        """The loss with any handicap, or infinity for a fit that failed."""
        if not math.isfinite(self.loss.value):
            return math.inf
        return self.loss.value + _HANDICAP if self.faults else self.loss.value

    def beats(self, holder: "Tried") -> bool:
        """Return whether it is better by a standard error, so that noise seldom picks among equals."""
        if self.score >= holder.score:
            return False
        if math.isinf(holder.score) or (holder.faults and not self.faults):
            return True
        return is_better([self.loss], [holder.loss])


def lowest(entries: Sequence[Tried]) -> Tried:
    return min(entries, key=lambda entry: entry.score)


def winner_among(posterior: Tried, baselines: Sequence[Tried], rivals: Sequence[Tried] = ()) -> Tried:
    """Return the best `posterior`, unless a baseline beats it, or it fails to beat a default answer.

    Args:
        rivals: The other posteriors. One may have a lower loss, by too little to have won, and must then be beaten too.
    """
    if any(baseline.beats(posterior) for baseline in baselines):
        posterior = lowest([posterior, *rivals])
    better = [baseline for baseline in baselines if baseline.beats(posterior)]
    best = lowest(better) if better else posterior
    defaults = [baseline for baseline in baselines if baseline.candidate.variant.method.label in _DEFAULT_ANSWERS]
    unbeaten = [default for default in defaults if math.isfinite(default.score) and not best.beats(default)]
    return lowest(unbeaten) if unbeaten else best
