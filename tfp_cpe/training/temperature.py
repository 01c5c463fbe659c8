"""Temperature scaling (Guo et al., 2017): the one factor on a network's confidence that suits held-out data best."""

import math
from typing import NamedTuple

import keras
import tensorflow as tf
from scipy import optimize

from tfp_cpe._backend.keras_internals import mask_of, with_mask
from tfp_cpe.aliases import Tensor
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.likelihoods.base import Likelihood
from tfp_cpe.posteriors.base import BATCH_SIZE

_WIDEST_FACTOR = 30


class _Predicted(NamedTuple):
    """A batch of examples, with the likelihood's parameters for them and the mask of those."""

    batch: Examples
    parameters: Tensor
    mask: Tensor | None


def best_temperature(model: keras.Model, likelihood: Likelihood, validation: Examples) -> float:
    """Return the temperature with the lowest NLL on `validation`. The network is called only once for each batch."""
    predictions = []
    for batch in validation.at_hand.batches(BATCH_SIZE):
        outputs = model(keras.tree.map_structure(tf.convert_to_tensor, batch.x), training=False)
        predictions.append(_Predicted(batch, likelihood.parameters(outputs), mask_of(outputs)))

    def loss(log_temperature: float) -> float:
        softened = likelihood.softened(math.exp(log_temperature))
        sums = []
        for batch, parameters, mask in predictions:
            log_p = softened.log_prob_of_model(batch.y, with_mask(parameters, mask), batch.weights)
            sums.append(float(tf.reduce_sum(log_p)))
        return -sum(sums)

    reach = math.log(_WIDEST_FACTOR)
    best = optimize.minimize_scalar(loss, bounds=(-reach, reach), method="bounded")
    return math.exp(best.x)
