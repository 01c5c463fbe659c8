"""SGLD and cyclical SGLD as methods of `sweep`, run through the same pieces that users have."""

import math
import warnings
from dataclasses import dataclass
from typing import Any

import keras

from tfp_cpe.aliases import Logs
from tfp_cpe.checks import InputError, fraction, positive_number, whole_number
from tfp_cpe.methods.sgld import step_size
from tfp_cpe.methods.sgld.collector import DIVERGED, CollectDraws
from tfp_cpe.methods.sgld.optimizer import SGLD
from tfp_cpe.methods.sgld.schedules import Cyclical
from tfp_cpe.random_streams import RandomStream
from tfp_cpe.report.notices import Notice
from tfp_cpe.training.batches import BATCH_SIZE, block_length, fit_in_blocks
from tfp_cpe.training.chains import ChainMethod
from tfp_cpe.training.method import Fit, Run, Target, Training

_MIN_STEPS, _MIN_EPOCHS, _MIN_THINNING = 6000, 50, 50
_BYTES_IN_MEMORY = 2**28


@dataclass(frozen=True)
class Langevin(ChainMethod):
    """SGLD with momentum. The first quarter of each cycle takes no draws: a constant rate makes one cycle of it all.

    Attributes:
        summed_rate: The rate on the summed loss, as the CPE paper gives it: λN times this is `learning_rate`.
    """

    cyclical: bool
    momentum: float = 0.9
    summed_rate: float | None = None
    cycles: int = 4

    revision = 2

    def __post_init__(self) -> None:
        fraction("momentum", self.momentum)
        whole_number("cycles", self.cycles)
        if self.summed_rate is not None:
            positive_number("summed_rate", self.summed_rate)

    @property
    def options(self) -> tuple[str, ...]:
        return ("momentum", "summed_rate", *(["cycles"] if self.cyclical else []))

    def check(self, model: keras.Model, target: Target, training: Training) -> list[Notice]:
        if training.optimizer is not None and not issubclass(training.optimizer[0], SGLD):
            raise InputError(f"SGLD can't sample with {training.optimizer[0].__name__}. Leave `optimizer` out.")
        if training.optimizer is not None and training.optimizer[1]["temperature"] != 1:
            raise InputError("A sweep's verdict is about λ at T = 1. Give its SGLD no other `temperature`.")
        rate = training.learning_rate
        if isinstance(rate, Cyclical) or (self.cyclical and not isinstance(rate, float | None)):
            raise InputError("The method 'cyclical-sgld' lays out its own cycles. Give it the peak rate, as a number.")
        if rate is not None and self.summed_rate is not None:
            raise InputError("`summed_rate` sets the learning rate. Leave out `learning_rate` and `optimizer`.")
        return super().check(model, target, training)

    def fit(self, model: keras.Model, target: Target, training: Training, run: Run) -> Fit:
        batch_size = min(training.batch_size or BATCH_SIZE, len(target.train))
        cycles = min(self.cycles, run.num_draws) if self.cyclical else 1
        draws = math.ceil(run.num_draws / cycles)
        idle = math.ceil(draws / 3)
        thinning = _thinning(cycles * (idle + draws), training.epochs, math.ceil(len(target.train) / batch_size))
        steps, block = cycles * (idle + draws) * thinning, block_length(thinning)
        chosen: dict[str, Any] = {"momentum": self.momentum} if training.optimizer is None else training.optimizer[1]

        def sample(rate: Any, stage: int, callbacks: list[Any], **lengths: int) -> None:
            seed = RandomStream.SGLD_STAGE.key(run.seed, stage)
            fixed: dict[str, Any] = {
                "num_data": len(target.train),
                "lam": target.lam,
                "prior": target.prior,
                "seed": seed,
            }
            optimizer = SGLD(rate, **chosen | fixed)
            saved = run.checkpoint(f"stage{stage}")
            fit_in_blocks(
                model, optimizer, target, callbacks, batch_size=batch_size, seed=seed, checkpoint=saved, **lengths
            )

        rate = training.learning_rate
        if self.summed_rate is not None:
            rate = self.summed_rate / target.penalty_weight
        if rate is None:
            search = step_size.StepSizeSearch(model, target, batch_size, self.momentum, run.seed)
            sample(1e-12, 0, [search], block_steps=step_size.BLOCK_STEPS, num_epochs=step_size.NUM_BLOCKS)
            if math.isnan(search.rate):
                return Fit(None, trouble=DIVERGED)
            rate = 2 * search.rate if self.cyclical else search.rate  # A cycle's mean rate is half its peak.

        is_large = 4 * model.count_params() * run.num_draws > _BYTES_IN_MEMORY
        collector = CollectDraws(
            burn_in=(idle + cycles * draws - run.num_draws) * thinning,
            thinning=None if self.cyclical else thinning,
            draws_per_cycle=draws if self.cyclical else None,
            directory=run.scratch if is_large else None,
            train=target.train,
            midpoints=chosen["momentum"] > 0,
        )
        schedule = Cyclical(rate, steps // cycles, idle / (idle + draws)) if self.cyclical else rate

        def after_block(batch: int, logs: Logs) -> None:
            run.report(min(collector.step / steps, 1))
            collector.model.stop_training |= collector.step >= steps

        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Stopped at step")  # The sweep reports it.
            callbacks = [collector, keras.callbacks.LambdaCallback(on_train_batch_end=after_block)]
            # Room to spare, since loss scaling skips the steps whose gradients overflow.
            sample(schedule, 1, callbacks, block_steps=block, num_epochs=(2 * steps + 100) // block)

        figures = {"learning_rate": rate} if isinstance(rate, float) else {}
        if collector.diverged or collector.step < steps:
            return Fit(None, steps=collector.step, trouble=DIVERGED, figures=figures)
        return Fit(collector.posterior(), steps=steps, figures=figures)


def _thinning(slots: int, epochs: int | None, steps_per_epoch: int) -> int:
    """The steps between draws, in a run that has room for `slots` of them."""
    if epochs is not None:
        return max(round(epochs * steps_per_epoch / slots), 1)
    return _MIN_THINNING * math.ceil(max(_MIN_STEPS, _MIN_EPOCHS * steps_per_epoch) / slots / _MIN_THINNING)
