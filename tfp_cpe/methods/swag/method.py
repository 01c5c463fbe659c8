"""SWA and the SWAG variants as methods of `sweep`, through the callback that users have."""

import math
import tempfile
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import keras

from tfp_cpe.checks import InputError, fraction, positive_number, whole_number
from tfp_cpe.methods.swag.callback import SWAG
from tfp_cpe.methods.swag.variants import GAUSSIANS
from tfp_cpe.notices import Notice, notice
from tfp_cpe.priors.term import require_normal
from tfp_cpe.training.batches import BATCH_SIZE
from tfp_cpe.training.curvature import require_curvature
from tfp_cpe.training.descent import Descent, DescentMethod
from tfp_cpe.training.method import Fit, Run, Target, Training

_MIN_BATCHES = 4


@dataclass(frozen=True)
class Averaging(DescentMethod):
    """One iterate for each period of the run, after the share `start` of it.

    Attributes:
        swa_rate: By default the peak rate, as in the SWAG paper. At a lower one, a network that fits its training
            data stands still, and its iterates have no spread.
    """

    variant: str
    start: float = 160 / 300  # The SWAG paper's.
    swa_rate: float | None = None
    rank: int = 20
    covariance_scale: float = 1.0

    is_bayesian = False
    keeps_dropout = True

    def __post_init__(self) -> None:
        fraction("start", self.start)
        whole_number("rank", self.rank, minimum=2)
        positive_number("covariance_scale", self.covariance_scale)
        if self.swa_rate is not None:
            positive_number("swa_rate", self.swa_rate)

    @property
    def options(self) -> tuple[str, ...]:
        return ("start", "swa_rate", "rank", *(["covariance_scale"] if self.variant in GAUSSIANS else []))

    @property
    def training_key(self) -> Hashable:
        return Averaging, self.start, self.swa_rate, self.rank

    def default_batch_size(self, num_data: int) -> int:
        """The iterates owe their spread to the batches' noise, so small data is still split."""
        return min(BATCH_SIZE, math.ceil(num_data / _MIN_BATCHES))

    def check(self, model: keras.Model, target: Target, training: Training) -> list[Notice]:
        if self.variant == "swag-hessian":
            require_normal(target.prior, model, "'swag-hessian'")
            require_curvature(model, target.likelihood, target.train)
        if self.swa_rate is not None and not isinstance(training.learning_rate, float | None):
            raise InputError("`learning_rate` is a schedule. Give a number, or leave `swa_rate` out.")
        batch_size = training.batch_size or self.default_batch_size(len(target.train))
        if training.epochs == 1 and batch_size >= len(target.train):
            raise InputError(f"{self.variant!r} needs at least 2 training steps. Raise `epochs`.")
        if self.variant != "swa" and batch_size >= len(target.train):
            raise InputError(str(notice("one-batch")))
        notices = super().check(model, target, training)
        if not isinstance(training.learning_rate, float | None):
            notices.append(notice("own-schedule"))
        return notices

    def schedule(self, rate: float | None, periods: int, sharers: Sequence[Self], run: Run) -> SWAG:
        keeps = any(method.variant == "sgd-empirical" for method in sharers)
        return SWAG(
            start=max(min(round(self.start * periods), periods - 2), 0),
            swa_rate=self.swa_rate or rate,
            rank=self.rank if any(method.variant in GAUSSIANS[1:] for method in sharers) else 0,
            keep_iterates=keeps,
            directory=tempfile.mkdtemp(dir=run.scratch) if keeps else None,
        )

    def make_posterior(self, descent: Descent, target: Target, run: Run) -> Fit:
        descent.schedule.set_model(descent.model)
        posterior = descent.schedule.posterior(
            self.variant,
            likelihood=target.likelihood,
            train=target.train,
            covariance_scale=self.covariance_scale,
            prior=target.prior,
            lam=target.lam,
        )
        return replace(descent.fit, posterior=posterior)
