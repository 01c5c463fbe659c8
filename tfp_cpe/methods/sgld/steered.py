"""`SGLD` with its settings in variables, so that one traced step serves every chain and every stage of its tuning."""

import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfp_cpe._backend.keras_internals import variable_index
from tfp_cpe.aliases import Tensor
from tfp_cpe.methods.sgld.optimizer import SGLD
from tfp_cpe.metrics.estimate import Array


class RekeyedSGLD(SGLD):
    """Its noise follows a variable, `chain_key`."""

    def build(self, variables: list[keras.Variable]) -> None:
        if not self.built:
            super().build(variables)
            self.chain_key = self.add_variable((), dtype="int64", name="chain_key")

    def _dials(self, index: int, gradient: Tensor, step: Tensor) -> tuple[Any, Any, Any, Any]:
        beta, gain, is_sampling, key = super()._dials(index, gradient, step)
        return beta, gain, is_sampling, tf.bitwise.bitwise_xor(self.chain_key.value, key)


class SteeredSGLD(RekeyedSGLD):
    """Its step, its friction and a mass for each tensor are set by `steer`.

    Attributes:
        work: The batches' gradients of the mean NLL, integrated along the chain by the trapezoidal rule. With exact
            gradients and small steps that is the change in the loss. By as much as it is less, the chain was heated.
    """

    learning_rate: Any

    def build(self, variables: list[keras.Variable]) -> None:
        if not self.built:
            super().build(variables)
            self.work = self.add_variable((), dtype="float64", name="work")
            self._beta, self._noise, self._lookahead = (
                self.add_variable((), dtype="float64", name=name) for name in ("beta", "noise", "lookahead")
            )
            self._gains = self.add_variable((len(variables),), dtype="float64", name="gains")

    def steer(self, step: float, memory: float, scales: Array, *, lookahead: float = 0, noise: bool = True) -> None:
        """Go on as Langevin dynamics of unit mass in θ/scale, at the velocity that the chain has.

        Args:
            step: The time that a step covers.
            memory: The steps over which friction takes all but 1/e of the velocity.
            lookahead: Take the batch's gradient this many steps ahead, as Nesterov's momentum does. That adds friction
                in proportion to the curvature, and so just where the batches' noise is. The model holds that point.
        """
        rate = step**2 * self.lam * self.num_data
        gains = np.square(scales)
        before = float(self.learning_rate) * self._gains.numpy()
        for velocity, old, new in zip(self._velocities, before, rate * gains, strict=True):
            velocity.assign(velocity.value * (math.sqrt(new / old) if old else 0.0))
        self.learning_rate = rate
        self._gains.assign(gains)
        self._beta.assign(math.exp(-1 / memory))
        self._noise.assign(float(noise))
        self._lookahead.assign(lookahead)

    def update_step(self, gradient: Tensor, variable: keras.Variable, learning_rate: Tensor) -> None:
        velocity = self._velocities[variable_index(self, variable)]
        gradient = tf.cast(tf.convert_to_tensor(gradient), variable.dtype)
        arriving = _dot(gradient, velocity.value)
        lookahead = tf.cast(self._lookahead, variable.dtype)
        self.assign_sub(variable, lookahead * velocity.value)
        super().update_step(gradient, variable, learning_rate)
        self.assign_add(variable, lookahead * velocity.value)
        self.assign_add(self.work, tf.cast(arriving + _dot(gradient, velocity.value), tf.float64) / 2)

    def _midpoint(self, variable: keras.Variable) -> Tensor:
        velocity = self._velocities[variable_index(self, variable)].value
        return variable.value - (float(self._lookahead) + 0.5) * velocity

    def _dials(self, index: int, gradient: Tensor, step: Tensor) -> tuple[Any, Any, Any, Any]:
        beta, gain, noise = (
            tf.cast(own, gradient.dtype) for own in (self._beta, self._gains.value[index], self._noise)
        )
        return beta, gain, noise, super()._dials(index, gradient, step)[3]


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return tf.reduce_sum(first * second)
