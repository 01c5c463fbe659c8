"""Step sizes for SGLD. A constant one is just a number."""

import math
from typing import Any

import keras
from keras import ops

from tfp_cpe.aliases import Tensor
from tfp_cpe.checks import fraction, positive_number, whole_number


@keras.saving.register_keras_serializable("tfp_cpe")
class Polynomial(keras.optimizers.schedules.LearningRateSchedule):
    """initial_rate · (1 + t/decay_steps)^−power at step t (Welling and Teh, 2011).

    Their a(b + t)^−γ has b = `decay_steps`, γ = `power` and a = `initial_rate`·b^γ.
    """

    def __init__(self, initial_rate: float, decay_steps: float, power: float = 0.55) -> None:
        self.initial_rate = positive_number("initial_rate", initial_rate)
        self.decay_steps = positive_number("decay_steps", decay_steps)
        self.power = positive_number("power", power)

    def __call__(self, step: Tensor) -> Tensor:
        return self.initial_rate * ops.power(1 + ops.cast(step, "float32") / self.decay_steps, -self.power)

    def get_config(self) -> dict[str, Any]:
        return dict(vars(self))


@keras.saving.register_keras_serializable("tfp_cpe")
class Cyclical(keras.optimizers.schedules.LearningRateSchedule):
    """(peak_rate/2)·(1 + cos πu), where u is the share of the cycle that has passed (Zhang et al., 2019).

    Args:
        peak_rate: The step size at the start of each cycle.
        cycle_steps: The steps in a cycle.
        exploration: `SGLD` adds no noise while u is below this, and no draws are taken then.
    """

    def __init__(self, peak_rate: float, cycle_steps: int, exploration: float = 0.25) -> None:
        self.peak_rate = positive_number("peak_rate", peak_rate)
        self.cycle_steps = whole_number("cycle_steps", cycle_steps)
        self.exploration = fraction("exploration", exploration)

    @property
    def exploration_steps(self) -> int:
        """How many steps of each cycle add no noise."""
        return min(round(self.exploration * self.cycle_steps), self.cycle_steps - 1)

    def is_sampling(self, step: Tensor) -> Tensor:
        """Whether this `step` is past its cycle's exploration."""
        return step % self.cycle_steps >= self.exploration_steps

    def __call__(self, step: Tensor) -> Tensor:
        share = ops.cast(step % self.cycle_steps, "float32") / self.cycle_steps
        # cos²(πu/2) equals (1 + cos πu)/2, and loses no digits near the end of a cycle.
        return self.peak_rate * ops.square(ops.cos(math.pi / 2 * share))

    def get_config(self) -> dict[str, Any]:
        return dict(vars(self))
