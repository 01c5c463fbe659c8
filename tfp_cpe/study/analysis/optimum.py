"""The best λ of a search: how sure it is, and what it gains."""

import math

from tfp_cpe.aliases import Json
from tfp_cpe.metrics.decision import find_one
from tfp_cpe.metrics.estimate import Estimate, combine, pool
from tfp_cpe.notices import notice, sentences
from tfp_cpe.runs.folder import estimate_to_json
from tfp_cpe.study.analysis.panel import Panel


def describe_optimum(panel: Panel, bounds: tuple[float, float], tolerance: float) -> Json:
    """The interval ends at the nearest λ on each side that is clearly worse, by a paired test.

    If B has one minimum, that lies between them. Without such a λ on a side, it reaches to the bound.
    """
    best = panel.best_lam()
    if best is None:
        return {"optimum": None, "interval": None, "gain": None, "explanation": str(notice("all-diverged"))}

    def excess(lam: float) -> Estimate:
        if not all(fit.has_posterior for fit in panel.fits[lam]):
            return Estimate(math.nan, math.nan)
        pairs = zip(*(panel.statistics("bayes_validation", one) for one in (lam, best)), strict=True)
        return pool([combine([1, -1], pair) for pair in pairs])

    excesses = {lam: excess(lam) for lam in panel.lams if lam != best}
    worse = [lam for lam, estimate in excesses.items() if estimate.interval()[0] > 0]
    low = max((lam for lam in worse if lam < best), default=None)
    high = min((lam for lam in worse if lam > best), default=None)
    interval = low or bounds[0], high or bounds[1]

    inner = min(excesses, key=lambda lam: abs(math.log(lam / best)))
    is_level = any(
        abs(estimate.value) <= tolerance and abs(math.log(lam / best)) > 1 for lam, estimate in excesses.items()
    )
    said = [notice("best", lam=best, low=interval[0], high=interval[1])]
    if best in bounds and inner in worse and not is_level:
        optimum = "at a bound"
        said.append(notice("falling-at-bound"))
    elif is_level or low is None or high is None:
        optimum = "flat"
        close = [
            lam for lam, e in excesses.items() if e.value <= tolerance or (lam not in worse and e.value < math.inf)
        ]
        said += (
            [notice("flat-optimum", low=min(best, *close), high=max(best, *close), tolerance=tolerance)]
            if close
            else []
        )
        said += [notice("at-bound")] * (best in bounds)
    else:
        optimum = "clear"
    gain = excesses.get(find_one(panel.lams) or math.nan)
    if gain is not None and math.isfinite(gain.value):
        said.append(notice("gain", gain=gain))
        if not gain.interval()[0] > 0:
            said.append(notice("gain-within-noise"))
        elif gain.interval()[1] <= tolerance:
            said.append(notice("gain-negligible"))
    return {
        "optimum": optimum,
        "interval": interval,
        "gain": gain and estimate_to_json(gain),
        "explanation": sentences(*said),
    }
