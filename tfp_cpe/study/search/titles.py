"""What a search calls its variants: in the folder, and in words."""

import re
import zlib
from dataclasses import replace

from tfp_cpe.likelihoods import Heteroscedastic, HeteroscedasticStudentT, NegativeBinomial, NormalMixture, StudentT
from tfp_cpe.priors import FanIn, Learned, Prior
from tfp_cpe.study.planning.variant import Network, Variant
from tfp_cpe.study.search.networks import is_tabular
from tfp_cpe.summaries.runs import DescribedVariant

_NETWORKS = {"linear": "linear model", "small-cnn": "small CNN", "large-cnn": "large CNN"}
_BASELINES = {"constant": "constant", "linear": "regularised linear model", "boosting": "boosted trees"}
_NOISES: dict[tuple[type, bool], str] = {  # By the likelihood, and whether the noise's scale is one weight.
    (NegativeBinomial, False): "negative binomial counts",
    (NormalMixture, False): "a mixture of Normals",
    (StudentT, False): "heavy-tailed noise",
    (Heteroscedastic, True): "constant noise",
    (Heteroscedastic, False): "noise that varies",
    (HeteroscedasticStudentT, True): "heavy-tailed noise",
    (HeteroscedasticStudentT, False): "heavy-tailed noise that varies",
}


def key_of(variant: Variant) -> str:
    """Return a name for a variant's fits by content, so that a run with another budget finds those that it shares."""
    network = variant.network.key
    content = (network, variant.prior, variant.likelihood, variant.method.name)
    digest = zlib.crc32(repr((*content, variant.is_augmented, variant.has_noise_scale)).encode())
    readable = re.sub("[^a-z0-9]+", "-", f"{network}-{variant.method.label:.30}".lower())
    return f"{readable}-{digest:08x}"


def describe(variant: Variant, lam: float = 1.0) -> DescribedVariant:
    return DescribedVariant(
        method=variant.method.label,
        model=variant.method.label if variant.method.label in _BASELINES else variant.network.name,
        prior=repr(variant.prior),
        likelihood=variant.likelihood.label,
        gamma=variant.likelihood.gamma,
        has_noise_scale=variant.has_noise_scale,
        is_augmented=variant.is_augmented,
        title=_title(variant),
        lam=lam,
    )


def _title(variant: Variant) -> str:
    parts = [_model_in_words(variant)]
    if variant.likelihood.is_on_log_scale:
        parts.append("on a log scale")
    if variant.likelihood.gamma not in (None, 1):
        parts.append(f"logits × {variant.likelihood.gamma:g}")
    if variant.is_augmented:
        parts.append("augmented")
    prior = _prior_in_words(variant.prior)
    if prior is not None:
        parts.append(prior)
    return ", ".join(parts)


def _model_in_words(variant: Variant) -> str:
    label = variant.method.label
    if label in _BASELINES:
        return _BASELINES[label]
    network = _network_in_words(variant.network)
    if label == "plain":
        return f"{network}, trained in the ordinary way"
    noise = _NOISES.get((type(variant.likelihood), variant.has_noise_scale))
    return network if noise is None else f"{network} with {noise}"


def _network_in_words(network: Network) -> str:
    if network.width is not None:
        kind = "tabular network" if is_tabular(network) else "network"
        return f"{kind} of two layers of {network.width}"
    return _NETWORKS.get(network.name, f"model {network.name}")


def _prior_in_words(prior: Prior) -> str | None:
    """None for the prior that a search takes by default."""
    if isinstance(prior, FanIn) and replace(prior, bias_scale=FanIn.bias_scale, scale=1.0) == FanIn():
        return None if prior.scale == 1 else f"prior × {prior.scale:g}"
    return prior.in_words if prior == Learned() or prior.is_per_tensor else f"prior {prior!r}"
