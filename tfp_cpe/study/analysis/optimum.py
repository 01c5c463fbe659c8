"""The best λ of a search: how sure it is, and what it gains."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from tfp_cpe.metrics.decision import find_one
from tfp_cpe.metrics.estimate import UNDEFINED, Estimate, combine, pool
from tfp_cpe.notices import Notice, notice, sentences
from tfp_cpe.study.analysis.panel import Panel

AT_A_BOUND = "at a bound"


@dataclass(frozen=True)
class Optimum:
    """What a search found, by the names of `TunedCurves`. Its `kind` is None if every fit diverged."""

    kind: str | None
    explanation: str
    interval: tuple[float, float] | None = None
    gain: Estimate = UNDEFINED


def find_optimum(panel: Panel, bounds: tuple[float, float], tolerance: float) -> Optimum:
    """The interval ends at the nearest λ on each side that is clearly worse, by a paired test.

    If B has one minimum, that lies between them. Without such a λ on a side, it reaches to the bound.
    """
    best = panel.best_lam()
    if best is None:
        return Optimum(None, str(notice("all-diverged")))
    excesses = {lam: _excess(panel, lam, best) for lam in panel.lams if lam != best}
    worse = [lam for lam, excess in excesses.items() if excess.interval()[0] > 0]
    low = max((lam for lam in worse if lam < best), default=None)
    high = min((lam for lam in worse if lam > best), default=None)
    interval = (low or bounds[0], high or bounds[1])

    distances = {lam: abs(math.log(lam / best)) for lam in excesses}
    nearest = min(distances, key=distances.__getitem__)
    is_level = any(abs(excesses[lam].value) <= tolerance and distances[lam] > 1 for lam in excesses)
    said = [notice("best", lam=best, low=interval[0], high=interval[1])]
    if best in bounds and nearest in worse and not is_level:
        kind = AT_A_BOUND
        said.append(notice("falling-at-bound"))
    elif is_level or low is None or high is None:
        kind = "flat"
        said += _flatness(best, excesses, worse, tolerance)
        if best in bounds:
            said.append(notice("at-bound"))
    else:
        kind = "clear"
    gain = excesses.get(find_one(panel.lams) or math.nan, UNDEFINED)
    return Optimum(kind, sentences(*said, *_gain_in_words(gain, tolerance)), interval, gain)


def _excess(panel: Panel, lam: float, best: float) -> Estimate:
    """How much higher the validation loss is at `lam` than at `best`."""
    if not all(fit.has_posterior for fit in panel.fits[lam]):
        return UNDEFINED
    pairs = zip(panel.statistics("bayes_validation", lam), panel.statistics("bayes_validation", best), strict=True)
    return pool([combine([1, -1], pair) for pair in pairs])


def _flatness(
    best: float, excesses: Mapping[float, Estimate], worse: Collection[float], tolerance: float
) -> list[Notice]:
    close = []
    for lam, excess in excesses.items():
        is_within_noise = lam not in worse and excess.value < math.inf
        if excess.value <= tolerance or is_within_noise:
            close.append(lam)
    if not close:
        return []
    return [notice("flat-optimum", low=min(best, *close), high=max(best, *close), tolerance=tolerance)]


def _gain_in_words(gain: Estimate, tolerance: float) -> list[Notice]:
    if not math.isfinite(gain.value):
        return []
    said = [notice("gain", gain=gain)]
    low, high = gain.interval()
    if not low > 0:
        said.append(notice("gain-within-noise"))
    elif high <= tolerance:
        said.append(notice("gain-negligible"))
    return said
