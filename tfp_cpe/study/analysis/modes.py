"""Whether a verdict holds for each of a sampler's chains alone, where they have settled in different modes."""

import numpy as np

from tfp_cpe.metrics.decision import FLAT_MARGIN, Verdict, verdict_stencil
from tfp_cpe.metrics.estimate import Statistic
from tfp_cpe.metrics.refit import refit_statistics
from tfp_cpe.notices import Notice, notice
from tfp_cpe.study.analysis.panel import Panel


def slopes_by_chain(panel: Panel) -> list[float]:
    """dB/dλ at λ = 1 from each chain of each seed alone. A chain starts from the same weights at every λ."""
    stencil = verdict_stencil(panel.lams)
    curve = [[Statistic(np.array([loss])) for fit in panel.fits[lam] for loss in fit.by_chain] for lam in stencil]
    if len({len(losses) for losses in curve}) != 1:
        return []
    return [slope.value for slope in refit_statistics(stencil, curve, stencil[1])]


def mode_notices(panel: Panel, judged: Verdict) -> list[Notice]:
    """What to say if the chains of a fit disagree although each has mixed."""
    lams = [lam for lam, fits in panel.fits.items() if any(fit.figures.get("in_different_modes") for fit in fits)]
    if not lams:
        return []
    notices = [notice("different-modes", lams=lams)]
    slopes = np.array(slopes_by_chain(panel))
    is_verdict_affected = bool(set(lams) & set(verdict_stencil(panel.lams)))
    if judged.reason is None and len(slopes) and is_verdict_affected:
        agrees = {"cold": slopes < 0, "warm": slopes > 0, "flat": abs(slopes) <= FLAT_MARGIN}[judged.label]
        shown = panel.axis.power * slopes
        code = "holds-across-modes" if agrees.all() else "differs-across-modes"
        notices.append(notice(code, agreeing=int(agrees.sum()), chains=len(slopes), low=shown.min(), high=shown.max()))
    return notices
