"""A prior predictive check: whether a prior's own draws give outputs of a size that the data could have."""

import keras
import numpy as np
import tensorflow as tf

from tfp_cpe.inputs.examples import Examples
from tfp_cpe.layers.weight import GaussianWeight, gaussian_weights, is_variational
from tfp_cpe.likelihoods.base import Likelihood
from tfp_cpe.networks.random_layers import at_means
from tfp_cpe.priors import FanIn, Prior, WeightInfo
from tfp_cpe.random_streams import RandomStream
from tfp_cpe.report.notices import Notice, notice

# Logits of this size make all but 1 in 20 of a prior's predictions certain.
_ABSURD = 30
_NUM_DRAWS, _NUM_EXAMPLES = 3, 16


def prior_notices(
    model: keras.Model, prior: Prior, likelihood: Likelihood, train: Examples, *, is_centred: bool
) -> list[Notice]:
    """A notice if the outputs under `prior` are absurd, which names the fan-in prior if that would mend them."""
    train = train.at_hand
    sample = train[RandomStream.PROBES.generator().permutation(len(train))[:_NUM_EXAMPLES]]
    # Logits and log-rates are of order 1. Predictions in the targets' units should be as large as the targets.
    unit = np.sqrt(np.mean(np.square(train.y, dtype=np.float64))) if likelihood.is_in_target_units else 1.0
    if not unit or not (size := _output_size(model, prior, likelihood, sample, is_centred) / unit) > _ABSURD:
        return []
    is_mended = _output_size(model, FanIn(), likelihood, sample, is_centred) / unit <= _ABSURD
    return [notice("absurd-prior" if is_mended else "absurd-outputs", prior=repr(prior), size=float(f"{size:.1g}"))]


def _output_size(model: keras.Model, prior: Prior, likelihood: Likelihood, sample: Examples, is_centred: bool) -> float:
    """The outputs' root mean square, as the median over a few draws from the prior."""
    gaussians: list[GaussianWeight] = gaussian_weights(model) if is_variational(model) else []
    tensors = [(own.mean, own.info) for own in gaussians] or [(w, WeightInfo.of(w)) for w in model.trainable_weights]
    x, sizes = keras.tree.map_structure(tf.convert_to_tensor, sample.x), []
    for draw in range(_NUM_DRAWS):
        state = []
        for index, (variable, info) in enumerate(tensors):
            seed = [RandomStream.PRIOR_DRAWS.key(draw) % 2**31, index]
            offset = prior.for_weight(info).distribution(variable.dtype).sample(info.shape, seed=seed)
            state.append((variable, offset + (variable.value if is_centred else float(info.role == "gain"))))
        with keras.StatelessScope(state), at_means():  # As in training, since BatchNorm has no statistics yet.
            outputs = np.asarray(model(x, training=True), np.float64)
        if likelihood.is_in_target_units:  # Outputs after the means, such as log-scales, are not.
            outputs = np.split(outputs, likelihood.outputs_per_target, axis=-1)[0]
        sizes.append(np.sqrt(np.mean(np.square(np.nan_to_num(outputs, nan=1e30, posinf=1e30, neginf=1e30)))))
    return float(np.median(sizes))
