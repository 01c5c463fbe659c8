"""Weights as one vector."""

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
