"""SGLD that finds its own masses, step and friction.

In the coordinates θ/scale it is Langevin dynamics of unit mass, whose friction damps the slowest direction critically.
The batches' errors heat it. In slow directions they cancel over a reshuffled pass, which the velocity outlasts. In fast
ones they don't, and a gradient that looks ahead draws the heat off. What is left is measured, and limits the step.
"""

import math
from dataclasses import asdict, dataclass
from typing import Any

import keras
import numpy as np

from tfp_cpe.aliases import Tensor
from tfp_cpe.methods.sgld.sampler import LangevinSampler
from tfp_cpe.methods.sgld.steered import SteeredSGLD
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


@dataclass(frozen=True)
class Length:
    """How long a chain is.

    Attributes:
        steps: The most that it may take or, if it `is_fixed`, how many it must.
    """

    steps: int
    is_fixed: bool
    num_draws: int


class SelfTuningSampler(LangevinSampler):
    """Descends to a mode, tunes itself while it burns in, and then samples for a time that is the same at every λ.

    Args:
        settings: The arguments of `SGLD` that define its target.
        momentum: β, if the user fixed it.
        cycles: How many cycles the step goes through in a first length's draws, or 0 for a constant step.
    """

    num_stages = len(_DESCENT) + _WINDOWS * _STAGES_PER_WINDOW
    can_refine = True

    def __init__(
        self,
        model: keras.Model,
        target: Target,
        batch_size: int,
        length: Length,
        settings: dict[str, Any],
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
        super().start(seed, caution)
        self.memo |= {"caution": caution, "means": [], "fastest": [], "heat": 0.0, "time": 0.0}

    def tune(self, stage: int) -> int:
        self._close_stretch()
        if stage < len(_DESCENT):
            geometry = self._measure(stage, new_masses=True)
            step = self.memo["caution"] * _DESCENT_STEP / geometry.fastest
            self._steered.steer(step, _DESCENT_MEMORY, geometry.scales, noise=False)
            return _DESCENT[stage]
        window, within = divmod(stage - len(_DESCENT), _STAGES_PER_WINDOW)
        if not within:
            geometry = self._measure(stage, new_masses=window < _WINDOWS_WITH_NEW_MASSES)
            self.memo["fastest"] = [*self.memo["fastest"][-1:], geometry.fastest]
            self.memo["step"] = step = self._next_step(geometry, is_first=not window)
            self._steer(step)
            self.memo["means"] = []
        return self._stage_steps() if stage < self.num_stages else self._spacing()

    def approach(self, index: int, spacing: float) -> int:
        self._close_stretch()
        share = 1.0
        if self._draws_per_cycle:  # The cosine schedule, at equal intervals of the dynamics' time.
            share = math.sqrt(1 - ((index % self._draws_per_cycle + 0.5) / self._draws_per_cycle) ** 2)
            self._steer(share * self.memo["step"])
        steps = math.ceil(spacing / share / (math.pi / 2 if self._draws_per_cycle else 1))
        self.memo["time"] += steps * share * self.memo["step"] * self._geometry.slowest
        return steps

    def figures(self) -> dict[str, float]:
        step = self.memo["step"]
        return {
            "learning_rate": step**2 / self._target.penalty_weight,
            "momentum": math.exp(-1 / self._memory(step)),
            "duration": self.memo["time"],
            "heat": self._heat(self._memory(step))[0],
        }

    @property
    def _geometry(self) -> Geometry:
        return Geometry(**self.memo["geometry"])

    def _measure(self, stage: int, *, new_masses: bool) -> Geometry:
        rng = RandomStream.GEOMETRY.generator(self.memo["seed"], stage)
        scales = None if new_masses else self._geometry.scales
        geometry = self._probe.measure(self._energy.position().numpy(), rng, scales)
        if not all(np.isfinite(value).all() for value in vars(geometry).values()):
            self.memo["sum"] = math.nan  # So the next move reports that the chain has diverged.
            geometry = Geometry(np.ones_like(geometry.scales), 1, 1, 1, 0, 1)
        self.memo["geometry"] = asdict(geometry)
        return geometry

    def _next_step(self, geometry: Geometry, *, is_first: bool) -> float:
        weight = self._target.penalty_weight
        caution = self.memo["caution"]
        tolerated = caution * min(_TOLERATED_NATS, _TOLERATED_SHARE * geometry.pinned * weight / 2)
        steps = np.geomspace(1, 1e-6, 600) / geometry.fastest
        fastest = float(np.mean(self.memo["fastest"]))
        stable = caution * next(own for own in steps if self._is_stable(own, fastest))
        if is_first:
            return float(stable)
        # Independent batches would add step²·noise·memory nats, which bounds what reshuffled ones do.
        noise = geometry.noise * weight / self._batch_size * (1 - (1 - geometry.fresh_share) / self._steps_per_pass) / 4
        safe = next((own for own in steps if own**2 * noise * self._memory(own) <= tolerated), steps[-1])
        heat, error = self._heat(self._memory(self.memo["step"]))
        # The heat grows as the step's first power where nothing cancels, and as its third where all does.
        change = np.clip((tolerated / max(abs(heat) + error, 1e-300)) ** (1 / 2), 0.5, 1.5)
        return float(np.clip(self.memo["step"] * change, min(safe, stable / 8), stable))

    def _is_stable(self, step: float, fastest: float) -> bool:
        """With a margin: the chain would diverge where (step·fastest)²·(1 + 2·lookahead) reaches 2(1 + β)."""
        beta = math.exp(-1 / self._memory(step))
        return (step * fastest) ** 2 * (3.2 + 1.4 * self._lookahead(step)) <= 1 + beta

    def _memory(self, step: float) -> float:
        """The steps over which the velocity lasts. It is shorter than it should be in a chain that is too short."""
        critical = 1 / (_FRICTION * self._geometry.slowest * step)
        return self._fixed_memory or max(min(critical, self._length.steps / _WHOLE_RUN), 1)

    def _lookahead(self, step: float) -> float:
        """The steps by which gradients look ahead. Half of λ times a pass would just offset independent batches."""
        geometry = self._geometry
        lam = self._target.lam
        cancelling = math.sqrt(self._steps_per_pass / self._memory(step) * lam / 2)
        # Where the residuals are smaller than the likelihood expects, there is less noise to offset.
        noise_over_curvature = min(geometry.noise * self._target.penalty_weight / geometry.fastest**2, 1)
        of_batches = (self._steps_per_pass - 1) * min(_LOOKAHEAD * cancelling, lam / 4)
        of_augmenting = self._steps_per_pass * lam / 2 * geometry.fresh_share  # None of that cancels.
        return max(of_batches, of_augmenting) * noise_over_curvature

    def _heat(self, memory: float) -> tuple[float, float]:
        """The nats per example of extra kinetic energy, with a standard error, since the step was last set.

        The loss rises by as much where the batches' errors are independent, and by less where they cancel.
        """
        means, counts = np.array(self.memo["means"]).reshape(-1, 2).T
        if len(means) < 3:
            return math.nan, math.nan
        # Friction takes the heat out as fast as it comes in, from the velocity alone.
        rates = np.diff(means) / ((counts[1:] + counts[:-1]) / 2) / (2 * -math.expm1(-1 / memory))
        return float(rates.mean()), float(rates.std(ddof=1)) / math.sqrt(len(rates))

    def _stage_steps(self) -> int:
        """Whole passes where they fit, so that the mean loss of a stage holds no noise from its batches."""
        longest = self._length.steps / _WHOLE_RUN
        shortest = 100 if self._is_small and not self._length.is_fixed else 20
        steps = max(_STAGE * min(self._memory(self.memo["step"]), longest), shortest)
        if self._steps_per_pass < longest:
            steps = self._steps_per_pass * max(round(steps / self._steps_per_pass), 1)
        return round(steps)

    def _spacing(self) -> int:
        length = self._length
        step = self.memo["step"]
        if length.is_fixed:
            return max(round(0.75 * length.steps / length.num_draws), 1)
        critical = 1 / (_FRICTION * self._geometry.slowest * step)
        steps = max(max(_SAMPLING, _DRAW * length.num_draws) * critical, _SHORTEST_SAMPLING * self._is_small)
        return math.ceil(max(steps / length.num_draws, 10) * (math.pi / 2 if self._draws_per_cycle else 1))

    def _steer(self, step: float) -> None:
        self._steered.steer(step, self._memory(step), self._geometry.scales, lookahead=self._lookahead(step))

    def _close_stretch(self) -> None:
        count = self.memo["count"]
        if count:
            self.memo["means"].append([self.memo["sum"] / count, count])
            self.memo |= {"sum": 0.0, "count": 0}

    def _summand(self, loss: Tensor) -> Tensor:
        return loss - self._steered.work.value
