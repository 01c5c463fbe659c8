"""The verdict on the cold posterior effect."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tfp_cpe.checks import InputError, lambda_grid, positive_number
from tfp_cpe.metrics.axis import LAMBDA, Axis
from tfp_cpe.metrics.covariance import Slopes
from tfp_cpe.metrics.estimate import UNDEFINED, Estimate
from tfp_cpe.metrics.refit import neighbours

# A slope of this size moves B by 0.007 nats when λ doubles.
FLAT_MARGIN = 0.01

_FINDINGS = {
    "cold": "There is a cold posterior effect: {colder} improves the predictions",
    "warm": "There is no cold posterior effect: {warmer} improves the predictions",
    "flat": "There is no cold posterior effect: changing {symbol} near 1 makes no practical difference",
}
# An approximation can underfit by itself, so its verdict claims nothing of the model.
_APPROXIMATE_FINDINGS = {
    "cold": "The approximation by {method} is cold: {colder} improves its predictions",
    "warm": "The approximation by {method} is warm: {warmer} improves its predictions",
    "flat": (
        "The approximation by {method} is neither cold nor warm: changing {symbol} near 1 makes no practical difference"
    ),
}
# For methods in which λ only weakens the weight decay.
_DECAY_FINDINGS = {
    "cold": "Weaker weight decay, from a {symbol} above 1, improves the predictions",
    "warm": "Stronger weight decay, from a {symbol} below 1, improves the predictions",
    "flat": "Changing the weight decay, by a {symbol} near 1, makes no practical difference",
}
_OBSTACLES = {
    "grid": "The grid needs {symbol} = 1 and a neighbour within a factor of 2 on each side, such as 0.5, 1 and 2",
    "collapsed to the prior": "The posterior at {symbol} = 1 has collapsed to the prior. Try another prior scale",
    "not converged": "The fits around {symbol} = 1 have not converged. Their warnings say what to change",
    "too noisy": "The slope is too noisy to tell. Use more test data, draws or seeds",
}


@dataclass(frozen=True)
class Verdict:
    """Whether tempering helps, for the training set at hand.

    Attributes:
        label: `cold`, `warm`, `flat` or `inconclusive`.
        reason: Why it is inconclusive: `grid`, `collapsed to the prior`, `not converged` or `too noisy`.
            Otherwise None.
        slope: The refit dB/dλ at λ = 1.
        margin: The largest slope that counts as flat, or as negligible.
    """

    label: str
    reason: str | None
    slope: Estimate
    margin: float

    @property
    def effect(self) -> Estimate:
        """How far B falls when λ doubles, in nats per example, going by its slope at λ = 1."""
        return Estimate(-math.log(2) * self.slope.value, math.log(2) * self.slope.stderr, self.slope.dof)

    @property
    def is_negligible(self) -> bool:
        """Whether the slope's whole 95% interval lies within `margin` of 0, whatever its sign."""
        return is_within_margin(*self.slope.interval(), self.margin)

    @property
    def may_be_negligible(self) -> bool:
        """Whether the slope's estimate lies within `margin` of 0."""
        return abs(self.slope.value) <= self.margin

    def __str__(self) -> str:
        return self.sentence()

    def sentence(self, is_bayesian: bool = True) -> str:
        """Return the verdict in words. Unless the method `is_bayesian`, they speak of weight decay."""
        return self.sentence_along(LAMBDA, is_bayesian)

    def sentence_along(self, axis: Axis, is_bayesian: bool, approximation: str | None = None) -> str:
        """Return `sentence` in terms of what a sweep varied.

        Args:
            axis: What it varied.
            is_bayesian: As for `sentence`.
            approximation: The name of the method, if that only approximates the tempered posterior.
        """
        symbol = axis.symbol
        slope = axis.slope(self.slope)
        low, high = slope.interval()
        evidence = f"dB/d{symbol} at {symbol} = 1 is {slope.value:.3g}, with a 95% interval of {low:.3g} to {high:.3g}"
        if self.reason is not None:
            obstacle = _OBSTACLES[self.reason].format(symbol=symbol)
            return f"{obstacle} ({evidence})." if self.reason == "too noisy" else f"{obstacle}."
        if self.is_negligible:
            evidence += f", all within ±{self.margin:g}"
        return f"{self._finding(axis, is_bayesian, approximation)} ({evidence})."

    def _finding(self, axis: Axis, is_bayesian: bool, approximation: str | None) -> str:
        symbol = axis.symbol
        raising = f"raising {symbol} above 1"
        lowering = f"lowering {symbol} below 1"
        findings = _FINDINGS if is_bayesian else _DECAY_FINDINGS
        if approximation:
            findings = _APPROXIMATE_FINDINGS
        finding = findings[self.label].format(
            symbol=symbol,
            colder=lowering if axis.tempers_prior else raising,
            warmer=raising if axis.tempers_prior else lowering,
            method=approximation,
        )
        if self.label == "flat":
            most = math.log(2) * max(map(abs, self.slope.interval()))
            return f"{finding}, as doubling or halving it moves B by at most {most:.2g} nats per example"
        change = "doubling" if (self.label == "cold") != axis.tempers_prior else "halving"
        size = f"{abs(self.effect.value):.2g} nats per example"
        if self.is_negligible:
            under = f" under {approximation}" if approximation else ""
            return f"The effect of {symbol} near 1 is negligible{under}: {change} it lowers B, but only by about {size}"
        finding = f"{finding}, by about {size} for a {change} of {symbol}"
        return f"{finding}, which may be negligible" if self.may_be_negligible else finding


def is_within_margin(low: float, high: float, margin: float = FLAT_MARGIN) -> bool:
    """Whether every slope from `low` to `high` is too small to matter."""
    return -margin <= low and high <= margin


def verdict(
    lams: Sequence[float],
    slopes: Sequence[Slopes],
    *,
    converged: bool = True,
    collapsed: bool = False,
    margin: float = FLAT_MARGIN,
) -> Verdict:
    """Judge the sign of dB/dλ at λ = 1.

    The verdict is `cold` or `warm` when the 95% interval lies below or above 0, or else `flat` when it lies
    within `margin` of 0.

    Args:
        lams: The values of λ.
        slopes: What `refit_slopes` returned for them.
        converged: Whether the fits at λ = 1 and at its two neighbours have converged.
        collapsed: Whether the posterior at λ = 1 has collapsed to the prior.
        margin: In nats per example and unit of λ.
    """
    lams = lambda_grid(lams)
    margin = positive_number("margin", margin)
    if len(lams) != len(slopes):
        raise InputError(f"Pass the slopes at each of the {len(lams)} values of λ. Received {len(slopes)}.")
    at_one = find_one(lams)
    slope = UNDEFINED if at_one is None else slopes[lams.index(at_one)].bayes_test
    low, high = slope.interval()

    if not verdict_stencil(lams):
        reason = "grid"
    elif collapsed:
        reason = "collapsed to the prior"
    elif not converged:
        reason = "not converged"
    elif high < 0 or low > 0:
        return Verdict("cold" if high < 0 else "warm", None, slope, margin)
    elif is_within_margin(low, high, margin):
        return Verdict("flat", None, slope, margin)
    else:
        reason = "too noisy"
    return Verdict("inconclusive", reason, slope, margin)


def find_one(lams: Sequence[float]) -> float | None:
    """The grid's λ = 1. A computed grid, as from `np.geomspace`, can miss it by rounding."""
    return next((lam for lam in lams if math.isclose(lam, 1)), None)


def verdict_stencil(lams: Sequence[float]) -> tuple[float, ...]:
    """The three values of λ that the verdict rests on, or none if the grid is too coarse around 1."""
    one = find_one(lams)
    around = None if one is None else neighbours(lams, one)
    if one is None or around is None:
        return ()
    below, above = around
    return (below, one, above) if max(1 / below, above) <= 2 + 1e-9 else ()
