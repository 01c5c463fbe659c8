"""Training by stock `fit` on an endless stream of batches, in blocks of steps."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from tfp_cpe._backend import noise
from tfp_cpe._backend.keras_internals import all_layers
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.inputs.stream import Stream
from tfp_cpe.networks.copying import inputs_of
from tfp_cpe.random_streams import RandomStream
from tfp_cpe.training.checkpoint import Checkpoint
from tfp_cpe.training.method import Target

BATCH_SIZE = 100
BLOCK_STEPS = 50


def block_length(steps: int, longest: int = BLOCK_STEPS) -> int:
    """The longest block that divides `steps`."""
    return max(length for length in range(1, max(longest, 1) + 1) if steps % length == 0)


def fit_in_blocks(
    model: keras.Model,
    optimizer: keras.optimizers.Optimizer,
    target: Target,
    callbacks: Sequence[keras.callbacks.Callback],
    *,
    batch_size: int,
    block_steps: int,
    num_epochs: int,
    blocks_per_epoch: int = 1,
    seed: int,
    checkpoint: Path | None = None,
    validation: Examples | None = None,
) -> None:
    """Train with one compiled call for each block. A Keras epoch counts blocks here, not passes over the data.

    Args:
        checkpoint: A folder to save the training in as it goes, and to resume it from.
        validation: Is evaluated after each epoch, if a callback monitors that.
    """
    # A second handle on the same layers keeps the optimizer's state out of the saved posterior.
    trainer = keras.Model(inputs_of(model), model.outputs[0])
    # Keras goes by the global policy, which a worker doesn't share.
    if any(layer.compute_dtype == "float16" for layer in all_layers(model)):
        optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
    trainer.compile(optimizer, target.likelihood, steps_per_execution=block_steps, auto_scale_loss=False)
    optimizer.build(trainer.trainable_variables)  # A step that creates variables is traced twice.
    steps, first_epoch = blocks_per_epoch * block_steps, 0
    if checkpoint is not None:
        saver = Checkpoint(checkpoint, trainer, callbacks)
        callbacks, first_epoch = [*callbacks, saver], saver.restore(num_epochs)
    trainer.fit(
        endless_batches(target, batch_size, seed, first_step=first_epoch * steps if first_epoch < num_epochs else 0),
        initial_epoch=first_epoch,
        epochs=num_epochs,
        steps_per_epoch=steps,
        callbacks=list(callbacks),
        **_validating(validation, callbacks, batch_size),
        shuffle=False,
        verbose=0,
    )


def _validating(validation: Examples | None, callbacks: Sequence[Any], batch_size: int) -> dict[str, Any]:
    if validation is None or not any(map(monitors_validation, callbacks)):
        return {}
    parts = tuple(part for part in validation.at_hand.parts if part is not None)
    return {"validation_data": parts, "validation_batch_size": batch_size}


def monitors_validation(callback: keras.callbacks.Callback) -> bool:
    """Whether a callback waits for a log such as `val_loss`."""
    return str(getattr(callback, "monitor", "")).startswith("val_")


def endless_batches(target: Target, batch_size: int, seed: int, first_step: int = 0) -> tf.data.Dataset:
    """Batches of (x, y) and any weights, reshuffled for every pass, in an order that depends on `seed` alone.

    They run on across passes, so all have one shape, and no short batch weighs as much as a full one.
    """
    key, options = RandomStream.BATCH_ORDER.key(seed), tf.data.Options()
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
    return rows.enumerate(first_step).map(take_rows).prefetch(2).with_options(options)
