"""A posterior's held-out scores beside those of its baselines, and a sample of its predictions."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from tfp_cpe.aliases import Json
from tfp_cpe.metrics.estimate import paired_difference, pool
from tfp_cpe.notices import Notice, notice
from tfp_cpe.runs.folder import estimate_to_json
from tfp_cpe.study.analysis.outliers import Rows
from tfp_cpe.study.fitting.outcome import Outcome

_SCORES = "bayes_test", "accuracy", "rmse", "coverage"
_MOST_POINTS = 400
_LOWEST_COVERAGE = 0.92
NEGLIGIBLE_NATS = 0.01


def score_entries(by_role: Mapping[str, Sequence[Outcome]]) -> list[Json]:
    """For each role's seeds, their scores and how much lower the loss of the `chosen` one is."""
    chosen = [fit.statistics["bayes_test"] for fit in by_role["chosen"]]
    entries = []
    for role, fits in by_role.items():
        names = [name for name in _SCORES if all(name in fit.statistics for fit in fits)]
        scores = {name: pool([fit.statistics[name] for fit in fits]) for name in names}
        if role != "chosen":
            scores["gain"] = paired_difference(chosen, [fit.statistics["bayes_test"] for fit in fits])
        entries.append({"role": role, **{name: estimate_to_json(own) for name, own in scores.items()}})
    return entries


def score_warnings(entries: Sequence[Json]) -> list[Notice]:
    """Whether the chosen posterior is clearly behind a baseline, or its intervals are clearly too narrow."""
    chosen, *others = entries
    gains = [own["gain"] for own in others if own["gain"]]
    is_behind = any((gain["high"] or 0) < 0 and gain["value"] < -NEGLIGIBLE_NATS for gain in gains)
    coverage = chosen.get("coverage") or {}
    is_narrow = coverage.get("high", 1) < _LOWEST_COVERAGE
    return [notice("behind-baseline")] * is_behind + ([notice("narrow", share=coverage["value"])] if is_narrow else [])


def predictions(fit: Outcome, rows: Rows | None) -> Json | None:
    """Some `observed` targets of a regression with one output, and the values `predicted` for them."""
    means = fit.answers.means if fit.answers else None
    if means is None or rows is None or rows.targets is None or not means.size == len(means) == rows.targets.size:
        return None
    pairs = {"observed": np.asarray(rows.targets, float).ravel(), "predicted": means.ravel()}
    stride = math.ceil(len(means) / _MOST_POINTS)
    return {name: [float(f"{value:.5g}") for value in values[::stride]] for name, values in pairs.items()}
