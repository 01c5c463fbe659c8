"""SWA and the SWAG variants as methods of `sweep`, through the callback that users have."""

import math
import tempfile
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import keras

from tfp_cpe.checks import InputError, fraction, positive_number, whole_number
from tfp_cpe.methods.swag.callback import SWAG
from tfp_cpe.methods.swag.variants import GAUSSIANS, LOW_RANK
from tfp_cpe.notices import Notice, notice
from tfp_cpe.priors.term import require_normal
from tfp_cpe.training.batches import BATCH_SIZE
from tfp_cpe.training.curvature import require_curvature
from tfp_cpe.training.descent import Descent, DescentMethod
from tfp_cpe.training.method import Fit, Run, Target, Training

_MIN_BATCHES = 4


@dataclass(frozen=True)
class Averaging(DescentMethod):
    """A posterior from SGD's iterates, of which each period of the run gives one.

    Attributes:
        variant, covariance_scale: As for `SWAG.posterior`.
        start: The share of the run that passes before the first iterate.
        rank: As for `SWAG`.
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
        shared = ("start", "swa_rate", "rank")
        if self.variant in GAUSSIANS:
            return (*shared, "covariance_scale")
        return shared

    @property
    def training_key(self) -> Hashable:
        return Averaging, self.start, self.swa_rate, self.rank

    def default_batch_size(self, num_data: int) -> int:
        # The iterates owe their spread to the batches' noise, so small data is still split.
        return min(BATCH_SIZE, math.ceil(num_data / _MIN_BATCHES))

    def check(self, model: keras.Model, target: Target, training: Training) -> list[Notice]:
        if self.variant == "swag-hessian":
            require_normal(target.prior, model, "'swag-hessian'")
            require_curvature(model, target.likelihood, target.train)
        has_schedule = not isinstance(training.learning_rate, float | None)
        if has_schedule and self.swa_rate is not None:
            raise InputError("`learning_rate` is a schedule. Give a number, or leave `swa_rate` out.")
        batch_size = training.batch_size or self.default_batch_size(len(target.train))
        is_one_batch = batch_size >= len(target.train)
        if is_one_batch and training.epochs == 1:
            raise InputError(f"{self.variant!r} needs at least 2 training steps. Raise `epochs`.")
        if is_one_batch and self.variant != "swa":
            raise InputError(str(notice("one-batch")))
        notices = super().check(model, target, training)
        if has_schedule:
            notices.append(notice("own-schedule"))
        return notices

    def schedule(self, rate: float | None, periods: int, sharers: Sequence[Self], run: Run) -> SWAG:
        needs_iterates = any(method.variant == "sgd-empirical" for method in sharers)
        needs_deviations = any(method.variant in LOW_RANK for method in sharers)
        latest_start = max(periods - 2, 0)  # A Gaussian needs two iterates.
        return SWAG(
            start=min(round(self.start * periods), latest_start),
            swa_rate=self.swa_rate or rate,
            rank=self.rank if needs_deviations else 0,
            keep_iterates=needs_iterates,
            directory=tempfile.mkdtemp(dir=run.scratch) if needs_iterates else None,
        )

    def make_posterior(self, descent: Descent, target: Target, run: Run) -> Fit:
        swag: SWAG = descent.schedule
        swag.set_model(descent.model)
        posterior = swag.posterior(
            self.variant,
            likelihood=target.likelihood,
            train=target.train,
            covariance_scale=self.covariance_scale,
            prior=target.prior,
            lam=target.lam,
        )
        return replace(descent.fit, posterior=posterior)
