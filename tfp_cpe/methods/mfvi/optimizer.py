"""The sweep's default optimizer for variational models."""

from typing import Any

import keras
from keras import ops

from tfp_cpe.layers.weight import GaussianWeight

LEARNING_RATE = 0.02


class ScaledAdam(keras.optimizers.Adam):
    """Adam whose step for each posterior mean is 1.5·√scale times its step for the log-scales.

    No single rate suits a whole posterior. One that brings the unused weights to a wide prior in time shakes
    the weights that the data has pinned down. Point weights move as a mean of scale 0.01 would.
    """

    def __init__(self, learning_rate: Any = LEARNING_RATE) -> None:
        # The gradients change fast while the scales grow, so their squares get a short memory.
        super().__init__(learning_rate, beta_2=0.99, epsilon=1e-8)

    def build(self, variables: list[keras.Variable]) -> None:
        super().build(variables)
        gaussians = [v.regularizer for v in variables if isinstance(v.regularizer, GaussianWeight)]
        self._scale_of_mean = {self._get_variable_index(g.mean): lambda g=g: g.scale for g in gaussians}
        self._log_scales = frozenset(self._get_variable_index(g.log_scale) for g in gaussians)

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        index = self._get_variable_index(variable)
        if index not in self._log_scales:
            scale = self._scale_of_mean[index]() if index in self._scale_of_mean else 0.01
            learning_rate = learning_rate * 1.5 * ops.cast(ops.sqrt(scale), learning_rate.dtype)
        super().update_step(gradient, variable, learning_rate)
