"""From what `fit` tried to what its folder holds: rows of the table, and its summary."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from tfp_cpe.aliases import Json
from tfp_cpe.metrics.estimate import paired_difference
from tfp_cpe.notices import notice
from tfp_cpe.runs.folder import estimate_to_json
from tfp_cpe.study.analysis import breakdown
from tfp_cpe.study.analysis.outliers import outlier_warning, outliers_among
from tfp_cpe.study.fitting.outcome import Outcome
from tfp_cpe.study.summaries import scores

if TYPE_CHECKING:
    from tfp_cpe.study.planning.plan import Plan
    from tfp_cpe.study.search.candidates import Candidate, Tried

_FAULTS = "not-finite", "rejected-steps", "too-hot"  # Any other trouble only says that a fit was short.
_SCORES = {"bayes_test": "nll", "accuracy": "accuracy", "rmse": "rmse", "coverage": "coverage"}


def table_rows(tried: Sequence["Tried"], chosen: "Candidate", last: Mapping[str, Outcome]) -> list[Json]:
    """A row for each candidate, scored on validation data, and one for each of the last fits, scored on test data."""
    rows = [_row("candidate", _described(one.candidate), one.outcome, one.round) for one in tried]
    for role, fit in last.items():
        rows.append(_row(role, _described(chosen) if role == "chosen" else {"model": role}, fit))
    return rows


def _described(candidate: "Candidate") -> Json:
    return candidate.variant.describe() | {"lam": candidate.lam}


def _row(role: str, described: Json, fit: Outcome, number: int | None = None) -> Json:
    row = {"role": role, "round": number, **described, "seed": fit.seed}
    for key in (key for key in _SCORES if key in fit.statistics):
        estimate = fit.statistics[key].estimate()
        row |= {_SCORES[key]: estimate.value, f"{_SCORES[key]}_se": estimate.stderr}
    return row | fit.status | {"steps": fit.steps, "seconds": round(fit.seconds, 2), "posterior": fit.file}


def summary(
    tried: Sequence["Tried"],
    best: "Tried",
    candidate: "Candidate",
    last: Mapping[str, Outcome],
    selection: "Plan",
    final: "Plan",
) -> Json:
    """Without test data, the scores are those that chose the winner.

    Args:
        candidate: The winner, as it was fitted again.
        last: That fit as `chosen`, and those of the baselines, by their roles.
    """
    refit = last["chosen"]
    has_test = "test" in final.data.rows
    is_regression = not candidate.variant.likelihood.is_classification
    by_role = {role: [fit] for role, fit in last.items()} if has_test else {"chosen": [best.outcome]}
    rows = final.data.rows["test"] if has_test else selection.data.rows.get("validation") or selection.data.rows["test"]
    (fit,) = by_role["chosen"]
    entries = scores.score_entries(by_role)
    warnings = scores.score_warnings(entries)
    has_failed = not refit.has_posterior or (refit.trouble and refit.trouble.code in _FAULTS)
    if has_failed:
        warnings.insert(0, notice("last-fit-failed", cause=str(refit.trouble)))
    elif fit.answers and (found := outliers_among(fit.statistics["bayes_test"].by_example, rows, is_regression)):
        warnings.append(outlier_warning(found, is_regression))
    if refit.trouble and not has_failed:
        warnings.append(notice("short-chains" if candidate.variant.method.method.is_chain else "short-fit"))
    return {
        "chosen": candidate.variant.describe() | {"lam": candidate.lam, "posterior": refit.file},
        "scored_on": {"part": "test" if has_test else "validation", "examples": len(rows.names)},
        "scores": entries,
        "calibration": breakdown.calibration([fit]),
        "predictions": scores.predictions(fit, rows),
        "candidates": [
            own.candidate.variant.describe()
            | {"lam": own.candidate.lam, "round": own.round, "is_best": own is best}
            | {"loss": estimate_to_json(own.loss.estimate())}
            | {"behind": estimate_to_json(paired_difference([best.loss], [own.loss]))}
            for own in tried
        ],
        "warnings": warnings,
    }
