"""The sweep's default optimizer for variational models."""

from typing import Any

import keras
import tensorflow as tf

from tfp_cpe.core.fusion import fused
from tfp_cpe.layers.weight import GaussianWeight
from tfp_cpe.methods.mfvi.optimizer import GaussianOptimizer, adam, adam_direction


@keras.saving.register_keras_serializable("tfp_cpe")
class ScaledAdam(GaussianOptimizer):
    """Adam whose step for each posterior mean is 2·√scale times its step for the log-scales.

    No single rate suits a whole posterior. One that brings the unused weights to a wide prior in time shakes
    the weights that the data has pinned down. Point weights move as a mean of scale 0.01 would.

    Args:
        learning_rate: That of the log-scales, or a schedule. 0.03 by default. Lower it to 0 by the end of the fit.
    """

    default_rate = 0.03

    def update_mean(self, gaussian: GaussianWeight, variable: Any, gradient: Any, rate: Any) -> None:
        self.follow(_scaled_adam, variable, gradient, rate, gaussian.log_scale.value)

    def update_log_scale(self, gaussian: GaussianWeight, variable: Any, gradient: Any, rate: Any) -> None:
        self.follow(adam, variable, gradient, rate)


@fused
def _scaled_adam(
    mean: Any, momentum: Any, square: Any, gradient: Any, clipping: Any, step: Any, rate: Any, log_scale: Any
) -> Any:
    direction, *state = adam_direction(momentum, square, clipping * gradient, step)
    return mean - 2 * rate * tf.exp(log_scale / 2) * direction, *state
