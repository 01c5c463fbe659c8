"""Random numbers that depend on a key and a count alone.

They are the same eagerly, in a graph and on every replica, and they resume exactly. XLA gives other ones.
"""

import math
from typing import Any

import numpy as np
import tensorflow as tf

_FEW = 4096  # For fewer numbers, the count of operations matters more than their cost.


def key_from(seed: int, *stream: int) -> int:
    """A key for `seed`'s stream of that number, unrelated to the key of any other seed or stream."""
    return int(np.random.SeedSequence(seed, spawn_key=stream).generate_state(1, np.uint64)[0] >> 2)


def normal(shape: Any, key: Any, count: Any, dtype: Any) -> Any:
    """Standard normal noise."""
    return tf.random.stateless_normal(shape, _seed(key, count), dtype=dtype, alg="philox")


def normal_array(shape: Any, key: int, count: int) -> Any:
    """`normal` as a float32 array, in one eager operation. NumPy's own streams may change between versions."""
    return tf.raw_ops.StatelessRandomNormal(shape=shape, seed=np.array([key, count], np.int64)).numpy()


def quick_normal(shape: Any, key: Any, count: Any, dtype: Any) -> Any:
    """Standard normal noise for training steps, at under half the cost on a CPU. `shape` must be static.

    It is Box and Muller's transform on 16 bits each for radius and angle, so its tails end at 4.85.
    """
    if (size := math.prod(shape)) < _FEW:
        return normal(shape, key, count, dtype)
    bits = tf.random.stateless_uniform([(size + 1) // 2], _seed(key, count), None, None, tf.int32, alg="philox")
    level = tf.cast(tf.bitwise.bitwise_and(bits, 0xFFFF), tf.float32) + 0.5
    radius = tf.sqrt(-2 * tf.math.log(level * 2**-16))
    angle = tf.cast(tf.bitwise.right_shift(bits, 16), tf.float32) * (2 * math.pi * 2**-16)
    pairs = tf.concat([radius * tf.sin(angle), radius * tf.cos(angle)], axis=0)
    return tf.cast(tf.reshape(pairs[:size], shape), dtype)


def uniform(shape: Any, key: Any, count: Any, dtype: Any) -> Any:
    """Noise from [0, 1)."""
    return tf.random.stateless_uniform(shape, _seed(key, count), dtype=dtype, alg="philox")


def signs(shape: Any, key: Any, count: Any, dtype: Any) -> Any:
    """−1 or 1, with equal probability."""
    return tf.cast(uniform(shape, key, count, "float32") < 0.5, dtype) * 2 - 1


def _seed(key: Any, count: Any) -> Any:
    return tf.stack([tf.convert_to_tensor(key, tf.int64), tf.convert_to_tensor(count, tf.int64)])
