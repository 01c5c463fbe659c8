"""`tf.function`, for functions that are made anew for each model."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf


def traced(function: Callable[..., Any], **options: Any) -> Any:
    """TensorFlow would count the traces for all models against one piece of code, and warn. A partial is new."""
    return tf.function(functools.partial(function), autograph=False, **options)
