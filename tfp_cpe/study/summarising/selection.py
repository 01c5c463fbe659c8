"""From what `fit` tried to what its folder holds: rows of the table, and its summary."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tfp_cpe.aliases import Json
from tfp_cpe.metrics.estimate import paired_difference
from tfp_cpe.notices import Notice, notice
from tfp_cpe.study.analysis import breakdown
from tfp_cpe.study.analysis.outliers import outlier_warning, outliers_among
from tfp_cpe.study.fitting.result import FitResult
from tfp_cpe.study.planning.rows import Rows
from tfp_cpe.study.search.candidates import Candidate, Tried
from tfp_cpe.study.search.titles import describe
from tfp_cpe.study.summarising.scores import estimate_columns, predictions, score_warnings, scores_beside
from tfp_cpe.summaries.base import Measured
from tfp_cpe.summaries.runs import Chosen, ScoredCandidate, SelectionSummary
from tfp_cpe.summaries.scores import ScoredOn

_FAULTS = ("not-finite", "rejected-steps", "too-hot")  # Any other trouble only says that a fit was short.
_COLUMN_BY_STATISTIC = {"bayes_test": "nll", "accuracy": "accuracy", "rmse": "rmse", "coverage": "coverage"}


@dataclass(frozen=True)
class LastFit:
    """The winner as it was fitted again on all but the test data, and the baselines beside it, by their roles."""

    candidate: Candidate
    result: FitResult
    baselines: Mapping[str, Sequence[FitResult]]


def table_rows(tried: Sequence[Tried], last: LastFit) -> list[Json]:
    """Return a row for each candidate, scored on validation data, and for each of the last fits, on test data."""
    rows = [_row("candidate", describe(*entry.candidate).columns(), entry.result, entry.round) for entry in tried]
    rows.append(_row("chosen", describe(*last.candidate).columns(), last.result))
    return rows + [_row(role, {"model": role}, fits[0]) for role, fits in last.baselines.items()]


def selection_summary(
    tried: Sequence[Tried], best: Tried, last: LastFit, rows: Rows, *, has_test: bool
) -> SelectionSummary:
    """Without test data, the scores are those that chose the winner.

    Args:
        rows: The examples that the scores are from.
    """
    scored = last.result if has_test else best.result
    scores = scores_beside([scored], last.baselines)
    return SelectionSummary(
        chosen=Chosen(**dict(describe(*last.candidate)), posterior=last.result.file),
        scored_on=ScoredOn(part="test" if has_test else "validation", examples=len(rows.names)),
        scores=scores,
        calibration=breakdown.calibration([scored]),
        predictions=predictions(scored, rows),
        candidates=[_scored_candidate(entry, best) for entry in tried],
        warnings=_warnings(last, scored, rows, score_warnings(scores)),
    )


def _row(role: str, described: Json, fit: FitResult, round_number: int | None = None) -> Json:
    measured = [name for name in _COLUMN_BY_STATISTIC if name in fit.statistics]
    return {
        "role": role,
        "round": round_number,
        **described,
        "seed": fit.seed,
        **estimate_columns({_COLUMN_BY_STATISTIC[name]: fit.statistics[name].estimate() for name in measured}),
        **fit.status_columns,
        "steps": fit.steps,
        "seconds": round(fit.seconds, 2),
        "posterior": fit.file,
    }


def _scored_candidate(entry: Tried, best: Tried) -> ScoredCandidate:
    return ScoredCandidate(
        **dict(describe(*entry.candidate)),
        round=entry.round,
        is_best=entry is best,
        loss=Measured.of(entry.loss.estimate()),
        behind=Measured.of(paired_difference([best.loss], [entry.loss])),
    )


def _warnings(last: LastFit, scored: FitResult, rows: Rows, of_scores: list[Notice]) -> list[Notice]:
    trouble = last.result.trouble
    if not last.result.has_posterior or (trouble is not None and trouble.code in _FAULTS):
        return [notice("last-fit-failed", cause=str(trouble)), *of_scores]
    variant = last.candidate.variant
    is_regression = not variant.likelihood.is_classification
    warnings = list(of_scores)
    outliers = outliers_among(scored.bayes_test.by_example, rows, is_regression) if scored.answers else None
    if outliers is not None:
        warnings.append(outlier_warning(outliers, is_regression))
    if trouble is not None:
        warnings.append(notice("short-chains" if variant.method.method.is_chain else "short-fit"))
    return warnings
