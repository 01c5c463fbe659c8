"""Elementwise arithmetic on large tensors, in one pass over memory."""

import functools
import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfp_cpe._backend.devices import allows_xla

_WORTH_COMPILING = 2**14


def fused(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function of tensors with XLA, where its first argument is large.

    XLA for a whole step would bypass oneDNN's convolutions. Either form is traced once in a process.
    """
    compiled = tf.function(function, jit_compile=True, autograph=False, reduce_retracing=True)
    plain = tf.function(function, autograph=False, reduce_retracing=True)

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        tensors = [tf.convert_to_tensor(argument) for argument in arguments]
        if math.prod(tensors[0].shape) >= _WORTH_COMPILING and allows_xla():
            return compiled(*tensors)
        return plain(*tensors)

    return call
