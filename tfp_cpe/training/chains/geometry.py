"""The shape of a posterior around some weights, from which a sampler takes its masses, its step and its friction."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import tensorflow as tf
from scipy import linalg

from tfp_cpe._backend.tracing import traced, traced_for_any_batch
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

    @classmethod
    def unit(cls, num_tensors: int) -> Self:
        """Return a harmless geometry, to stand in where none could be measured."""
        return cls(np.ones(num_tensors), fastest=1, slowest=1, noise=1, fresh_share=0, pinned=1)

    @property
    def is_finite(self) -> bool:
        """Whether all its numbers are finite."""
        numbers = [*self.scales, self.fastest, self.slowest, self.noise, self.fresh_share, self.pinned]
        return bool(np.isfinite(numbers).all())


class GeometryProbe:
    """Measures a `Geometry` from a few dozen gradients on batches of the training data.

    Attributes:
        with_gradient: `Energy.with_gradient`, traced.
    """

    def __init__(self, energy: Energy, target: Target, batch_size: int) -> None:
        self._energy = energy
        self.aim_at(target, batch_size)
        self._sizes = np.array([math.prod(variable.shape) for variable in energy.variables])
        self.with_gradient = traced_for_any_batch(energy.with_gradient)

    def aim_at(self, target: Target, batch_size: int) -> None:
        """Take the data of another fit, with no new trace."""
        self._train = target.train.at_hand
        self._augmented = target.augmented
        self._batch_size = batch_size

    def for_each_weight(self, by_tensor: Array) -> Array:
        """Repeat each tensor's value for all of its weights."""
        return np.repeat(np.asarray(by_tensor, np.float64), self._sizes)

    @np.errstate(all="ignore")
    def measure(self, position: Array, rng: np.random.Generator, scales: Array | None = None) -> Geometry:
        """Return the geometry at a position, with NaN in it if the gradients there are not finite.

        Args:
            position: The trainable weights, end to end.
            rng: Picks the batches, and the direction in which the search for the curvature starts.
            scales: Those to keep. Otherwise each is the geometric mean of the width that the prior gives the tensor's
                weights and that which prior and data give each alone. So the mass is as in Wenzel et al. (2020).
        """
        widths = np.array([term.scale for term in self._energy.terms])
        variance = self._gradient_variance(position, rng)
        fisher = variance / float(self._energy.data_weight) * self.for_each_weight(widths**2)
        mean_fisher = np.add.reduceat(fisher, np.cumsum(self._sizes) - self._sizes) / self._sizes
        if scales is None:
            scales = widths * (1 + mean_fisher) ** -0.25
        weight_scales = self.for_each_weight(scales)
        prior_curvatures = (scales / widths) ** 2

        # A few standard deviations of the stiffest direction: less would drown in rounding and in ReLU's kinks.
        data_curvature = self._sizes @ (prior_curvatures * mean_fisher)
        reach = np.minimum(_PROBE_DEVIATIONS / np.sqrt(data_curvature), _LONGEST_PROBE)
        least, greatest = self._extreme_curvatures(position, weight_scales, reach, rng)
        narrowest = np.array([term.prior.narrowest_scale for term in self._energy.terms])
        greatest = np.maximum(greatest, np.max(scales / narrowest) ** 2)
        least = np.maximum(least, np.average(prior_curvatures, weights=self._sizes))

        noise = float(variance @ weight_scales**2)
        fresh_noise = float(self._variance_of_augmenting(position, rng) @ weight_scales**2)
        return Geometry(
            scales,
            fastest=float(np.sqrt(greatest)),
            slowest=float(np.sqrt(least)),
            noise=noise,
            fresh_share=min(fresh_noise / max(noise, 1e-300), 1),
            pinned=float(np.maximum(np.sum(fisher / (1 + fisher)), 1)),
        )

    def _extreme_curvatures(
        self, position: Array, weight_scales: Array, reach: float, rng: np.random.Generator
    ) -> tuple[float, float]:
        """Return the least and the greatest curvature in θ/scale, from differences of gradients `reach` apart."""
        # In a single small batch, one example can rule the curvature.
        num_batches = math.ceil(min(_CURVATURE_EXAMPLES, len(self._train)) / self._batch_size)
        batches = [self._batch(self._batch_size, rng) for _ in range(num_batches)]

        def gradient(offset: Array | float) -> Array:
            return sum(self._gradient(position + offset, batch) for batch in batches) * weight_scales / num_batches

        at_position = gradient(0.0)

        def curvature_times(direction: Array) -> Array:
            return (gradient(reach * weight_scales * direction) - at_position) / reach

        return _extreme_eigenvalues(curvature_times, rng.normal(size=len(position)))

    def _gradient_variance(self, position: Array, rng: np.random.Generator) -> Array:
        """Return each gradient's variance over single examples. Over λN, that is about the data's curvature."""
        num_data = len(self._train)
        size = min(self._batch_size, max(num_data // 2, 1))
        mean = np.zeros_like(position)
        squares = np.zeros_like(position)
        for count in range(1, _NUM_NOISE_BATCHES + 1):
            surprise = self._gradient(position, self._batch(size, rng)) - mean
            mean = mean + surprise / count
            squares = squares + surprise**2 * (count - 1) / count
        return squares / (_NUM_NOISE_BATCHES - 1) * size / max(1 - size / num_data, 0.5)

    def _variance_of_augmenting(self, position: Array, rng: np.random.Generator) -> Array:
        """Return each gradient's variance over the augmentations of one example."""
        if self._augmented is None:
            return np.zeros_like(position)
        originals, augment = self._augmented
        originals = originals.at_hand
        batch = originals[rng.permutation(len(originals))[: self._batch_size]]
        key = int(rng.integers(2**62))
        augmented_x = traced(lambda count: augment(tf.constant(batch.x), key, count))  # Only a graph can be seeded.
        gradients = []
        for count in tf.range(_NUM_NOISE_BATCHES // 2, dtype=tf.int64):
            augmented = replace(batch, x=np.asarray(augmented_x(count)))
            gradients.append(self._gradient(position, augmented))
        return len(batch) * np.var(gradients, axis=0, ddof=1)

    def _batch(self, size: int, rng: np.random.Generator) -> Examples:
        return self._train[rng.choice(len(self._train), min(size, len(self._train)), replace=False)]

    def _gradient(self, position: Array, batch: Examples) -> Array:
        return self.with_gradient(position, batch.parts)[1].numpy()


def _extreme_eigenvalues(times: Callable[[Array], Array], start: Array) -> tuple[float, float]:
    """Return a symmetric matrix's least and greatest eigenvalue, by Lanczos's method.

    The least is lowered by its error bound. SciPy's `eigsh` would not stop after so few products.

    Args:
        times: Multiplies a vector by the matrix.
        start: The first direction.
    """
    vector = start / np.linalg.norm(start)
    previous = np.zeros_like(start)
    off_diagonal = [0.0]
    diagonal: list[float] = []
    for _ in range(min(_LANCZOS_STEPS, len(start))):
        product = times(vector)
        diagonal.append(float(vector @ product))
        product -= diagonal[-1] * vector + off_diagonal[-1] * previous
        off_diagonal.append(float(np.linalg.norm(product)))
        if not off_diagonal[-1] > 1e-3 * abs(diagonal[-1]):  # Nothing but rounding is left.
            break
        previous = vector
        vector = product / off_diagonal[-1]
    if not np.isfinite(diagonal + off_diagonal).all():
        return math.nan, math.nan
    values, vectors = linalg.eigh_tridiagonal(np.array(diagonal), np.array(off_diagonal[1:-1]))
    return values[0] - off_diagonal[-1] * abs(vectors[-1, 0]), values[-1]
