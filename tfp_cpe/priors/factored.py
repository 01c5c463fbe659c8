"""Normal priors for one tensor, in which a weight's scale is a factor for its input times one for its output."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import keras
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
        rows = tf.constant(self.of_inputs**2, mean.dtype)
        columns = tf.constant(self.of_outputs**2, mean.dtype)
        moments = _second_moments(mean, log_scale, len(self.of_outputs))
        return _kl(moments, log_scale, rows, columns)


@keras.saving.register_keras_serializable("tfp_cpe")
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
        moments = self._moments(mean, log_scale)
        # The factors are at their optimum, where the KL has no slope in them.
        factors = self._best_factors(tf.stop_gradient(moments) / self.scale**2)
        hyperprior = tf.add_n([tf.reduce_sum(1 / factor + tf.math.log(factor) - 1) for factor in factors])
        columns = factors[1] if self.is_factored else tf.ones(1, mean.dtype)
        rows = tf.broadcast_to(self.scale**2 * factors[0], moments.shape[:1])
        return hyperprior + _kl(moments, log_scale, rows, columns)

    def scales_for(self, mean: Tensor, log_scale: Tensor) -> list[Array]:
        """The factors on the standard deviation, the first of which includes `scale`."""
        factors = self._best_factors(self._moments(mean, log_scale) / self.scale**2)
        scales = [np.sqrt(np.asarray(factor, np.float64)) for factor in factors]
        scales[0] = self.scale * scales[0]
        return scales

    def penalty(self, weights: Tensor) -> Tensor:
        raise InputError(
            "`Learned` needs a method that can learn it: variational layers, `laplace`, or any method in a sweep. "
            "Here, use the prior that it starts from: `prior=FanIn()`."
        )

    def penalty_gradient(self, weights: Tensor, factor: float) -> Tensor:
        return self.penalty(weights)

    def _moments(self, mean: Tensor, log_scale: Tensor) -> Tensor:
        num_columns = mean.shape[-1] if self.is_factored else 1
        return _second_moments(mean, log_scale, num_columns)

    def _best_factors(self, ratios: Tensor) -> list[Tensor]:
        """The factors on the variance that minimise the KL, given the second moments over `scale`².

        Those of the rows and those of the columns are found in turn. A tensor that isn't factored has a single one.
        """
        num_rows, num_columns = ratios.shape
        if not self.is_factored:
            return [(tf.reduce_sum(ratios, axis=0) + PSEUDO_WEIGHTS) / (num_rows + PSEUDO_WEIGHTS)]
        columns = tf.ones(num_columns, ratios.dtype)
        for _ in range(_SWEEPS):
            row_sums = tf.linalg.matvec(ratios, 1 / columns)
            rows = (row_sums + PSEUDO_WEIGHTS) / (num_columns + PSEUDO_WEIGHTS)
            column_sums = tf.linalg.matvec(ratios, 1 / rows, transpose_a=True)
            columns = (column_sums + PSEUDO_WEIGHTS) / (num_rows + PSEUDO_WEIGHTS)
            shift = _best_shift(rows, columns, excess=num_rows - num_columns)
            rows = rows * shift
            columns = columns / shift
        return [rows, columns]


def _best_shift(rows: Tensor, columns: Tensor, excess: int) -> Tensor:
    """The best number by which to multiply all rows and divide all columns, given `excess` more rows than columns.

    Only the hyperprior depends on it, so it is the root of a quadratic.
    """
    of_rows = tf.reduce_sum(1 / rows)
    of_columns = tf.reduce_sum(1 / columns)
    root = tf.sqrt(float(excess) ** 2 + 4 * of_rows * of_columns)
    # The two forms are equal, and each avoids a cancellation.
    if excess > 0:
        return 2 * of_rows / (root + excess)
    return (root - excess) / (2 * of_columns)


def _second_moments(mean: Tensor, log_scale: Tensor, num_columns: int) -> Tensor:
    """E[w²] for each weight, as a matrix."""
    return tf.reshape(tf.square(mean) + tf.exp(2 * log_scale), (-1, num_columns))


def _kl(moments: Tensor, log_scale: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """The KL from N(0, rowsᵢ · columnsⱼ), given the second moments as a matrix."""
    num_rows, num_columns = moments.shape
    ratios = tf.reduce_sum(tf.linalg.matvec(moments, 1 / columns) / rows)
    log_variances = num_columns * tf.reduce_sum(tf.math.log(rows)) + num_rows * tf.reduce_sum(tf.math.log(columns))
    return (ratios + log_variances - num_rows * num_columns) / 2 - tf.reduce_sum(log_scale)
