"""From whatever the user passed to checked `Examples`."""

import functools
from dataclasses import replace
from typing import Any

import keras
import numpy as np
import psutil
import tensorflow as tf
from numpy.typing import NDArray

from tfp_cpe.checks import InputError
from tfp_cpe.core.examples import Examples
from tfp_cpe.core.stream import Stream, finite_batches


def as_examples(name: str, data: Any, model: Any = None) -> Examples:
    """Check a pair `(x, y)`, a batched `tf.data.Dataset` of such pairs, or a function that makes one to stream.

    `model` tells whether a list in `x` holds its several inputs, or examples.
    """
    if isinstance(data, Examples):
        return data
    if callable(data):
        return Stream.scan(name, data, functools.partial(as_examples, name))
    data = as_pair(name, data)
    inputs, y = _as_inputs(name, data[0], model), _as_array(f"The targets of `{name}`", data[1])
    if len(y) != len(inputs):
        raise InputError(f"`{name}` has {len(inputs)} inputs but {len(y)} targets. Give each input one target.")
    return Examples(inputs.x, y)


def as_pair(name: str, data: Any) -> tuple[Any, Any]:
    """Inputs and targets, unchecked. A Dataset is gathered."""
    if isinstance(data, tf.data.Dataset):
        data = _gather(name, data)
    if isinstance(data, tuple | list) and len(data) == 3:
        raise InputError(
            f"`{name}` must be a pair (x, y), without sample weights: they would multiply λ for each example. "
            "Leave them out, or repeat the examples that should count more."
        )
    if not isinstance(data, tuple | list) or len(data) != 2:
        found = f"{len(data)} parts" if isinstance(data, tuple | list) else f"a {type(data).__name__}"
        raise InputError(
            f"`{name}` must be a pair (x, y), a batched tf.data.Dataset of such pairs, or a function that makes "
            f"one. Received {found}."
        )
    return data[0], data[1]


def as_inputs(name: str, data: Any, model: Any = None) -> Examples:
    """Check and gather inputs alone. Targets are dropped: a Dataset's, or a pair's if the model has one input."""
    if isinstance(data, Examples):
        return replace(data, y=None)
    if callable(data):
        return Stream.scan(name, data, functools.partial(_inputs_of_batch, name))
    return _as_inputs(name, without_targets(name, data, model), model)


def without_targets(name: str, data: Any, model: Any) -> Any:
    """Inputs, unchecked. A Dataset is gathered."""
    if isinstance(data, tf.data.Dataset):
        return keras.utils.unpack_x_y_sample_weight(_gather(name, data))[0]
    is_pair = isinstance(data, tuple) and len(data) == 2 and len(getattr(model, "inputs", None) or ()) == 1
    return data[0] if is_pair else data


def _inputs_of_batch(name: str, batch: Any) -> Examples:
    return _as_inputs(name, keras.utils.unpack_x_y_sample_weight(batch)[0], None)


def _as_inputs(name: str, x: Any, model: Any) -> Examples:
    if isinstance(x, list) and len(getattr(model, "inputs", None) or ()) > 1:
        x = tuple(x)
    what = f"The inputs of `{name}`"
    if isinstance(x, dict):
        x = {key: _as_array(what, part) for key, part in x.items()}
    else:
        x = tuple(_as_array(what, part) for part in x) if isinstance(x, tuple) else _as_array(what, x)
    if len(lengths := {len(part) for part in keras.tree.flatten(x)}) != 1:
        raise InputError(f"{what} have different lengths, {sorted(lengths)}. Give each part every example.")
    return Examples(x)


def _as_array(what: str, values: Any) -> NDArray[Any]:
    try:
        array = np.asarray(values)
        if array.dtype.kind not in "biuf":
            array = array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{what} must be a rectangular array of numbers ({error}). Encode text as numbers or pass a "
            "DataFrame, and pass several inputs as a tuple or a dict."
        ) from None
    if array.ndim == 0 or array.size == 0:
        raise InputError(f"{what} must hold at least one example. Received the shape {array.shape}.")
    if not (finite := np.isfinite(array)).all():
        where = np.unravel_index(finite.argmin(), array.shape)
        raise InputError(f"{what} have {array[where]} in example {where[0]}. Remove or impute such values.")
    return array


def _gather(name: str, dataset: tf.data.Dataset) -> Any:
    """Read a data set once, so that one that reshuffles still gives all draws the same order."""
    batches, room = [], psutil.virtual_memory().available / 3
    for batch in finite_batches(name, dataset):
        batches.append(batch)
        room -= sum(part.nbytes for part in keras.tree.flatten(batch))
        if room < 0:
            raise InputError(
                f"`{name}` is endless, or too large for memory. To have it streamed, pass a function that makes it."
            )
    return keras.tree.map_structure(lambda *parts: np.concatenate(parts), *batches)
