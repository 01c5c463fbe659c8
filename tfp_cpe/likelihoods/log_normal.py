"""The likelihood for positive targets whose noise is in proportion to their size."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfp_cpe._backend.probability import distributions
from tfp_cpe.aliases import Distribution, Shape, Tensor
from tfp_cpe.likelihoods.additive_noise import AdditiveNoise
from tfp_cpe.likelihoods.targets import positive_targets
from tfp_cpe.likelihoods.units import Units, moments_by_column
from tfp_cpe.metrics.estimate import Array


@keras.saving.register_keras_serializable("tfp_cpe")
class LogNormal(AdditiveNoise):
    """Positive targets, such as prices: ln y = outputs + N(0, noise_scale²).

    The loss is that of y itself, so it can be compared with a Gaussian's. Predictions are in the targets' units too:
    the mean is exp(outputs + noise_scale²/2). If the model keeps its outputs positive, they are the medians.

    >>> round(float(LogNormal(noise_scale=1.0)([1.0], [[0.0]])), 4)
    0.9189

    Args:
        noise_scale: The standard deviation of ln y, given or learned as for `Gaussian`. 0.1 is an error of about 10%.
        name, dtype: As for any Keras loss.
    """

    is_in_target_units = False
    is_on_log_scale = True
    has_link = True

    def distribution(self, outputs: Tensor) -> Distribution:
        outputs = tf.convert_to_tensor(outputs)
        return distributions().LogNormal(outputs, self._scale_for(outputs))

    def fisher_root(self, outputs: Tensor, direction: Tensor) -> Tensor:
        return direction / self._scale_for(outputs)

    def log_outputs(self, width: int) -> list[bool]:
        return [True] * width

    def valid_targets(self, targets: Tensor, output_shape: Shape) -> tuple[Tensor, str]:
        return positive_targets(targets)

    def first_guess(self, targets: Array, weights: Array | None) -> Any:
        # A position of weight 0 may hold anything.
        return super().first_guess(np.log(np.where(targets > 0, targets, 1)), weights)

    def output_units(self, targets: Array) -> Units:
        return moments_by_column(np.log(targets))
