"""Variational online Newton, as a Keras optimizer."""

import keras
import tensorflow as tf

from tfp_cpe._backend.fusion import fused
from tfp_cpe.aliases import Tensor
from tfp_cpe.layers.weight import GaussianWeight
from tfp_cpe.methods.mfvi.optimizer import GaussianOptimizer, NewState
from tfp_cpe.training.adam import first_moment, second_moment

_LONGEST_STEP = 0.1  # In posterior standard deviations.
_SHARE_FOR_PRECISION = 1 / 3


@keras.saving.register_keras_serializable("tfp_cpe")
class NaturalGradient(GaussianOptimizer):
    """Variational online Newton (Khan et al., 2018; Shen et al., 2024), for a model with variational layers.

    The precision s = 1/σ² is a running estimate of the tempered posterior's curvature, and the mean takes Newton
    steps with it. With n = λN and F the loss, a step at rate α is

        mean ← mean − α·n·σ²·∂F/∂mean,    ln s ← ln s + (α/3)·n·∂F/∂ln σ.

    That is the natural gradient of n·F, under any prior and estimator. The mean's gradient has momentum, and its
    step is at most σ/10. The precision's is divided by √(1 + its mean square), which slows it where it is noisy.
    Point weights follow Adam.

    Args:
        learning_rate: α, or a schedule. 0.3 by default. Lower it to 0 by the end of the fit.
        kwargs: As for any Keras optimizer, except for `weight_decay`.
    """

    default_rate = 0.3

    def _update_mean(self, gaussian: GaussianWeight, variable: keras.Variable, gradient: Tensor, rate: Tensor) -> None:
        data_weight = 1 / tf.cast(gaussian.kl_weight, rate.dtype)
        self._follow(_newton_step, variable, gradient, rate * data_weight, gaussian.log_scale.value)

    def _update_log_scale(
        self, gaussian: GaussianWeight, variable: keras.Variable, gradient: Tensor, rate: Tensor
    ) -> None:
        data_weight = 1 / tf.cast(gaussian.kl_weight, rate.dtype) / gaussian.weights_per_scale
        self._follow(_curvature_step, variable, gradient, _SHARE_FOR_PRECISION * rate, data_weight)


@fused
def _newton_step(
    mean: Tensor,
    momentum: Tensor,
    square: Tensor,
    gradient: Tensor,
    clipping: Tensor,
    step: Tensor,
    rate: Tensor,
    log_scale: Tensor,
) -> NewState:
    """The rule for a posterior mean. Its `rate` is α·n."""
    first = first_moment(momentum, clipping * gradient, step)
    scale = tf.exp(log_scale)
    step_in_scales = rate / first.correction * scale * first.value
    step_in_scales = tf.clip_by_value(step_in_scales, -_LONGEST_STEP, _LONGEST_STEP)
    return NewState(mean - scale * step_in_scales, momentum=first.value)


@fused
def _curvature_step(
    log_scale: Tensor,
    momentum: Tensor,
    square: Tensor,
    gradient: Tensor,
    clipping: Tensor,
    step: Tensor,
    rate: Tensor,
    data_weight: Tensor,
) -> NewState:
    """The rule for a log-scale. Its `rate` is α/3, and its `data_weight` is n over the weights that share it."""
    shortfall = data_weight * clipping * gradient  # Curvature over precision, less 1.
    second = second_moment(square, shortfall, step)
    damping = tf.math.rsqrt(1 + second.value / second.correction)
    return NewState(log_scale - rate / 2 * shortfall * damping, square=second.value)
