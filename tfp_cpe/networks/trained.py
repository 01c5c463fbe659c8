"""Which layers of a model have been trained, found from their weights, since a loaded model keeps no other trace."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray
from scipy import stats

from tfp_cpe._backend.keras_internals import all_layers
from tfp_cpe._lazy import random_state_kept
from tfp_cpe.networks.batch_statistics import moving_statistics
from tfp_cpe.networks.copying import as_graph, is_graph, leaf_layers, plain_copy
from tfp_cpe.networks.layer_state import own_weights

_CHANCE = 1e-8  # That a fresh tensor is taken for a trained one, by each of the tests.
_MOST_COMPARED = 100_000
_FAR_BEYOND = 10
_FEWEST_FOR_A_RANGE = 12
_FEWEST_FOR_A_DISTRIBUTION = 50  # The test's asymptotic p-value is too low for fewer.


def trained_layers(model: keras.Model, x: Any = None) -> list[str]:
    """The names of the trainable layers that hold weights which their initializers would not have given.

    Args:
        x: A batch of inputs, which tells their types to a subclassed model.
    """
    if not model.built or not model.trainable_weights:
        return []
    graph = as_graph(model, x)
    trained = _trained_weights(model, graph)
    layers = [layer for layer in leaf_layers(graph) if layer.trainable_weights]
    return [layer.name for layer in layers if any(id(weight) in trained for weight in layer.weights)]


def trained_positions(model: keras.Model) -> set[int]:
    """The positions among a built model's weights of the trainable ones whose innermost layer has been trained."""
    graph = as_graph(model)
    trained = _trained_weights(model, graph)
    for layer in all_layers(graph):
        held = {id(weight) for weight in own_weights(layer)}
        if held & trained:
            trained |= held
    return {position for position, weight in enumerate(graph.weights) if weight.trainable and id(weight) in trained}


def fresh_head(model: keras.Model) -> keras.layers.Dense | None:
    """The last layer with weights, if it is an untrained Dense layer on top of trained or frozen ones."""
    if not model.built or not is_graph(model):
        return None
    layers = [layer for layer in leaf_layers(model) if layer.weights]
    if len(layers) < 2:
        return None
    *body, head = layers
    # Only a bias that is still at its start is sure evidence, since a small kernel can pass for fresh.
    if not isinstance(head, keras.layers.Dense) or not head.trainable or head.bias is None or head.lora_enabled:
        return None
    trained = _trained_weights(model, model)
    if any(id(weight) in trained for weight in head.weights):
        return None
    has_backbone = bool(trained) or any(not layer.trainable for layer in body)
    return head if has_backbone else None


def has_fresh_head(model: keras.Model) -> bool:
    """Whether a model has a `fresh_head`, so that its outputs mean nothing yet."""
    return fresh_head(model) is not None


@random_state_kept()
def _trained_weights(model: keras.Model, graph: keras.Model) -> set[int]:
    """The `id`s of the weights in the model's `graph` that show training."""
    learned = [*graph.trainable_weights, *moving_statistics(graph)]
    optimizer = getattr(model, "optimizer", None)
    if isinstance(optimizer, keras.Optimizer) and int(optimizer.iterations.numpy()) > 0:
        return {id(weight) for weight in learned}
    return _changed_weights(graph, learned)


def _changed_weights(graph: keras.Model, learned: Sequence[keras.Variable]) -> set[int]:
    """The `id`s of those `learned` weights that are unlike their values in two freshly initialised copies."""
    first_copy = plain_copy(graph, fresh=learned)
    second_copy = plain_copy(graph, fresh=learned)
    learned_ids = {id(weight) for weight in learned}
    changed = set()
    for weight, first, second in zip(graph.weights, first_copy.weights, second_copy.weights, strict=True):
        if id(weight) in learned_ids and not _could_be_fresh(_values(weight), _values(first), _values(second)):
            changed.add(id(weight))
    return changed


def _values(weight: keras.Variable) -> NDArray[np.float64]:
    return np.asarray(weight.numpy().ravel()[:_MOST_COMPARED], np.float64)


def _could_be_fresh(given: NDArray[np.float64], first: NDArray[np.float64], second: NDArray[np.float64]) -> bool:
    """Whether the `given` values could be a third draw of the initializer that drew the other two."""
    if np.array_equal(first, second):  # A constant, such as a bias of 0, or an initializer with a seed.
        return bool(np.allclose(given, first, rtol=1e-5, atol=1e-7))
    fresh = np.concatenate([first, second])
    largest = np.abs(fresh).max()
    # Training soon pushes weights past the bounds of a uniform or truncated initializer. By chance, the k largest of
    # all the values are among the given ones with a probability below 3⁻ᵏ.
    if np.count_nonzero(np.abs(given) > largest) > math.log(1 / _CHANCE, 3):
        return False
    if len(fresh) >= _FEWEST_FOR_A_RANGE and np.abs(given).max() > _FAR_BEYOND * largest:
        return False
    if len(given) < _FEWEST_FOR_A_DISTRIBUTION:
        return True
    return bool(stats.ks_2samp(given, fresh, method="asymp").pvalue >= _CHANCE)
