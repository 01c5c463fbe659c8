"""Naming the cause of a cold or a warm posterior, from what each single change does to it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tfp_cpe.metrics.decision import FLAT_MARGIN
from tfp_cpe.metrics.estimate import UNDEFINED, Estimate, Statistic, paired_difference, pool
from tfp_cpe.notices import Notice
from tfp_cpe.study.analysis.panel import Panel
from tfp_cpe.summaries.panels import JudgedCurves

_NEGLIGIBLE_NATS = 0.002
# A right model's posterior is off by z ~ N(0, 1) of its own sds along the direction in which one change moves it, so
# that change can gain z²/2 nats over all the training examples by luck. This is the 99th percentile.
_LUCK = 3.3
_SMALL_SLOPE = 2 * FLAT_MARGIN
# Tempering shrinks the posterior's variance as 1/λ, so all that it can gain is about the size of the slope.
_TIMES_THE_SLOPE = 3
_SAFETY = 2  # With just enough examples, a repeat would settle the question only every other time.
_ONE_CHANGE = ({"wider-prior", "sharper"}, {"narrower-prior", "softer"})
MAY_COST = ("augmentation",)  # It usually helps even as it makes a posterior cold, so doing without it may be worse.


class Cause(NamedTuple):
    """What `explain` blames, and the code of its `reason` for that."""

    name: str
    reason: str


@dataclass(frozen=True)
class Effect:
    """The fits before and after one change.

    Attributes:
        factor: The cause that it would show.
        words: Says what was changed.
    """

    factor: str
    words: Notice
    before: Panel
    after: Panel

    def slope_change(self, loss: str = "bayes_test") -> Estimate:
        after = self.after.slopes_at_one(loss)
        return paired_difference(self.before.slopes_at_one(loss), after) if after else UNDEFINED

    def gain(self, loss: str = "bayes_test") -> Estimate:
        """Return how far it lowers that loss at λ = 1."""
        return paired_difference(self.after.statistics(loss, 1.0), self.before.statistics(loss, 1.0))

    @property
    def is_converged(self) -> bool:
        return all(map(self.after.is_converged, self.after.lams))

    @property
    def removes_effect(self) -> bool:
        """Whether, on validation data, it clearly takes away half of the slope, and predicts better than by luck."""
        slope = pool(self.before.slopes_at_one("bayes_validation")).value
        change = self.slope_change("bayes_validation")
        towards_zero = -math.copysign(1, slope)
        is_halved = towards_zero * change.value >= abs(slope) / 2
        is_clear = all(towards_zero * end > 0 for end in change.interval())
        is_cure = self.factor in MAY_COST or self.gain("bayes_validation").value > gain_by_luck(self.before)
        # Otherwise it would remove another effect than the one that the test data shows.
        is_same_effect = slope * pool(self.before.slopes_at_one()).value > 0
        return is_same_effect and self.is_converged and is_cure and is_halved and is_clear

    @property
    def outdoes_tempering(self) -> bool:
        """Whether, on validation data, it gains several times what tempering could, and more than luck on top of that.

        On a small training set even the mended model has a slope, by luck, which can hide that the old one is gone.
        """
        slope = pool(self.before.slopes_at_one("bayes_validation")).value
        to_beat = _TIMES_THE_SLOPE * abs(slope) + gain_by_luck(self.before)
        return self.after.is_converged(1.0) and self.gain("bayes_validation").value > to_beat


def direction_of(judged: JudgedCurves) -> int:
    """Return 1 if a panel is cold by an amount that matters, −1 if it is warm by one, and otherwise 0."""
    if judged.slope_at_one is None or abs(judged.slope_at_one.value) <= FLAT_MARGIN:
        return 0
    return {"cold": 1, "warm": -1}.get(judged.verdict, 0)


def is_noise_of_examples(panel: Panel) -> bool:
    """Return whether most of the slope's error comes from the few held-out examples, and not from fits and draws."""
    slopes = panel.slopes_at_one()
    of_examples = Statistic(np.mean([slope.by_example for slope in slopes], axis=0), clusters=slopes[0].clusters)
    return 2 * of_examples.estimate().stderr ** 2 > pool(slopes).stderr ** 2


def gain_by_luck(panel: Panel) -> float:
    """Return the most that one change, or tempering, is likely to lower the loss of a model that is right."""
    return _LUCK / panel.results[0].num_data


def may_be_luck(panel: Panel) -> bool:
    """Return whether the best tempering gains no more on validation data than luck could give."""
    gain = panel.validation_loss(1.0) - panel.validation_loss(panel.best_lam() or 1.0)
    return gain <= gain_by_luck(panel)


def is_better(challenger: Sequence[Statistic], holder: Sequence[Statistic]) -> bool:
    """Return whether a loss is lower than another by a standard error, so that noise seldom picks among equals."""
    gain = paired_difference(challenger, holder)
    return gain.value > max(gain.stderr, _NEGLIGIBLE_NATS)


def strongest(effects: Sequence[Effect]) -> Effect | None:
    """Of the changes that remove the effect, return the one that predicts best at λ = 1, or the first of near equals.

    A sharper likelihood can mimic a wider prior, and a larger network both, so the order is that of the plainest cause.
    If no change removes the effect, those that outdo tempering count.
    """

    def loss_after(effect: Effect) -> list[Statistic]:
        return effect.after.statistics("bayes_validation", 1.0)

    cures = [effect for effect in effects if effect.removes_effect]
    if not cures:
        cures = [effect for effect in effects if effect.outdoes_tempering]
    found = None
    for effect in cures:
        if found is None or is_better(loss_after(effect), loss_after(found)):
            found = effect
    return found


def twins_of(cause: Effect, effects: Sequence[Effect]) -> list[Effect]:
    """Return the changes to other things that remove the effect too, and that the data can't tell from the `cause`."""

    def is_twin(effect: Effect) -> bool:
        # In a ReLU network both make the logits larger, and their steps differ too much for the losses to decide.
        are_one_change = {cause.words.code, effect.words.code} in _ONE_CHANGE
        of_cause, of_effect = (change.after.statistics("bayes_validation", 1.0) for change in (cause, effect))
        return are_one_change or not is_better(of_cause, of_effect)

    return [effect for effect in effects if effect.factor != cause.factor and effect.removes_effect and is_twin(effect)]


def is_vague(judged: JudgedCurves) -> bool:
    """Return whether a slope shows no effect, but leaves room for one that matters."""
    slope = judged.slope_at_one
    if judged.reason != "too noisy" or slope is None:
        return False
    return max(-slope.low, slope.high) > _SMALL_SLOPE


def examples_to_settle(judged: JudgedCurves, num_examples: int) -> int:
    """Return about how many held-out examples would show the slope, or rule it out, if its estimate stays as it is."""
    slope = judged.slope_at_one
    assert slope is not None
    size = abs(slope.value)
    needed_half_width = max(size, _SMALL_SLOPE - size)
    growth = ((slope.high - slope.low) / 2 / needed_half_width) ** 2
    return int(float(f"{_SAFETY * growth * num_examples:.2g}"))


def name_cause(
    by_mfvi: JudgedCurves,
    by_sampler: JudgedCurves,
    share: Estimate,
    effect: Effect | None,
    *,
    has_run_out: bool,
    is_luck: bool,
    open_reason: str | None = None,
) -> Cause:
    """Return the cause of whatever the two panels show.

    Args:
        share: MFVI's slope less the sampler's.
        effect: The strongest change, if any removes the sampler's effect or outdoes tempering.
        has_run_out: Whether some changes were left out for lack of time.
        is_luck: Whether tempering the sampler's posterior gains no more than it might if the model were right.
        open_reason: Why the sampler's slope can neither show an effect nor rule one out, if it can't.
    """
    if not by_sampler.is_sound:
        return Cause("unknown", "sampler-unconverged" if by_sampler.reason == "not converged" else "sampler-collapsed")
    if effect is not None and effect.outdoes_tempering:
        return Cause(effect.factor, "removed" if effect.removes_effect else "outdone")
    if effect is not None and not (is_luck and effect.factor in MAY_COST):
        return Cause(effect.factor, "removed")
    direction = direction_of(by_sampler)
    is_mostly_mfvi = _is_mostly_mfvi(by_mfvi, share)
    if direction and has_run_out:
        if is_mostly_mfvi and direction_of(by_mfvi) == direction:
            return Cause("approximation", "mostly-mfvi")
        return Cause("unknown", "out-of-time")
    if direction and not is_luck:
        return Cause("unknown", "not-removed")
    if is_mostly_mfvi:
        return Cause("approximation", "only-mfvi")
    if direction:
        return Cause("none", "luck")
    if by_sampler.reason is None:
        return Cause("none", "none-at-all")
    return Cause("none", "none-detected") if open_reason is None else Cause("unknown", open_reason)


def _is_mostly_mfvi(by_mfvi: JudgedCurves, share: Estimate) -> bool:
    """Whether MFVI shows an effect, and clearly adds more than half of it by itself."""
    direction = direction_of(by_mfvi)
    if not direction or by_mfvi.slope_at_one is None:
        return False
    is_clear = all(direction * end < 0 for end in share.interval())
    return is_clear and abs(share.value) > max(abs(by_mfvi.slope_at_one.value) / 2, FLAT_MARGIN)
