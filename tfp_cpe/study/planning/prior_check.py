"""A prior predictive check: whether a prior's own draws give outputs of a size that the data could have."""

import keras
import numpy as np
import tensorflow as tf

from tfp_cpe.inputs.examples import Examples
from tfp_cpe.layers.handing_out import in_model
from tfp_cpe.layers.weight import gaussian_weights, is_variational
from tfp_cpe.likelihoods.base import Likelihood
from tfp_cpe.networks.random_layers import at_means
from tfp_cpe.notices import Notice, notice
from tfp_cpe.priors import FanIn, Prior, WeightInfo
from tfp_cpe.priors.base import weight_infos
from tfp_cpe.random_streams import RandomStream

_ABSURD = 30  # Logits of this size make all but 1 in 20 of a prior's predictions certain.
_NUM_DRAWS = 3
_NUM_EXAMPLES = 16


def prior_notices(model: keras.Model, prior: Prior, likelihood: Likelihood, train: Examples) -> list[Notice]:
    """Return a notice if the outputs under `prior` are absurd, which names the fan-in prior if that would mend them."""
    train = train.at_hand
    sample = train[RandomStream.PROBES.generator().permutation(len(train))[:_NUM_EXAMPLES]]
    # Logits and log-rates are of order 1. Predictions in the targets' units should be as large as the targets.
    unit = np.sqrt(np.mean(np.square(train.y, dtype=np.float64))) if likelihood.is_in_target_units else 1.0
    if not unit:
        return []
    size = _output_size(model, prior, likelihood, sample) / unit
    if size <= _ABSURD:
        return []
    size_under_fan_in = _output_size(model, FanIn().centred_like(prior), likelihood, sample) / unit
    code = "absurd-prior" if size_under_fan_in <= _ABSURD else "absurd-outputs"
    return [notice(code, prior=repr(prior), size=float(f"{size:.1g}"))]


def _output_size(model: keras.Model, prior: Prior, likelihood: Likelihood, sample: Examples) -> float:
    """The outputs' root mean square, as the median over a few draws from the prior."""
    x = keras.tree.map_structure(tf.convert_to_tensor, sample.x)
    tensors = _tensors_with_priors(model)
    sizes = []
    for draw in range(_NUM_DRAWS):
        state = []
        for index, (variable, info) in enumerate(tensors):
            seed = [RandomStream.PRIOR_DRAWS.key(draw) % 2**31, index]
            offset = prior.for_weight(info).distribution(variable.dtype).sample(info.shape, seed=seed)
            centre = prior.centre_of(info)
            state.append((variable, offset if centre is None else offset + centre))
        with keras.StatelessScope(state), at_means():  # As in training, since BatchNorm has no statistics yet.
            outputs = np.asarray(model(x, training=True), np.float64)
        if likelihood.is_in_target_units:  # Outputs after the means, such as log-scales, are not.
            outputs = np.split(outputs, likelihood.outputs_per_target, axis=-1)[0]
        finite = np.nan_to_num(outputs, nan=1e30, posinf=1e30, neginf=1e30)
        sizes.append(np.sqrt(np.mean(np.square(finite))))
    return float(np.median(sizes))


def _tensors_with_priors(model: keras.Model) -> list[tuple[keras.Variable, WeightInfo]]:
    if is_variational(model):
        gaussians = gaussian_weights(model)
        infos = weight_infos(model, [gaussian.mean for gaussian in gaussians])
        return [(gaussian.mean, in_model(gaussian, info)) for gaussian, info in zip(gaussians, infos, strict=True)]
    return list(zip(model.trainable_weights, weight_infos(model), strict=True))
