"""One fit on several devices, under `tf.distribute.MirroredStrategy`."""

import keras
import tensorflow as tf

from tfp_cpe.aliases import Tensor
from tfp_cpe.checks import InputError


def check_strategy(model: keras.Model) -> None:
    """Refuse what crashes deep inside Keras, with no word of the cause."""
    strategy = model.distribute_strategy
    if isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy):
        raise InputError("Keras 3 can't fit under MultiWorkerMirroredStrategy. Use MirroredStrategy on one machine.")
    if strategy.num_replicas_in_sync == 1:
        return
    if model.steps_per_execution > 1:
        raise InputError("On several devices, Keras 3 fails with `steps_per_execution` above 1. Leave it at 1.")
    optimizer = getattr(model.optimizer, "inner_optimizer", model.optimizer)  # Loss scaling wraps the real one.
    if getattr(optimizer, "gradient_accumulation_steps", None):
        raise InputError("On several devices, Keras 3 fails with `gradient_accumulation_steps`. Use a larger batch.")


def share_of_mean(losses: Tensor) -> Tensor:
    """This replica's part of the mean loss over the whole batch.

    Keras weighs the replicas' own means equally, which is wrong for a batch that splits unevenly.
    """
    context = tf.distribute.get_replica_context()
    count = tf.cast(tf.size(losses), losses.dtype)
    if context is not None and context.num_replicas_in_sync > 1:
        count = context.all_reduce("sum", count)
    return tf.math.divide_no_nan(tf.reduce_sum(losses), count)
