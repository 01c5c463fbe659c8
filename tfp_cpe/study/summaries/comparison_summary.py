"""From a comparison's fits to what its folder holds: rows of the table, and means over the seeds."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tfp_cpe.aliases import Json
from tfp_cpe.metrics.curve import Curve, mean_curve
from tfp_cpe.metrics.estimate import Array, Estimate
from tfp_cpe.metrics.scoring import detection
from tfp_cpe.notices import Notice, distinct, notice
from tfp_cpe.study.fitting.outcome import Outcome

if TYPE_CHECKING:
    from tfp_cpe.training.method import Method

_NUM_BINS = 30
_SCORES = "accuracy", "ece", "ece_equal_mass", "brier", "rmse", "coverage"


class Winner(NamedTuple):
    """The position of the best method, and the part of the data that chose it."""

    position: int
    part: str


def winner(by_method: Sequence[Sequence[Outcome]]) -> Winner | None:
    """The method with the lowest loss on validation data, or without such data on test data. None if all failed."""
    scored = [index for index, seeds in enumerate(by_method) if all(fit.uncertainties for fit in seeds)]
    if not scored:
        return None
    has_validation = all("bayes_validation" in fit.statistics for index in scored for fit in by_method[index])
    part = "validation" if has_validation else "test"
    losses = {index: np.mean([fit.statistics[f"bayes_{part}"].value for fit in by_method[index]]) for index in scored}
    return Winner(min(scored, key=lambda index: np.nan_to_num(losses[index], nan=math.inf)), part)


def table_row(fit: Outcome) -> Json:
    row: Json = {}
    for name, estimate in _scores(fit).items():
        row |= {name: estimate.value, f"{name}_se": estimate.stderr}
    times = {"steps": fit.steps, "seconds": fit.seconds - fit.seconds_scoring, "seconds_scoring": fit.seconds_scoring}
    return (
        row
        | fit.status
        | {"num_draws": fit.num_draws, **fit.figures, **times, "posterior": fit.file if fit.has_posterior else None}
    )


def summary_entry(label: str, seeds: Sequence[Outcome]) -> Json:
    """A score is null if any seed lacks it, lest the mean hide a failure."""
    scored = [fit for fit in seeds if fit.uncertainties]
    rows = list(map(table_row, seeds))
    names = [*(_scores(scored[0]) if scored else ()), "seconds"]
    by_seed = list(map(_curves, scored))
    curves = [mean_curve([own[name] for own in by_seed if name in own]) for name in (by_seed[0] if by_seed else ())]
    kinds = scored[0].uncertainties if scored else {}
    return {
        "method": label,
        "converged": all(fit.trouble is None for fit in seeds),
        "scores": {name: _mean_and_sd([row.get(name, math.nan) for row in rows]) for name in names},
        "curves": {c.name: {"x": c.x.tolist(), "y": c.y.tolist(), "stderr": c.stderr.tolist()} for c in curves},
        "histograms": {kind: _histogram([fit.uncertainties[kind] for fit in scored]) for kind in kinds},
    }


def method_warnings(label: str, method: "Method", seeds: Sequence[Outcome]) -> list[Notice]:
    troubles = [
        notice("method-unreliable", method=label, seeds=hit, status=trouble.code, cause=str(trouble))
        for trouble in distinct(fit.trouble for fit in seeds if fit.trouble)
        for hit in [[fit.seed for fit in seeds if str(fit.trouble) == str(trouble)]]
    ]
    troubles += distinct(own.about(methods=[label]) for fit in seeds for own in method.check_fits([fit.figures]))
    return troubles


def _scores(fit: Outcome) -> dict[str, Estimate]:
    """A fit's scores by name. There are none for a fit whose predictions are not finite."""
    if not fit.uncertainties:
        return {}
    scores = {"nll": fit.statistics["bayes_test"].estimate()}
    if "bayes_validation" in fit.statistics:
        scores["validation_nll"] = fit.statistics["bayes_validation"].estimate()
    scores |= {name: fit.statistics[name].estimate() for name in _SCORES if name in fit.statistics}
    for index, (kind, own) in enumerate(fit.uncertainties.items()):
        if "ood" in own:
            scores[f"auroc_{kind}" if index else "auroc"] = detection.auroc(own["test"], own["ood"])
            scores |= {} if index else {"fpr95": detection.fpr95(own["test"], own["ood"])}
    return scores


def _curves(fit: Outcome) -> dict[str, Curve]:
    curves = [*fit.curves, *(fit.answers.curves() if fit.answers else ())]
    main = next(iter(fit.uncertainties.values()))
    if fit.answers and "ood" in main:
        pair = main["test"], main["ood"]
        curves += [detection.roc_curve(*pair), detection.detection_accuracy(*pair, fit.answers.uncertainty_thresholds)]
    return {curve.name: curve for curve in curves}


@np.errstate(invalid="ignore")
def _mean_and_sd(values: list[float]) -> dict[str, float]:
    return {"mean": float(np.mean(values)), "sd": float(np.std(values, ddof=1)) if len(values) > 1 else math.nan}


def _histogram(seeds: Sequence[Mapping[str, Array]]) -> dict[str, list[float]]:
    pooled = {part: np.concatenate([seed[part] for seed in seeds]) for part in seeds[0]}
    edges = np.linspace(0, max(values.max() for values in pooled.values()) or 1, _NUM_BINS + 1)
    shares = {part: (np.histogram(values, edges)[0] / len(values)).tolist() for part, values in pooled.items()}
    return {"edges": edges.tolist(), **shares}
