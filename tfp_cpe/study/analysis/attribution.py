"""Naming the cause of a cold or a warm posterior, from what each single change does to it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tfp_cpe.aliases import Json
from tfp_cpe.metrics.decision import FLAT_MARGIN
from tfp_cpe.metrics.estimate import UNDEFINED, Estimate, Statistic, paired_difference, pool
from tfp_cpe.metrics.refit import refit_statistics
from tfp_cpe.study.analysis.panel import Panel

_NEGLIGIBLE_NATS = 0.002
# A right model's posterior is off by z ~ N(0, 1) of its own sds along the direction in which one change moves it, so
# that change can gain z²/2 nats over all the training examples by luck. This is the 99th percentile.
_LUCK = 3.3
MAY_COST = ("augmentation",)  # It usually helps even as it makes a posterior cold, so doing without it may be worse.


def slopes_at_one(panel: Panel, loss: str = "bayes_test") -> list[Statistic]:
    """Each seed's slope of that loss at λ = 1."""
    return refit_statistics(panel.lams, panel.curve(loss), 1.0)


def direction_of(entry: Json) -> int:
    """1 if a panel's entry is cold by an amount that matters, −1 if it is warm so, and otherwise 0."""
    sign = {"cold": 1, "warm": -1}.get(entry["verdict"], 0)
    return sign if sign and abs(entry["slope_at_one"]["value"]) > FLAT_MARGIN else 0


def main_noise(panel: Panel) -> str:
    """Whether most of the slope's error comes from the few held-out `examples`, or from the `fits` and their draws."""
    slopes = slopes_at_one(panel)
    of_examples = Statistic(np.mean([own.by_example for own in slopes], axis=0), clusters=slopes[0].clusters)
    return "examples" if 2 * of_examples.estimate().stderr ** 2 > pool(slopes).stderr ** 2 else "fits"


def gain_by_luck(panel: Panel) -> float:
    """The most that one change, or tempering, is likely to lower the loss of a model that is right."""
    return _LUCK / panel.outcomes[0].num_data


def may_be_luck(panel: Panel) -> bool:
    """Whether the best tempering gains no more than that on validation data."""
    at_one, at_best = (panel.mean("bayes_validation", lam).value for lam in (1.0, panel.best_lam() or 1.0))
    return at_one - at_best <= gain_by_luck(panel)


def is_better(challenger: Sequence[Statistic], holder: Sequence[Statistic]) -> bool:
    """Whether a loss is lower than another by a standard error, so that noise seldom picks among equals."""
    gain = paired_difference(challenger, holder)
    return gain.value > max(gain.stderr, _NEGLIGIBLE_NATS)


@dataclass(frozen=True)
class Effect:
    """The fits before and after one change.

    Attributes:
        factor: The cause that it would show.
        code, amount: For its words.
    """

    factor: str
    code: str
    amount: float | str
    before: Panel
    after: Panel

    def slope_change(self, loss: str = "bayes_test") -> Estimate:
        after = slopes_at_one(self.after, loss)
        return paired_difference(slopes_at_one(self.before, loss), after) if after else UNDEFINED

    def gain(self, loss: str = "bayes_test") -> Estimate:
        """How far it lowers that loss at λ = 1."""
        return paired_difference(self.after.statistics(loss, 1.0), self.before.statistics(loss, 1.0))

    @property
    def is_converged(self) -> bool:
        return all(fit.trouble is None for fit in self.after.outcomes)

    @property
    def removes_effect(self) -> bool:
        """Whether, on validation data, it clearly takes away half of the slope, and predicts better than by luck."""
        slope = pool(slopes_at_one(self.before, "bayes_validation")).value
        change = self.slope_change("bayes_validation")
        towards_zero = [-math.copysign(1, slope) * own for own in (change.value, *change.interval())]
        is_cure = self.factor in MAY_COST or self.gain("bayes_validation").value > gain_by_luck(self.before)
        is_seen = slope * pool(slopes_at_one(self.before)).value > 0  # Otherwise it would remove another effect.
        return is_seen and self.is_converged and is_cure and towards_zero[0] >= abs(slope) / 2 and min(towards_zero) > 0


def strongest(effects: Sequence[Effect]) -> Effect | None:
    """Of the changes that remove the effect, the one that predicts best at λ = 1, or the first among near equals.

    A sharper likelihood can mimic a wider prior, and a larger network both, so the order is that of the plainest cause.
    """
    found = None
    for effect in (own for own in effects if own.removes_effect):
        losses = (own.after.statistics("bayes_validation", 1.0) for own in (effect, found or effect))
        found = effect if found is None or is_better(*losses) else found
    return found


def name_cause(
    by_mfvi: Json, by_sampler: Json, share: Estimate, effect: Effect | None, *, has_run_out: bool, is_luck: bool
) -> tuple[str, str]:
    """The cause, and the code of the reason for it.

    Args:
        by_mfvi, by_sampler: The two panels' entries.
        share: MFVI's slope less the sampler's.
        effect: The strongest change, if any removes the sampler's effect.
        has_run_out: Whether some changes were left out for lack of time.
        is_luck: Whether tempering the sampler's posterior gains no more than it might if the model were right.
    """
    if by_sampler["reason"] not in (None, "too noisy"):
        return "unknown", "sampler-collapsed" if by_sampler["reason"] != "not converged" else "sampler-unconverged"
    if effect is not None and not (is_luck and effect.factor in MAY_COST):
        return effect.factor, "removed"
    of_mfvi = direction_of(by_mfvi)
    of_sampler = direction_of(by_sampler)
    is_mfvis_own = (
        of_mfvi
        and all(of_mfvi * end < 0 for end in share.interval())
        and abs(share.value) > max(abs(by_mfvi["slope_at_one"]["value"]) / 2, FLAT_MARGIN)
    )
    if of_sampler and has_run_out:
        return (
            ("approximation", "mostly-mfvi") if is_mfvis_own and of_mfvi == of_sampler else ("unknown", "out-of-time")
        )
    if of_sampler and not is_luck:
        return "unknown", "not-removed"
    if is_mfvis_own:
        return "approximation", "only-mfvi"
    return "none", "luck" if of_sampler else "none-detected" if by_sampler["reason"] else "none-at-all"
