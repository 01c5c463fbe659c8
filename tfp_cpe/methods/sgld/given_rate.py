"""SGLD at a learning rate that the user chose, on a fixed layout of burn-in, cycles and draws."""

import math
from dataclasses import dataclass
from typing import Any, Self

import keras

from tfp_cpe.methods.sgld.sampler import LangevinSampler
from tfp_cpe.methods.sgld.schedules import Cyclical
from tfp_cpe.methods.sgld.steered import RekeyedSGLD
from tfp_cpe.training.method import Target

_MIN_STEPS = 6000
_MIN_EPOCHS = 50
_MIN_THINNING = 50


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
        slots = self.idle + self.draws
        return Cyclical(peak_rate, slots * self.thinning, self.idle / slots)

    def step_of(self, index: int) -> int:
        """The step at which the draw of that index is taken."""
        cycle, within = divmod(index + self.surplus, self.draws)
        return (cycle * (self.idle + self.draws) + self.idle + within + 1) * self.thinning


class GivenRateSampler(LangevinSampler):
    """Tunes nothing: `settings` are the arguments of `SGLD`, and every weight has the same mass.

    Args:
        rate: A number or a schedule. If `cyclical`, the peak of the cycles that `layout` has.
    """

    def __init__(
        self,
        model: keras.Model,
        target: Target,
        batch_size: int,
        layout: Layout,
        rate: Any,
        settings: dict[str, Any],
        *,
        cyclical: bool,
    ) -> None:
        optimizer = RekeyedSGLD(layout.cyclical(rate) if cyclical else rate, **settings)
        super().__init__(model, target, optimizer, batch_size, is_small=False)
        self._layout = layout
        self._rate = rate

    def tune(self, stage: int) -> int:
        return self._layout.thinning if stage else self._layout.step_of(0) - self._layout.thinning

    def approach(self, index: int, spacing: float) -> int:
        return self._layout.step_of(index) - self._layout.step_of(index - 1) if index else self._layout.thinning

    def figures(self) -> dict[str, float]:
        return {"learning_rate": self._rate} if isinstance(self._rate, float) else {}
