"""BatchNorm statistics for one draw of the weights.

In training, each draw is normalised by its own batch's statistics. The moving statistics are an average over many
draws, and fit none of them: evaluating with those scores another model than the one that was trained.
"""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfp_cpe._backend.devices import bounded
from tfp_cpe._backend.keras_internals import all_layers
from tfp_cpe._backend.tracing import traced
from tfp_cpe._backend.vectors import unflatten
from tfp_cpe.aliases import Tensor
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.random_streams import RandomStream

_MAX_EXAMPLES = 2000
_BATCH_SIZE = 250
_LEAST_UPDATE = 1e-6  # As a share of a moving statistic. Less is rounding.


def moving_statistics(model: keras.Model) -> list[keras.Variable]:
    """The moving means and variances that training updates."""
    norms = [layer for layer in all_layers(model) if isinstance(layer, keras.layers.BatchNormalization)]
    return [variable for layer in norms if layer.trainable for variable in (layer.moving_mean, layer.moving_variance)]


class BatchStatistics:
    """Measures `moving_statistics(model)` anew for given weights, on a fixed sample of the training inputs."""

    def __init__(self, model: keras.Model, train: Examples) -> None:
        self._model = model
        self._statistics = moving_statistics(model)
        position = {id(weight): index for index, weight in enumerate(model.weights)}
        self._positions = [position[id(variable)] for variable in self._statistics]
        train = train.at_hand
        rows = RandomStream.BATCH_STATISTICS.generator().permutation(len(train))[:_MAX_EXAMPLES]
        self._batches = [train[part].x for part in np.array_split(rows, math.ceil(len(rows) / bounded(_BATCH_SIZE)))]
        self._compiled_update = traced(self._update, reduce_retracing=True)
        *self._ends, size = np.cumsum([variable.shape[0] for variable in self._statistics])
        self._zeros = tf.zeros(size, tf.float64)

    def __call__(self, weights: Sequence[Any]) -> Any:
        """The statistics as one vector, given a tensor for each of the model's weights."""
        # A call sets moving ← kept·moving + (1 − kept)·batch. Two different starts separate the two terms.
        from_zero = [self._compiled_update(weights, self._zeros, x) for x in self._batches]
        start = 1 + 100 * tf.abs(from_zero[0])  # As large as the statistics, lest it be lost in rounding.
        kept = (self._compiled_update(weights, start, self._batches[0]) - from_zero[0]) / start
        by_batch = tf.math.divide_no_nan(tf.stack(from_zero), 1 - kept).numpy()
        pooled, spreads = (np.split(own, self._ends) for own in (by_batch.mean(axis=0), by_batch.var(axis=0)))
        for variance, spread_of_means in zip(pooled[1::2], spreads[::2], strict=True):
            variance += spread_of_means  # Without it, smaller batches would give smaller variances.
        # A layer that is called as in inference updates nothing, and normalises by the statistics that it holds.
        held = np.concatenate([np.asarray(weights[position], np.float64) for position in self._positions])
        return np.where(1 - kept.numpy() < _LEAST_UPDATE, held, np.concatenate(pooled))

    def _update(self, weights: Sequence[Any], start: Any, x: Tensor) -> Any:
        state = [*zip(self._model.weights, weights, strict=True)]
        state += zip(self._statistics, unflatten(start, self._statistics), strict=True)
        with keras.StatelessScope(state) as scope:
            self._model(x, training=True)
        return tf.concat([tf.cast(scope.get_current_value(v), tf.float64) for v in self._statistics], axis=0)


class StatisticsRefresher:
    """When called, gives a model the BatchNorm statistics of its present weights, which the moving ones lag behind."""

    def __init__(self, model: keras.Model, train: Examples) -> None:
        self._model = model
        self._statistics = moving_statistics(model)
        self._measure = BatchStatistics(model, train) if self._statistics else None

    def __call__(self) -> None:
        if self._measure is None:
            return
        measured = self._measure([tf.convert_to_tensor(weight) for weight in self._model.weights])
        for variable, value in zip(self._statistics, unflatten(measured, self._statistics), strict=True):
            variable.assign(value)
