"""From whatever the user passed to an array that a model can take."""

from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray

from tfp_cpe._backend.keras_internals import all_layers
from tfp_cpe.checks import InputError, unmasked

TEXT_LAYERS = keras.layers.TextVectorization, keras.layers.StringLookup


def as_input_array(what: str, values: Any, model: Any) -> NDArray[Any]:
    """Finite numbers, or text for a model that may take it.

    Args:
        model: A Keras model, a function that will make one, or None.
    """
    try:
        array = np.asarray(unmasked(f"One of {what}", values))
    except InputError:
        raise
    except (TypeError, ValueError):
        return as_number_array(what, values, model)
    if not _is_text(array) or not (takes_text(model) or (_is_to_be_made(model) and not _are_numerals(array))):
        return as_number_array(what, array, model)
    array = array.astype(object)
    others = np.argwhere(~np.vectorize(lambda value: isinstance(value, str | bytes))(array))
    if others.size:
        found = array[tuple(others[0])]
        raise InputError(f"Among their text, {what} have {found!r} in example {others[0, 0]}. Replace it by a string.")
    return array


def as_number_array(what: str, values: Any, model: Any) -> NDArray[Any]:
    """Numbers that are finite in the precision that the model computes in."""
    subject = what[0].upper() + what[1:]
    unmasked(f"One of {what}", values)
    try:
        array = np.asarray(values)
        if array.dtype.kind == "c":
            raise TypeError("they are complex")
        if array.dtype.kind not in "biuf" or array.dtype.itemsize > 8:
            array = array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{subject} must be a rectangular array of numbers ({error}). Encode text as numbers or pass a "
            "DataFrame, and pass several inputs as a tuple or a dict."
        ) from None
    if array.ndim == 0 or array.size == 0:
        raise InputError(f"{subject} must hold at least one example. Received the shape {array.shape}.")
    finite = np.isfinite(array)
    if not finite.all():
        where = np.unravel_index(finite.argmin(), array.shape)
        raise InputError(f"{subject} have {array[where]} in example {where[0]}. Remove or impute such values.")
    is_single = array.dtype == np.float64 and not any(w.dtype == "float64" for w in getattr(model, "weights", ()))
    if is_single and max(array.max(), -array.min()) > float(np.finfo(np.float32).max):
        where = np.unravel_index(np.abs(array).argmax(), array.shape)
        raise InputError(
            f"{subject} have {array[where]:.3g} in example {where[0]}, which is too large for the model's float32. "
            "Correct it, or rescale the data."
        )
    return array


def _is_text(array: NDArray[Any]) -> bool:
    has_strings = array.dtype == object and any(isinstance(value, str | bytes) for value in array.flat)
    return bool(array.ndim and array.size) and (array.dtype.kind in "SUT" or has_strings)


def takes_text(model: Any) -> bool:
    """Whether `model` is a Keras model with an input of strings."""
    if not isinstance(model, keras.Layer):
        return False
    inputs = getattr(model, "inputs", None)
    if inputs:
        return any(part.dtype == "string" for part in inputs)
    return any(isinstance(layer, (*TEXT_LAYERS, keras.layers.Hashing)) for layer in all_layers(model))


def _is_to_be_made(model: Any) -> bool:
    return callable(model) and not isinstance(model, keras.Layer)


def _are_numerals(array: NDArray[Any]) -> bool:
    try:
        array.astype(np.float64)
    except (TypeError, ValueError):
        return False
    return True
