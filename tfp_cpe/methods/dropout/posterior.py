"""A network whose Dropout stays on in prediction."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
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
        self._rates = [(layer, layer.rate) for layer in sampled_layers(model)]

    def sample(self, index: int, seed: int) -> list[Tensor]:
        return self.weights

    def _draw(self, index: int, seed: int) -> list[Tensor]:
        return [*self.weights, tf.constant([RandomStream.DROPOUT_MASKS.key(seed), index], tf.int64)]

    @property
    def _may_use_xla(self) -> bool:
        """Under XLA the same key would give other masks."""
        return False

    def _outputs(self, weights: Sequence[Tensor], x: Tensor) -> Tensor:
        *weights, state = weights
        streams = itertools.count()
        with calls_replaced({own: functools.partial(_masked, own, rate, state, streams) for own, rate in self._rates}):
            return super()._outputs(weights, x)


def _masked(layer: Any, rate: float, state: Tensor, streams: Iterator[int], inputs: Tensor, **_: Any) -> Tensor:
    lengths = _noise_shape(layer, inputs.shape.rank)
    shape = [1, *(length or tf.shape(inputs)[axis] for axis, length in enumerate(lengths) if axis)]
    source = shape, state[0] + next(streams), state[1], "float32"
    if isinstance(layer, keras.layers.GaussianDropout):
        return inputs * tf.cast(1 + math.sqrt(rate / (1 - rate)) * noise.normal(*source), inputs.dtype)
    return inputs * tf.cast(noise.uniform(*source) >= rate, inputs.dtype) / (1 - rate)


def _noise_shape(layer: Any, rank: int) -> list[int | None]:
    """1 for each axis along which the mask is shared, and None for the others."""
    if isinstance(layer, _SPATIAL):
        channels = 1 if getattr(layer, "data_format", None) == "channels_first" else rank - 1
        return [None if axis == channels else 1 for axis in range(rank)]
    given = list(getattr(layer, "noise_shape", None) or [None] * rank)
    return [1] * (rank - len(given)) + given
