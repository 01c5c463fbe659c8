"""Training by stock `fit` on an endless stream of batches, in blocks of steps."""

from typing import Any

import keras
import tensorflow as tf

from tfp_cpe.core import noise
from tfp_cpe.core.copying import inputs_of
from tfp_cpe.core.method import Target
from tfp_cpe.core.stream import Stream

BATCH_SIZE = 100
BLOCK_STEPS = 50


def block_length(steps: int, longest: int = BLOCK_STEPS) -> int:
    """The longest block that divides `steps`."""
    return max(length for length in range(1, max(longest, 1) + 1) if steps % length == 0)


def fit_in_blocks(
    model: keras.Model,
    optimizer: keras.optimizers.Optimizer,
    target: Target,
    callbacks: list[keras.callbacks.Callback],
    *,
    batch_size: int,
    block_steps: int,
    num_epochs: int,
    blocks_per_epoch: int = 1,
    seed: int,
) -> None:
    """Train with one compiled call for each block. A Keras epoch counts blocks here, not passes over the data."""
    # A second handle on the same layers keeps the optimizer's state out of the saved posterior.
    trainer = keras.Model(inputs_of(model), model.outputs[0])
    trainer.compile(optimizer, target.likelihood, steps_per_execution=block_steps)
    trainer.optimizer.build(trainer.trainable_variables)  # A step that creates variables is traced twice.
    batches = endless_batches(target, batch_size, seed)
    steps = blocks_per_epoch * block_steps
    trainer.fit(batches, epochs=num_epochs, steps_per_epoch=steps, callbacks=callbacks, shuffle=False, verbose=0)


def endless_batches(target: Target, batch_size: int, seed: int) -> tf.data.Dataset:
    """Batches of (x, y), reshuffled for every pass, in an order that depends on `seed` alone.

    They run on across passes, so all have one shape, and no short batch weighs as much as a full one.
    """
    options = tf.data.Options()
    options.autotune.enabled = False  # Its thread keeps `fit` waiting after the last batch.
    if isinstance(target.train, Stream):
        return target.train.endless(batch_size, noise.key_from(seed, 1)).prefetch(2).with_options(options)
    examples, augment = target.augmented or (target.train, None)
    data = tf.nest.map_structure(tf.constant, (examples.x, examples.y))
    key = noise.key_from(seed, 1)

    def shuffled_rows(epoch: Any) -> tf.data.Dataset:
        order = tf.argsort(noise.uniform([len(examples)], key, epoch, "float64"))
        return tf.data.Dataset.from_tensor_slices(order)

    def take_rows(step: Any, rows: Any) -> Any:
        x, y = tf.nest.map_structure(lambda part: tf.gather(part, rows), data)
        return x if augment is None else augment(x, noise.key_from(seed, 3), step), y

    rows = tf.data.Dataset.counter().flat_map(shuffled_rows).batch(batch_size, drop_remainder=True)
    return rows.enumerate().map(take_rows).prefetch(2).with_options(options)
