"""Weights as one vector, and as a list of tensors."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfp_cpe.aliases import Tensor


def flatten(variables: Sequence[keras.Variable], dtype: str) -> Tensor:
    """The variables' values, end to end."""
    return tf.concat([tf.cast(tf.reshape(variable.value, [-1]), dtype) for variable in variables], axis=0)


def widest_dtype(variables: Sequence[keras.Variable]) -> str:
    """The type in which to store their values."""
    return "float64" if any(variable.dtype == "float64" for variable in variables) else "float32"


def unflatten(vector: Any, variables: Sequence[keras.Variable]) -> list[Tensor]:
    """Undo `flatten`: a tensor in the shape and type of each variable."""
    sizes = [math.prod(variable.shape) for variable in variables]
    tensors = []
    if isinstance(vector, np.ndarray):  # One eager operation for each tensor, in place of three.
        for values, variable in zip(np.split(vector, np.cumsum(sizes)[:-1]), variables, strict=True):
            tensors.append(tf.constant(values.reshape(variable.shape).astype(variable.dtype, copy=False)))
    else:
        for values, variable in zip(tf.split(vector, sizes), variables, strict=True):
            tensors.append(tf.cast(tf.reshape(values, variable.shape), variable.dtype))
    return tensors


def scope_with(variables: Sequence[keras.Variable], values: Sequence[Tensor | None]) -> keras.StatelessScope:
    """A scope in which each variable has its value. None is for one that will not be read."""
    pairs = zip(variables, values, strict=True)
    return keras.StatelessScope([(variable, value) for variable, value in pairs if value is not None])


def are_equal(first: Tensor, second: Tensor) -> bool:
    """Whether two values of one variable are equal. A tensor that was only passed on is known without reading it."""
    if first is second:
        return True
    if any("GPU" in getattr(tensor, "device", "") for tensor in (first, second)):
        return bool(tf.reduce_all(tf.equal(first, second)))
    first_array = np.asarray(first)
    second_array = np.asarray(second)
    return first_array.ctypes.data == second_array.ctypes.data or np.array_equal(first_array, second_array)
