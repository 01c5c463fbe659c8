"""The sweep's default optimizer for variational models."""

from typing import Any

import keras
import tensorflow as tf
from keras import ops

from tfp_cpe.layers.weight import GaussianWeight

LEARNING_RATE = 0.03
_CLIP_FACTOR, _NORM_MEMORY = 1.5, 0.95


class ScaledAdam(keras.optimizers.Adam):
    """Adam whose step for each posterior mean is 2·√scale times its step for the log-scales.

    No single rate suits a whole posterior. One that brings the unused weights to a wide prior in time shakes
    the weights that the data has pinned down. Point weights move as a mean of scale 0.01 would.

    Under a wide prior a rare draw gives a huge gradient, which can silence a network for good. So the gradient's
    norm is clipped near its running mean. Clipping biases the optimum, so the limit rises as the rate falls.
    """

    def __init__(self, learning_rate: Any = LEARNING_RATE) -> None:
        # The gradients change fast while the scales grow, so their squares get a short memory.
        super().__init__(learning_rate, beta_2=0.99, epsilon=1e-8)

    def build(self, variables: list[keras.Variable]) -> None:
        if self.built:
            return
        super().build(variables)
        self._usual_norm = self.add_variable((), name="usual_norm")
        gaussians = [v.regularizer for v in variables if isinstance(v.regularizer, GaussianWeight)]
        self._scale_of_mean = {self._get_variable_index(g.mean): lambda g=g: g.scale for g in gaussians}
        self._log_scales = frozenset(self._get_variable_index(g.log_scale) for g in gaussians)

    def apply(self, grads: list[Any], trainable_variables: list[keras.Variable] | None = None) -> None:
        self.build(trainable_variables or [])
        norm = tf.linalg.global_norm([tf.cast(grad, self._usual_norm.dtype) for grad in grads if grad is not None])
        usual = ops.where(self._usual_norm > 0, self._usual_norm, norm)
        clipped = ops.minimum(
            norm, _CLIP_FACTOR * usual * ops.maximum(ops.divide_no_nan(LEARNING_RATE, self.learning_rate), 1)
        )
        self._usual_norm.assign(_NORM_MEMORY * usual + (1 - _NORM_MEMORY) * clipped)
        factor = ops.divide_no_nan(clipped, norm)
        grads = [None if grad is None else tf.scalar_mul(tf.cast(factor, grad.dtype), grad) for grad in grads]
        super().apply(grads, trainable_variables)

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        index = self._get_variable_index(variable)
        if index not in self._log_scales:
            scale = self._scale_of_mean[index]() if index in self._scale_of_mean else 0.01
            learning_rate = learning_rate * 2 * ops.cast(ops.sqrt(scale), learning_rate.dtype)
        super().update_step(gradient, variable, learning_rate)
