"""Chains of microcanonical Langevin dynamics, each started from a fit by Adam."""

import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfp_cpe._backend import noise
from tfp_cpe._backend.tracing import has_dense_layers_only, traced
from tfp_cpe._backend.vectors import widest_dtype
from tfp_cpe.aliases import Tensor
from tfp_cpe.methods.mclmc.dynamics import State, adapted, leapfrog, refreshed, unit
from tfp_cpe.priors.term import weight_scales
from tfp_cpe.random_streams import RandomStream
from tfp_cpe.training import compiling
from tfp_cpe.training.chains.geometry import GeometryProbe
from tfp_cpe.training.chains.sampler import Sampler
from tfp_cpe.training.energy import Energy
from tfp_cpe.training.method import Target

# The rate is in units of the prior's scale.
_ADAM_STEPS = 500
_ADAM_RATE = 0.03
# The stages with new masses and a quick adaptation of the step, and then one with a steady adaptation.
_QUICK_STAGES = 2
_QUICK_DECAY = 0.98
_STEADY_DECAY = 0.999
_FEWEST_FROM_TABLES = 128  # Under XLA the generator costs as much for each weight as 500 examples do.
_FRICTION = 2.0  # Over the slowest frequency.
# Lengths, in units of the velocity's memory and at the least in steps.
_STAGE = 10
_SHORTEST_STAGE = 1000
_DRAW = 3
_SHORTEST_SAMPLING = 4000


class MicrocanonicalSampler(Sampler):
    """Moves in the coordinates θ/scale, with a scale for each tensor.

    Args:
        energy_error: The variance of a step's energy error, for each weight, that the step is tuned to.
        steps: The length of the warm-up and the sampling together, if `is_fixed`, and otherwise its limit.
    """

    num_stages = 2 + _QUICK_STAGES
    block_steps = 500
    can_refine = True

    def __init__(
        self, model: keras.Model, target: Target, *, energy_error: float, num_draws: int, steps: int, is_fixed: bool
    ) -> None:
        self._energy = Energy(model, target, training=False)
        self.drawn = model.trainable_weights
        self._probe = GeometryProbe(self._energy, target, len(target.train))
        self.aim_at(target, energy_error=energy_error, num_draws=num_draws, steps=steps, is_fixed=is_fixed)
        self._prior_scales = weight_scales(target.prior, model)
        self._size = size = len(self._prior_scales)

        def variable(*shape: int) -> tf.Variable:
            return tf.Variable(tf.zeros(shape, tf.float64), trainable=False)

        self._weights = variable(size)
        self._velocity = variable(size)
        self._scales = variable(size)
        self._step = variable()
        self._length = variable()
        self._sums = variable(2)
        self.variables = [self._weights, self._velocity, self._scales, self._step, self._length, self._sums]
        self._with_gradient = traced(self._energy.with_gradient)
        self._compiled_descent = traced(self._descend)
        uses_xla = compiling.uses_xla(model, target, pays_on_cpu=has_dense_layers_only(model))
        self._compiled_loop = traced(self._loop, jit_compile=uses_xla)

    def aim_at(self, target: Target, *, energy_error: float, num_draws: int, steps: int, is_fixed: bool) -> None:
        """Get ready for another fit under the same prior, and keep what has been compiled."""
        self._energy.aim_at(target)
        self._probe.aim_at(target, len(target.train))
        self._parts = tf.nest.map_structure(lambda own: None if own is None else tf.constant(own), target.train.parts)
        self._energy_error = energy_error
        self._num_draws = num_draws
        self._steps = steps
        self._is_fixed = is_fixed

    def start(self, seed: int, caution: float) -> None:
        self._weights.assign(self._energy.position())
        self.memo = {"seed": seed, "caution": caution}

    def tune(self, stage: int) -> int:
        memo = self.memo
        memo |= {"stage": stage, "squared_errors": 0.0, "rejected": 0.0, "steps": 0}
        if stage == 0:
            return _ADAM_STEPS
        if stage <= _QUICK_STAGES:
            rng = RandomStream.GEOMETRY.generator(memo["seed"], stage)
            geometry = self._probe.measure(self._weights.numpy(), rng)
            self._scales.assign(self._probe.for_each_weight(geometry.scales))
            # A unit velocity gives each coordinate the speed 1/√d.
            self._length.assign(math.sqrt(self._size) / (_FRICTION * geometry.slowest))
            self._step.assign(0.2 * math.sqrt(self._size) / geometry.fastest)
            self._velocity.assign(unit(tf.constant(rng.normal(size=self._size))))
        self._sums.assign([0, 0])
        memory = float(np.nan_to_num(self._length / self._step, nan=1))
        if stage < self.num_stages:
            longest = max(self._steps // (3 * (self.num_stages - 1)), 50)
            return longest if self._is_fixed else min(max(round(_STAGE * memory), _SHORTEST_STAGE), longest)
        if self._is_fixed:
            return max(round(2 / 3 * self._steps / self._num_draws), 1)
        return math.ceil(max(_DRAW * memory, _SHORTEST_SAMPLING / self._num_draws))

    def move(self, first_step: int, steps: int) -> bool:
        memo = self.memo
        if memo["stage"] == 0:
            rate = tf.constant(memo["caution"] * _ADAM_RATE, tf.float64)
            return math.isfinite(self._compiled_descent(self._parts, rate))
        is_tuning = memo["stage"] < self.num_stages
        decay = (_QUICK_DECAY if memo["stage"] <= _QUICK_STAGES else _STEADY_DECAY) * is_tuning
        numbers = np.array([self._energy_error * memo["caution"] ** 6, decay], np.float64)
        counts = np.array([RandomStream.TRANSITIONS.key(memo["seed"]), first_step, first_step + steps], np.int64)
        squares, rejected, step = self._compiled_loop(self._parts, numbers, counts).numpy().tolist()
        for name, value in (("squared_errors", squares), ("rejected", rejected), ("steps", steps)):
            memo[name] += value
        return rejected < steps and math.isfinite(step)

    def draw(self) -> NDArray[Any]:
        return self._weights.numpy().astype(widest_dtype(self.drawn))

    def figures(self) -> dict[str, float]:
        steps = self.memo["steps"]
        step = float(self._step)
        return {
            "learning_rate": step,
            "duration": steps * step / float(self._length) / _FRICTION,
            "energy_error": self.memo["squared_errors"] / steps / self._size,
            "divergent_share": self.memo["rejected"] / steps,
        }

    def _descend(self, parts: Any, peak_rate: Tensor) -> Tensor:
        """Fit by Adam, at a rate that falls to 0, and return the energy there."""

        def step(count: Tensor, weights: Tensor, mean: Tensor, square: Tensor) -> Any:
            gradient = self._with_gradient(weights, parts)[1]
            count = count + 1
            mean = 0.9 * mean + 0.1 * gradient
            square = 0.99 * square + 0.01 * gradient**2
            direction = tf.math.divide_no_nan(mean / (1 - 0.9**count), tf.sqrt(square / (1 - 0.99**count)))
            return count, weights - peak_rate * (1 - count / _ADAM_STEPS) * widths * direction, mean, square

        widths = np.minimum(self._prior_scales, 1)
        zeros = tf.zeros(self._size, tf.float64)
        start = tf.zeros((), tf.float64), self._weights.read_value(), zeros, zeros
        weights = tf.while_loop(lambda count, *_: count < _ADAM_STEPS, step, start)[1]
        self._weights.assign(weights)
        return self._with_gradient(weights, parts)[0]

    def _loop(self, parts: Any, numbers: Tensor, counts: Tensor) -> Tensor:
        """Take steps, and adapt their size unless `decay` is 0.

        Return the sum of the squared errors, the rejections and the step. Scalars travel in vectors, since each one
        that goes in or out by itself costs as much as a few steps.
        """
        target, decay = tf.unstack(numbers)
        key, first, stop = tf.unstack(counts)
        scales = self._scales.read_value()
        length = self._length.read_value()

        def with_gradient(position: Tensor) -> tuple[Tensor, Tensor]:
            energy, gradient = self._with_gradient(position * scales, parts)
            return energy, gradient * scales

        def body(count: Tensor, state: State, step: Tensor, sums: Tensor, totals: Tensor) -> Any:
            proposal, error = leapfrog(state, step, with_gradient)
            # Only a step that has plainly blown up is undone, by turning back.
            is_sound = tf.abs(error) < 100 + 100 * tf.sqrt(target * self._size)
            undone = state._replace(velocity=-state.velocity)
            state = State(*(tf.where(is_sound, new, old) for new, old in zip(proposal, undone, strict=True)))
            kick = tf.cast(noise.quick_normal([self._size], key, count, tf.float32, _FEWEST_FROM_TABLES), tf.float64)
            state = state._replace(velocity=refreshed(state.velocity, step / length, kick))
            square = tf.where(is_sound, error**2, 0)
            sums, tuned = adapted(sums, step, tf.where(is_sound, square / (target * self._size), 1e4), decay)
            step = tf.where(decay > 0, tf.minimum(tf.minimum(tuned, 2 * step), length), step)
            return count + 1, state, step, sums, totals + tf.stack([square, 1 - tf.cast(is_sound, tf.float64)])

        position = self._weights / scales
        state = State(position, self._velocity.read_value(), *with_gradient(position))
        start = first, state, self._step.read_value(), self._sums.read_value(), tf.zeros(2, tf.float64)
        _, state, step, sums, totals = tf.while_loop(lambda count, *_: count < stop, body, start)
        self._weights.assign(state.position * scales)
        self._velocity.assign(state.velocity)
        self._step.assign(step)
        self._sums.assign(sums)
        return tf.concat([totals, [step]], 0)
