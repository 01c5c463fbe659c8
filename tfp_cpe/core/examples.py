"""A data set in memory, made from whatever the user passed."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfp_cpe.checks import InputError
from tfp_cpe.core.keras_internals import all_layers


@dataclass(frozen=True)
class Examples:
    """Inputs and targets in a fixed order, so that every draw and every λ sees the same examples.

    Attributes:
        x: An array, or a dict or tuple of arrays for a model with several inputs.
        y: The targets, or None for data that is only to be predicted.
    """

    x: Any
    y: Any = None

    def __len__(self) -> int:
        return len(keras.tree.flatten(self.x)[0])

    def __getitem__(self, rows: slice | NDArray[Any]) -> "Examples":
        x = keras.tree.map_structure(lambda array: array[rows], self.x)
        return Examples(x, None if self.y is None else self.y[rows])

    def batches(self, batch_size: int) -> Iterator["Examples"]:
        return (self[start : start + batch_size] for start in range(0, len(self), batch_size))


def as_examples(name: str, data: Any, model: Any = None) -> Examples:
    """Check and gather a pair `(x, y)`, or a batched `tf.data.Dataset` of such pairs.

    `model` tells whether a list in `x` holds its several inputs, or examples.
    """
    if isinstance(data, Examples):
        return data
    if isinstance(data, tf.data.Dataset):
        data = _gather(name, data)
    if not isinstance(data, tuple | list) or len(data) != 2:
        found = f"{len(data)} parts" if isinstance(data, tuple | list) else f"a {type(data).__name__}"
        raise InputError(
            f"`{name}` must be a pair (x, y), or a batched tf.data.Dataset of such pairs, without sample "
            f"weights. Received {found}."
        )
    inputs, y = _as_inputs(name, data[0], model), _as_array(f"The targets of `{name}`", data[1])
    if len(y) != len(inputs):
        raise InputError(f"`{name}` has {len(inputs)} inputs but {len(y)} targets. Give each input one target.")
    return Examples(inputs.x, y)


def as_inputs(name: str, data: Any, model: Any = None) -> Examples:
    """Check and gather inputs alone. Targets are dropped: a Dataset's, or a pair's if the model has one input."""
    if isinstance(data, Examples):
        return Examples(data.x)
    if isinstance(data, tf.data.Dataset):
        data = keras.utils.unpack_x_y_sample_weight(_gather(name, data))[0]
    elif isinstance(data, tuple) and len(data) == 2 and len(getattr(model, "inputs", None) or ()) == 1:
        data = data[0]
    return _as_inputs(name, data, model)


def outputs_of_first(name: str, model: keras.Model, examples: Examples) -> Any:
    """The model's outputs for the first example, or an error that says why it can't take the data."""
    x = keras.tree.map_structure(tf.convert_to_tensor, examples[:1].x)
    try:
        with keras.StatelessScope():
            outputs = model(x, training=False)
    except (ValueError, tf.errors.InvalidArgumentError) as error:
        shapes = keras.tree.map_structure(lambda array: str(array.shape[1:]), examples.x)
        expected = getattr(model, "input_shape", None)
        raise InputError(
            f"The model can't take the inputs of `{name}`, where one example has the shape {shapes}. "
            + (f"It expects batches of shape {expected}. " if expected else "")
            + "Reshape the data or change the model's input. A tf.data.Dataset must be batched."
            + (" Pass the inputs alone, with no targets." if examples.y is None and type(examples.x) is tuple else "")
        ) from error
    if keras.tree.is_nested(outputs):
        raise InputError("The model must return one tensor, for one likelihood. Concatenate its outputs.")
    return outputs


def check_indices(name: str, model: keras.Model, examples: Examples) -> None:
    """Run a model that looks up embeddings on every example: any one of them can hold a bad index."""
    if not any(isinstance(layer, keras.layers.Embedding) for layer in all_layers(model)):
        return
    try:
        with keras.StatelessScope():
            for batch in examples.batches(1000):
                model(keras.tree.map_structure(tf.convert_to_tensor, batch.x), training=False)
    except tf.errors.InvalidArgumentError as error:
        raise InputError(
            f"The inputs of `{name}` hold an index that an Embedding layer lacks. Raise its `input_dim`."
        ) from error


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
            f"{what} must be a rectangular array of numbers ({error}). Encode text as numbers, and pass several "
            "inputs as a tuple or a dict."
        ) from None
    if array.ndim == 0 or array.size == 0:
        raise InputError(f"{what} must hold at least one example. Received the shape {array.shape}.")
    if not (finite := np.isfinite(array)).all():
        where = np.unravel_index(finite.argmin(), array.shape)
        raise InputError(f"{what} have {array[where]} in example {where[0]}. Remove or impute such values.")
    return array


def _gather(name: str, dataset: tf.data.Dataset) -> Any:
    """Read a data set once, so that one that reshuffles still gives all draws the same order."""
    if dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise InputError(f"`{name}` repeats for ever. Remove its `.repeat()`.")
    if any(spec.shape.rank == 0 for spec in tf.nest.flatten(dataset.element_spec)):
        raise InputError(f"`{name}` yields single examples. Batch it first, as in `{name}.batch(256)`.")
    if not (batches := list(dataset.as_numpy_iterator())):
        raise InputError(f"`{name}` is empty. Check its filters and its `drop_remainder`.")
    return keras.tree.map_structure(lambda *parts: np.concatenate(parts), *batches)
