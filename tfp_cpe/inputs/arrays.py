"""From whatever the user passed to an array that a model can take."""

from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray

from tfp_cpe._backend.keras_internals import all_layers
from tfp_cpe.checks import InputError, unmasked

TEXT_LAYERS = keras.layers.TextVectorization, keras.layers.StringLookup


def as_input_array(what: str, values: Any, model: Any) -> NDArray[Any]:
    """Return the `values` as finite numbers, or as text for a model that may take it.

    Args:
        what: What messages call them.
        model: A Keras model, a function that will make one, or None.
    """
    try:
        array = np.asarray(unmasked(f"One of {what}", values))
    except InputError:
        raise
    except (TypeError, ValueError):
        return as_number_array(what, values, model)
    if not _is_text(array) or not _may_take_text(model, array):
        return as_number_array(what, array, model)
    array = array.astype(object)
    others = np.argwhere(~np.vectorize(_is_string)(array))
    if others.size:
        found = array[tuple(others[0])]
        raise InputError(f"Among their text, {what} have {found!r} in example {others[0, 0]}. Replace it by a string.")
    return array


def as_number_array(what: str, values: Any, model: Any) -> NDArray[Any]:
    """Return the `values` as numbers that are finite in the precision that the `model` computes in."""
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
    is_finite = np.isfinite(array)
    if not is_finite.all():
        where = np.unravel_index(is_finite.argmin(), array.shape)
        raise InputError(f"{subject} have {array[where]} in example {where[0]}. Remove or impute such values.")
    if array.dtype == np.float64 and not _has_float64_weights(model):
        _check_fits_float32(subject, array)
    return array


def takes_text(model: Any) -> bool:
    """Return whether `model` is a Keras model with an input of strings."""
    if not isinstance(model, keras.Layer):
        return False
    inputs = getattr(model, "inputs", None)
    if inputs:
        return any(part.dtype == "string" for part in inputs)
    return any(isinstance(layer, (*TEXT_LAYERS, keras.layers.Hashing)) for layer in all_layers(model))


def _has_float64_weights(model: Any) -> bool:
    return any(weight.dtype == "float64" for weight in getattr(model, "weights", ()))


def _check_fits_float32(subject: str, array: NDArray[np.float64]) -> None:
    if max(array.max(), -array.min()) > float(np.finfo(np.float32).max):
        where = np.unravel_index(np.abs(array).argmax(), array.shape)
        raise InputError(
            f"{subject} have {array[where]:.3g} in example {where[0]}, which is too large for the model's float32. "
            "Correct it, or rescale the data."
        )


def _is_text(array: NDArray[Any]) -> bool:
    if array.ndim == 0 or array.size == 0:
        return False
    if array.dtype == object:
        return any(map(_is_string, array.flat))
    return array.dtype.kind in "SUT"


def _is_string(value: object) -> bool:
    return isinstance(value, str | bytes)


def _may_take_text(model: Any, texts: NDArray[Any]) -> bool:
    """Whether the model has an input of strings, or is yet to be made for `texts` that are no numerals."""
    is_to_be_made = callable(model) and not isinstance(model, keras.Layer)
    return takes_text(model) or (is_to_be_made and not _are_numerals(texts))


def _are_numerals(array: NDArray[Any]) -> bool:
    try:
        array.astype(np.float64)
    except (TypeError, ValueError):
        return False
    return True
