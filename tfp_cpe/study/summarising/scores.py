"""A posterior's held-out scores beside those of its baselines, and a sample of its predictions."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from tfp_cpe.metrics.estimate import UNDEFINED, Array, Estimate, paired_difference, pool
from tfp_cpe.notices import Notice, notice
from tfp_cpe.study.fitting.result import FitResult
from tfp_cpe.study.planning.rows import Rows
from tfp_cpe.summaries.base import Measured
from tfp_cpe.summaries.scores import Predictions, Scores

NEGLIGIBLE_NATS = 0.01
_MOST_POINTS = 400
_LOWEST_COVERAGE = 0.92


def scores_beside(chosen: Sequence[FitResult], baselines: Mapping[str, Sequence[FitResult]]) -> list[Scores]:
    """Return the scores of the chosen posterior's seeds, and then those of each baseline's, given by its role."""
    entries = [_scores("chosen", chosen)]
    for role, fits in baselines.items():
        gain = paired_difference([fit.bayes_test for fit in chosen], [fit.bayes_test for fit in fits])
        entries.append(_scores(role, fits, gain))
    return entries


def score_warnings(entries: Sequence[Scores]) -> list[Notice]:
    """Warn if the chosen posterior is clearly behind a baseline, or if its intervals are clearly too narrow."""
    chosen, *baselines = entries
    warnings = []
    gains = [baseline.gain for baseline in baselines if baseline.gain is not None]
    if any(gain.high < 0 and gain.value < -NEGLIGIBLE_NATS for gain in gains):
        warnings.append(notice("behind-baseline"))
    if chosen.coverage is not None and chosen.coverage.high < _LOWEST_COVERAGE:
        warnings.append(notice("narrow", share=chosen.coverage.value))
    return warnings


def predictions(fit: FitResult, rows: Rows | None) -> Predictions | None:
    """Return some of the predictions of a regression with one output."""
    means = fit.answers.means if fit.answers else None
    if means is None or rows is None or rows.targets is None or not means.size == len(means) == rows.targets.size:
        return None
    return Predictions(observed=_sample_of(np.asarray(rows.targets, float)), predicted=_sample_of(means))


def estimate_columns(estimates: Mapping[str, Estimate]) -> dict[str, float]:
    """Return the columns of the results table for some estimates: each one's value, and its standard error."""
    columns = {}
    for name, estimate in estimates.items():
        columns[name] = estimate.value
        columns[f"{name}_se"] = estimate.stderr
    return columns


def _scores(role: str, fits: Sequence[FitResult], gain: Estimate = UNDEFINED) -> Scores:
    def pooled(name: str) -> Measured | None:
        return Measured.of(pool([fit.statistic(name) for fit in fits]))

    return Scores(
        role=role,
        bayes_test=pooled("bayes_test"),
        accuracy=pooled("accuracy"),
        auc=pooled("auc"),
        rmse=pooled("rmse"),
        coverage=pooled("coverage"),
        gain=Measured.of(gain),
    )


def _sample_of(values: Array) -> list[float]:
    stride = math.ceil(values.size / _MOST_POINTS)
    return [float(f"{value:.5g}") for value in values.ravel()[::stride]]
