"""The simple models that a posterior should beat, and the inference method that a model's size allows."""

from dataclasses import replace

import keras
import numpy as np

from tfp_cpe.likelihoods import Gaussian
from tfp_cpe.priors import FanIn
from tfp_cpe.priors.learned import start_of
from tfp_cpe.study.fitting.outcome import Outcome
from tfp_cpe.study.search.networks import CONSTANT, LINEAR
from tfp_cpe.study.search.trials import Trials
from tfp_cpe.study.search.variant import Variant, named_method
from tfp_cpe.training.method import Training

MFVI = named_method("mfvi")
_LONGEST_PASS = 0.006  # In seconds. Up to it, thousands of steps on all the data take less than a minute.
_QUICK_PASS, _CHAIN_STEPS = 0.0005, 5000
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


def fit_baselines(like: Variant, trials: Trials) -> dict[str, list[Outcome]]:
    """The fits of each baseline that the data and the model allow, by its role."""
    simple = Trials(replace(trials.root, name=trials.root.keyed("baseline"), keeps_posteriors=False), trials.clock)
    rivals = {"plain": plain_network(like, simple)}
    if has_flat_outputs(simple):
        rivals = {"linear": linear_model(like, simple), **rivals, "constant": constant_model(like)}
    rivals = {role: own for role, own in rivals.items() if simple.can_plan(own)}
    panels = simple.run("Baselines", [(own, [1.0]) for own in rivals.values()])
    return {role: panel.outcomes for role, panel in zip(rivals, panels, strict=True)}


def linear_model(like: Variant, trials: Trials) -> Variant:
    return with_quick_method(replace(_simple(like), network=LINEAR), trials)


def constant_model(like: Variant) -> Variant:
    return _by_adam(replace(_simple(like), network=CONSTANT), rate=0.03)


def plain_network(like: Variant, trials: Trials) -> Variant:
    """The same network at its most probable weights, as ordinary training with weight decay finds them."""
    own = _with_one_noise(like, trials) if like.likelihood.is_in_target_units else like
    is_small = trials.root.settings[0].num_weights <= 10_000
    return _by_adam(replace(own, prior=start_of(like.prior)), rate=0.01 if is_small else 0.001)


def _with_one_noise(like: Variant, trials: Trials) -> Variant:
    """A network can make its training errors as small as it likes, so its noise must come from held-out ones."""
    if like.network is LINEAR and like.allows_noise_scale:
        return like.with_constant_noise()
    has_own_scales = isinstance(like.network.model, keras.Model) and not like.has_noise_scale
    if like.likelihood.outputs_per_target == 1 or has_own_scales:
        return like
    likelihood = Gaussian("per-output") if trials.train.y[0].size > 1 else Gaussian()
    return replace(like, likelihood=likelihood, has_noise_scale=False)


def _simple(like: Variant) -> Variant:
    """A density can't be compared with a probability, so any likelihood but one for real targets stays."""
    own = replace(like, prior=_SIMPLE_PRIOR, augment="none", likelihood=like.likelihood.reopened())
    return own.with_constant_noise() if like.likelihood.is_in_target_units else own


def _by_adam(variant: Variant, rate: float) -> Variant:
    training = Training(optimizer=(keras.optimizers.Adam, {}), learning_rate=rate)
    return replace(variant, method=named_method("sgd"), training=training)
