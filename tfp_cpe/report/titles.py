"""What to call each panel, and its verdict."""

import re

from tfp_cpe.aliases import Json
from tfp_cpe.metrics.axis import Axis
from tfp_cpe.metrics.decision import is_within_margin
from tfp_cpe.notices import Notice

_DECAY_VERDICTS = {"cold": "weaker weight decay helps", "warm": "stronger weight decay helps"}
_NETWORKS = {"linear": "linear model", "constant": "constant", "small-cnn": "small CNN", "large-cnn": "large CNN"}
_METHODS = {
    "exact": "the closed form",
    "mfvi": "MFVI",
    "as-given": "the network as it was given",
    "mfvi-ensemble": "an ensemble of MFVI fits",
    **{name: f"the sampler {name.upper()}" for name in ("hmc", "mclmc", "sgld")},
}
_NOISES = {  # By the likelihood, and whether the noise's scale is one weight.
    ("NegativeBinomial", False): "negative binomial counts",
    ("StudentT", False): "heavy-tailed noise",
    ("Heteroscedastic", True): "constant noise",
    ("Heteroscedastic", False): "noise that varies",
    ("HeteroscedasticStudentT", True): "heavy-tailed noise",
    ("HeteroscedasticStudentT", False): "heavy-tailed noise that varies",
}
_IN_MODEL = "in-model"


def augment_label(augment: str, *, in_model: bool) -> str:
    """What the results call an `augment` option, where the model may have random layers of its own as well."""
    return augment if not in_model else _IN_MODEL if augment == "none" else f"{augment}+{_IN_MODEL}"


def augment_option(label: str) -> str:
    """Undo `augment_label`."""
    return label.removesuffix(_IN_MODEL).removesuffix("+") or "none"


def is_negligible(panel: Json) -> bool:
    """Whether a panel has a sign, cold or warm, but a slope too small to matter."""
    slope = panel.get("slope_at_one")
    return (
        panel.get("verdict") in ("cold", "warm") and slope is not None and is_within_margin(slope["low"], slope["high"])
    )


def verdict_heading(panel: Json) -> str:
    """The verdict in a few words. Where λ acts through weight decay alone, nothing is called cold or warm."""
    if "optimum" in panel:
        return "no best λ" if panel["best_lam"] is None else f"best λ = {panel['best_lam']:g}"
    verdict: str = panel["verdict"]
    words = verdict if panel["is_bayesian"] else _DECAY_VERDICTS.get(verdict, verdict)
    if panel.get("is_finite_run"):
        return f"{words} (a finite run)"
    if panel.get("is_approximation") and verdict != "inconclusive":
        words = f"{words} under {method_title(panel['method'])}"
    return f"{words}, but negligibly" if is_negligible(panel) else words


def best_sentence(panel: Json) -> str:
    axis = Axis.of(panel)
    return f"The best {axis.symbol} on validation data is {axis.value(panel['best_lam']):g}."


def panel_titles(panels: list[Json], *, method: bool | None = None) -> list[str]:
    """The model and prior scale of each panel, and whatever else tells it from the others.

    Args:
        method: Whether to name the method. By default only if the panels differ in it.
    """

    def varies(key: str) -> bool:
        return len({panel.get(key) for panel in panels}) > 1

    def title(panel: Json) -> str:
        if panel["prior"] is None:
            return str(panel["model"])
        parts = [panel["model"], _prior_title(panel["prior"], panel["prior_scale"])]
        parts += [panel["likelihood"]] * (varies("likelihood") or not (panel["gamma"] or panel["noise_scale"]))
        if panel["gamma"] is not None and (panel["gamma"] != 1 or varies("gamma")):
            parts.append(f"γ = {panel['gamma']:g}")
        if panel["noise_scale"] is not None:
            parts.append(f"noise scale {panel['noise_scale']:.3g}")
        if panel["augment"] != "none":
            parts.append(f"{panel['augment']} augmentation")
        return ", ".join(parts)

    method = varies("method") if method is None else method
    return [f"{title(panel)}, by {panel['method']}" if method else title(panel) for panel in panels]


def _prior_title(prior: str, scale: float) -> str:
    if prior.startswith("Normal("):
        return f"σ = {scale:.3g}"
    if prior == "FanIn()" or prior.startswith("FanIn(scale="):
        return "fan-in prior" + f" × {scale:.3g}" * (scale != 1)
    return "learned prior" if prior == "Learned()" else prior


def variant_title(described: Json, *, with_method: bool = True) -> str:
    """A candidate of `fit`, or a variant of `explain`, in words."""
    name = described["model"]
    width = described["model"].removeprefix("mlp-")
    network = f"network of two layers of {width}" if width.isdigit() else _NETWORKS.get(name, f"model {name}")
    likelihood = described["likelihood"].partition("(")[0]
    noise = _NOISES.get((likelihood, described["has_noise_scale"])) if name != "constant" else None
    parts = [f"{network} with {noise}" if noise else network]
    parts += [f"logits × {described['gamma']:g}"] if described["gamma"] not in (None, 1) else []
    parts += ["augmented"] * described["is_augmented"]
    scale = re.fullmatch(r"FanIn\((?:bias_scale=[\d.]+)?(?:, )?(?:scale=([\d.]+))?\)", described["prior"])
    if scale is None or scale[1]:
        other = "learned prior" if described["prior"] == "Learned()" else f"prior {described['prior']}"
        parts.append(f"prior × {float(scale[1]):g}" if scale else other)
    return ", ".join([*parts, *[f"by {method_title(described['method'])}"] * with_method])


def method_title(label: str) -> str:
    return _METHODS.get(label, label)


def duration(seconds: float) -> str:
    """A rough length of time."""
    minutes = max(round(seconds / 60), 1)
    return f"{minutes} minute{'s' * (minutes > 1)}" if minutes < 100 else f"{minutes / 60:.1f} hours"


def with_levels(entry: Json) -> tuple[list[str], list[str]]:
    """The warnings of a summary or a panel, and apart from them its notes."""
    pairs = list(zip(entry["warnings"], (Notice(own["code"]).is_note for own in entry["warning_codes"]), strict=True))
    return [text for text, is_note in pairs if not is_note], [text for text, is_note in pairs if is_note]
