"""Training by stock `fit`, with one compiled call for each block of steps."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf
from numpy.typing import NDArray

from tfp_cpe._backend import devices
from tfp_cpe._backend.tracing import has_dense_layers_only, traced
from tfp_cpe.aliases import Tensor
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.inputs.stream import Stream
from tfp_cpe.networks.copying import inputs_of
from tfp_cpe.networks.layer_state import has_users_code
from tfp_cpe.training import compiling
from tfp_cpe.training.batches import endless_batches
from tfp_cpe.training.checkpoint import Checkpoint
from tfp_cpe.training.method import Target
from tfp_cpe.training.on_features import Reduced, on_features

_BLOCK_BYTES = 2**22


class Trainer:
    """A model compiled for training. It can train again without a new trace, from whatever weights the model then has.

    A later target may have other rows, and another value of the likelihood's free parameter. A frozen prefix of the
    model is left out of the steps, where `on_features` allows it.

    Args:
        is_long: Whether to spend the seconds in which XLA makes a small network's step twice as fast.
    """

    def __init__(
        self,
        model: keras.Model,
        optimizer: keras.optimizers.Optimizer,
        target: Target,
        batch_size: int,
        block_steps: int,
        is_long: bool = False,
    ) -> None:
        self._batch_size = batch_size
        self._block_steps = block_steps
        self._is_long = is_long
        self._whole = model
        self._optimizer = devices.with_loss_scaling(optimizer, model)
        self._likelihood = target.likelihood._with_variable_parameter()
        self._compile(on_features(model, target))
        self._optimizer.build(self._model.trainable_variables)  # A step that creates variables is traced twice.
        self._first_state = [tf.identity(variable.value) for variable in self._optimizer.variables]

    def _compile(self, reduced: Reduced) -> None:
        network = reduced.network
        target = reduced.target
        self._place = reduced.place
        self._takes_blocks = _fits_in_a_block(target, self._batch_size * self._block_steps)
        model_class = BlockModel if self._takes_blocks else keras.Model
        # A second handle on the same layers keeps the optimizer's state out of the saved posterior.
        if reduced.place:
            features = keras.tree.map_structure(_input_like, target.train.x)
            self._model = model_class(features, network(features))
        else:
            self._model = model_class(inputs_of(network), network.outputs[0])
        is_ours = not has_users_code(target.prior) and not has_users_code(target.likelihood)
        pays_on_cpu = self._takes_blocks and self._is_long and is_ours and has_dense_layers_only(network)
        self._model.compile(
            self._optimizer,
            self._likelihood,
            steps_per_execution=self._block_steps,
            jit_compile=compiling.uses_xla(network, target, pays_on_cpu=pays_on_cpu, training=True),
            auto_scale_loss=False,
        )

    def fit(
        self,
        target: Target,
        callbacks: Sequence[keras.callbacks.Callback],
        *,
        num_epochs: int,
        blocks_per_epoch: int = 1,
        seed: int,
        checkpoint: Path | None = None,
        validation: Examples | None = None,
    ) -> None:
        """Train on `target` with a fresh optimizer state. A Keras epoch counts blocks here, not passes over the data.

        Args:
            seed: Fixes the order of the batches.
            checkpoint: A folder to save the training in as it goes, and to resume it from.
            validation: Is evaluated after each epoch, if a callback monitors that.
        """
        reduced = on_features(self._whole, target, _if_monitored(validation, callbacks))
        if reduced.place != self._place:
            self._compile(reduced)
        self._reset_optimizer()
        self._likelihood._take_parameter(target.likelihood)
        steps_per_epoch = blocks_per_epoch * self._block_steps
        first_epoch = 0
        if checkpoint is not None:
            saver = Checkpoint(checkpoint, self._model, callbacks)
            callbacks = [*callbacks, saver]
            first_epoch = saver.restore(num_epochs)
        first_step = first_epoch * steps_per_epoch if first_epoch < num_epochs else 0
        self._model.fit(
            self._batches(reduced.target, seed, first_step),
            initial_epoch=first_epoch,
            epochs=num_epochs,
            steps_per_epoch=steps_per_epoch,
            callbacks=list(callbacks),
            validation_data=_validation_data(reduced.validation),
            validation_batch_size=self._batch_size,
            shuffle=False,
            verbose=0,
        )

    def _reset_optimizer(self) -> None:
        for variable, value in zip(self._model.optimizer.variables, self._first_state, strict=True):
            variable.assign(value)

    def _batches(self, target: Target, seed: int, first_step: int) -> tf.data.Dataset:
        """The batches from `first_step` on. A `BlockModel` gets those of a whole block as one."""
        steps_at_once = self._block_steps if self._takes_blocks else 1
        return endless_batches(target, self._batch_size * steps_at_once, seed, first_step // steps_at_once)


class BlockModel(keras.Model):
    """Takes a whole block's rows at once, and loops over them with the stock `train_step`.

    For a small network, fetching each batch by itself takes as long as its step.
    """

    def make_train_function(self, force: bool = False) -> Callable[..., Any]:
        if self.train_function is None or force:  # type: ignore[has-type]
            block = traced(self._train_block, reduce_retracing=True, jit_compile=self.jit_compile)
            self.train_function = lambda batches: block(next(batches))
        return self.train_function

    def _train_block(self, rows: Any) -> Any:
        count = self.steps_per_execution
        batches = tf.nest.map_structure(lambda part: tf.reshape(part, (count, -1, *part.shape[1:])), rows)

        def step(index: Tensor) -> list[Tensor]:
            self.train_step(tf.nest.map_structure(lambda part: part[index], batches))
            return [index + 1]

        tf.while_loop(lambda index: index < count, step, [0], parallel_iterations=1)
        return self.get_metrics_result()


def monitors_validation(callback: keras.callbacks.Callback) -> bool:
    """Whether a callback waits for a log such as `val_loss`."""
    return str(getattr(callback, "monitor", "")).startswith("val_")


def _fits_in_a_block(target: Target, rows: int) -> bool:
    """Whether to fetch that many rows at once."""
    # Augmentation and streams work batch by batch, and on a GPU Keras compiles each step with XLA.
    if target.augmented or isinstance(target.train, Stream) or devices.has_gpu():
        return False
    arrays = [part for part in keras.tree.flatten(target.train.parts) if part is not None]
    bytes_per_row = sum(array[:1].nbytes for array in arrays)
    return rows * bytes_per_row <= _BLOCK_BYTES


def _input_like(features: NDArray[Any]) -> keras.KerasTensor:
    return keras.Input(features.shape[1:], dtype=features.dtype.name)


def _if_monitored(validation: Examples | None, callbacks: Sequence[keras.callbacks.Callback]) -> Examples | None:
    """The validation data that is in memory, or None if no callback would read its results."""
    if validation is None or not any(map(monitors_validation, callbacks)):
        return None
    return validation.at_hand


def _validation_data(validation: Examples | None) -> tuple[Any, ...] | None:
    """The validation data as Keras takes it."""
    if validation is None:
        return None
    return tuple(part for part in validation.parts if part is not None)
