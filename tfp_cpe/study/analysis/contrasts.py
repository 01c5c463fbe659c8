"""What each single change of setting does to the cold posterior effect."""

import itertools
import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from tfp_cpe.metrics.decision import find_one
from tfp_cpe.metrics.estimate import paired_difference
from tfp_cpe.notices import notice, sentences
from tfp_cpe.report.titles import panel_titles
from tfp_cpe.study.analysis.panel import Panel
from tfp_cpe.study.planning.setting import Setting
from tfp_cpe.summaries.base import Measured
from tfp_cpe.summaries.panels import Described, JudgedCurves
from tfp_cpe.summaries.runs import Contrast

_FACTORS = ("method", "model", "likelihood", "prior", "gamma", "noise_scale", "augment")
_UNORDERED = ("method", "likelihood", "augment")


@dataclass(frozen=True)
class Level:
    """A setting, as far as contrasts tell it from others.

    Attributes:
        described: Its `augment` is the user's choice alone, since a model's own augmentation is part of that model.
        prior_family: The class of its prior.
    """

    described: Described
    prior_family: type

    @classmethod
    def of(cls, setting: Setting) -> Self:
        return cls(setting.describe().replace(augment=setting.augment), type(setting.whole.prior))

    def value(self, factor: str) -> Hashable:
        return getattr(self.described, factor)

    def rank(self, factor: str) -> float:
        """Return a number that rises in the direction in which the CPE paper expects less underfitting."""
        described = self.described
        ranks = {
            "model": described.num_weights or 0,
            "prior": 0 if math.isnan(described.prior_scale) else described.prior_scale,
            "gamma": described.gamma or 0,
            "noise_scale": -(described.noise_scale or 0),
            "augment": described.augment != "none",
        }
        return ranks.get(factor, 0)


def contrasts(settings: Sequence[Setting], panels: Sequence[Panel], judged: Sequence[JudgedCurves]) -> list[Contrast]:
    """Return what each change of method does to the effect, and each other change where a sound panel is cold."""
    levels = [Level.of(setting) for setting in settings]
    titles = panel_titles(judged)
    found = []
    for factor, before, after in single_changes(levels):
        first = judged[before]
        second = judged[after]
        if first.slope_at_one is None or second.slope_at_one is None:
            continue
        is_sound = all(panel.is_bayesian and panel.is_sound for panel in (first, second))
        is_cold = any(panel.verdict == "cold" and not panel.has_negligible_sign for panel in (first, second))
        if factor != "method" and not (is_sound and is_cold):
            continue

        axis = panels[before].axis
        lam = find_one(panels[before].lams) or 1.0
        by_lam = paired_difference(panels[before].slopes_at_one(), panels[after].slopes_at_one())
        slope = axis.slope(by_lam)
        loss = paired_difference(*(panels[index].statistics("bayes_test", lam) for index in (before, after)))
        change = name_of_change(factor, levels[before], levels[after])
        effect = _effect_in_words(*by_lam.interval())
        said = notice(
            "contrast",
            change=change,
            effect=effect,
            before=titles[before],
            after=titles[after],
            start=first.slope_at_one.value,
            end=second.slope_at_one.value,
            slope=slope,
            loss=loss,
        )
        contrast = Contrast(
            panels=(before, after),
            factor=factor,
            change=change,
            effect=effect,
            slope_change=Measured.of(slope),
            loss_change=Measured.of(loss),
            text=sentences(said.along(axis), None if is_sound else notice("contrast-unsound")),
        )
        found.append(contrast)
    return found


def single_changes(levels: Sequence[Level]) -> Iterator[tuple[str, int, int]]:
    """Yield each factor with the indices of two neighbouring levels that differ only in it, in rising rank."""
    for factor in _FACTORS:
        for group in _groups_alike_but_for(factor, levels):
            group.sort(key=lambda index: levels[index].rank(factor))
            pairs = [(group[0], other) for other in group[1:]] if factor in _UNORDERED else itertools.pairwise(group)
            for before, after in pairs:
                if levels[before].value(factor) != levels[after].value(factor):
                    yield factor, before, after


def name_of_change(factor: str, before: Level, after: Level) -> str:
    is_greater = after.rank(factor) > before.rank(factor)
    if factor == "model":
        return "A larger model" if is_greater else "Another model"
    if factor == "prior":
        is_wider = after.described.prior_scale > before.described.prior_scale
        return "A wider prior" if is_wider and before.prior_family is after.prior_family else "Another prior"
    if factor == "augment":
        return "Augmentation" if is_greater else "Other augmentation"
    return f"Another {factor}" if factor in _UNORDERED else "A sharper likelihood"


def _groups_alike_but_for(factor: str, levels: Sequence[Level]) -> list[list[int]]:
    # A likelihood's parameters belong to it, and an estimated noise scale to its model.
    may_differ = {factor}
    if factor == "likelihood":
        may_differ |= {"gamma", "noise_scale"}
    if factor == "model" and _has_one_noise_for_each_model(levels):
        may_differ.add("noise_scale")
    groups: dict[Hashable, list[int]] = {}
    for index, level in enumerate(levels):
        others = tuple(level.value(other) for other in _FACTORS if other not in may_differ)
        groups.setdefault(others, []).append(index)
    return list(groups.values())


def _has_one_noise_for_each_model(levels: Sequence[Level]) -> bool:
    pairs = {(level.described.model, level.described.noise_scale) for level in levels}
    return len(pairs) == len({model for model, _ in pairs})


def _effect_in_words(low: float, high: float) -> str:
    """What a change does to the effect, given the interval of its change in dB/dλ."""
    if low > 0:
        return "shrinks"
    return "increases" if high < 0 else "does not clearly change"
