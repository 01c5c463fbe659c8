"""A network whose Dropout stays on in prediction."""

import functools
import itertools
import math
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import keras
import tensorflow as tf

from tfp_cpe._backend import noise
from tfp_cpe._backend.keras_internals import all_layers, calls_replaced
from tfp_cpe.aliases import Tensor
from tfp_cpe.likelihoods.base import Likelihood
from tfp_cpe.posteriors.base import Posterior
from tfp_cpe.random_streams import RandomStream

_SPATIAL = keras.layers.SpatialDropout1D, keras.layers.SpatialDropout2D, keras.layers.SpatialDropout3D


def sampled_layers(model: keras.Model) -> list[keras.Layer]:
    """The layers whose noise a draw can fix."""
    kinds = keras.layers.Dropout, keras.layers.GaussianDropout
    return [layer for layer in all_layers(model) if isinstance(layer, kinds) and layer.rate > 0]


class DropoutMasks(Posterior):
    """A draw is the network under one mask for each Dropout layer, which all examples share.

    So a draw is one function, as for any posterior. Each example's predictions are distributed as they would be with
    masks of its own.
    """

    kind = "dropout"
    _fixes_dropout = True

    def __init__(self, model: keras.Model, likelihood: Likelihood) -> None:
        super().__init__(model, likelihood)
        self._rates = {layer: layer.rate for layer in sampled_layers(model)}

    def sample(self, index: int, seed: int) -> list[Tensor]:
        return self.weights

    def _draw(self, index: int, seed: int) -> list[Tensor]:
        """The weights, followed by the key and the count of the masks' noise."""
        noise_state = tf.constant([RandomStream.DROPOUT_MASKS.key(seed), index], tf.int64)
        return [*self.weights, noise_state]

    @property
    def _may_use_xla(self) -> bool:
        return False  # Under XLA the same key would give other masks.

    @property
    def _layers_with_drawn_noise(self) -> Collection[keras.Layer]:
        return self._rates.keys()

    def _outputs(self, weights: Sequence[Tensor], x: Tensor) -> Tensor:
        *weights, noise_state = weights
        streams = itertools.count()
        calls = {}
        for layer, rate in self._rates.items():
            calls[layer] = functools.partial(_masked, layer, rate, noise_state, streams)
        with calls_replaced(calls):
            return super()._outputs(weights, x)


def _masked(
    layer: keras.Layer, rate: float, noise_state: Tensor, streams: Iterator[int], inputs: Tensor, **_: Any
) -> Tensor:
    """A Dropout layer's outputs under the mask that `noise_state` and the next of the `streams` fix."""
    shape = _mask_shape(layer, inputs)
    key = noise_state[0] + next(streams)
    count = noise_state[1]
    if isinstance(layer, keras.layers.GaussianDropout):
        factors = 1 + math.sqrt(rate / (1 - rate)) * noise.normal(shape, key, count, "float32")
        return inputs * tf.cast(factors, inputs.dtype)
    is_kept = noise.uniform(shape, key, count, "float32") >= rate
    return inputs * tf.cast(is_kept, inputs.dtype) / (1 - rate)


def _mask_shape(layer: keras.Layer, inputs: Tensor) -> list[Any]:
    """The shape of a mask that all the examples share."""
    lengths = _noise_shape(layer, inputs.shape.rank)
    shape = [1]
    for axis, length in enumerate(lengths[1:], start=1):
        shape.append(length or tf.shape(inputs)[axis])
    return shape


def _noise_shape(layer: keras.Layer, rank: int) -> list[int | None]:
    """1 for each axis along which the mask is shared, and None for the others."""
    if isinstance(layer, _SPATIAL):
        channel_axis = 1 if getattr(layer, "data_format", None) == "channels_first" else rank - 1
        return [None if axis == channel_axis else 1 for axis in range(rank)]
    given = getattr(layer, "noise_shape", None)
    if not given:
        return [None] * rank
    return [1] * (rank - len(given)) + list(given)
