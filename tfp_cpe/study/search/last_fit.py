"""Fitting the winner of a search on all but the test data, and what to do if that goes wrong."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from tfp_cpe.checks import InputError
from tfp_cpe.study.fitting.result import FitResult
from tfp_cpe.study.planning.variant import NamedMethod
from tfp_cpe.study.search.candidates import Search
from tfp_cpe.study.search.ranking import Candidate, Tried
from tfp_cpe.study.search.trials import Trials

_FAILURES = ("not-finite", "rejected-steps", "too-hot")  # Any other trouble only says that a fit was short.
_MOST_RUNNERS_UP = 2


class LastFit(NamedTuple):
    """A candidate that was `tried`, the form in which it was fitted again, the `trials` for that, and its result."""

    tried: Tried
    candidate: Candidate
    trials: Trials
    result: FitResult

    @property
    def has_failed(self) -> bool:
        trouble = self.result.trouble
        return not self.result.has_posterior or (trouble is not None and trouble.code in _FAILURES)


def fit_last(best: Tried, search: Search, trials_for: Callable[[Tried], Trials]) -> LastFit:
    """Fit the `best` again. If that fails, take more care, and then the runners-up. If all fail, return the first."""
    failures = []
    for tried in [best, *_runners_up(best, search.tried)]:
        trials = trials_for(tried)
        for candidate in _attempts(search.for_refit(search.completed(tried.candidate))):
            if not trials.can_complete(candidate.variant):
                continue
            (panel,) = trials.run("Last fit", [candidate.wanted], search.last_baselines())
            last = LastFit(tried, candidate, trials, panel.results[0])
            if not last.has_failed:
                return last
            failures.append(last)
    if not failures:
        raise InputError(
            "None of the best candidates could be fitted to all the data. Give a `prior` or a `likelihood`."
        )
    return failures[0]


def _runners_up(best: Tried, tried: Sequence[Tried]) -> list[Tried]:
    others = [entry for entry in tried if entry is not best and math.isfinite(entry.score)]
    return sorted(others, key=lambda entry: entry.score)[:_MOST_RUNNERS_UP]


def _attempts(candidate: Candidate) -> Iterator[Candidate]:
    yield candidate
    label, name, method = candidate.variant.method
    careful = method.with_care()
    if careful is not None:
        yield Candidate(
            replace(candidate.variant, method=NamedMethod(label, f"{name},careful", careful)), candidate.lam
        )
