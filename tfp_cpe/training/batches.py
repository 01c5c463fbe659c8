"""An endless stream of batches, which is trained on in blocks of steps."""

import tensorflow as tf

from tfp_cpe._backend import devices, noise
from tfp_cpe.aliases import Tensor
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
        arrays = tuple(part for part in examples.parts if part is not None)
        tensors = tf.nest.map_structure(tf.constant, arrays)

    def take_rows(step: Tensor, rows: Tensor) -> tuple[Tensor, ...]:
        x, *targets = tf.nest.map_structure(lambda part: tf.gather(part, rows), tensors)
        if augment is not None:
            x = augment(x, RandomStream.AUGMENTATION.key(seed), step)
        return x, *targets

    threads = None
    # One thread augments about 200 batches a second, which is fewer than a GPU trains on.
    if devices.has_gpu() and getattr(augment, "is_stateless", False):
        threads = _AUGMENTING_THREADS
        options.threading.private_threadpool_size = threads  # A worker's shared pool has one thread.
    rows = _shuffled_rows(len(examples), batch_size, key, first_step)
    return rows.enumerate(first_step).map(take_rows, threads).prefetch(2).with_options(options)


def _shuffled_rows(num_examples: int, batch_size: int, key: int, first_step: int) -> tf.data.Dataset:
    """The row numbers of each batch, from the batch of `first_step` on."""
    first_pass, rows_done = divmod(first_step * batch_size, num_examples)

    def rows_of_pass(number: Tensor) -> Tensor:
        order = tf.argsort(noise.uniform([num_examples], key, number, "float64"))
        start = tf.where(number == first_pass, rows_done, 0)
        return tf.ensure_shape(order[start:], [None])

    return tf.data.Dataset.counter(first_pass).map(rows_of_pass).rebatch(batch_size, drop_remainder=True)
