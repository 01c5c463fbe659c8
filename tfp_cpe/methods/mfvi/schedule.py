"""How long a fit trains, and at which rate."""

import math
from collections.abc import Callable
from typing import Any

import keras

from tfp_cpe.methods.mfvi.settling import has_settled
from tfp_cpe.training.batches import BLOCK_STEPS, block_length
from tfp_cpe.training.method import DIVERGED, Target, Training

_FIRST_CHECK_STEPS = 1000
_FIRST_CHECK_EPOCHS = 10
# Checks are few and far apart, so that neighbouring λ tend to stop at the same one and stay paired.
_CHECK_GROWTH = 1.5
_NUM_CHECKS = 7
_WARM_UP_FACTOR = 16
_LONG_STEPS = 10_000
_LONG_BLOCK_STEPS = 200


class HoldThenAnneal(keras.callbacks.Callback):
    """Hold the learning rate until F has settled, then lower it linearly to 0 over as many steps again.

    One Keras epoch is a block of `block_steps` steps, however large the data. Needs the logs of `TemperedELBO`.

    Args:
        rate: The rate to hold. None when the optimizer has a schedule of its own: then nothing is annealed,
            and the whole fit is judged.
        training: Its `epochs` fixes the length. Otherwise the fit goes on until F has settled.
        report: Takes the share of the planned steps that is done.
        is_long: Whether a fit of free length should take at least 10,000 steps.

    Attributes:
        status: The code of the reason that the fit has not converged. None once it has.
        free_energy: F in each block.
    """

    _checkpointed = ("status", "free_energy", "_penalty", "_plans")

    def __init__(
        self,
        rate: float | None,
        training: Training,
        steps_per_epoch: int,
        target: Target,
        report: Callable[[float], None],
        is_long: bool = False,
    ) -> None:
        super().__init__()
        self._rate = rate
        self._lam = target.lam
        self._report = report
        self._kl_weight = target.penalty_weight
        self._stretch = 1 if rate is None else 2
        # Each plan is a number of blocks to hold the rate for, and the number in the whole fit.
        if training.epochs is None:
            self.block_steps = _LONG_BLOCK_STEPS if is_long else BLOCK_STEPS
            first = max(
                _FIRST_CHECK_STEPS, _FIRST_CHECK_EPOCHS * steps_per_epoch, is_long * _LONG_STEPS / self._stretch
            )
            holds = [math.ceil(first / self.block_steps * _CHECK_GROWTH**check) for check in range(_NUM_CHECKS)]
            self._plans = [(hold, self._stretch * hold) for hold in holds]
            self._plans = [plan for plan in self._plans if plan[1] * self.block_steps >= training.min_steps]
        else:
            steps = training.epochs * steps_per_epoch
            self.block_steps = block_length(steps, min(steps // 32, BLOCK_STEPS))
            blocks = steps // self.block_steps
            self._plans = [(math.ceil(blocks / self._stretch), blocks)]
        self._warm_up_blocks = self._plans[0][0] / 2  # The first check looks only at the blocks after these.
        self.max_blocks = self._plans[-1][1]
        self.status: str | None = "unsettled"
        self.free_energy: list[float] = []
        self._penalty: list[float] = []

    @property
    def steps_taken(self) -> int:
        return len(self.free_energy) * self.block_steps

    def warmed_up_lam(self, block: int) -> float:
        """A λ that starts higher, so that a prior which is being learned switches no unit off before it has learned."""
        return self._lam * _WARM_UP_FACTOR ** max(1 - block / self._warm_up_blocks, 0)

    def on_train_end(self, logs: Any = None) -> None:
        if self.status != DIVERGED.code and len(self.free_energy) < self._plans[0][1]:
            self.status = "stopped-early"

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        hold, total = self._plans[0]
        if self._rate is not None and epoch >= hold:
            self.model.optimizer.learning_rate = self._rate * (total - epoch - 0.5) / (total - hold)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.free_energy.append(logs["loss"])
        self._penalty.append(logs["kl"] * self._kl_weight)
        if not math.isfinite(logs["loss"]):
            self.status = DIVERGED.code
            self.model.stop_training = True
            return
        if epoch + 1 == self._plans[0][0]:
            if has_settled(self.free_energy, self._penalty, self._lam):
                self.status = None
            elif len(self._plans) > 1:
                self._plans.pop(0)
        self.model.stop_training = epoch + 1 == self._plans[0][1]
        self._report((epoch + 1) / self._plans[0][1])
