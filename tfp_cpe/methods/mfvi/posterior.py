"""The posterior of a model with variational layers."""

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Self

import keras
import tensorflow as tf
from numpy.typing import NDArray

from tfp_cpe._backend import noise
from tfp_cpe._backend.tracing import traced
from tfp_cpe.aliases import Inputs, Tensor
from tfp_cpe.layers.weight import gaussian_weights
from tfp_cpe.likelihoods.base import Likelihood
from tfp_cpe.methods.mfvi.loss_parts import LossParts
from tfp_cpe.networks.random_layers import at_means
from tfp_cpe.notices import notice
from tfp_cpe.posteriors.archive import Arrays
from tfp_cpe.posteriors.renormalised import Renormalised
from tfp_cpe.random_streams import RandomStream


class MeanField(Renormalised):
    """The factorised Gaussian that a variational model holds, as it is now.

    A draw is the plain network at one sample of the weights, whichever `estimator` trained it. Its noise
    depends on the seed and the draw's number alone, so fits of one architecture at different λ are paired. A
    warning says if the scales were still drifting at the end of the model's last `fit`.

    Args:
        model: A built model with variational layers.
        likelihood: The one that it was trained with.
        train: The training inputs, as `predict` takes them. They are needed if BatchNorm follows a variational layer,
            to give each draw statistics of its own. `save` keeps those of the default draws and of all that were used,
            and not the inputs.
    """

    kind = "mean-field"

    def __init__(self, model: keras.Model, likelihood: Likelihood, *, train: Inputs | None = None) -> None:
        gaussians = gaussian_weights(model)
        super().__init__(model, likelihood, train=train)
        self._positions = [self._locate([gaussian.mean, gaussian.log_scale]) for gaussian in gaussians]
        parts = model.compute_loss
        if isinstance(parts, LossParts) and parts.drift is not None:
            warnings.warn(str(notice("scales-drifting", change=parts.drift)), stacklevel=2)

    def outputs_at_means(self, x: Tensor) -> NDArray[Any]:
        """The network's outputs for a batch `x`, with every weight at its posterior mean."""
        return self._outputs_for(self.weights, x)

    def _sample_weights(self, index: int, seed: int) -> list[Tensor]:
        key = RandomStream.WEIGHT_NOISE.key(seed)
        # Only the variational tensors go in, since each argument takes time, and a frozen backbone has hundreds.
        gaussians = [(self.weights[of_mean], self.weights[of_log_scale]) for of_mean, of_log_scale in self._positions]
        drawn = self._compiled_sample(gaussians, tf.constant(key, tf.int64), tf.constant(index, tf.int64))
        weights = list(self.weights)
        for (of_mean, _), tensor in zip(self._positions, drawn, strict=True):
            weights[of_mean] = tensor
        return weights

    def sample(self, index: int, seed: int) -> list[Tensor]:
        with at_means():  # For the pass that measures BatchNorm's statistics.
            return super().sample(index, seed)

    @classmethod
    def from_arrays(cls, model: keras.Model, likelihood: Likelihood, arrays: Arrays) -> Self:
        posterior = cls(model, likelihood)
        posterior._restore_statistics(arrays)
        return posterior

    @functools.cached_property
    def _compiled_sample(self) -> Callable[..., list[Tensor]]:
        def sample(gaussians: Sequence[tuple[Tensor, Tensor]], key: Tensor, index: Tensor) -> list[Tensor]:
            drawn = []
            for stream, (mean, log_scale) in enumerate(gaussians):
                drawn.append(mean + tf.exp(log_scale) * noise.normal(mean.shape, key + stream, index, mean.dtype))
            return drawn

        # Never under XLA, whose noise differs: a draw must be the same with and without a GPU.
        return traced(sample)

    def _outputs(self, weights: Sequence[Tensor], x: Tensor) -> Tensor:
        with at_means():  # A draw stands in the means' place.
            return super()._outputs(weights, x)
