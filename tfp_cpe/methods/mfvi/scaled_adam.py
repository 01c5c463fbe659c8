"""The sweep's default optimizer for variational models."""

from typing import Any

import keras
import tensorflow as tf

from tfp_cpe._backend.fusion import fused
from tfp_cpe.aliases import Tensor
from tfp_cpe.layers.weight import GaussianWeight
from tfp_cpe.methods.mfvi.optimizer import GaussianOptimizer, adam, adam_direction


@keras.saving.register_keras_serializable("tfp_cpe")
class ScaledAdam(GaussianOptimizer):
    """Adam whose step for each posterior mean is 2·√scale times its step for the log-scales.

    No single rate suits a whole posterior. One that brings the unused weights to a wide prior in time shakes
    the weights that the data has pinned down. Point weights move as a mean of scale 0.01 would.

    Args:
        learning_rate: The log-scales' rate, or a schedule. 0.03 by default. Lower it to 0 by the end of the fit.
        kwargs: As for any Keras optimizer, except for `weight_decay`.
    """

    default_rate = 0.03

    def _update_mean(self, gaussian: GaussianWeight, variable: keras.Variable, gradient: Tensor, rate: Tensor) -> None:
        self._follow(_scaled_adam, variable, gradient, rate, gaussian.log_scale.value)

    def _update_log_scale(
        self, gaussian: GaussianWeight, variable: keras.Variable, gradient: Tensor, rate: Tensor
    ) -> None:
        self._follow(adam, variable, gradient, rate)


@fused
def _scaled_adam(
    mean: Tensor,
    momentum: Tensor,
    square: Tensor,
    gradient: Tensor,
    clipping: Tensor,
    step: Tensor,
    rate: Tensor,
    log_scale: Tensor,
) -> Any:
    direction, *state = adam_direction(momentum, square, clipping * gradient, step)
    return mean - 2 * rate * tf.exp(log_scale / 2) * direction, *state
