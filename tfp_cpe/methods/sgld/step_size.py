"""Finding SGLD's step size from the problem."""

import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfp_cpe._backend.tracing import traced
from tfp_cpe.aliases import Logs, Tensor
from tfp_cpe.priors.term import weight_scales
from tfp_cpe.random_streams import RandomStream
from tfp_cpe.training.energy import Energy
from tfp_cpe.training.method import Target

BLOCK_STEPS, NUM_BLOCKS = 25, 32
# The blocks before which to measure: often at first, while the curvature changes fast.
_DESCENDING, _SAMPLING = (0, 1, 2, 4, 8), (16, 22, 28)
_TOLERATED_HEATING, _TOLERATED_IN_A_TENSOR = 0.1, 0.5
_POWER_ITERATIONS, _PROBE_DISTANCE = 6, 0.01
_NUM_NOISE_BATCHES = 24


class StepSizeSearch(keras.callbacks.Callback):
    """Steers a pilot run of SGLD, in which a Keras epoch is a block of steps. The pilot is burn-in as well.

    It first descends at a rate that the sharpest curvature allows, and then samples at the largest rate whose
    errors are tolerable.
    """

    _checkpointed = ("_rates", "_direction", "_rng.bit_generator.state")

    def __init__(self, model: keras.Model, target: Target, batch_size: int, momentum: float, seed: int) -> None:
        super().__init__()
        self._target, self._batch_size, self._momentum = target, batch_size, momentum
        self._energy = Energy(model, target, training=True)
        self._rng = RandomStream.STEP_SIZE_SEARCH.generator(seed)
        self._direction = self._rng.normal(size=self._energy.position().shape)
        self._compiled_gradient = traced(self._gradient, reduce_retracing=True)
        self._scales = weight_scales(target.prior, self._energy.variables)
        self._rates: list[float] = []

    @property
    def rate(self) -> float:
        """The step size to go on with. NaN if the pilot diverged."""
        return float(np.median(self._rates)) if len(self._rates) == len(_SAMPLING) else math.nan

    def on_epoch_begin(self, epoch: int, logs: Logs = None) -> None:
        if epoch not in _DESCENDING + _SAMPLING:
            return
        position = self._energy.position().numpy()
        with np.errstate(all="ignore"):
            curvature = self._sharpest_curvature(position)
            rate = 0.2 / curvature if epoch in _DESCENDING else self._tolerable_rate(position, curvature)
        if not 0 < rate < math.inf:
            self.model.stop_training = True
            return
        if epoch in _SAMPLING:
            self._rates.append(rate)
        self.model.optimizer.learning_rate = rate

    def _tolerable_rate(self, position: Tensor, curvature: float) -> float:
        """The rate at which the chain runs a tenth too hot, on average over the directions that the data pins down.

        Each such direction adds 1/(2λN) to the mean loss. On a quadratic with Hessian H, steps of finite size add
        η·tr H/(4(1 + β)·λN) more, and batches with gradient covariance C add η·tr C/(4(1 − β)).
        Two more limits keep any one tensor from overheating, and the sharpest direction stable.
        """
        beta, weight, num_data = self._momentum, self._target.penalty_weight, len(self._target.train)
        fisher = self._gradient_variance(position)
        pinned = max(np.sum(fisher / (fisher + weight / self._scales**2)), 1)
        trace_of_hessian = np.clip(fisher.sum(), curvature, fisher.size * curvature)
        batch_noise = fisher * (1 / self._batch_size - 1 / num_data)
        heating = weight * trace_of_hessian / (4 * (1 + beta)) + batch_noise.sum() / (4 * (1 - beta))
        stable = (1 + beta) / 2 / curvature  # A quarter of the rate at which it would diverge.
        ends = np.cumsum([math.prod(variable.shape) for variable in self._energy.variables])[:-1]
        noisiest = max(part.mean() for part in np.split(batch_noise, ends))
        for_each_tensor = _TOLERATED_IN_A_TENSOR * 2 * (1 - beta) * weight / noisiest
        return float(np.min([_TOLERATED_HEATING * pinned * weight / 2 / heating, for_each_tensor, stable]))

    def _sharpest_curvature(self, position: Tensor) -> float:
        """The Hessian's largest eigenvalue on a batch, by power iteration on differences of gradients."""
        batch = self._batch(self._batch_size)
        at_position = self._gradient_on(position, batch)
        for _ in range(_POWER_ITERATIONS):
            unit = self._direction / np.linalg.norm(self._direction)
            product = (self._gradient_on(position + _PROBE_DISTANCE * unit, batch) - at_position) / _PROBE_DISTANCE
            self._direction = product if product.any() else unit
        narrowest = min(term.prior.narrowest_scale for term in self._energy.terms)
        return float(np.maximum(np.linalg.norm(product), self._target.penalty_weight / narrowest**2))

    def _gradient_variance(self, position: Tensor) -> Any:
        """Each gradient's variance over single examples: near the posterior, the Fisher information's diagonal."""
        num_data = len(self._target.train.at_hand)
        size = min(self._batch_size, max(num_data // 2, 1))
        mean = squares = np.zeros_like(position)
        for count in range(1, _NUM_NOISE_BATCHES + 1):
            surprise = self._gradient_on(position, self._batch(size)) - mean
            mean, squares = mean + surprise / count, squares + surprise**2 * (count - 1) / count
        return squares / (_NUM_NOISE_BATCHES - 1) * size / max(1 - size / num_data, 0.5)

    def _batch(self, size: int) -> Any:
        train = self._target.train.at_hand
        return train[self._rng.choice(len(train), min(size, len(train)), replace=False)]

    def _gradient_on(self, position: Tensor, batch: Any) -> Any:
        return self._compiled_gradient(position, batch.parts).numpy()

    def _gradient(self, position: Tensor, parts: Any) -> Any:
        with tf.GradientTape() as tape:
            tape.watch(position)
            energy = self._energy(position, *parts)
        return tape.gradient(energy, position)
