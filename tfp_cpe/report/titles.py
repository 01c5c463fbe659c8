"""What to call each panel, its method and its verdict."""

import textwrap
from collections.abc import Sequence

from tfp_cpe.summaries.panels import Curves, Described, JudgedCurves
from tfp_cpe.summaries.runs import DescribedVariant, Summary

_DECAY_VERDICTS = {"cold": "weaker weight decay helps", "warm": "stronger weight decay helps"}
BASELINE_METHODS = ("constant", "linear", "boosting", "plain")
_METHODS = {
    "exact": "the closed form",
    "mfvi": "MFVI",
    "mfvi-tied": "MFVI with tied scales",
    "mfvi-tied-ensemble": "an ensemble of MFVI fits with tied scales",
    "mfvi-last-layer": "MFVI of the last layer alone",
    "swag": "SWAG",
    "swag-ensemble": "an ensemble of SWAG fits",
    "as-given": "the network as it was given",
    "mfvi-ensemble": "an ensemble of MFVI fits",
    "hmc": "the sampler HMC",
    "mclmc": "the sampler MCLMC",
    "sgld": "the sampler SGLD",
}


def verdict_heading(panel: Curves) -> str:
    """Return the verdict in a few words. Where λ acts through weight decay alone, nothing is called cold or warm."""
    if not isinstance(panel, JudgedCurves):
        return "no best λ" if panel.best_lam is None else f"best λ = {panel.best_lam:g}"
    words = panel.verdict if panel.is_bayesian else _DECAY_VERDICTS.get(panel.verdict, panel.verdict)
    if panel.is_finite_run:
        return f"{words} (a finite run)"
    if _is_verdict_on_approximation(panel):
        words = f"{words} under {method_title(panel.method)}"
    return f"{words}, but negligibly" if panel.has_negligible_sign else words


def figure_heading(title: str, panel: Curves, letters_per_line: int) -> str:
    """Return a panel's `title` above its verdict, with the name of the method once."""
    verdict = verdict_heading(panel)
    if not _is_verdict_on_approximation(panel):  # That one names it already.
        verdict = f"{panel.method}: {verdict}"
    return f"{textwrap.fill(title, letters_per_line)}\n{verdict}"


def tone_of(panel: Curves) -> str:
    """Return the class that colours a panel's finding on the page."""
    if not isinstance(panel, JudgedCurves):
        return "tuned"
    return "flat" if panel.has_negligible_sign else panel.verdict


def best_sentence(panel: Curves) -> str | None:
    """Return a sentence on the best λ of a panel, if it has one."""
    if panel.best_lam is None:
        return None
    return f"The best {panel.axis.symbol} on validation data is {panel.axis.value(panel.best_lam):g}."


def panel_titles(panels: Sequence[Described], *, method: bool | None = None) -> list[str]:
    """Return the model and the prior of each panel, and whatever else tells it from the others.

    Args:
        method: Whether to name the method. By default only if the panels differ in it.
    """
    if method is None:
        method = len({panel.method for panel in panels}) > 1
    titles = []
    for panel in panels:
        parts = _parts_of_title(panel, panels)
        if method:
            parts.append(f"by {panel.method}")
        titles.append(", ".join(parts))
    return titles


def variant_title(variant: DescribedVariant) -> str:
    """Return a candidate of `fit`, or a variant of `explain`, in words and with its method."""
    if variant.method in BASELINE_METHODS:
        return variant.title
    return f"{variant.title}, by {method_title(variant.method)}"


def method_title(label: str) -> str:
    return _METHODS.get(label, label)


def data_in_words(summary: Summary) -> str | None:
    """Return a sentence that names a run's data and its targets, as far as those are known."""
    targets = ", ".join(summary.targets)
    if summary.data is None:
        return f"Predicting {targets}." if targets else None
    return f"Predicting {targets} from {summary.data}." if targets else f"The data is {summary.data}."


def duration(seconds: float) -> str:
    """Return a rough length of time in words."""
    if seconds < 100:
        return f"{max(round(seconds / 10), 1) * 10} seconds"
    minutes = round(seconds / 60)
    return f"{minutes} minutes" if minutes < 100 else f"{minutes / 60:.1f} hours"


def _is_verdict_on_approximation(panel: Curves) -> bool:
    if not isinstance(panel, JudgedCurves) or panel.is_finite_run:
        return False
    return panel.is_approximation and panel.verdict != "inconclusive"


def _parts_of_title(panel: Described, panels: Sequence[Described]) -> list[str]:
    if panel.prior is None:
        return [panel.model]
    parts = [panel.model, panel.prior_title or panel.prior]
    do_likelihoods_differ = any(other.likelihood != panel.likelihood for other in panels)
    if do_likelihoods_differ or not (panel.gamma or panel.noise_scale):
        parts.append(str(panel.likelihood))
    if panel.gamma is not None and any(other.gamma != 1 for other in panels):
        parts.append(f"γ = {panel.gamma:g}")
    if panel.noise_scale is not None:
        parts.append(f"noise scale {panel.noise_scale:.3g}")
    if panel.augment != "none":
        parts.append(f"{panel.augment} augmentation")
    return parts
