"""Adam's update rule (Kingma and Ba, 2015), on plain tensors.

With g the gradient at step t, counted from 1:

    m ← m + (1 − β₁)·(g − m),    v ← v + (1 − β₂)·(g² − v),    direction = √(1 − β₂ᵗ)/(1 − β₁ᵗ) · m/(√v + ε).
"""

from typing import NamedTuple

import tensorflow as tf

from tfp_cpe.aliases import Tensor

_BETA_1 = 0.9
_BETA_2 = 0.99  # A short memory, since the gradients change fast while a posterior's scales grow.
_EPSILON = 1e-8


class RunningMean(NamedTuple):
    """A running mean that started at 0.

    Attributes:
        correction: 1 − βᵗ. Dividing `value` by it undoes that start.
    """

    value: Tensor
    correction: Tensor


class AdamStep(NamedTuple):
    """Adam's step at the rate 1, which is to be subtracted, and the new m and v."""

    direction: Tensor
    momentum: Tensor
    square: Tensor


def first_moment(momentum: Tensor, gradient: Tensor, step: Tensor) -> RunningMean:
    """Return m, the running mean of the gradients, after one more."""
    return RunningMean(momentum + (1 - _BETA_1) * (gradient - momentum), 1 - _BETA_1**step)


def second_moment(square: Tensor, gradient: Tensor, step: Tensor) -> RunningMean:
    """Return v, the running mean of the squared gradients, after one more."""
    return RunningMean(square + (1 - _BETA_2) * (tf.square(gradient) - square), 1 - _BETA_2**step)


def adam_step(momentum: Tensor, square: Tensor, gradient: Tensor, step: Tensor) -> AdamStep:
    """Return Adam's step for a `gradient`, given m and v so far."""
    first = first_moment(momentum, gradient, step)
    second = second_moment(square, gradient, step)
    direction = tf.sqrt(second.correction) / first.correction * first.value / (tf.sqrt(second.value) + _EPSILON)
    return AdamStep(direction, first.value, second.value)
