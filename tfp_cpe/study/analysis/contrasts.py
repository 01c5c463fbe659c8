"""Why there is a cold posterior effect: how far the posterior underfits, and which change of setting shrinks it."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tfp_cpe.aliases import Json
from tfp_cpe.metrics.decision import FLAT_MARGIN, find_one
from tfp_cpe.metrics.estimate import Statistic, paired_difference, pool
from tfp_cpe.metrics.refit import refit_statistics
from tfp_cpe.notices import notice, sentences
from tfp_cpe.report.titles import augment_option, is_negligible, panel_titles
from tfp_cpe.runs.folder import estimate_to_json
from tfp_cpe.study.analysis.panel import Panel

_FACTORS = ("method", "model", "likelihood", "prior", "gamma", "noise_scale", "augment")
_UNORDERED = ("method", "likelihood", "augment")


def underfitting(panel: Panel, entry: Json) -> Json:
    """The gap between Ĝ at λ = 1 and a point fit's training loss.

    By the CPE paper's Proposition 3 a gap is necessary for the effect, and not sufficient.
    """
    one = find_one(panel.lams)
    point_loss = panel.point_loss
    if one is None or not math.isfinite(point_loss + panel.mean("gibbs_train", one).value):
        return {"point_loss": point_loss, "gap": None, "diagnosis": None}
    # Both are of one training set, so the sampling of examples is no part of the error.
    fits = panel.statistics("gibbs_train", one)
    gap = pool([fit.on_fixed_data(-point_loss) for fit in fits])
    if gap.value <= 0:
        return {"point_loss": point_loss, "gap": None, "diagnosis": str(notice("gap-unknown").along(panel.axis))}
    if entry["verdict"] != "cold":
        meaning = "gap-inconclusive" if entry["verdict"] == "inconclusive" else "gap-harmless"
    elif abs(entry["slope_at_one"]["value"]) <= FLAT_MARGIN:
        meaning = "gap-negligible" if is_negligible(entry) else "gap-perhaps-negligible"
    elif entry["outliers"]:
        meaning = "gap-of-outliers"
    else:
        meaning = "gap-of-the-approximation" if entry.get("is_approximation") else "gap-underfits"
    text = sentences(notice("gap", gap=gap, point_loss=point_loss).along(panel.axis), notice(meaning))
    return {"point_loss": point_loss, "gap": estimate_to_json(gap), "diagnosis": text}


def contrasts(entries: Sequence[Json], panels: Sequence[Panel]) -> list[Json]:
    """What each change of method does to the effect, and each other single change where a sound panel is cold."""
    found = []
    titles = panel_titles(list(entries))
    # A model's own augmentation is part of that model.
    chosen = [entry | {"augment": augment_option(entry["augment"])} for entry in entries]
    for factor, before, after in _single_changes(chosen):
        pair = entries[before], entries[after]
        is_sound = all(entry["is_bayesian"] and entry["reason"] in (None, "too noisy") for entry in pair)
        is_cold = any(entry["verdict"] == "cold" and not is_negligible(entry) for entry in pair)
        if not all(entry["slope_at_one"] for entry in pair) or not (factor == "method" or (is_sound and is_cold)):
            continue
        slopes, losses = zip(*(at_one(panels[index]) for index in (before, after)), strict=True)
        slope = paired_difference(*slopes)
        loss = paired_difference(*losses)
        low, high = slope.interval()
        effect = "shrinks" if low > 0 else "increases" if high < 0 else "does not clearly change"
        slope = (axis := panels[before].axis).slope(slope)
        start, end = (entry["slope_at_one"]["value"] for entry in pair)
        named = {"change": _name(factor, chosen[before], chosen[after]), "effect": effect}
        values = {"before": titles[before], "after": titles[after], "start": start, "end": end}
        text = sentences(
            notice("contrast", **named, **values, slope=slope, loss=loss).along(axis),
            None if is_sound else notice("contrast-unsound"),
        )
        measured = {"slope_change": estimate_to_json(slope), "loss_change": estimate_to_json(loss)}
        found.append({"panels": [before, after], "factor": factor, **named, **measured, "text": text})
    return found


def _single_changes(entries: Sequence[Json]) -> Iterator[tuple[str, int, int]]:
    """Neighbouring panels that differ in one factor, in the direction in which the paper expects less underfitting."""
    for factor in _FACTORS:
        # A likelihood's parameters belong to it, and an estimated noise scale to its model.
        tied = {
            "likelihood": {"gamma", "noise_scale"},
            "model": {"noise_scale"} if _noise_follows_model(entries) else (),
        }
        others = sorted(set(_FACTORS) - {factor, *tied.get(factor, ())})
        groups = dict[tuple[Any, ...], list[int]]()
        for index, entry in enumerate(entries):
            groups.setdefault(tuple(entry[key] for key in others), []).append(index)
        for group in groups.values():
            group.sort(key=lambda index: _rank(entries[index], factor))
            pairs = [(group[0], other) for other in group[1:]] if factor in _UNORDERED else itertools.pairwise(group)
            for before, after in pairs:
                if entries[before][factor] != entries[after][factor]:
                    yield factor, before, after


def _noise_follows_model(entries: Sequence[Json]) -> bool:
    return len({(entry["model"], entry["noise_scale"]) for entry in entries}) == len({e["model"] for e in entries})


def _rank(entry: Json, factor: str) -> float:
    ranks = {
        "model": entry["num_weights"],
        "prior": np.nan_to_num(entry["prior_scale"]),
        "gamma": entry["gamma"] or 0,
        "noise_scale": -(entry["noise_scale"] or 0),
        "augment": entry["augment"] != "none",
    }
    return float(ranks.get(factor, 0))


def _name(factor: str, before: Json, after: Json) -> str:
    is_greater = _rank(after, factor) > _rank(before, factor)
    if factor == "model":
        return "A larger model" if is_greater else "Another model"
    if factor == "prior":
        is_one_family = len({entry["prior"].partition("(")[0] for entry in (before, after)}) == 1
        return "A wider prior" if is_one_family and after["prior_scale"] > before["prior_scale"] else "Another prior"
    if factor == "augment":
        return "Augmentation" if is_greater else "Other augmentation"
    return f"Another {factor}" if factor in _UNORDERED else "A sharper likelihood"


def at_one(panel: Panel) -> tuple[list[Statistic], list[Statistic]]:
    """Each seed's dB/dλ and B."""
    one = find_one(panel.lams) or 1.0
    return refit_statistics(panel.lams, panel.curve("bayes_test"), one), panel.statistics("bayes_test", one)
