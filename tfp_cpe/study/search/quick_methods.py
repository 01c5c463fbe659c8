"""The simple variants that a search starts from, and the inference method that a model's size allows."""

from dataclasses import replace

import keras
import numpy as np

from tfp_cpe.likelihoods import Gaussian
from tfp_cpe.priors import FanIn
from tfp_cpe.study.search.networks import LINEAR
from tfp_cpe.study.search.trials import Trials
from tfp_cpe.study.search.variant import Variant, named_method

MFVI = named_method("mfvi")
_LONGEST_PASS = 0.006  # In seconds. Up to it, thousands of steps on all the data take less than a minute.
_QUICK_PASS = 0.0005
_CHAIN_STEPS = 5000
_SIMPLE_PRIOR = FanIn(bias_scale=1.0)


def with_quick_method(variant: Variant, trials: Trials) -> Variant:
    """Short chains on all the data where the size allows them, since they predict far better than MFVI."""
    seconds = trials.seconds_per_pass(variant)
    chains = named_method(("mclmc", {"chains": 4 if seconds <= _QUICK_PASS else 2, "max_steps": _CHAIN_STEPS}))
    return trials.by_first_of([*[chains] * (seconds <= _LONGEST_PASS), MFVI], variant)


def has_flat_outputs(trials: Trials) -> bool:
    """Whether a Dense layer on the flattened inputs can stand in for the model."""
    x = trials.train.at_hand.x
    return isinstance(x, np.ndarray) and x.ndim > 1 and x.dtype.kind in "biuf" and len(trials.output_shape) == 1


def linear_model(like: Variant, trials: Trials) -> Variant:
    return with_quick_method(replace(_simple(like), network=LINEAR), trials)


def with_one_noise(like: Variant, trials: Trials) -> Variant:
    """A single network can make its training errors as small as it likes, so its noise must be a free parameter."""
    has_own_scales = isinstance(like.network.model, keras.Model) and not like.has_noise_scale
    if not like.likelihood.is_in_target_units or like.likelihood.outputs_per_target == 1 or has_own_scales:
        return like
    likelihood = Gaussian("per-output") if trials.train.y[0].size > 1 else Gaussian()
    return replace(like, likelihood=likelihood, has_noise_scale=False)


def _simple(like: Variant) -> Variant:
    """A density can't be compared with a probability, so any likelihood but one for real targets stays."""
    own = replace(like, prior=_SIMPLE_PRIOR, augment="none", likelihood=like.likelihood.reopened())
    return own.with_constant_noise() if like.likelihood.is_in_target_units else own
