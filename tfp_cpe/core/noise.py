"""Random numbers that depend on a key and a count alone.

They are the same eagerly, in a graph and on every replica, and they resume exactly. XLA gives other ones.
"""

from typing import Any

import numpy as np
import tensorflow as tf


def key_from(seed: int, *stream: int) -> int:
    """A key for `seed`'s stream of that number, unrelated to the key of any other seed or stream."""
    return int(np.random.SeedSequence(seed, spawn_key=stream).generate_state(1, np.uint64)[0] >> 2)


def normal(shape: Any, key: Any, count: Any, dtype: Any) -> Any:
    """Standard normal noise."""
    return tf.random.stateless_normal(shape, _seed(key, count), dtype=dtype, alg="philox")


def uniform(shape: Any, key: Any, count: Any, dtype: Any) -> Any:
    """Noise from [0, 1)."""
    return tf.random.stateless_uniform(shape, _seed(key, count), dtype=dtype, alg="philox")


def signs(shape: Any, key: Any, count: Any, dtype: Any) -> Any:
    """−1 or 1, with equal probability."""
    return tf.cast(uniform(shape, key, count, "float32") < 0.5, dtype) * 2 - 1


def _seed(key: Any, count: Any) -> Any:
    return tf.stack([tf.convert_to_tensor(key, tf.int64), tf.convert_to_tensor(count, tf.int64)])
