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
from tfp_cpe.metrics.estimate import Array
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
        position_by_id = {id(weight): position for position, weight in enumerate(model.weights)}
        self._positions = [position_by_id[id(variable)] for variable in self._statistics]
        self._batches = _sample_batches(train)
        self._compiled_update = traced(self._update, reduce_retracing=True)
        ends = np.cumsum([variable.shape[0] for variable in self._statistics])
        self._boundaries = ends[:-1]
        self._zeros = tf.zeros(ends[-1], tf.float64)

    def __call__(self, weights: Sequence[Tensor]) -> Array:
        """The statistics as one vector, given a tensor for each of the model's weights."""
        # A call sets moving ← kept·moving + (1 − kept)·batch. Two different starts separate the two terms.
        from_zero = [self._compiled_update(weights, self._zeros, x) for x in self._batches]
        start = 1 + 100 * tf.abs(from_zero[0])  # As large as the statistics, lest it be lost in rounding.
        from_start = self._compiled_update(weights, start, self._batches[0])
        kept = (from_start - from_zero[0]) / start
        by_batch = tf.math.divide_no_nan(tf.stack(from_zero), 1 - kept).numpy()

        # A layer that is called as in inference updates nothing, and normalises by the statistics that it holds.
        is_unchanged = 1 - kept.numpy() < _LEAST_UPDATE
        held = np.concatenate([np.asarray(weights[position], np.float64) for position in self._positions])
        return np.where(is_unchanged, held, self._pooled(by_batch))

    def _pooled(self, by_batch: Array) -> Array:
        """The statistics of all the batches together, from a row for each batch. Means and variances alternate."""
        pooled = np.split(by_batch.mean(axis=0), self._boundaries)
        spreads = np.split(by_batch.var(axis=0), self._boundaries)
        for variance, spread_of_means in zip(pooled[1::2], spreads[::2], strict=True):
            variance += spread_of_means  # Without it, smaller batches would give smaller variances.
        return np.concatenate(pooled)

    def _update(self, weights: Sequence[Tensor], start: Tensor, x: Tensor) -> Tensor:
        """The moving statistics after one call in training on `x`, if they were `start` before it."""
        weight_values = zip(self._model.weights, weights, strict=True)
        start_values = zip(self._statistics, unflatten(start, self._statistics), strict=True)
        with keras.StatelessScope([*weight_values, *start_values]) as scope:
            self._model(x, training=True)
        updated = [tf.cast(scope.get_current_value(variable), tf.float64) for variable in self._statistics]
        return tf.concat(updated, axis=0)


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


def _sample_batches(train: Examples) -> list[Any]:
    """The inputs of a fixed sample of the examples, in batches of nearly equal size."""
    examples = train.at_hand
    rows = RandomStream.BATCH_STATISTICS.generator().permutation(len(examples))[:_MAX_EXAMPLES]
    num_batches = math.ceil(len(rows) / bounded(_BATCH_SIZE))
    return [examples[batch_rows].x for batch_rows in np.array_split(rows, num_batches)]
