"""SGLD that finds its own masses, step and friction.

In the coordinates θ/scale it is Langevin dynamics of unit mass, whose friction damps the slowest direction critically.
The batches' errors heat it. In slow directions they cancel over a reshuffled pass, which the velocity outlasts. In fast
ones they don't, and a gradient that looks ahead draws the heat off. What is left is measured, and limits the step.

A chain samples for the same duration at every λ, so a colder one takes more steps. With equal steps it would be less
well mixed, which fakes a warm slope.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfp_cpe._backend.keras_internals import variable_index
from tfp_cpe.aliases import Json, Tensor
from tfp_cpe.methods.sgld.optimizer import Dials
from tfp_cpe.methods.sgld.sampler import LangevinSampler, LangevinState, RekeyedSGLD
from tfp_cpe.metrics.estimate import Array
from tfp_cpe.random_streams import RandomStream
from tfp_cpe.training.chains.geometry import Geometry, GeometryProbe
from tfp_cpe.training.energy import Energy
from tfp_cpe.training.method import Target

# The descent to a mode: its stages' steps, short while the curvature changes fast, and its momentum.
_DESCENT = (25, 50, 100, 200)
_DESCENT_MEMORY = 10
_DESCENT_STEP = 0.45
# Then windows of stages with noise. The step is tuned after each window, and the masses only at first.
_WINDOWS = 5
_STAGES_PER_WINDOW = 5
_WINDOWS_WITH_NEW_MASSES = 2
_FRICTION = 2.0  # Over the slowest frequency.
# On a Gaussian, this much lookahead cools no direction by more than a quarter, and most by far less.
_LOOKAHEAD = 0.3
# The heat's tolerated effect on the loss: in nats per example, and as a share of what the posterior's spread adds.
_TOLERATED_NATS = 0.02
_TOLERATED_SHARE = 0.05
# Lengths, in units of the velocity's memory.
_STAGE = 0.5
_DRAW = 0.75
_SAMPLING = 24
_WHOLE_RUN = 40
_SHORTEST_SAMPLING = 6000  # Steps, for a small model.
_LONGER_IF_CYCLICAL = math.pi / 2  # The cosine's smaller steps take that many more to cover the same time.


class SteeredSGLD(RekeyedSGLD):
    """`SGLD` whose step, friction and masses are variables, so that one trace serves every stage of their tuning.

    Attributes:
        work: The batches' gradients of the mean NLL, integrated along the chain by the trapezoidal rule. With exact
            gradients and small steps that is the change in the loss. By as much as it is less, the chain was heated.
    """

    learning_rate: Any

    def build(self, variables: list[keras.Variable]) -> None:
        if not self.built:
            super().build(variables)
            self.work = self.add_variable((), dtype="float64", name="work")
            self._beta = self.add_variable((), dtype="float64", name="beta")
            self._noise = self.add_variable((), dtype="float64", name="noise")
            self._lookahead = self.add_variable((), dtype="float64", name="lookahead")
            self._gains = self.add_variable((len(variables),), dtype="float64", name="gains")

    def steer(self, step: float, memory: float, scales: Array, *, lookahead: float = 0, noise: bool = True) -> None:
        """Go on as Langevin dynamics of unit mass in θ/scale, at the velocity that the chain has.

        Args:
            step: The time that a step covers.
            memory: The steps over which friction takes all but 1/e of the velocity.
            scales: One for each tensor.
            lookahead: Take the batch's gradient this many steps ahead, as Nesterov's momentum does. That adds friction
                in proportion to the curvature, and so just where the batches' noise is. The model holds that point.
            noise: Whether to sample. Otherwise the chain descends to a mode.
        """
        rate = step**2 * self.lam * self.num_data
        gains = np.square(scales)
        old_rates = float(self.learning_rate) * self._gains.numpy()
        for velocity, old_rate, new_rate in zip(self._velocities, old_rates, rate * gains, strict=True):
            factor = math.sqrt(new_rate / old_rate) if old_rate else 0.0
            velocity.assign(velocity.value * factor)
        self.learning_rate = rate
        self._gains.assign(gains)
        self._beta.assign(math.exp(-1 / memory))
        self._noise.assign(float(noise))
        self._lookahead.assign(lookahead)

    def update_step(self, gradient: Tensor, variable: keras.Variable, learning_rate: Tensor) -> None:
        velocity = self._velocities[variable_index(self, variable)]
        gradient = tf.cast(tf.convert_to_tensor(gradient), variable.dtype)
        arriving = tf.reduce_sum(gradient * velocity.value)
        lookahead = tf.cast(self._lookahead, variable.dtype)
        self.assign_sub(variable, lookahead * velocity.value)
        super().update_step(gradient, variable, learning_rate)
        self.assign_add(variable, lookahead * velocity.value)
        leaving = tf.reduce_sum(gradient * velocity.value)
        self.assign_add(self.work, tf.cast(arriving + leaving, tf.float64) / 2)

    def _midpoint(self, variable: keras.Variable) -> Tensor:
        velocity = self._velocities[variable_index(self, variable)].value
        return variable.value - (float(self._lookahead) + 0.5) * velocity

    def _dials(self, index: int, gradient: Tensor, step: Tensor) -> Dials:
        return Dials(
            beta=tf.cast(self._beta, gradient.dtype),
            gain=tf.cast(self._gains.value[index], gradient.dtype),
            is_sampling=tf.cast(self._noise, gradient.dtype),
            key=super()._dials(index, gradient, step).key,
        )


@dataclass(frozen=True)
class Length:
    """How long a chain is.

    Attributes:
        steps: The most that it may take or, if it `is_fixed`, how many it must.
    """

    steps: int
    is_fixed: bool
    num_draws: int


@dataclass(frozen=True)
class Stretch:
    """A stage of the warm-up or the way to a draw: its mean of the loss less the work, and its steps."""

    mean_loss: float
    steps: int


@dataclass(frozen=True, kw_only=True)
class TuningState(LangevinState):
    """What a self-tuning chain has measured and chosen.

    Attributes:
        caution: As `Sampler.start` got it.
        geometry: The last that was measured.
        recent_fastest: The fastest frequency at the start of this window, and of the one before.
        step: The time that a step covers, before any cycle shortens it.
        stretches: Those that have ended since `step` was set.
        duration: The time that the draws span, in units of one over the slowest frequency.
    """

    caution: float
    geometry: Geometry
    recent_fastest: Sequence[float] = ()
    step: float = math.nan
    stretches: Sequence[Stretch] = ()
    duration: float = 0.0


class SelfTuningSampler(LangevinSampler[TuningState]):
    """Descends to a mode, tunes itself while it burns in, and then samples for a time that is the same at every λ.

    Args:
        model, target, batch_size, is_small: As for `LangevinSampler`.
        length: How long a chain is.
        settings: The part of the config of `SGLD` that defines its target.
        momentum: β, if the user fixed it.
        cycles: How many cycles the step goes through in a first length's draws, or 0 for a constant step.
    """

    state_classes = (TuningState, Geometry, Stretch)
    num_stages = len(_DESCENT) + _WINDOWS * _STAGES_PER_WINDOW
    can_refine = True

    def __init__(
        self,
        model: keras.Model,
        target: Target,
        batch_size: int,
        length: Length,
        settings: Json,
        *,
        momentum: float | None,
        cycles: int,
        is_small: bool,
    ) -> None:
        self._steered = SteeredSGLD(1.0, **settings, momentum=0.5)
        super().__init__(model, target, self._steered, batch_size, is_small=is_small)
        self._energy = Energy(model, target, training=True)
        self._probe = GeometryProbe(self._energy, target, batch_size)
        self._length = length
        self._is_small = is_small
        self._steps_per_pass = len(target.train) / batch_size
        self._fixed_memory = None if momentum is None else -1 / math.log(max(momentum, 1e-9))
        self._draws_per_cycle = math.ceil(length.num_draws / cycles) if cycles else 0

    def start(self, seed: int, caution: float) -> None:
        self._reset_optimizer(seed)
        self.state = TuningState(seed, caution=caution, geometry=Geometry.unit(len(self._energy.variables)))

    def tune(self, stage: int) -> int:
        self._close_stretch()
        if stage < len(_DESCENT):
            geometry = self._measure(stage, new_masses=True)
            step = self.state.caution * _DESCENT_STEP / geometry.fastest
            self._steered.steer(step, _DESCENT_MEMORY, geometry.scales, noise=False)
            return _DESCENT[stage]
        window, stage_in_window = divmod(stage - len(_DESCENT), _STAGES_PER_WINDOW)
        if stage_in_window == 0:
            self._begin_window(window, stage)
        return self._stage_steps() if stage < self.num_stages else self._spacing()

    def approach(self, index: int, spacing: float) -> int:
        self._close_stretch()
        state = self.state
        if self._draws_per_cycle:  # The cosine schedule, at equal intervals of the dynamics' time.
            phase = (index % self._draws_per_cycle + 0.5) / self._draws_per_cycle
            share = math.sqrt(1 - phase**2)
            self._steer(share * state.step)
            steps = math.ceil(spacing / share / _LONGER_IF_CYCLICAL)
        else:
            share = 1.0
            steps = math.ceil(spacing)
        self.state = replace(state, duration=state.duration + steps * share * state.step * state.geometry.slowest)
        return steps

    def figures(self) -> dict[str, float]:
        memory = self._memory(self.state.step)
        heat, _ = self._heat(memory)
        return {
            "learning_rate": self.state.step**2 / self._target.penalty_weight,
            "momentum": math.exp(-1 / memory),
            "duration": self.state.duration,
            "heat": heat,
        }

    def _begin_window(self, window: int, stage: int) -> None:
        """Measure the geometry, and set the step for the stages of that window."""
        geometry = self._measure(stage, new_masses=window < _WINDOWS_WITH_NEW_MASSES)
        self.state = replace(self.state, recent_fastest=[*self.state.recent_fastest[-1:], geometry.fastest])
        step = self._stable_step() if window == 0 else self._step_for_heat()
        self._steer(step)
        self.state = replace(self.state, step=step, stretches=())

    def _measure(self, stage: int, *, new_masses: bool) -> Geometry:
        """Measure the geometry at the present weights, and keep it in the state."""
        rng = RandomStream.GEOMETRY.generator(self.state.seed, stage)
        scales = None if new_masses else self.state.geometry.scales
        geometry = self._probe.measure(self._energy.position().numpy(), rng, scales)
        if not geometry.is_finite:
            self.state = replace(self.state, loss_sum=math.nan)  # So the next move reports that the chain has diverged.
            geometry = Geometry.unit(len(geometry.scales))
        self.state = replace(self.state, geometry=geometry)
        return geometry

    def _candidate_steps(self) -> Array:
        """Return steps to search, from large to small."""
        return np.geomspace(1, 1e-6, 600) / self.state.geometry.fastest

    def _stable_step(self) -> float:
        """Return the largest step at which the chain is stable, times its caution."""
        fastest = float(np.mean(self.state.recent_fastest))
        largest = next(step for step in self._candidate_steps() if self._is_stable(step, fastest))
        return float(self.state.caution * largest)

    def _step_for_heat(self) -> float:
        """Return a stable step near the last, at which the batches would heat the chain by as much as is tolerated."""
        state = self.state
        tolerated_of_spread = _TOLERATED_SHARE * state.geometry.pinned * self._target.penalty_weight / 2
        tolerated = state.caution * min(_TOLERATED_NATS, tolerated_of_spread)
        heat, error = self._heat(self._memory(state.step))
        # The heat grows as the step's first power where nothing cancels, and as its third where all does.
        change = np.clip((tolerated / max(abs(heat) + error, 1e-300)) ** (1 / 2), 0.5, 1.5)
        largest = self._stable_step()
        smallest = min(self._safe_step(tolerated), largest / 8)
        return float(np.clip(state.step * change, smallest, largest))

    def _safe_step(self, tolerated_heat: float) -> float:
        """Return the largest step whose heat would be tolerated even if the batches were independent.

        They would add step²·noise·memory nats, which bounds what reshuffled ones do.
        """
        geometry = self.state.geometry
        finite_population = 1 - (1 - geometry.fresh_share) / self._steps_per_pass
        noise = geometry.noise * self._target.penalty_weight / self._batch_size * finite_population / 4
        candidates = self._candidate_steps()
        for step in candidates:
            if step**2 * noise * self._memory(step) <= tolerated_heat:
                return step
        return candidates[-1]

    def _is_stable(self, step: float, fastest: float) -> bool:
        """Whether (step·fastest)²·(1 + 2·lookahead) stays well below 2(1 + β), where the chain would diverge."""
        beta = math.exp(-1 / self._memory(step))
        return (step * fastest) ** 2 * (3.2 + 1.4 * self._lookahead(step)) <= 1 + beta

    def _critical_memory(self, step: float) -> float:
        """Return the steps over which the velocity lasts if friction damps the slowest direction critically."""
        return 1 / (_FRICTION * self.state.geometry.slowest * step)

    def _memory(self, step: float) -> float:
        """Return the steps over which the velocity lasts. They are fewer than is best in a chain that is too short."""
        if self._fixed_memory is not None:
            return self._fixed_memory
        return max(min(self._critical_memory(step), self._length.steps / _WHOLE_RUN), 1)

    def _lookahead(self, step: float) -> float:
        """Return the steps by which gradients look ahead. Half of λ times a pass would offset independent batches."""
        geometry = self.state.geometry
        lam = self._target.lam
        cancelling = math.sqrt(self._steps_per_pass / self._memory(step) * lam / 2)
        # Where the residuals are smaller than the likelihood expects, there is less noise to offset.
        noise_over_curvature = min(geometry.noise * self._target.penalty_weight / geometry.fastest**2, 1)
        for_batches = (self._steps_per_pass - 1) * min(_LOOKAHEAD * cancelling, lam / 4)
        for_augmenting = self._steps_per_pass * lam / 2 * geometry.fresh_share  # None of that cancels.
        return max(for_batches, for_augmenting) * noise_over_curvature

    def _heat(self, memory: float) -> tuple[float, float]:
        """Return the nats per example of extra kinetic energy, with a standard error, since the step was last set.

        The loss rises by as much where the batches' errors are independent, and by less where they cancel.
        """
        if len(self.state.stretches) < 3:
            return math.nan, math.nan
        losses = np.array([stretch.mean_loss for stretch in self.state.stretches])
        steps = np.array([stretch.steps for stretch in self.state.stretches])
        rise_per_step = np.diff(losses) / ((steps[1:] + steps[:-1]) / 2)
        # Friction takes the heat out as fast as it comes in, from the velocity alone.
        heats = rise_per_step / (2 * -math.expm1(-1 / memory))
        return float(heats.mean()), float(heats.std(ddof=1)) / math.sqrt(len(heats))

    def _stage_steps(self) -> int:
        """Return a stage's steps: whole passes where they fit, so that its mean loss holds no noise from batches."""
        longest = self._length.steps / _WHOLE_RUN
        shortest = 100 if self._is_small and not self._length.is_fixed else 20
        steps = max(_STAGE * min(self._memory(self.state.step), longest), shortest)
        if self._steps_per_pass < longest:
            steps = self._steps_per_pass * max(round(steps / self._steps_per_pass), 1)
        return round(steps)

    def _spacing(self) -> int:
        """Return the steps for each draw."""
        length = self._length
        if length.is_fixed:
            return max(round(0.75 * length.steps / length.num_draws), 1)
        steps = max(_SAMPLING, _DRAW * length.num_draws) * self._critical_memory(self.state.step)
        if self._is_small:
            steps = max(steps, _SHORTEST_SAMPLING)
        spacing = max(steps / length.num_draws, 10)
        if self._draws_per_cycle:
            spacing *= _LONGER_IF_CYCLICAL
        return math.ceil(spacing)

    def _steer(self, step: float) -> None:
        self._steered.steer(step, self._memory(step), self.state.geometry.scales, lookahead=self._lookahead(step))

    def _close_stretch(self) -> None:
        """Record the steps since the last call as one stretch."""
        state = self.state
        if state.summed_steps > 0:
            stretch = Stretch(state.loss_sum / state.summed_steps, state.summed_steps)
            self.state = replace(state, stretches=[*state.stretches, stretch], loss_sum=0.0, summed_steps=0)

    def _tracked_loss(self, loss: Tensor) -> Tensor:
        return loss - self._steered.work.value
