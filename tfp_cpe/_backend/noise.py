"""Random numbers that depend on a key and a count alone.

They are the same eagerly, in a graph and on every replica, and they resume exactly. XLA gives other ones.
The raw operations give the stream of `tf.random.stateless_*` with Philox, and trace many times faster.
"""

import functools
import math
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_cpe._backend.devices import has_gpu
from tfp_cpe.aliases import Tensor
from tfp_cpe.random_streams import RandomStream

_FEW = 4096  # For fewer numbers, the count of operations matters more than their cost.
_WINDOW = 2**20
_PHILOX = tf.random.Algorithm.PHILOX.value


def normal(shape: Any, key: Tensor, count: Tensor, dtype: tf.DType) -> Tensor:
    """Standard normal noise."""
    state = _philox_state(key, count)
    shape = tf.convert_to_tensor(shape, tf.int32)
    return tf.raw_ops.StatelessRandomNormalV2(
        shape=shape, key=state.key, counter=state.counter, alg=_PHILOX, dtype=dtype
    )


def normal_array(shape: Any, key: int, count: int) -> Any:
    """`normal` as a float32 array, in one eager operation. NumPy's own streams may change between versions."""
    return tf.raw_ops.StatelessRandomNormal(shape=shape, seed=np.array([key, count], np.int64)).numpy()


def quick_normal(shape: Any, key: Tensor, count: Tensor, dtype: tf.DType, fewest: int = _FEW) -> Tensor:
    """Standard normal noise for training steps, at a twentieth of the cost on a CPU, and in few kernels on a GPU.

    On a CPU it is a random window on a table of normal numbers (as in Salimans et al., 2017), times another on a table
    of signs. The 2^36 pairs of windows leave errors below 1e-5 in means and covariances, and 1e-3 in variances.

    Args:
        fewest: Smaller shapes get the generator's own numbers.
    """
    if has_gpu():
        return _unscrambled_normal(shape, key, count, dtype)
    sizes = tf.get_static_value(shape) if tf.is_tensor(shape) else shape
    if sizes is None:
        return normal(shape, key, count, dtype)
    size = int(math.prod(sizes))
    if size < fewest:
        return normal(shape, key, count, dtype)

    lengths = [min(size - start, _WINDOW) for start in range(0, size, _WINDOW)]
    starts = tf.cast(uniform([len(lengths), 2], key, count, "float32") * _WINDOW, tf.int32)
    normal_table, sign_table = _tables()
    windows = []
    for index, length in enumerate(lengths):
        values = _window(normal_table, starts[index, :1], length)
        # A slice that starts at a multiple of 16 is not copied.
        flips = _window(sign_table, starts[index, 1:] // 16 * 16, length)
        windows.append(values * flips)
    return tf.cast(tf.reshape(tf.concat(windows, axis=0), sizes), dtype)


def uniform(shape: Any, key: Tensor, count: Tensor, dtype: tf.DType) -> Tensor:
    """Noise from [0, 1)."""
    state = _philox_state(key, count)
    shape = tf.convert_to_tensor(shape, tf.int32)
    return tf.raw_ops.StatelessRandomUniformV2(
        shape=shape, key=state.key, counter=state.counter, alg=_PHILOX, dtype=dtype
    )


def signs(shape: Any, key: Tensor, count: Tensor, dtype: tf.DType) -> Tensor:
    """−1 or 1, with equal probability."""
    return tf.cast(uniform(shape, key, count, "float32") < 0.5, dtype) * 2 - 1


def _unscrambled_normal(shape: Any, key: Tensor, count: Tensor, dtype: tf.DType) -> Tensor:
    """Philox with `key` as its key, and `count` as the upper half of its counter.

    Any two keys give independent streams (Salmon et al., 2011). Scrambling them first takes six kernels for a tensor.
    """
    philox_key = tf.cast(tf.reshape(key, [1]), tf.uint64)
    counter = tf.cast(tf.cast(count, tf.int64) * tf.constant([0, 1], tf.int64), tf.uint64)
    shape = tf.convert_to_tensor(shape, tf.int32)
    return tf.raw_ops.StatelessRandomNormalV2(shape=shape, key=philox_key, counter=counter, alg=_PHILOX, dtype=dtype)


def _window(table: Tensor, start: Tensor, length: int) -> Tensor:
    if tf.__internal__.get_enclosing_xla_context():  # For a slice, XLA would copy the whole table at every step.
        return tf.gather(table, start + tf.range(length))
    return tf.slice(table, start, [length])


def _philox_state(key: Tensor, count: Tensor) -> Any:
    """Philox's `key` and `counter`, as `tf.random.stateless_*` derives them from the seed [key, count]."""
    seed = tf.stack([tf.convert_to_tensor(key, tf.int64), tf.convert_to_tensor(count, tf.int64)])
    return tf.raw_ops.StatelessRandomGetKeyCounter(seed=seed)


@functools.cache
def _tables() -> tuple[Tensor, Tensor]:
    """The fixed tables of normal numbers and of signs that `quick_normal` takes its windows from."""
    with tf.init_scope():
        key = RandomStream.NOISE_TABLES.key()
        return normal([2 * _WINDOW], key, 0, "float32"), signs([2 * _WINDOW], key, 1, "float32")
