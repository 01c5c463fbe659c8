"""Weights as one vector."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf


def flatten(variables: Sequence[keras.Variable], dtype: str) -> Any:
    """The variables' values, end to end."""
    return tf.concat([tf.cast(tf.reshape(variable.value, [-1]), dtype) for variable in variables], axis=0)


def unflatten(vector: Any, variables: Sequence[keras.Variable]) -> list[Any]:
    """Undo `flatten`: a tensor in the shape and type of each variable."""
    parts = tf.split(vector, [math.prod(variable.shape) for variable in variables])
    return [tf.cast(tf.reshape(part, v.shape), v.dtype) for part, v in zip(parts, variables, strict=True)]
