"""The simple variants that a search starts from, and the inference method that a model's size allows."""

from dataclasses import replace

import numpy as np
from scipy import stats

from tfp_cpe.likelihoods import (
    Gaussian,
    Heteroscedastic,
    HeteroscedasticStudentT,
    Likelihood,
    LogNormal,
    NormalMixture,
)
from tfp_cpe.methods.catalog import MethodChoice, choose_method
from tfp_cpe.priors import FanIn, WeightInfo
from tfp_cpe.priors.learned import start_of
from tfp_cpe.study.planning.variant import NamedMethod, Variant
from tfp_cpe.study.search.networks import LINEAR
from tfp_cpe.study.search.trials import Trials

# The seconds of a gradient on all the data. Up to the first, thousands of those take less than a minute.
_LONGEST_PASS = 0.006
_QUICK_PASS = 0.0005
_CHAIN_STEPS = 5000
_CLEAR_SKEW = 0.5
_ROOM_FOR_OUTLIERS = 0.5  # By which the noise of a logarithm may exceed the spread of all of them.
_SIMPLE_PRIOR = FanIn(bias_scale=1.0)


def named_method(choice: MethodChoice) -> NamedMethod:
    """Results show its name alone, and its options only tell its fits apart."""
    name, method = choose_method(choice)
    return NamedMethod(name.partition(":")[0], name, method)


MFVI = named_method("mfvi")
TIED_MFVI = named_method(("mfvi", {"scales": "tied"}))._replace(label="mfvi-tied")
LAST_LAYER = named_method(("mfvi", {"last_layer": True}))._replace(label="mfvi-last-layer")


def with_quick_method(variant: Variant, trials: Trials) -> Variant:
    """Take short chains on all the data where the size allows them, since they predict far better than MFVI."""
    seconds = trials.seconds_per_pass(variant)
    if seconds > _LONGEST_PASS:
        return trials.by_first_of([TIED_MFVI, MFVI] if trials.fine_tunes(variant) else [MFVI], variant)
    chains = named_method(("mclmc", {"chains": 4 if seconds <= _QUICK_PASS else 2, "max_steps": _CHAIN_STEPS}))
    return trials.by_first_of([chains, MFVI], variant)


def has_flat_outputs(trials: Trials) -> bool:
    """Return whether a Dense layer on the flattened inputs can stand in for the model."""
    x = trials.dataset.train.at_hand.x
    return isinstance(x, np.ndarray) and x.ndim > 1 and x.dtype.kind in "biuf" and len(trials.output_shape) == 1


def simple_linear_model(like: Variant) -> Variant:
    """A density can't be compared with a probability, so any likelihood but one for real targets stays."""
    linear = replace(like, network=LINEAR, prior=_SIMPLE_PRIOR, augment="none", likelihood=like.likelihood.reopened())
    return with_constant_noise(linear) if like.likelihood.is_in_target_units else linear


def with_constant_noise(variant: Variant) -> Variant:
    """Return the variant with Gaussian noise of one size, which is a weight that the posterior covers."""
    return replace(variant, likelihood=Heteroscedastic(), has_noise_scale=True)


def richer_likelihoods(trials: Trials) -> list[Likelihood]:
    """Return those to try on real targets beside constant Gaussian noise, the likeliest to help first."""
    likelihoods = [NormalMixture(), HeteroscedasticStudentT(), Heteroscedastic()]
    # A log scale can't score a target of 0 or less, in whichever part it is.
    parts = trials.dataset.whole.parts.by_name().values()
    is_positive = all((part.y > 0).all() for part in parts if part.y is not None)
    if is_positive and np.min(stats.skew(trials.dataset.train.y)) > _CLEAR_SKEW:
        spread = float(np.log(trials.dataset.train.y).std(axis=0).max())
        likelihoods.insert(0, NormalMixture(log_scale=True, largest_scale=round(spread + _ROOM_FOR_OUTLIERS, 1)))
    return likelihoods


def allows_noise_scale(variant: Variant) -> bool:
    """Return whether the prior of a bias is wide enough for the logarithm of a noise scale, which would share it."""
    return start_of(variant.prior).for_weight(WeightInfo((1,), "bias")).standard_deviation >= 0.5


def with_one_noise(like: Variant, trials: Trials) -> Variant:
    """A single network can make its training errors as small as it likes, so its noise must be a free parameter."""
    has_own_scales = like.network.is_built and not like.has_noise_scale
    if not like.likelihood.is_for_amounts or like.likelihood.outputs_per_target == 1 or has_own_scales:
        return like
    family = LogNormal if like.likelihood.is_on_log_scale else Gaussian
    likelihood = family("per-output") if trials.dataset.train.y[0].size > 1 else family()
    return replace(like, likelihood=likelihood, has_noise_scale=False)
