"""BatchNorm statistics for one draw of the weights.

In training, each draw is normalised by its own batch's statistics. The moving statistics are an average over many
draws, and fit none of them: evaluating with those scores another model than the one that was trained.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfp_cpe._backend.devices import bounded
from tfp_cpe._backend.keras_internals import all_layers
from tfp_cpe._backend.tracing import traced
from tfp_cpe._backend.vectors import scope_with, unflatten
from tfp_cpe.aliases import Tensor
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.metrics.estimate import Array
from tfp_cpe.networks.features import Extractor
from tfp_cpe.networks.frozen_prefix import find_cut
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
        self._examples, self._rows_by_batch = _sample(train)
        self._batches: list[Any] = []
        self._weights_of_features: Sequence[Tensor] = ()
        ends = np.cumsum([variable.shape[0] for variable in self._statistics])
        self._boundaries = ends[:-1]
        self._zeros = tf.zeros(ends[-1], tf.float64)

    def __call__(self, weights: Sequence[Tensor]) -> Array:
        """The statistics as one vector, given a tensor for each of the model's weights."""
        self._prepare_batches(weights)
        held = np.concatenate([np.asarray(weights[position], np.float64) for position in self._positions])
        if self._extract is not None:
            weights = self._extract.for_head(weights)

        # A call sets moving ← kept·moving + (1 − kept)·batch. Two different starts separate the two terms.
        from_zero = [self._compiled_update(weights, self._zeros, x) for x in self._batches]
        start = 1 + 100 * tf.abs(from_zero[0])  # As large as the statistics, lest it be lost in rounding.
        from_start = self._compiled_update(weights, start, self._batches[0])
        kept = (from_start - from_zero[0]) / start
        by_batch = tf.math.divide_no_nan(tf.stack(from_zero), 1 - kept).numpy()

        # A layer that is called as in inference updates nothing, and normalises by the statistics that it holds.
        is_unchanged = 1 - kept.numpy() < _LEAST_UPDATE
        return np.where(is_unchanged, held, self._pooled(by_batch))

    @functools.cached_property
    def _extract(self) -> Extractor | None:
        """Runs the model's frozen prefix, if it has one whose features fit in memory."""
        cut = find_cut(self._model, self._examples, training=True)
        if cut is None:
            return None
        extract = Extractor(cut)
        return extract if extract.has_room_for(self._examples) else None

    @functools.cached_property
    def _compiled_update(self) -> Callable[..., Tensor]:
        return traced(self._update, reduce_retracing=True)

    def _prepare_batches(self, weights: Sequence[Tensor]) -> None:
        """Make the batches of inputs, or of features under these weights, unless they are at hand."""
        extract = self._extract
        if self._batches and (extract is None or extract.has_same_prefix(weights, self._weights_of_features)):
            return
        examples = self._examples
        if extract is not None:
            examples = extract(weights, examples)
            self._weights_of_features = weights
        self._batches = [examples[rows].x for rows in self._rows_by_batch]

    def _pooled(self, by_batch: Array) -> Array:
        """The statistics of all the batches together, from a row for each batch. Means and variances alternate."""
        pooled = np.split(by_batch.mean(axis=0), self._boundaries)
        spreads = np.split(by_batch.var(axis=0), self._boundaries)
        for variance, spread_of_means in zip(pooled[1::2], spreads[::2], strict=True):
            variance += spread_of_means  # Without it, smaller batches would give smaller variances.
        return np.concatenate(pooled)

    def _update(self, weights: Sequence[Tensor], start: Tensor, x: Tensor) -> Tensor:
        """The moving statistics after one call in training on `x`, if they were `start` before it."""
        network = self._model if self._extract is None else self._extract.cut.head
        variables = [*self._model.weights, *self._statistics]
        with scope_with(variables, [*weights, *unflatten(start, self._statistics)]) as scope:
            network(x, training=True)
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


def _sample(train: Examples) -> tuple[Examples, list[NDArray[np.intp]]]:
    """A fixed sample of the examples, and the rows of its batches, which are of nearly equal size."""
    examples = train.at_hand
    rows = RandomStream.BATCH_STATISTICS.generator().permutation(len(examples))[:_MAX_EXAMPLES]
    num_batches = math.ceil(len(rows) / bounded(_BATCH_SIZE))
    if len(rows) < len(examples):
        return examples[rows], np.array_split(np.arange(len(rows)), num_batches)
    return examples, np.array_split(rows, num_batches)  # The same arrays, whose features a fit may know.
