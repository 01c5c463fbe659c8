"""The stream of training batches for one seed."""

from typing import Any

import tensorflow as tf

from tfp_cpe.core import noise
from tfp_cpe.core.examples import Examples


def endless_batches(examples: Examples, batch_size: int, seed: int) -> tf.data.Dataset:
    """Batches of (x, y), reshuffled for every pass, in an order that depends on `seed` alone.

    They run on across passes, so all have one shape, and no short batch weighs as much as a full one.
    """
    data = tf.nest.map_structure(tf.constant, (examples.x, examples.y))
    key = noise.key_from(seed, 1)

    def shuffled_rows(epoch: Any) -> tf.data.Dataset:
        order = tf.argsort(noise.uniform([len(examples)], key, epoch, "float64"))
        return tf.data.Dataset.from_tensor_slices(order)

    def take_rows(rows: Any) -> Any:
        return tf.nest.map_structure(lambda part: tf.gather(part, rows), data)

    options = tf.data.Options()
    options.autotune.enabled = False  # Its thread keeps `fit` waiting after the last batch.
    rows = tf.data.Dataset.counter().flat_map(shuffled_rows).batch(batch_size, drop_remainder=True)
    return rows.map(take_rows).prefetch(2).with_options(options)
