"""Normal priors for one tensor, in which a weight's scale is a factor for its input times one for its output."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_cpe._backend.probability import distributions
from tfp_cpe.aliases import Distribution, Shape, Tensor
from tfp_cpe.checks import InputError
from tfp_cpe.metrics.estimate import Array
from tfp_cpe.priors.base import Prior
from tfp_cpe.priors.normal import Normal

PSEUDO_WEIGHTS = 2
_SWEEPS = 6


@dataclass(eq=False)
class FactoredNormal(Prior):
    """Fixed factors, for MFVI. The outputs are the tensor's last axis, and the inputs are all its others."""

    shape: Shape
    of_inputs: Array
    of_outputs: Array

    @property
    def scale(self) -> float:
        return math.sqrt(np.mean(self.of_inputs**2) * np.mean(self.of_outputs**2))

    def distribution(self, dtype: str = "float32") -> Distribution:
        scales = np.outer(self.of_inputs, self.of_outputs).reshape(self.shape)
        return distributions().Normal(tf.zeros((), dtype), tf.constant(scales, dtype))

    def kl_from_gaussian(self, mean: Tensor, log_scale: Tensor, noise: Callable[[], Tensor]) -> Tensor:
        rows, columns = (tf.constant(own**2, mean.dtype) for own in (self.of_inputs, self.of_outputs))
        return _kl(_second_moments(mean, log_scale, len(self.of_outputs)), log_scale, rows, columns)


@dataclass
class AdaptingNormal(Prior):
    """At every call, the factors that bring it closest to the given Gaussian, so that MFVI learns them with no state.

    Each factor a multiplies the variance, and pays 1/a + ln a − 1 nats, which is a weak hyperprior around a = 1. It
    acts as two more weights at the starting scale would, and keeps a scale from collapsing to 0.

    Attributes:
        scale: The standard deviation where every factor is 1.
        is_factored: Whether inputs and outputs have factors. Otherwise the tensor has one.
    """

    scale: float
    is_factored: bool

    def distribution(self, dtype: str = "float32") -> Distribution:
        return Normal(self.scale).distribution(dtype)

    def kl_from_gaussian(self, mean: Tensor, log_scale: Tensor, noise: Callable[[], Tensor]) -> Tensor:
        moments = _second_moments(mean, log_scale, mean.shape[-1] if self.is_factored else 1)
        # The factors are at their optimum, where the KL has no slope in them.
        factors = self._factors(tf.stop_gradient(moments) / self.scale**2)
        cost = tf.add_n([tf.reduce_sum(1 / own + tf.math.log(own) - 1) for own in factors])
        columns = factors[1] if self.is_factored else tf.ones(1, mean.dtype)
        return cost + _kl(moments, log_scale, tf.broadcast_to(self.scale**2 * factors[0], moments.shape[:1]), columns)

    def scales_for(self, mean: Tensor, log_scale: Tensor) -> list[Array]:
        """The factors on the standard deviation, the first of which includes `scale`."""
        moments = _second_moments(mean, log_scale, mean.shape[-1] if self.is_factored else 1)
        first, *others = (np.sqrt(np.asarray(own, np.float64)) for own in self._factors(moments / self.scale**2))
        return [self.scale * first, *others]

    def penalty(self, weights: Tensor) -> Tensor:
        raise InputError(
            "`Learned` needs a method that can learn it: variational layers, `laplace`, or any method in a sweep. "
            "Here, use the prior that it starts from: `prior=FanIn()`."
        )

    def penalty_gradient(self, weights: Tensor, factor: float) -> Tensor:
        return self.penalty(weights)

    def _factors(self, ratios: Tensor) -> list[Any]:
        num_rows, num_columns = ratios.shape
        if not self.is_factored:
            return [(tf.reduce_sum(ratios, axis=0) + PSEUDO_WEIGHTS) / (num_rows + PSEUDO_WEIGHTS)]
        columns = tf.ones(num_columns, ratios.dtype)
        for _ in range(_SWEEPS):
            rows = (tf.linalg.matvec(ratios, 1 / columns) + PSEUDO_WEIGHTS) / (num_columns + PSEUDO_WEIGHTS)
            sums = tf.linalg.matvec(ratios, 1 / rows, transpose_a=True)
            columns = (sums + PSEUDO_WEIGHTS) / (num_rows + PSEUDO_WEIGHTS)
            # Only the hyperprior minds a factor that moves from all rows to all columns, so that is solved at once.
            of_rows = tf.reduce_sum(1 / rows)
            of_columns = tf.reduce_sum(1 / columns)
            excess = num_rows - num_columns
            root = tf.sqrt(float(excess) ** 2 + 4 * of_rows * of_columns)
            shift = 2 * of_rows / (root + excess) if excess > 0 else (root - excess) / (2 * of_columns)
            rows = rows * shift
            columns = columns / shift
        return [rows, columns]


def _second_moments(mean: Tensor, log_scale: Tensor, num_columns: int) -> Tensor:
    return tf.reshape(tf.square(mean) + tf.exp(2 * log_scale), (-1, num_columns))


def _kl(moments: Tensor, log_scale: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """The KL from N(0, rowsᵢ · columnsⱼ), given the second moments as a matrix."""
    num_rows, num_columns = moments.shape
    ratios = tf.reduce_sum(tf.linalg.matvec(moments, 1 / columns) / rows)
    log_variances = num_columns * tf.reduce_sum(tf.math.log(rows)) + num_rows * tf.reduce_sum(tf.math.log(columns))
    return (ratios + log_variances - num_rows * num_columns) / 2 - tf.reduce_sum(log_scale)
