"""From a comparison's entries to what its folder holds: rows of the table, and means over the seeds."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfp_cpe.metrics.curve import mean_curve
from tfp_cpe.metrics.estimate import Array
from tfp_cpe.study.heat import Entry

_NUM_BINS = 30


def table_row(entry: Entry) -> dict[str, Any]:
    row: dict[str, Any] = {}
    for name, estimate in entry.card.scores.items():
        row |= {name: estimate.value, f"{name}_se": estimate.stderr}
    row |= {"converged": entry.trouble is None, "trouble": entry.trouble, **entry.figures}
    return row | {"version": entry.version, "revision": entry.revision}


def summary_entry(label: str, seeds: Sequence[Entry]) -> dict[str, Any]:
    """A score is null if any seed lacks it, lest the mean hide a failure."""
    cards, rows = [entry.card for entry in seeds if entry.card.scores], list(map(table_row, seeds))
    names = [*(cards[0].scores if cards else ()), "seconds"]
    curves = map(mean_curve, zip(*(card.curves for card in cards), strict=True))
    kinds = cards[0].uncertainties if cards else {}
    return {
        "method": label,
        "converged": all(entry.trouble is None for entry in seeds),
        "scores": {name: _mean_and_sd([row.get(name, math.nan) for row in rows]) for name in names},
        "curves": {c.name: {"x": c.x.tolist(), "y": c.y.tolist(), "stderr": c.stderr.tolist()} for c in curves},
        "histograms": {kind: _histogram([card.uncertainties[kind] for card in cards]) for kind in kinds},
    }


def convergence_warnings(label: str, seeds: dict[int, Entry]) -> list[str]:
    by_trouble: dict[str | None, list[str]] = {}
    for seed, entry in seeds.items():
        by_trouble.setdefault(entry.trouble, []).append(str(seed))
    return [f"{label} is unreliable for seed {', '.join(hit)}. {why}" for why, hit in by_trouble.items() if why]


@np.errstate(invalid="ignore")
def _mean_and_sd(values: list[float]) -> dict[str, float]:
    return {"mean": float(np.mean(values)), "sd": float(np.std(values, ddof=1)) if len(values) > 1 else math.nan}


def _histogram(seeds: Sequence[dict[str, Array]]) -> dict[str, list[float]]:
    pooled = {part: np.concatenate([seed[part] for seed in seeds]) for part in seeds[0]}
    edges = np.linspace(0, max(values.max() for values in pooled.values()) or 1, _NUM_BINS + 1)
    shares = {part: (np.histogram(values, edges)[0] / len(values)).tolist() for part, values in pooled.items()}
    return {"edges": edges.tolist(), **shares}
