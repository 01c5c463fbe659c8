"""The posteriors that one run's iterates give.

With v the iterates' variance, and X their last K deviations from the running mean over √(K − 1), SWAG is

    N(mean, (diag(v) + X·Xᵀ)/2).

Its variants keep one of those two terms, the mean alone, or the iterates themselves. `SWAG.posterior` lists them.
"""

import math
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray

from tfp_cpe._backend.vectors import unflatten
from tfp_cpe.checks import InputError
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.likelihoods.base import Likelihood
from tfp_cpe.methods.swag.moments import Moments
from tfp_cpe.methods.swag.posterior import LowRankGaussian
from tfp_cpe.networks.batch_statistics import BatchStatistics, moving_statistics
from tfp_cpe.posteriors.draw_store import Draw
from tfp_cpe.posteriors.point import Point
from tfp_cpe.posteriors.samples import Samples
from tfp_cpe.priors import Prior
from tfp_cpe.priors.term import require_normal, weight_scales
from tfp_cpe.training import curvature
from tfp_cpe.training.tempering import penalty_weight

LOW_RANK = ("swag-low-rank", "swag-hessian", "swag")
GAUSSIANS = ("swag-diagonal", *LOW_RANK)
VARIANTS = ("sgd-empirical", "swa", *GAUSSIANS)


@dataclass(frozen=True)
class Variants:
    """Makes posteriors for a `model` from the `moments` of its iterates. BatchNorm is measured anew on `train`."""

    model: keras.Model
    likelihood: Likelihood
    moments: Moments
    train: Examples | None

    def average(self) -> Point:
        """SWA: the iterates' mean."""
        return Point(self.model, self.likelihood, self.moments.mean, self.train)

    def empirical(self) -> Samples:
        """The iterates themselves, as draws."""
        if not self.moments.iterates:
            raise InputError("'sgd-empirical' needs every iterate. Train with `SWAG(..., keep_iterates=True)`.")
        draws = self.moments.iterates
        statistics = moving_statistics(self.model)
        if statistics and self.train is not None:
            measure = BatchStatistics(self.model, self.train)
            draws = [self._with_statistics(draw, measure) for draw in draws]
        variables = self.model.trainable_weights + statistics
        return Samples(self.model, self.likelihood, variables, [draws], "SGD's iterates")

    def gaussian(self, variant: str, covariance_scale: float, prior: Prior | None, lam: float) -> LowRankGaussian:
        """One of the `GAUSSIANS`. Only `swag-hessian` reads `prior` and `lam`."""
        if self.moments.count < 2:
            raise InputError(
                f"{variant!r} needs at least 2 iterates, and 1 was collected. Train for more epochs past `start`, or "
                "ask for 'swa'."
            )
        if variant in LOW_RANK and not self.moments.deviations:
            raise InputError(f"{variant!r} needs deviations, but `rank` is 0. Train with a rank of 2 or more.")
        root = math.sqrt(covariance_scale / 2 if variant == "swag" else covariance_scale)
        scale = None
        if variant in ("swag-diagonal", "swag"):
            scale = root * np.sqrt(self.moments.variance)
        factor = None
        if variant in LOW_RANK:
            factor = np.stack(self.moments.deviations)
            factor *= root / math.sqrt(len(factor) - 1)
            if variant == "swag-hessian":
                factor /= self._hessian(prior, lam)
        variables = self.model.trainable_weights
        return LowRankGaussian(self.model, self.likelihood, variables, self.moments.mean, scale, factor, self.train)

    def _hessian(self, prior: Prior | None, lam: float) -> NDArray[Any]:
        """τ + Fᵢᵢ at the mean: the diagonal curvature of the training loss, with τ the weight decay."""
        if self.train is None or prior is None:
            raise InputError(
                "'swag-hessian' needs the training inputs as `train`, and as `prior` the Normal that the weight "
                "decay τ stands for: σ = 1/√(τ·λN)."
            )
        require_normal(prior, self.model, "'swag-hessian'")
        average = self.average()
        with average._in_model():
            fisher = curvature.diagonal(self.model, self.likelihood, self.train, self.model.trainable_weights)
        return fisher + penalty_weight(lam, len(self.train)) / weight_scales(prior, self.model) ** 2

    def _with_statistics(self, draw: Draw, measure: BatchStatistics) -> Draw:
        """The same draw, followed by BatchNorm's statistics at its weights."""
        trainable = self.model.trainable_weights
        drawn = dict(zip(map(id, trainable), unflatten(draw(), trainable), strict=True))
        weights = [drawn.get(id(weight), keras.ops.convert_to_tensor(weight)) for weight in self.model.weights]
        statistics = measure(weights)

        def read() -> NDArray[Any]:
            vector = draw()
            return np.concatenate([vector, statistics.astype(vector.dtype)])

        return read
