"""An endless stream of batches, which is trained on in blocks of steps."""

from typing import Any

import tensorflow as tf

from tfp_cpe._backend import devices, noise
from tfp_cpe.inputs.stream import Stream
from tfp_cpe.random_streams import RandomStream
from tfp_cpe.training.method import Target

BATCH_SIZE = 100
BLOCK_STEPS = 50
_AUGMENTING_THREADS = 8


def block_length(steps: int, longest: int = BLOCK_STEPS) -> int:
    """The longest block that divides `steps`."""
    return max(length for length in range(1, max(longest, 1) + 1) if steps % length == 0)


def endless_batches(target: Target, batch_size: int, seed: int, first_step: int = 0) -> tf.data.Dataset:
    """Batches of (x, y) and any weights, reshuffled for every pass, in an order that depends on `seed` alone.

    They run on across passes, so all have one shape, and no short batch weighs as much as a full one.
    """
    key = RandomStream.BATCH_ORDER.key(seed)
    options = tf.data.Options()
    options.autotune.enabled = False  # Its thread keeps `fit` waiting after the last batch.
    if isinstance(target.train, Stream):
        return target.train.endless(batch_size, key).skip(first_step).prefetch(2).with_options(options)
    examples, augment = target.augmented or (target.train, None)
    with tf.device("CPU"):  # Where the pipeline runs.
        data = tuple(tf.nest.map_structure(tf.constant, [part for part in examples.parts if part is not None]))

    def shuffled_rows(epoch: Any) -> Any:
        order = tf.argsort(noise.uniform([len(examples)], key, epoch, "float64"))
        return tf.ensure_shape(order[tf.where(epoch == passes, offset, 0) :], [None])

    def take_rows(step: Any, rows: Any) -> Any:
        x, *targets = tf.nest.map_structure(lambda part: tf.gather(part, rows), data)
        return x if augment is None else augment(x, RandomStream.AUGMENTATION.key(seed), step), *targets

    passes, offset = divmod(first_step * batch_size, len(examples))
    rows = tf.data.Dataset.counter(passes).map(shuffled_rows).rebatch(batch_size, drop_remainder=True)
    # One thread augments about 200 batches a second, which is fewer than a GPU trains on.
    threads = _AUGMENTING_THREADS if devices.has_gpu() and getattr(augment, "is_stateless", False) else None
    if threads:
        options.threading.private_threadpool_size = threads  # A worker's shared pool has one thread.
    return rows.enumerate(first_step).map(take_rows, threads).prefetch(2).with_options(options)
