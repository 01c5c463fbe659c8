"""Reasons to distrust a panel's curves, worded for the user."""

import math
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from tfp_cpe.metrics.decision import find_one, verdict_stencil
from tfp_cpe.metrics.estimate import Statistic, combine, pool
from tfp_cpe.metrics.refit import refit_statistics
from tfp_cpe.study.outcome import Outcome
from tfp_cpe.study.panel import Panel

_NEGLIGIBLE_NATS = 0.002
_COLLAPSED_EXPLAINED = 0.01
_SLOPE_FACTOR = 2
_NOISE_FACTOR = 1.5


def better_rivals(fit: Outcome, rivals: Iterable[Outcome]) -> list[Outcome]:
    """The fits that have a clearly lower F than `fit` at its own λ."""
    excesses = ((rival, combine([1, -1], [fit.free_energy(fit.lam), rival.free_energy(fit.lam)])) for rival in rivals)
    return [rival for rival, excess in excesses if excess.value > _NEGLIGIBLE_NATS + 3 * excess.monte_carlo_error]


def with_cross_checks(panel: Panel) -> Panel:
    """Mark as not converged each fit that another fit of its seed beats on its own objective."""

    def checked(fit: Outcome, seed: int) -> Outcome:
        if fit.trouble is None and better_rivals(fit, (fits[seed] for fits in panel.fits.values())):
            return replace(fit, trouble="A fit made for another λ has a lower F there. Raise `epochs`, or add seeds.")
        return fit

    return Panel({lam: [checked(fit, i) for i, fit in enumerate(fits)] for lam, fits in panel.fits.items()})


def is_converged(panel: Panel, lam: float) -> bool:
    return all(fit.trouble is None for fit in panel.fits[lam])


def is_collapsed(panel: Panel, lam: float) -> bool:
    """Whether a posterior stayed near the prior, and its predictions say nothing even of the training targets."""
    return any(fit.is_near_prior and fit.explained < _COLLAPSED_EXPLAINED for fit in panel.fits[lam])


def convergence_warnings(panel: Panel) -> list[str]:
    lams_by_trouble: dict[str, list[float]] = {}
    for lam, fits in panel.fits.items():
        for trouble in dict.fromkeys(fit.trouble for fit in fits if fit.trouble):
            lams_by_trouble.setdefault(trouble, []).append(lam)
    return [
        f"Not converged at λ = {_listed(lams)}, so the curves are unreliable there. {trouble}"
        for trouble, lams in lams_by_trouble.items()
    ]


def collapse_warnings(panel: Panel) -> list[str]:
    if not (lams := [lam for lam in panel.lams if is_collapsed(panel, lam)]):
        return []
    return [
        f"Collapsed to the prior at λ = {_listed(lams)}: the posterior predicts even the training data no better "
        "than a constant. Try a wider prior if this one is narrow, a narrower one if it is wide, or more data."
    ]


def slope_warnings(panel: Panel) -> list[str]:
    """Whether Ĝ's two slopes at λ = 1 differ by more than a factor of 2 and twice their errors."""
    one = find_one(panel.lams)
    if one is None or not (refits := refit_statistics(panel.lams, panel.curve("gibbs_train"), one)):
        return []
    if not all(fit.has_posterior for fit in panel.fits[one]):
        return []
    # Both are slopes of one training set, so the sampling of examples can't explain a gap.
    refit, covariance = (
        pool([Statistic(np.array([s.value]), s.without_draw) for s in statistics])
        for statistics in (refits, panel.statistics("cov_d_gibbs_train", one))
    )
    steep, gentle = sorted((refit, covariance), key=lambda slope: slope.value)
    gap, error = gentle.value - steep.value, math.hypot(refit.stderr, covariance.stderr)
    if not (steep.value < _SLOPE_FACTOR * gentle.value and gap > 2 * error):
        return []
    return [
        f"Note: the two slopes of Ĝ at λ = 1 disagree: {refit.value:.3g} from refits, and {covariance.value:.3g} "
        "from the covariance formula, which holds only for an exact posterior. That is normal for an approximate "
        "method on a network. The curves and the verdict use the refit slopes."
    ]


def noise_estimate_warnings(noise_scale: float | None, source: str) -> list[str]:
    if source != "unreliable":
        return []
    return [
        f"The estimated noise scale, {noise_scale:.3g}, is unreliable: it had not settled, or the "
        "data is too scarce to tell noise from uncertainty about the weights. It can decide the result by itself. "
        "Pass `noise_scale`, or try several."
    ]


def noise_warnings(panel: Panel, noise_scale: float | None, source: str = "given") -> list[str]:
    """Whether the held-out errors of the most accurate fit contradict the noise scale."""
    fits = [fit for fits in panel.fits.values() for fit in fits if np.isfinite(fit.squared_error).all()]
    if noise_scale is None or not fits:
        return []
    best = min(fits, key=lambda fit: fit.squared_error.mean())
    error = Statistic(best.squared_error).estimate()
    low, high = error.interval()
    predicted = noise_scale**2 + best.epistemic_variance
    if error.value > _NOISE_FACTOR**2 * predicted and low > predicted:
        size, verdict = "small", "warm"
    elif error.value < (noise_scale / _NOISE_FACTOR) ** 2 and high < noise_scale**2:
        size, verdict = "large", "cold"
    else:
        return []
    advice = {"given": "Correct `noise_scale`, or leave it out to have it estimated."}.get(
        source, "It was estimated at λ = 1 from the training data, so pass `noise_scale` to try another."
    )
    return [
        f"The residuals contradict the noise scale: it is {noise_scale:.3g}, but the test error is "
        f"{math.sqrt(error.value):.3g} (root mean square). One that is too {size} can give a {verdict} verdict by "
        f"itself. {advice}"
    ]


def length_warnings(panel: Panel) -> list[str]:
    """Whether the fits behind the verdict stopped at different checks, which loosens their pairing."""
    stencil = verdict_stencil(panel.lams)
    by_seed = zip(*(panel.fits[lam] for lam in stencil), strict=True)
    if not any(len({fit.steps for fit in fits if fit.has_posterior}) > 1 for fits in by_seed):
        return []
    return [
        "Note: the fits around λ = 1 needed different numbers of steps to settle, and longer training lowers Ĝ a "
        "little by itself. If the verdict is close, set `epochs` to give them all the longest."
    ]


def rate_warnings(panel: Panel) -> list[str]:
    """Whether SGD had to fall back to a lower rate at some λ only, which changes its result as λ itself does."""
    by_seed = ({fit.figures.get("learning_rate") for fit in fits} for fits in zip(*panel.fits.values(), strict=True))
    rates = [[rate for rate in seed if rate is not None] for seed in by_seed]
    if all(len(seed) < 2 for seed in rates):
        return []
    return [
        "The fits needed different learning rates to stay stable, so the curves mix that effect with λ's. Set "
        f"`learning_rate={min(map(min, filter(None, rates))):.3g}`."
    ]


def edge_warnings(panel: Panel) -> list[str]:
    best = panel.best_lam()
    if len(panel.lams) < 2 or best not in (panel.lams[0], panel.lams[-1]):
        return []
    return [f"Note: the best λ, {best:g}, is at the end of the grid. A wider grid may find a better one."]


def _listed(lams: list[float]) -> str:
    return ", ".join(f"{lam:g}" for lam in lams)
