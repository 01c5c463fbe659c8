"""From whatever the user passed to checked `Examples`."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import keras
import numpy as np
import pandas as pd
import psutil
import tensorflow as tf
from numpy.typing import NDArray

from tfp_cpe.checks import InputError, unmasked
from tfp_cpe.inputs.arrays import as_input_array, as_number_array
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.inputs.stream import Stream, finite_batches
from tfp_cpe.metrics.scoring.positions import check_leading, without_trailing_ones


def as_examples(name: str, data: Any, model: Any = None) -> Examples:
    """Check `(x, y)` or `(x, y, weights)`, a batched `tf.data.Dataset` of those, or a function that makes one.

    `model` tells whether a list in `x` holds its several inputs, and which text and numbers it can take.
    """
    if isinstance(data, Examples):
        return data
    if callable(data):
        return _scanned(name, data, as_examples, model)
    x, y, *weights = as_parts(name, data)
    inputs = _as_inputs(name, x, model)
    y = as_number_array(f"the targets of `{name}`", y, model)
    if len(y) != len(inputs):
        raise InputError(f"`{name}` has {len(inputs)} inputs but {len(y)} targets. Give each input one target.")
    if y.dtype == np.float16:  # Their sums and squares would overflow.
        y = y.astype(np.float32)
    if not weights:
        return Examples(inputs.x, y)
    return Examples(inputs.x, y, _as_weights(name, weights[0], y.shape))


def as_parts(name: str, data: Any) -> tuple[Any, ...]:
    """Return inputs, targets, and any weights for each position, unchecked. A Dataset is gathered."""
    if isinstance(data, tf.data.Dataset):
        data = _gather(name, data)
    if not isinstance(data, tuple | list) or len(data) not in (2, 3):
        found = f"{len(data)} parts" if isinstance(data, tuple | list) else f"a {type(data).__name__}"
        raise InputError(
            f"`{name}` must be a pair (x, y), a batched tf.data.Dataset of such pairs, or a function that makes "
            f"one. Received {found}."
        )
    if len(data) == 3 and not _are_by_position(data[2]):
        raise InputError(
            f"`{name}` must be a pair (x, y), without sample weights for whole examples: they would multiply λ for "
            "each. Leave them out, or repeat the examples that should count more."
        )
    return tuple(unmasked(f"A part of `{name}`", part) for part in data)


def as_inputs(name: str, data: Any, model: Any = None) -> Examples:
    """Check and gather inputs alone. Targets are dropped: a Dataset's, or a pair's if the model has one input.

    Weights for each position stay, since the curvature needs them.
    """
    if isinstance(data, Examples):
        return replace(data, y=None)
    if callable(data):
        return _scanned(name, data, _inputs_of_batch, model)
    return _inputs_of_batch(name, _unpacked(name, data, model), model)


def without_targets(name: str, data: Any, model: Any) -> Any:
    """Return the inputs, unchecked. A Dataset is gathered."""
    return _unpacked(name, data, model)[0]


def _unpacked(name: str, data: Any, model: Any) -> tuple[Any, ...]:
    if isinstance(data, tf.data.Dataset):
        return keras.utils.unpack_x_y_sample_weight(_gather(name, data))
    has_targets = isinstance(data, tuple) and len(data) in (2, 3) and _num_inputs(model) == 1
    return data if has_targets else (data,)


def _num_inputs(model: Any) -> int:
    """The number of a Keras model's inputs, or 0 where that is not known."""
    inputs = getattr(model, "inputs", None)
    return len(inputs) if inputs else 0


def _scanned(name: str, make: Any, check: Callable[..., Examples], model: Any) -> Stream:
    stream = Stream.scan(name, make, functools.partial(check, name, model=model))
    # Workers are sent the stream and not the model, and get examples that were checked against it here.
    return replace(stream, check=functools.partial(_like, stream.sample))


def _like(sample: Examples, batch: Any) -> Examples:
    """A batch of a stream, with the parts and the types of its sample."""
    x, y, weights = keras.utils.unpack_x_y_sample_weight(batch)
    return Examples(
        keras.tree.map_structure(lambda known, part: np.asarray(part, known.dtype), sample.x, x),
        None if sample.y is None else np.asarray(y, sample.y.dtype),
        None if sample.weights is None else _as_weights("a batch", weights, np.shape(y)),
    )


def _inputs_of_batch(name: str, batch: Any, model: Any) -> Examples:
    x, y, weights = keras.utils.unpack_x_y_sample_weight(batch)
    kept = _as_weights(name, weights, np.shape(y)) if _are_by_position(weights) else None
    return replace(_as_inputs(name, x, model), weights=kept)


def _as_inputs(name: str, x: Any, model: Any) -> Examples:
    if isinstance(x, list) and _num_inputs(model) > 1:
        x = tuple(x)
    if isinstance(x, pd.DataFrame) and isinstance(getattr(model, "input", None), dict):
        x = {key: x[key] for key in model.input if key in x}
    as_array = functools.partial(as_input_array, f"the inputs of `{name}`", model=model)
    if isinstance(x, dict):
        x = {key: as_array(part) for key, part in x.items()}
    elif isinstance(x, tuple):
        x = tuple(as_array(part) for part in x)
    else:
        x = as_array(x)
    lengths = {len(part) for part in keras.tree.flatten(x)}
    if len(lengths) != 1:
        raise InputError(
            f"The inputs of `{name}` have different lengths, {sorted(lengths)}. Give each part every example."
        )
    return Examples(x)


def _are_by_position(weights: Any) -> bool:
    return len(without_trailing_ones(np.shape(weights))) > 1


def _as_weights(name: str, weights: Any, target_shape: tuple[int, ...]) -> NDArray[Any]:
    array = as_number_array(f"the weights of `{name}`", weights, None).astype(np.float32)
    if (array < 0).any():
        raise InputError(f"The weights of `{name}` must not be negative. Give padding the weight 0.")
    check_leading(array.shape, target_shape, f"The weights of `{name}` have")
    shape = without_trailing_ones(array.shape)
    return np.ascontiguousarray(np.broadcast_to(array.reshape(shape), target_shape[: len(shape)]))


def _gather(name: str, dataset: tf.data.Dataset) -> Any:
    """Read a data set once, so that one that reshuffles still gives all draws the same order."""
    batches = []
    bytes_left = psutil.virtual_memory().available / 3
    for batch in finite_batches(name, dataset):
        batches.append(batch)
        bytes_left -= sum(part.nbytes for part in keras.tree.flatten(batch))
        if bytes_left < 0:
            raise InputError(
                f"`{name}` is endless, or too large for memory. To have it streamed, pass a function that makes it."
            )
    return keras.tree.map_structure(lambda *parts: np.concatenate(parts), *batches)
