"""The likelihoods for real targets whose noise depends on the inputs."""

import math

import keras
import tensorflow as tf

from tfp_cpe._backend.probability import distributions
from tfp_cpe.aliases import Distribution, Shape, Tensor
from tfp_cpe.likelihoods.base import Likelihood
from tfp_cpe.likelihoods.units import Units, moments_by_column
from tfp_cpe.metrics.estimate import Array

_DF = 4  # The degrees of freedom of Student's t.


@keras.saving.register_keras_serializable("tfp_cpe")
class Heteroscedastic(Likelihood):
    """Real targets, y ~ N(mean, scale²), where the network gives both the mean and ln scale (Nix and Weigend, 1994).

    For k targets it needs 2k outputs: first the k means, and then the k log-scales. If the model keeps one of those
    positive, as by a softplus, it is the scale itself.

    >>> round(float(Heteroscedastic()([1.0], [[0.0, 0.0]])), 4)
    1.4189

    Args:
        name, dtype: As for any Keras loss.
    """

    outputs_per_target = 2
    is_in_target_units = True

    @property
    def assumptions(self) -> tuple[str, ...]:
        return "real targets", "light tails"

    def distribution(self, outputs: Tensor) -> Distribution:
        mean, log_scale = tf.split(outputs, 2, axis=-1)
        return distributions().Normal(mean, tf.exp(log_scale))

    def log_outputs(self, width: int) -> list[bool]:
        return [column >= width / 2 for column in range(width)]

    def valid_targets(self, targets: Tensor, output_shape: Shape) -> tuple[Tensor, str]:
        return tf.math.is_finite(targets), "finite numbers"

    def fisher_root(self, outputs: Tensor, direction: Tensor) -> Tensor:
        along_mean, along_log_scale = tf.split(direction, 2, axis=-1)
        scale = self.distribution(outputs).scale
        return tf.concat([along_mean / scale, math.sqrt(2) * along_log_scale], axis=-1)

    def output_units(self, targets: Array) -> Units:
        means, sds = moments_by_column(targets)
        log_sds = tuple(math.log(sd) for sd in sds)
        offsets = means + log_sds
        scales = sds + (1.0,) * len(sds)
        return offsets, scales


@keras.saving.register_keras_serializable("tfp_cpe")
class HeteroscedasticStudentT(Heteroscedastic):
    """Real targets with outliers, y = mean + scale · t, where t follows Student's t with 4 degrees of freedom.

    The network gives the mean and ln scale, as for `Heteroscedastic`.

    >>> round(float(HeteroscedasticStudentT()([10.0], [[0.0, 0.0]])), 4)
    9.1261

    Args:
        name, dtype: As for any Keras loss.
    """

    @property
    def assumptions(self) -> tuple[str, ...]:
        return ("real targets",)

    def distribution(self, outputs: Tensor) -> Distribution:
        mean, log_scale = tf.split(outputs, 2, axis=-1)
        return distributions().StudentT(_DF, mean, tf.exp(log_scale))

    def fisher_root(self, outputs: Tensor, direction: Tensor) -> Tensor:
        along_mean, along_log_scale = tf.split(direction, 2, axis=-1)
        mean_root = math.sqrt((_DF + 1) / (_DF + 3)) / self.distribution(outputs).scale
        log_scale_root = math.sqrt(2 * _DF / (_DF + 3))
        return tf.concat([along_mean * mean_root, log_scale_root * along_log_scale], axis=-1)
