"""The shape of a posterior around some weights, from which a sampler takes its masses, its step and its friction."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tensorflow as tf
from scipy import linalg

from tfp_cpe._backend.tracing import traced
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.metrics.estimate import Array
from tfp_cpe.training.energy import Energy
from tfp_cpe.training.method import Target

_NUM_NOISE_BATCHES = 12
_CURVATURE_EXAMPLES = 300
_LANCZOS_STEPS = 8
_PROBE_DEVIATIONS = 5
_LONGEST_PROBE = 0.3


@dataclass(frozen=True)
class Geometry:
    """The energy's shape in the coordinates z = θ/scale, in which a sampler has a unit mass.

    Attributes:
        scales: One for each tensor.
        fastest, slowest: The square roots of the greatest and the least curvature, which are the frequencies at which
            a chain would swing in those directions.
        noise: The variance of the energy's gradient when it is estimated from one example, summed over the weights.
        fresh_share: The share of that which comes from augmentation, and so is new in every pass.
        pinned: How many weights the data pins down more tightly than the prior does, at most.
    """

    scales: Array
    fastest: float
    slowest: float
    noise: float
    fresh_share: float
    pinned: float


class GeometryProbe:
    """Measures a `Geometry` from a few dozen gradients on batches of the training data.

    Attributes:
        with_gradient: `Energy.with_gradient`, traced.
    """

    def __init__(self, energy: Energy, target: Target, batch_size: int) -> None:
        self._energy = energy
        self.aim_at(target, batch_size)
        self._sizes = np.array([math.prod(variable.shape) for variable in energy.variables])
        self.with_gradient = traced(energy.with_gradient, reduce_retracing=True)

    def aim_at(self, target: Target, batch_size: int) -> None:
        self._train = target.train.at_hand
        self._augmented = target.augmented
        self._batch_size = batch_size

    def for_each_weight(self, by_tensor: Any) -> Array:
        return np.repeat(np.asarray(by_tensor, np.float64), self._sizes)

    @np.errstate(all="ignore")
    def measure(self, position: Array, rng: np.random.Generator, scales: Array | None = None) -> Geometry:
        """The geometry at a position, with NaN in it if the gradients there are not finite.

        Args:
            scales: Those to keep. Otherwise each is the geometric mean of the width that the prior gives the tensor's
                weights and that which prior and data give each alone. So the mass is as in Wenzel et al. (2020).
        """
        widths = np.array([term.scale for term in self._energy.terms])
        variance = self._gradient_variance(position, rng)
        fisher = variance / float(self._energy.data_weight) * self.for_each_weight(widths**2)
        mean_fisher = np.add.reduceat(fisher, np.cumsum(self._sizes) - self._sizes) / self._sizes
        scales = widths * (1 + mean_fisher) ** -0.25 if scales is None else scales
        of_prior = (scales / widths) ** 2
        unit = self.for_each_weight(scales)

        # In a single small batch, one example can rule the curvature.
        count = math.ceil(min(_CURVATURE_EXAMPLES, len(self._train)) / self._batch_size)
        batches = [self._batch(self._batch_size, rng) for _ in range(count)]

        def gradient(offset: Array | float) -> Array:
            return sum(self._gradient(position + offset, batch) for batch in batches) * unit / count

        at_position = gradient(0.0)
        # A few standard deviations of the stiffest direction: less would drown in rounding and in ReLU's kinks.
        reach = np.minimum(_PROBE_DEVIATIONS / np.sqrt(self._sizes @ (of_prior * mean_fisher)), _LONGEST_PROBE)

        def curvature_times(direction: Array) -> Array:
            return (gradient(reach * unit * direction) - at_position) / reach

        least, greatest = _extreme_eigenvalues(curvature_times, rng.normal(size=len(position)))
        narrowest = np.array([term.prior.narrowest_scale for term in self._energy.terms])
        noise, fresh = (float(own @ unit**2) for own in (variance, self._variance_of_augmenting(position, rng)))
        return Geometry(
            scales,
            fastest=float(np.sqrt(np.maximum(greatest, np.max(scales / narrowest) ** 2))),
            slowest=float(np.sqrt(np.maximum(least, np.average(of_prior, weights=self._sizes)))),
            noise=noise,
            fresh_share=min(fresh / max(noise, 1e-300), 1),
            pinned=float(np.maximum(np.sum(fisher / (1 + fisher)), 1)),
        )

    def _gradient_variance(self, position: Array, rng: np.random.Generator) -> Array:
        """Each gradient's variance over single examples. Over λN, that is about the data's curvature."""
        num_data = len(self._train)
        size = min(self._batch_size, max(num_data // 2, 1))
        mean = squares = np.zeros_like(position)
        for count in range(1, _NUM_NOISE_BATCHES + 1):
            surprise = self._gradient(position, self._batch(size, rng)) - mean
            mean = mean + surprise / count
            squares = squares + surprise**2 * (count - 1) / count
        return squares / (_NUM_NOISE_BATCHES - 1) * size / max(1 - size / num_data, 0.5)

    def _variance_of_augmenting(self, position: Array, rng: np.random.Generator) -> Array:
        """The part of `_gradient_variance` that two augmentations of one example differ by."""
        if self._augmented is None:
            return np.zeros_like(position)
        originals = self._augmented[0].at_hand
        augment = self._augmented[1]
        batch = originals[rng.permutation(len(originals))[: self._batch_size]]
        key = int(rng.integers(2**62))
        changed = traced(lambda count: augment(tf.constant(batch.x), key, count))  # Only a graph can be seeded.
        counts = tf.range(_NUM_NOISE_BATCHES // 2, dtype=tf.int64)
        copies = (replace(batch, x=np.asarray(changed(count))) for count in counts)
        return len(batch) * np.var([self._gradient(position, copy) for copy in copies], axis=0, ddof=1)

    def _batch(self, size: int, rng: np.random.Generator) -> Examples:
        return self._train[rng.choice(len(self._train), min(size, len(self._train)), replace=False)]

    def _gradient(self, position: Array, batch: Examples) -> Array:
        return self.with_gradient(position, batch.parts)[1].numpy()


def _extreme_eigenvalues(times: Callable[[Array], Array], start: Array) -> tuple[float, float]:
    """A symmetric matrix's least and greatest eigenvalue, by Lanczos's method, the least lowered by its error bound."""
    vector = start / np.linalg.norm(start)
    previous = np.zeros_like(start)
    beside = [0.0]
    diagonal: list[float] = []
    for _ in range(min(_LANCZOS_STEPS, len(start))):
        product = times(vector)
        diagonal.append(float(vector @ product))
        product -= diagonal[-1] * vector + beside[-1] * previous
        beside.append(float(np.linalg.norm(product)))
        if not beside[-1] > 1e-3 * abs(diagonal[-1]):  # Nothing but rounding is left.
            break
        vector, previous = product / beside[-1], vector
    if not np.isfinite(diagonal + beside).all():
        return math.nan, math.nan
    values, vectors = linalg.eigh_tridiagonal(np.array(diagonal), np.array(beside[1:-1]))
    return values[0] - beside[-1] * abs(vectors[-1, 0]), values[-1]
