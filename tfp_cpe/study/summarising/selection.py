"""From what `fit` tried to what its folder holds: rows of the table, and its summary."""

from collections.abc import Mapping, Sequence

from tfp_cpe.aliases import Json
from tfp_cpe.metrics.estimate import paired_difference
from tfp_cpe.notices import Notice, notice
from tfp_cpe.report.titles import variant_title
from tfp_cpe.study.analysis import breakdown
from tfp_cpe.study.analysis.outliers import outlier_warning, outliers_among
from tfp_cpe.study.fitting.result import FitResult
from tfp_cpe.study.planning.rows import Rows
from tfp_cpe.study.search.faults import faults_of
from tfp_cpe.study.search.last_fit import LastFit
from tfp_cpe.study.search.ranking import Tried
from tfp_cpe.study.search.titles import describe
from tfp_cpe.study.summarising.scores import estimate_columns, predictions, score_warnings, scores_beside
from tfp_cpe.summaries.base import Measured
from tfp_cpe.summaries.runs import Chosen, ScoredCandidate, SelectionSummary
from tfp_cpe.summaries.scores import ColumnImportance, ScoredOn

_COLUMN_BY_STATISTIC = {
    "bayes_test": "nll",
    "accuracy": "accuracy",
    "auc": "auc",
    "rmse": "rmse",
    "coverage": "coverage",
}


Baselines = Mapping[str, Sequence[FitResult]]  # By their roles.


def table_rows(tried: Sequence[Tried], last: LastFit, baselines: Baselines) -> list[Json]:
    """Return a row for each candidate, scored on validation data, and for each of the last fits, on test data."""
    rows = [_row("candidate", describe(*entry.candidate).columns(), entry.result, entry.round) for entry in tried]
    rows.append(_row("chosen", describe(*last.candidate).columns(), last.result))
    return rows + [_row(role, {"model": role}, fits[0]) for role, fits in baselines.items()]


def selection_summary(
    tried: Sequence[Tried], best: Tried, last: LastFit, baselines: Baselines, rows: Rows
) -> SelectionSummary:
    """Without test data, the scores are those that chose the winner.

    Args:
        best: The winner, which is that of the `last` fit unless its own failed.
        rows: The examples that the scores are from.
    """
    has_test = last.trials.first.whole.parts.test is not None
    scored = last.result if has_test else last.tried.result
    scores = scores_beside([scored], baselines)
    warnings = _warnings(last, scored, rows, score_warnings(scores))
    if any(fit.cut_after is not None for fits in baselines.values() for fit in fits):
        warnings.append(notice("baselines-cut"))
    if last.tried is not best:
        warnings.append(notice("runner-up", winner=variant_title(describe(*best.candidate))))
    return SelectionSummary(
        chosen=Chosen(**dict(describe(*last.candidate)), posterior=last.result.file),
        scored_on=ScoredOn(part="test" if has_test else "validation", examples=len(rows.names)),
        scores=scores,
        calibration=breakdown.calibration([scored]),
        predictions=predictions(scored, rows),
        by_size=breakdown.by_size(scored),
        columns=_columns(last.result),
        candidates=[_scored_candidate(entry, last.tried) for entry in tried],
        warnings=warnings,
    )


def _columns(fit: FitResult) -> list[ColumnImportance]:
    """The columns, those that matter most first."""
    ranked = sorted(fit.by_column, key=lambda name: -fit.by_column[name].value)
    return [ColumnImportance(name=name, rise=Measured.of(fit.by_column[name].estimate())) for name in ranked]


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
        faults=[fault.code for fault in entry.faults],
    )


def _warnings(last: LastFit, scored: FitResult, rows: Rows, of_scores: list[Notice]) -> list[Notice]:
    trouble = last.result.trouble
    if last.has_failed:
        return [notice("last-fit-failed", cause=str(trouble)), *of_scores]
    variant = last.candidate.variant
    is_regression = not variant.likelihood.is_classification
    warnings = [*of_scores, *faults_of(scored.answers)]
    outliers = outliers_among(scored.bayes_test.by_example, rows, is_regression) if scored.answers else None
    if outliers is not None:
        warnings.append(outlier_warning(outliers, is_regression))
    if trouble is not None:
        warnings.append(notice("short-chains" if variant.method.method.is_chain else "short-fit"))
    return warnings
