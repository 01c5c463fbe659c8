"""Chains that the `SGLD` optimizer moves, many steps in each compiled call, and such a chain at a given rate."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

import keras
import tensorflow as tf
from numpy.typing import NDArray

from tfp_cpe._backend import devices
from tfp_cpe._backend.tracing import has_dense_layers_only, traced
from tfp_cpe.aliases import Json, Tensor
from tfp_cpe.methods.sgld.optimizer import SGLD, Dials, Snapshot
from tfp_cpe.methods.sgld.schedules import Cyclical
from tfp_cpe.metrics.estimate import Array
from tfp_cpe.training import compiling
from tfp_cpe.training.batches import endless_batches
from tfp_cpe.training.chains.sampler import Sampler
from tfp_cpe.training.method import Target

# The default length of a chain at a given rate.
_MIN_STEPS = 6000
_MIN_EPOCHS = 50
_MIN_THINNING = 50


class RekeyedSGLD(SGLD):
    """`SGLD` whose noise follows a variable, `chain_key`, so that one traced step serves every chain."""

    def build(self, variables: list[keras.Variable]) -> None:
        if not self.built:
            super().build(variables)
            self.chain_key = self.add_variable((), dtype="int64", name="chain_key")

    def _dials(self, index: int, gradient: Tensor, step: Tensor) -> Dials:
        dials = super()._dials(index, gradient, step)
        return dials._replace(key=tf.bitwise.bitwise_xor(self.chain_key.value, dials.key))


@dataclass(frozen=True)
class LangevinState:
    """What a chain holds beside its variables.

    Attributes:
        seed: Fixes its batches and its noise.
        loss_sum: The sum of the tracked loss over its last `summed_steps`. If it is not finite, the chain has diverged.
    """

    seed: int
    loss_sum: float = 0.0
    summed_steps: int = 0


LangevinStateT = TypeVar("LangevinStateT", bound=LangevinState)


class LangevinSampler(Sampler[LangevinStateT]):
    """The steps and the draws of SGLD. A subclass says when to draw.

    Args:
        model, target: As for `Method.fit`.
        optimizer: It is built here.
        batch_size: The examples in each step.
        is_small: Whether a step of this model takes hardly longer than its overheads.
    """

    def __init__(
        self, model: keras.Model, target: Target, optimizer: RekeyedSGLD, batch_size: int, *, is_small: bool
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
        model_variables = [variable for variable in model.variables if variable.dtype != "string"]
        self.variables = [*model_variables, *self._optimizer.variables]
        self._fresh_optimizer = [variable.numpy() for variable in self._optimizer.variables]
        self.block_steps = 500 if is_small else 50
        pays_on_cpu = is_small and has_dense_layers_only(model)
        uses_xla = compiling.uses_xla(model, target, pays_on_cpu=pays_on_cpu, training=True)
        self._compiled_step = traced(self._step, jit_compile=uses_xla)
        self._compiled_loop = traced(self._loop)
        self._batches: Iterator[Any] | None = None
        self._next_batch: tuple[int, int] | None = None  # The seed and the step that `_batches` has come to.

    def move(self, first_step: int, steps: int) -> bool:
        state = self.state
        if self._next_batch != (state.seed, first_step):
            self._batches = iter(self._endless_batches(state.seed, first_step))
        self._next_batch = (state.seed, first_step + steps)
        loss_sum = float(self._compiled_loop(self._batches, tf.constant(steps)))
        self.state = replace(state, loss_sum=state.loss_sum + loss_sum, summed_steps=state.summed_steps + steps)
        return math.isfinite(self.state.loss_sum)

    def draw(self) -> NDArray[Any]:
        return self._snapshot()

    def read_thermometers(self) -> Array:
        return self._sgld.read_thermometers()

    def _reset_optimizer(self, seed: int) -> None:
        for variable, value in zip(self._optimizer.variables, self._fresh_optimizer, strict=True):
            variable.assign(value)
        self._sgld.chain_key.assign(seed)

    def _endless_batches(self, seed: int, first_step: int) -> tf.data.Dataset:
        train = self._target.train
        if self._batch_size == len(train) and train.at_hand is train and self._target.augmented is None:
            # Shuffling the one batch would cost a small model more than its step.
            return tf.data.Dataset.from_tensors(tuple(part for part in train.parts if part is not None)).repeat()
        return endless_batches(self._target, self._batch_size, seed, first_step)

    def _tracked_loss(self, loss: Tensor) -> Tensor:
        """Return what a step adds to the state's `loss_sum`, given the loss of its batch."""
        return loss

    def _loop(self, batches: Iterator[Any], steps: Tensor) -> Tensor:
        """Take some steps, and return the sum of their tracked losses."""

        def body(count: Tensor, total: Tensor) -> tuple[Tensor, Tensor]:
            return count + 1, total + self._compiled_step(*next(batches))

        start = (0, tf.zeros((), tf.float64))
        _, total = tf.while_loop(lambda count, _: count < steps, body, start, parallel_iterations=1)
        return total

    def _step(self, x: Tensor, y: Tensor, *weights: Tensor) -> Tensor:
        likelihood = self._target.likelihood
        variables = self._model.trainable_weights
        with tf.GradientTape() as tape:
            outputs = likelihood.parameters(self._model(x, training=True), likelihood.dtype)
            loss = -tf.reduce_mean(likelihood.log_prob(y, outputs, *weights))
            scaled = self._optimizer.scale_loss(loss)
        gradients = tape.gradient(scaled, variables, unconnected_gradients=tf.UnconnectedGradients.ZERO)
        self._optimizer.apply(gradients, variables)
        return self._tracked_loss(tf.cast(loss, tf.float64))


@dataclass(frozen=True)
class Layout:
    """Cycles of slots, each of `thinning` steps. In a cycle, `idle` slots end in no draw, and then `draws` slots do.

    Attributes:
        surplus: How many draws of the first cycle are left out, so that the rest are as many as were asked for.
    """

    idle: int
    draws: int
    surplus: int
    thinning: int

    @classmethod
    def of(cls, num_draws: int, cycles: int, epochs: int | None, steps_per_epoch: int) -> Self:
        """Lay out a run in which the first quarter of each cycle takes no draws."""
        draws = math.ceil(num_draws / cycles)
        idle = math.ceil(draws / 3)
        slots = cycles * (idle + draws)
        if epochs is None:
            steps = max(_MIN_STEPS, _MIN_EPOCHS * steps_per_epoch)
            thinning = _MIN_THINNING * math.ceil(steps / slots / _MIN_THINNING)
        else:
            thinning = max(round(epochs * steps_per_epoch / slots), 1)
        return cls(idle, draws, cycles * draws - num_draws, thinning)

    def cyclical(self, peak_rate: float) -> Cyclical:
        """Return the schedule that has these cycles, with no noise in the idle slots."""
        slots = self.idle + self.draws
        return Cyclical(peak_rate, slots * self.thinning, self.idle / slots)

    def step_of(self, index: int) -> int:
        """Return the step at which the draw of that index is taken."""
        cycle, within = divmod(index + self.surplus, self.draws)
        return (cycle * (self.idle + self.draws) + self.idle + within + 1) * self.thinning


class GivenRateSampler(LangevinSampler[LangevinState]):
    """SGLD at a rate that the user chose. It tunes nothing, and every weight has the same mass.

    Args:
        model, target, batch_size: As for `LangevinSampler`.
        layout: When to draw.
        rate: A number or a schedule.
        settings: The rest of the config of `SGLD`.
        cyclical: Whether `rate` is the peak of the cycles that `layout` has.
    """

    state_classes = (LangevinState,)

    def __init__(
        self,
        model: keras.Model,
        target: Target,
        batch_size: int,
        layout: Layout,
        rate: float | keras.optimizers.schedules.LearningRateSchedule,
        settings: Json,
        *,
        cyclical: bool,
    ) -> None:
        optimizer = RekeyedSGLD(layout.cyclical(rate) if cyclical else rate, **settings)
        super().__init__(model, target, optimizer, batch_size, is_small=False)
        self._layout = layout
        self._rate = rate

    def start(self, seed: int, caution: float) -> None:
        self._reset_optimizer(seed)
        self.state = LangevinState(seed)

    def tune(self, stage: int) -> int:
        if stage == 0:  # The burn-in ends one slot before the first draw.
            return self._layout.step_of(0) - self._layout.thinning
        return self._layout.thinning

    def approach(self, index: int, spacing: float) -> int:
        if index == 0:
            return self._layout.thinning
        return self._layout.step_of(index) - self._layout.step_of(index - 1)

    def figures(self) -> dict[str, float]:
        if isinstance(self._rate, float):
            return {"learning_rate": self._rate}
        return {}
