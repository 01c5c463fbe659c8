"""One step of microcanonical Langevin dynamics (Robnik, De Luca, Silverstein and Seljak, 2023), and its tuning.

The position moves at a velocity of unit length, which the gradient turns but never lengthens. With the energy
U = −ln p over d weights, a position z and a velocity u follow

    dz/dt = u,    du/dt = −(I − uuᵀ)·∇U / (d − 1),

and after each step some noise is mixed into u.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from tfp_cpe.aliases import Tensor

_TRUST = 9.0  # How far, in ln ξ, an energy error may lie from its target and still count fully.


class State(NamedTuple):
    """A position, a unit velocity, and the energy −ln p and its gradient at that position."""

    position: Tensor
    velocity: Tensor
    energy: Tensor
    gradient: Tensor


def leapfrog(
    state: State, step: Tensor, with_gradient: Callable[[Tensor], tuple[Tensor, Tensor]]
) -> tuple[State, Tensor]:
    """Return the state one step on, and the error in the total energy, which exact dynamics would conserve."""
    velocity, first_gain = _kick(state.velocity, state.gradient, step / 2)
    position = state.position + step * velocity
    energy, gradient = with_gradient(position)
    velocity, second_gain = _kick(velocity, gradient, step / 2)
    error = first_gain + second_gain + energy - state.energy
    return State(position, velocity, energy, gradient), error


def refreshed(velocity: Tensor, step_over_length: Tensor, noise: Tensor) -> Tensor:
    """Mix standard normal noise into a velocity, so that it is forgotten over the decoherence length."""
    return unit(velocity + tf.sqrt(tf.math.expm1(2 * step_over_length) / velocity.shape[0]) * noise)


def adapted(sums: Tensor, step: Tensor, error_ratio: Tensor, decay: Tensor) -> tuple[Tensor, Tensor]:
    """Return two running sums, and the step at which ξ, the squared energy error over its target, would average 1.

    ξ grows as the sixth power of the step.
    """
    weight = tf.exp(-tf.square(tf.math.log(error_ratio + 1e-30) / _TRUST) / 2)
    sums = decay * sums + weight * tf.stack([(error_ratio + 1e-30) / step**6, 1])
    best_step = (sums[0] / sums[1]) ** (-1 / 6)
    return sums, best_step


def unit(vector: Tensor) -> Tensor:
    """Scale a vector to length 1."""
    return vector * tf.math.rsqrt(tf.reduce_sum(vector * vector))


def _kick(velocity: Tensor, gradient: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
    """Turn the velocity towards a constant force, exactly. Return it, and the kinetic energy that it gains."""
    rank = velocity.shape[0] - 1
    size = tf.sqrt(tf.reduce_sum(gradient * gradient) + 1e-300)
    downhill = -gradient / size
    delta = length * size / rank
    along = tf.reduce_sum(velocity * downhill)
    zeta = tf.exp(-delta)
    turned = downhill * ((1 - zeta) * (1 + zeta + along * (1 - zeta))) + 2 * zeta * velocity
    gain = rank * (delta - math.log(2) + tf.math.log(1 + along + (1 - along) * zeta**2))
    return unit(turned), gain
