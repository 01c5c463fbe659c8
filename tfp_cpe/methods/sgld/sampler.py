"""Chains that the `SGLD` optimizer moves, many steps in each compiled call."""

import math
from typing import Any

import keras
import tensorflow as tf
from numpy.typing import NDArray

from tfp_cpe._backend import devices
from tfp_cpe._backend.tracing import has_dense_layers_only, traced
from tfp_cpe.aliases import Tensor
from tfp_cpe.methods.sgld.snapshot import Snapshot
from tfp_cpe.methods.sgld.steered import RekeyedSGLD
from tfp_cpe.training import compiling
from tfp_cpe.training.batches import endless_batches
from tfp_cpe.training.chains.sampler import Sampler
from tfp_cpe.training.method import Target


class LangevinSampler(Sampler):
    """The steps and the draws of SGLD. A subclass says when to draw.

    Args:
        is_small: Whether a step of this model takes hardly longer than its overheads.
    """

    def __init__(
        self,
        model: keras.Model,
        target: Target,
        optimizer: RekeyedSGLD,
        batch_size: int,
        *,
        is_small: bool,
    ) -> None:
        self._model = model
        self._target = target
        self._batch_size = batch_size
        self._sgld = optimizer
        self._optimizer = devices.with_loss_scaling(optimizer, model)
        self._optimizer.build(model.trainable_weights)
        self._snapshot = Snapshot(model, optimizer, target.train, midpoints=optimizer.momentum > 0)
        self.drawn = self._snapshot.variables
        self.thermometers = model.trainable_weights
        self.variables = [*(own for own in model.variables if own.dtype != "string"), *self._optimizer.variables]
        self._fresh_state = [variable.numpy() for variable in self._optimizer.variables]
        self.block_steps = 500 if is_small else 50
        pays_on_cpu = is_small and has_dense_layers_only(model)
        uses_xla = compiling.uses_xla(model, target, pays_on_cpu=pays_on_cpu, training=True)
        self._compiled_step = traced(self._step, jit_compile=uses_xla)
        self._compiled_loop = traced(self._loop)
        self._batches: Any = None
        self._next_batch: tuple[int, int] | None = None

    def start(self, seed: int, caution: float) -> None:
        for variable, value in zip(self._optimizer.variables, self._fresh_state, strict=True):
            variable.assign(value)
        self._sgld.chain_key.assign(seed)
        self.memo = {"seed": seed, "sum": 0.0, "count": 0}

    def move(self, first_step: int, steps: int) -> bool:
        seed = self.memo["seed"]
        if self._next_batch != (seed, first_step):
            self._batches = iter(self._endless_batches(seed, first_step))
        self._next_batch = seed, first_step + steps
        self.memo["sum"] += float(self._compiled_loop(self._batches, tf.constant(steps)))
        self.memo["count"] += steps
        return math.isfinite(self.memo["sum"])

    def draw(self) -> NDArray[Any]:
        return self._snapshot()

    def read_thermometers(self) -> Any:
        return self._sgld.read_thermometers()

    def _endless_batches(self, seed: int, first_step: int) -> tf.data.Dataset:
        train = self._target.train
        if self._batch_size == len(train) and train.at_hand is train and self._target.augmented is None:
            # Shuffling the one batch would cost a small model more than its step.
            return tf.data.Dataset.from_tensors(tuple(part for part in train.parts if part is not None)).repeat()
        return endless_batches(self._target, self._batch_size, seed, first_step)

    def _summand(self, loss: Tensor) -> Tensor:
        """What each step adds to the memo's `sum`."""
        return loss

    def _loop(self, batches: Any, steps: Tensor) -> Tensor:
        def body(count: Tensor, total: Tensor) -> tuple[Tensor, Tensor]:
            return count + 1, total + self._compiled_step(*next(batches))

        start = 0, tf.zeros((), tf.float64)
        return tf.while_loop(lambda count, _: count < steps, body, start, parallel_iterations=1)[1]

    def _step(self, x: Tensor, y: Tensor, *weights: Tensor) -> Tensor:
        likelihood = self._target.likelihood
        variables = self._model.trainable_weights
        with tf.GradientTape() as tape:
            outputs = likelihood.parameters(self._model(x, training=True), likelihood.dtype)
            loss = -tf.reduce_mean(likelihood.log_prob(y, outputs, *weights))
            scaled = self._optimizer.scale_loss(loss)
        gradients = tape.gradient(scaled, variables, unconnected_gradients=tf.UnconnectedGradients.ZERO)
        self._optimizer.apply(gradients, variables)
        return self._summand(tf.cast(loss, tf.float64))
