"""Reasons to distrust a panel's curves."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from tfp_cpe.metrics.decision import find_one, verdict_stencil
from tfp_cpe.metrics.estimate import Statistic, combine, pool
from tfp_cpe.metrics.outliers import rise_by_rare_draws
from tfp_cpe.notices import Notice, distinct, notice
from tfp_cpe.study.analysis.panel import Panel
from tfp_cpe.study.fitting.result import FitResult

if TYPE_CHECKING:
    from tfp_cpe.likelihoods import Likelihood
    from tfp_cpe.training.method import Method

_NEGLIGIBLE_NATS = 0.002
_COLLAPSED_EXPLAINED = 0.01
_SLOPE_FACTOR = 2
_NOISE_FACTOR = 1.5


def better_rivals(fit: FitResult, rivals: Iterable[FitResult]) -> list[FitResult]:
    """Return the rivals that have a clearly lower F than `fit` at its own λ."""
    better = []
    for rival in rivals:
        excess = combine([1, -1], [fit.free_energy(fit.lam), rival.free_energy(fit.lam)])
        if excess.value > _NEGLIGIBLE_NATS + 3 * excess.monte_carlo_error:
            better.append(rival)
    return better


def with_cross_checks(panel: Panel) -> Panel:
    """Mark as not converged each fit that another fit of its seed beats on its own objective."""
    checked: dict[float, list[FitResult]] = {lam: [] for lam in panel.lams}
    for of_seed in zip(*panel.fits.values(), strict=True):
        for lam, fit in zip(panel.lams, of_seed, strict=True):
            is_beaten = fit.trouble is None and better_rivals(fit, of_seed)
            checked[lam].append(replace(fit, trouble=notice("beaten")) if is_beaten else fit)
    return replace(panel, fits=checked)


def is_collapsed(panel: Panel, lam: float) -> bool:
    """Whether a posterior stayed near the prior, and its predictions say nothing even of the training targets."""
    return any(fit.is_near_prior and fit.explained < _COLLAPSED_EXPLAINED for fit in panel.fits[lam])


def convergence_warnings(panel: Panel) -> list[Notice]:
    """Return a warning for each kind of trouble, with the values of λ that had it."""
    warnings = []
    for trouble in distinct(fit.trouble for fit in panel.results if fit.trouble and not fit.is_branch):
        lams = [lam for lam, fits in panel.fits.items() if any(str(fit.trouble) == str(trouble) for fit in fits)]
        warnings.append(notice("not-converged", lams=lams, status=trouble.code, cause=str(trouble)))
    return warnings


def collapse_warnings(panel: Panel) -> list[Notice]:
    lams = [lam for lam in panel.lams if is_collapsed(panel, lam)]
    return [notice("collapsed", lams=lams)] if lams else []


def rare_draw_warnings(panel: Panel) -> list[Notice]:
    """Warn if a few draws rule Ĝ. Under a wide prior, a unit that MFVI has switched off fires now and then."""
    rises = {lam: max(map(rise_by_rare_draws, panel.statistics("gibbs_train", lam))) for lam in panel.lams}
    lams = [lam for lam, rise in rises.items() if rise]
    return [notice("rare-draws", lams=lams, rise=max(rises.values()))] if lams else []


def slope_warnings(panel: Panel) -> list[Notice]:
    """Note if Ĝ's two slopes at λ = 1 differ by more than a factor of 2 and twice their errors."""
    lam = find_one(panel.lams)
    refits = panel.slopes_at_one("gibbs_train")
    if lam is None or not refits or not all(fit.has_posterior for fit in panel.fits[lam]):
        return []
    # Both are slopes of one training set, so the sampling of examples can't explain a gap.
    refit = pool([seed.on_fixed_data() for seed in refits])
    covariance = pool([seed.on_fixed_data() for seed in panel.statistics("cov_d_gibbs_train", lam)])
    steep, gentle = sorted((refit, covariance), key=lambda slope: slope.value)
    gap = gentle.value - steep.value
    error = math.hypot(refit.stderr, covariance.stderr)
    if not (steep.value < _SLOPE_FACTOR * gentle.value and gap > 2 * error):
        return []
    return [notice("slopes-disagree", refit=refit.value, covariance=covariance.value)]


def doubtful_estimates(likelihood: "Likelihood", source: str) -> list[Notice]:
    """A warning if the likelihood's free parameter comes from an estimate that can't be trusted."""
    if source != "unreliable":
        return []
    name = str(likelihood.free_parameter)
    scale = getattr(likelihood, name)
    return [notice("noise-unreliable", scale=scale, parameter=likelihood.parameter_in_words, argument=name)]


def noise_warnings(panel: Panel, noise_scale: float | None, source: str = "given") -> list[Notice]:
    """Warn if the held-out errors of the most accurate fit contradict the sd of a Gaussian's noise."""
    fits = [fit for fit in panel.results if np.isfinite(fit.squared_error).all()]
    if noise_scale is None or not fits:
        return []
    best = min(fits, key=lambda fit: fit.squared_error.mean())
    error = Statistic(best.squared_error).clustered(best.bayes_test.clusters).estimate()
    low, high = error.interval()
    predicted = noise_scale**2 + best.epistemic_variance
    if error.value > _NOISE_FACTOR**2 * predicted and low > predicted:
        size = "small"
        verdict = "warm"
    elif error.value < (noise_scale / _NOISE_FACTOR) ** 2 and high < noise_scale**2:
        size = "large"
        verdict = "cold"
    else:
        return []
    code = "noise-contradicted" if source == "given" else "estimate-contradicted"
    return [notice(code, scale=noise_scale, error=math.sqrt(error.value), size=size, verdict=verdict)]


def length_warnings(panel: Panel) -> list[Notice]:
    """Note if the fits behind the verdict stopped at different checks, which loosens their pairing."""
    stencil = verdict_stencil(panel.lams)
    by_seed = zip(*(panel.fits[lam] for lam in stencil), strict=True)
    differ = any(len({fit.steps for fit in fits if fit.has_posterior}) > 1 for fits in by_seed)
    return [notice("different-lengths")] if differ else []


def method_warnings(panel: Panel, method: "Method") -> list[Notice]:
    """What the method itself has against comparing the fits of a seed. The first seed's words stand for all."""
    found = (method.check_fits([fit.figures for fit in seed.results]) for seed in panel.by_seed())
    return next(filter(None, found), [])


def falling_end(panel: Panel) -> float | None:
    """The end of the grid beyond which the validation B may well be lower, if there is one."""
    best = panel.best_lam()
    if len(panel.lams) < 2 or best is None:
        return None
    if is_collapsed(panel, best):  # It is level only because the data has not got through yet.
        return panel.lams[-1]
    if best not in (panel.lams[0], panel.lams[-1]):
        return None
    neighbour = panel.lams[1] if best == panel.lams[0] else panel.lams[-2]
    fall = panel.validation_loss(neighbour) - panel.validation_loss(best)
    is_level = fall <= _NEGLIGIBLE_NATS * abs(math.log2(best / neighbour))  # A failed neighbour shows nothing.
    return None if is_level else best


def edge_warnings(panel: Panel) -> list[Notice]:
    """Return a note if the best λ is at an end of the grid."""
    best = panel.best_lam()
    if len(panel.lams) < 2 or best not in (panel.lams[0], panel.lams[-1]):
        return []
    return [notice("best-at-edge" if falling_end(panel) else "level-at-edge", lam=best)]
