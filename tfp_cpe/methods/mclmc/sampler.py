"""Chains of microcanonical Langevin dynamics, each started from a fit by Adam."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfp_cpe._backend import noise
from tfp_cpe._backend.tracing import has_dense_layers_only, traced
from tfp_cpe._backend.vectors import widest_dtype
from tfp_cpe.aliases import Tensor
from tfp_cpe.methods.mclmc.dynamics import State, adapted, leapfrog, refreshed, unit
from tfp_cpe.methods.mclmc.start import ADAM_STEPS, EarlyStart
from tfp_cpe.priors.term import weight_scales
from tfp_cpe.random_streams import RandomStream
from tfp_cpe.training import compiling
from tfp_cpe.training.chains.geometry import GeometryProbe
from tfp_cpe.training.chains.sampler import Sampler
from tfp_cpe.training.energy import Energy, Parts, constant_parts
from tfp_cpe.training.method import Target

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


@dataclass(frozen=True)
class MicrocanonicalState:
    """What a chain holds beside its variables.

    Attributes:
        seed, caution: As `Sampler.start` got them.
        stage: The stage of the warm-up, of which the first is Adam's fit.
        steps, rejected, squared_errors: Sums over that stage, or over the sampling.
    """

    seed: int
    caution: float
    stage: int = 0
    steps: int = 0
    rejected: float = 0.0
    squared_errors: float = 0.0


class _Carry(NamedTuple):
    """What the compiled loop carries from step to step.

    Attributes:
        sums: The running sums of `adapted`.
        totals: The sum of the squared energy errors, and the number of rejected steps.
    """

    count: Tensor
    state: State
    step: Tensor
    sums: Tensor
    totals: Tensor


class MicrocanonicalSampler(Sampler[MicrocanonicalState]):
    """Moves in the coordinates θ/scale, with a scale for each tensor.

    Args:
        model, target: As for `Method.fit`.
        energy_error: The variance of a step's energy error, for each weight, that the step is tuned to.
        num_draws: How many draws a chain gives at first.
        steps, is_fixed: The length of the warm-up and the sampling together, or if it is not fixed its limit.
    """

    state_classes = (MicrocanonicalState,)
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
        prior_scales = weight_scales(target.prior, model)
        self._size = len(prior_scales)
        self._weights = _zero_variable(self._size)
        self._velocity = _zero_variable(self._size)
        self._scales = _zero_variable(self._size)
        self._step = _zero_variable()
        self._length = _zero_variable()  # Over which the velocity is forgotten.
        self._sums = _zero_variable(2)
        self.variables = [self._weights, self._velocity, self._scales, self._step, self._length, self._sums]
        self._with_gradient = self._probe.with_gradient
        self._early_start = EarlyStart(self._energy, self._with_gradient, prior_scales)
        uses_xla = compiling.uses_xla(model, target, pays_on_cpu=has_dense_layers_only(model))
        self._compiled_loop = traced(self._loop, jit_compile=uses_xla)

    def aim_at(self, target: Target, *, energy_error: float, num_draws: int, steps: int, is_fixed: bool) -> None:
        """Get ready for another fit under the same prior, and keep what has been compiled."""
        self._energy.aim_at(target)
        self._probe.aim_at(target, len(target.train))
        self._train = target.train
        self._parts = constant_parts(target.train)
        self._energy_error = energy_error
        self._num_draws = num_draws
        self._steps = steps
        self._is_fixed = is_fixed

    def start(self, seed: int, caution: float) -> None:
        self._weights.assign(self._energy.position())
        self.state = MicrocanonicalState(seed, caution)

    def tune(self, stage: int) -> int:
        self.state = MicrocanonicalState(self.state.seed, self.state.caution, stage)
        if stage == 0:
            return ADAM_STEPS
        if stage <= _QUICK_STAGES:
            self._tune_to_geometry(stage)
        self._sums.assign([0, 0])
        memory = float(np.nan_to_num(self._length / self._step, nan=1))
        if stage < self.num_stages:
            return self._stage_steps(memory)
        return self._spacing(memory)

    def move(self, first_step: int, steps: int) -> bool:
        state = self.state
        if state.stage == 0:
            return self._move_to_start()
        numbers = np.array([self._energy_error * state.caution**6, self._decay()], np.float64)
        counts = np.array([RandomStream.TRANSITIONS.key(state.seed), first_step, first_step + steps], np.int64)
        squared_errors, rejected, step = self._compiled_loop(self._parts, numbers, counts).numpy().tolist()
        self.state = replace(
            state,
            steps=state.steps + steps,
            rejected=state.rejected + rejected,
            squared_errors=state.squared_errors + squared_errors,
        )
        return rejected < steps and math.isfinite(step)

    def shorten(self, steps: int) -> None:
        self._steps = steps

    def draw(self) -> NDArray[Any]:
        return self._weights.numpy().astype(widest_dtype(self.drawn))

    def figures(self) -> dict[str, float]:
        state = self.state
        step = float(self._step)
        return {
            "learning_rate": step,
            "duration": state.steps * step / float(self._length) / _FRICTION,
            "energy_error": state.squared_errors / state.steps / self._size,
            "divergent_share": state.rejected / state.steps,
        }

    def _move_to_start(self) -> bool:
        """Fit by Adam, and return whether that found finite weights."""
        weights = self._early_start.find(self._weights.read_value(), self._train, self.state.seed, self.state.caution)
        if weights is not None:
            self._weights.assign(weights)
        return weights is not None

    def _tune_to_geometry(self, stage: int) -> None:
        """Set the scales, the decoherence length and a first step from the curvature, and draw a new velocity."""
        rng = RandomStream.GEOMETRY.generator(self.state.seed, stage)
        geometry = self._probe.measure(self._weights.numpy(), rng)
        self._scales.assign(self._probe.for_each_weight(geometry.scales))
        # A unit velocity gives each coordinate the speed 1/√d.
        self._length.assign(math.sqrt(self._size) / (_FRICTION * geometry.slowest))
        self._step.assign(0.2 * math.sqrt(self._size) / geometry.fastest)
        self._velocity.assign(unit(tf.constant(rng.normal(size=self._size))))

    def _stage_steps(self, memory: float) -> int:
        """Return the length of a stage of the warm-up, given the steps over which the velocity lasts."""
        longest = max(self._steps // (3 * (self.num_stages - 1)), 50)
        if self._is_fixed:
            return longest
        return min(max(round(_STAGE * memory), _SHORTEST_STAGE), longest)

    def _spacing(self, memory: float) -> int:
        """Return the steps for each draw, given the steps over which the velocity lasts."""
        if self._is_fixed:
            return max(round(2 / 3 * self._steps / self._num_draws), 1)
        return math.ceil(max(_DRAW * memory, _SHORTEST_SAMPLING / self._num_draws))

    def _decay(self) -> float:
        """Return the share of its sums that the adaptation keeps at each step. 0 turns the adaptation off."""
        if self.state.stage <= _QUICK_STAGES:
            return _QUICK_DECAY
        if self.state.stage < self.num_stages:
            return _STEADY_DECAY
        return 0.0

    def _loop(self, parts: Parts, numbers: Tensor, counts: Tensor) -> Tensor:
        """Take steps, and return the sum of their squared errors, the number of rejections, and the last step size.

        Scalars travel in vectors, since each one that goes in or out by itself costs as much as a few steps.

        Args:
            parts: The training data.
            numbers: The wanted variance of the energy error for each weight, and the adaptation's decay.
            counts: The key of the noise, the first step, and the step to stop at.
        """
        error_per_weight, decay = tf.unstack(numbers)
        key, first, stop = tf.unstack(counts)
        wanted_square = error_per_weight * self._size
        scales = self._scales.read_value()
        length = self._length.read_value()

        def with_gradient(position: Tensor) -> tuple[Tensor, Tensor]:
            energy, gradient = self._with_gradient(position * scales, parts)
            return energy, gradient * scales

        def take_step(carry: _Carry) -> list[_Carry]:
            proposal, error = leapfrog(carry.state, carry.step, with_gradient)
            # Only a step that has plainly blown up is undone.
            is_sound = tf.abs(error) < 100 + 100 * tf.sqrt(wanted_square)
            state = _accept_or_turn_back(is_sound, proposal, carry.state)
            kick = noise.quick_normal([self._size], key, carry.count, tf.float32, _FEWEST_FROM_TABLES)
            velocity = refreshed(state.velocity, carry.step / length, tf.cast(kick, tf.float64))

            square = tf.where(is_sound, error**2, 0)
            error_ratio = tf.where(is_sound, square / wanted_square, 1e4)
            sums, best_step = adapted(carry.sums, carry.step, error_ratio, decay)
            bounded_step = tf.minimum(tf.minimum(best_step, 2 * carry.step), length)
            step = tf.where(decay > 0, bounded_step, carry.step)
            totals = carry.totals + tf.stack([square, 1 - tf.cast(is_sound, tf.float64)])
            return [_Carry(carry.count + 1, state._replace(velocity=velocity), step, sums, totals)]

        position = self._weights / scales
        state = State(position, self._velocity.read_value(), *with_gradient(position))
        start = _Carry(first, state, self._step.read_value(), self._sums.read_value(), tf.zeros(2, tf.float64))
        (end,) = tf.while_loop(lambda carry: carry.count < stop, take_step, [start])
        self._weights.assign(end.state.position * scales)
        self._velocity.assign(end.state.velocity)
        self._step.assign(end.step)
        self._sums.assign(end.sums)
        return tf.concat([end.totals, [end.step]], 0)


def _accept_or_turn_back(is_accepted: Tensor, proposal: State, before: State) -> State:
    """Return the `proposal`, or else the state `before` it with its velocity reversed."""
    return State(
        position=tf.where(is_accepted, proposal.position, before.position),
        velocity=tf.where(is_accepted, proposal.velocity, -before.velocity),
        energy=tf.where(is_accepted, proposal.energy, before.energy),
        gradient=tf.where(is_accepted, proposal.gradient, before.gradient),
    )


def _zero_variable(*shape: int) -> tf.Variable:
    return tf.Variable(tf.zeros(shape, tf.float64), trainable=False)
