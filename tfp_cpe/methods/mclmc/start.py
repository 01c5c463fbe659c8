"""Where a chain starts: at a fit by Adam that is stopped early.

The posterior's mode is a poor start. On a wide table it fits every row with next to no noise, and a short chain never
finds its way back to where the mass is.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfp_cpe._backend.tracing import traced
from tfp_cpe.aliases import Tensor
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.metrics.estimate import Array
from tfp_cpe.training.adam import adam_step
from tfp_cpe.training.energy import Energy, Parts, constant_parts

ADAM_STEPS = 500
_RATE = 0.03  # In units of the prior's scale.
_NUM_PARTS = 5
_FEWEST_TO_HOLD_OUT = 50


class _Descent(NamedTuple):
    """Adam's count of steps, its weights and its running means, and the best weights so far with their loss."""

    count: Tensor
    weights: Tensor
    momentum: Tensor
    square: Tensor
    best_weights: Tensor
    best_loss: Tensor


class EarlyStart:
    """Descends on four fifths of the examples, and keeps the weights that predict the other fifth best.

    Args:
        with_gradient: The `with_gradient` of the `energy`, traced.
        prior_scales: One for each weight.
    """

    def __init__(
        self, energy: Energy, with_gradient: Callable[[Tensor, Parts], tuple[Tensor, Tensor]], prior_scales: Array
    ) -> None:
        self._energy = energy
        self._with_gradient = with_gradient
        self._widths = np.minimum(prior_scales, 1)
        self._compiled = traced(self._descend, reduce_retracing=True)

    def find(self, first_weights: Tensor, train: Examples, seed: int, caution: float) -> Tensor | None:
        """Return the weights to start from, or None if no step had a finite loss."""
        fitted = train
        held_out = train
        if len(train) >= _FEWEST_TO_HOLD_OUT:
            rows = train.folds(_NUM_PARTS, seed)[0]
            if len(rows) < len(train):  # The examples may all be of one group.
                fitted = train[train.rows_outside(rows)]
                held_out = train[rows]
        rate = tf.constant(caution * _RATE, tf.float64)
        end = self._compiled(first_weights, constant_parts(fitted), constant_parts(held_out), rate)
        return end.best_weights if math.isfinite(end.best_loss) else None

    def _descend(self, first_weights: Tensor, fitted: Parts, held_out: Parts, peak_rate: Tensor) -> _Descent:
        def step(descent: _Descent) -> list[_Descent]:
            _, gradient = self._with_gradient(descent.weights, fitted)
            count = descent.count + 1
            adam = adam_step(descent.momentum, descent.square, gradient, count)
            rate = peak_rate * (1 - count / ADAM_STEPS)
            weights = descent.weights - rate * self._widths * adam.direction
            loss = self._energy.mean_nll(weights, held_out)
            is_best = loss < descent.best_loss
            best_weights = tf.where(is_best, weights, descent.best_weights)
            best_loss = tf.where(is_best, loss, descent.best_loss)
            return [_Descent(count, weights, adam.momentum, adam.square, best_weights, best_loss)]

        zeros = tf.zeros_like(first_weights)
        count = tf.zeros((), tf.float64)
        start = _Descent(count, first_weights, zeros, zeros, first_weights, tf.constant(math.inf, tf.float64))
        (end,) = tf.while_loop(lambda descent: descent.count < ADAM_STEPS, step, [start])
        return end
