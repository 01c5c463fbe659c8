"""How long a fit trains and at which rate, by whether its free energy F has settled."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import numpy as np

from tfp_cpe.aliases import Logs
from tfp_cpe.training.batches import BLOCK_STEPS, block_length
from tfp_cpe.training.method import DIVERGED, Run, Target, Training
from tfp_cpe.training.trend import FEWEST_VALUES, error_of_fall, last_quarter, recent_fall

_FIRST_CHECK_STEPS = 1000
_FIRST_CHECK_STEPS_IN_FINE_TUNING = 160
_FIRST_CHECK_EPOCHS = 10
_SHORTEST_HOLD_STEPS = 250
_FINE_TUNING_BLOCK_STEPS = 10
# Checks are few and far apart, so that neighbouring λ tend to stop at the same one and stay paired.
_CHECK_GROWTH = 1.5
_NUM_CHECKS = 7
_FEWEST_BLOCKS = 32
_SHARE_OF_TRUNK = 0.25  # Of a whole fit.
_SHARE_OF_BRANCH = 0.2
_WARM_UP_FACTOR = 16
_LONG_STEPS = 10_000
_LONG_BLOCK_STEPS = 200
_SHARE_OF_PENALTY = 0.1
# A steady drift covers a quarter of its range in a quarter of the time.
_SHARE_OF_TRAVEL = 1 / 6


class _Length(NamedTuple):
    """A length that a fit may have, in blocks: those at the full rate, after which F is checked, and all of them."""

    hold: int
    total: int


class HoldThenAnneal(keras.callbacks.Callback):
    """Hold the learning rate until F has settled, then lower it linearly to 0 over as many steps again.

    One Keras epoch is a block of `block_steps` steps, however large the data. Needs the logs of `TemperedELBO`.

    Args:
        rate: The rate to hold. None when the optimizer has a schedule of its own: then nothing is annealed,
            and the whole fit is judged.
        training: Its `epochs` fixes the length. Otherwise the fit goes on until F has settled.
        run: It takes the share of the planned steps that is done. Its deadline may start the annealing sooner.
        is_long: Whether a fit of free length should take at least 10,000 steps.
        is_fine_tuning: Whether a few hundred may do.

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
        run: Run,
        is_long: bool = False,
        is_fine_tuning: bool = False,
    ) -> None:
        super().__init__()
        self._rate = rate
        self._lam = target.lam
        self._report = run.report
        self._deadline = run.deadline
        self._ends_of_blocks: list[float] = []
        self._shortest_hold = _FIRST_CHECK_STEPS_IN_FINE_TUNING if is_fine_tuning else _SHORTEST_HOLD_STEPS
        self._kl_weight = target.penalty_weight
        stretch = 1 if rate is None else 2  # The whole fit, over the part at the full rate.
        if training.epochs is None:
            fewest_steps: float = _FIRST_CHECK_STEPS
            self.block_steps = BLOCK_STEPS
            if is_long:
                fewest_steps = _LONG_STEPS / stretch
                self.block_steps = _LONG_BLOCK_STEPS
            elif is_fine_tuning:
                fewest_steps = _FIRST_CHECK_STEPS_IN_FINE_TUNING
                self.block_steps = _FINE_TUNING_BLOCK_STEPS
            first_check = max(fewest_steps, _FIRST_CHECK_EPOCHS * steps_per_epoch)
            lengths = _growing_lengths(first_check, self.block_steps, stretch)
            self._plans = [length for length in lengths if length.total * self.block_steps >= training.min_steps]
        else:
            steps = training.epochs * steps_per_epoch
            self.block_steps = block_length(steps, min(steps // _FEWEST_BLOCKS, BLOCK_STEPS))
            blocks = steps // self.block_steps
            self._plans = [_Length(hold=math.ceil(blocks / stretch), total=blocks)]
        self._warm_up_blocks = self._plans[0].hold / 2  # The first check looks only at the blocks after these.
        self.fewest_steps = self._plans[0].total * self.block_steps
        self._is_whole = training.stage == "whole"
        if not self._is_whole:
            self._plans = [_length_of_stage(training.stage, self._plans[0].total)]
        self.max_blocks = self._plans[-1].total
        self.status: str | None = "unsettled" if self._is_whole else "branch"
        self.free_energy: list[float] = []
        self._penalty: list[float] = []

    @property
    def steps_taken(self) -> int:
        """How many steps the fit has taken so far."""
        return len(self.free_energy) * self.block_steps

    @property
    def _planned(self) -> _Length:
        """The shortest length that is still open."""
        return _Length(*self._plans[0])  # A checkpoint gives it back as a list.

    def warmed_up_lam(self, block: int) -> float:
        """A λ that starts higher, so that a prior which is being learned switches no unit off before it has learned."""
        return self._lam * _WARM_UP_FACTOR ** max(1 - block / self._warm_up_blocks, 0)

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        hold, total = self._planned
        if self._rate is not None and epoch >= hold:
            self.model.optimizer.learning_rate = self._rate * (total - epoch - 0.5) / (total - hold)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        free_energy = logs["loss"]
        self.free_energy.append(free_energy)
        self._penalty.append(logs["kl"] * self._kl_weight)
        if not math.isfinite(free_energy):
            self.status = DIVERGED.code
            self.model.stop_training = True
            return
        blocks_done = epoch + 1
        if blocks_done == self._planned.hold and self._is_whole:
            self._check()
        self._ends_of_blocks.append(self._deadline.elapsed)
        if blocks_done < self._planned.hold and self._is_time_to_anneal():
            self._plans = [_Length(hold=blocks_done, total=min(2 * blocks_done, self._planned.total))]
        self.model.stop_training = blocks_done == self._planned.total
        self._report(blocks_done / self._planned.total)

    def on_train_end(self, logs: Logs = None) -> None:
        if self.status != DIVERGED.code and len(self.free_energy) < self._planned.total:
            self.status = "stopped-early"

    def _is_time_to_anneal(self) -> bool:
        """Whether one more block at the full rate, and as many again as all those, would pass the deadline."""
        if self.steps_taken < self._shortest_hold or len(self._ends_of_blocks) < 2:
            return False
        ends = self._ends_of_blocks
        seconds_per_block = (ends[-1] - ends[0]) / (len(ends) - 1)
        return not self._deadline.allows((len(self.free_energy) + 2) * seconds_per_block)

    def _check(self) -> None:
        """Keep the planned length if F has settled, and otherwise go on to any longer one."""
        if has_settled(self.free_energy, self._penalty, self._lam):
            self.status = None
        elif len(self._plans) > 1:
            self._plans.pop(0)


def _growing_lengths(first_check: float, block_steps: int, stretch: int) -> list[_Length]:
    """The lengths among which a fit chooses, from the shortest on."""
    lengths = []
    for check in range(_NUM_CHECKS):
        hold = math.ceil(first_check / block_steps * _CHECK_GROWTH**check)
        lengths.append(_Length(hold, total=stretch * hold))
    return lengths


def _length_of_stage(stage: str, whole_blocks: int) -> _Length:
    """A trunk is all at the full rate, and a branch is annealed as a whole fit is."""
    if stage == "trunk":
        blocks = math.ceil(_SHARE_OF_TRUNK * whole_blocks)
        return _Length(hold=blocks, total=blocks)
    hold = math.ceil(_SHARE_OF_BRANCH * whole_blocks / 2)
    return _Length(hold, total=2 * hold)


def has_settled(free_energy: Sequence[float], penalty: Sequence[float], lam: float) -> bool:
    """Whether F has settled, by the last two quarters of its course at a constant learning rate.

    F must have fallen by at most a tenth of the penalty, beyond its noise. That yardstick is the part of F
    that tempering acts on, and doesn't depend on the likelihood's constant. Above λ = 1 it is multiplied by √λ,
    since a network's penalty shrinks there but its F creeps on as fast: this gives the fits of a sweep about the
    same tolerance in nats, and so the same length. F is also level when the rate is too low to move it, so
    the penalty's own movement must have slowed as well.

    Args:
        free_energy: The mean training loss in each of a series of equal blocks of steps.
        penalty: KL/(λN) after each block.
    """
    if len(free_energy) < FEWEST_VALUES:
        return False
    yardstick = np.median(last_quarter(penalty)) * math.sqrt(max(lam, 1))
    is_level = recent_fall(free_energy) <= _SHARE_OF_PENALTY * yardstick + 2 * error_of_fall(free_energy)
    has_slowed = abs(recent_fall(penalty)) < _SHARE_OF_TRAVEL * np.ptp(penalty)
    return bool(is_level and has_slowed)
