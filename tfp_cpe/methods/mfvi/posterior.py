"""The posterior of a model with variational layers."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf
from numpy.typing import NDArray

from tfp_cpe.core import noise
from tfp_cpe.core.examples import as_inputs
from tfp_cpe.core.likelihoods import Likelihood
from tfp_cpe.core.posterior import Posterior
from tfp_cpe.layers.base import at_means
from tfp_cpe.layers.weight import gaussian_weights


class MeanField(Posterior):
    """The factorised Gaussian that a variational model holds, as it is now.

    A draw is the plain network at one sample of the weights, whichever `estimator` trained it. Its noise
    depends on the seed and the draw's number alone, so fits of one architecture at different λ are paired.
    BatchNorm uses the moving statistics from training.

    Args:
        model: A built model with variational layers.
        likelihood: The one that it was trained with.
    """

    kind = "mean-field"

    def __init__(self, model: keras.Model, likelihood: Likelihood) -> None:
        gaussians = gaussian_weights(model)
        super().__init__(model, likelihood)
        position = {id(variable): i for i, variable in enumerate(self._variables)}
        self._positions = [(position[id(g.mean)], position[id(g.log_scale)]) for g in gaussians]

    def outputs_at_means(self, x: Any) -> NDArray[Any]:
        """The network's outputs for a batch, with every weight at its posterior mean."""
        return self._compiled_outputs(self._values, as_inputs("x", x).x).numpy()

    def _sample(self, index: int, seed: int) -> list[Any]:
        return self._compiled_sample(tf.constant(noise.key_from(seed), tf.int64), tf.constant(index, tf.int64))

    @functools.cached_property
    def _compiled_sample(self) -> Callable[..., list[Any]]:
        def sample(key: Any, index: Any) -> list[Any]:
            weights = list(self._values)
            for stream, (mean, log_scale) in enumerate(self._positions):
                shape, dtype = weights[mean].shape, weights[mean].dtype
                weights[mean] += tf.exp(weights[log_scale]) * noise.normal(shape, key + stream, index, dtype)
            return weights

        # Never under XLA, whose noise differs: a draw must be the same with and without a GPU.
        return tf.function(functools.partial(sample))

    def _outputs(self, weights: Sequence[Any], x: Any) -> Any:
        with at_means():  # A draw stands in the means' place.
            return super()._outputs(weights, x)
