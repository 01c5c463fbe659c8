"""A prior raised to the power 1/T, which with λ = 1/T gives Wenzel's tempered posterior."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import keras
import numpy as np
import tensorflow as tf
from scipy import special

from tfp_cpe.aliases import Json, Tensor
from tfp_cpe.checks import InputError
from tfp_cpe.metrics.estimate import Array
from tfp_cpe.priors.base import Prior, WeightInfo
from tfp_cpe.priors.factored import FactoredNormal
from tfp_cpe.priors.normal import Normal

# In the inverse hyperbolic sine of a weight, over the prior's narrowest scale.
_REACH = 60
_NUM_POINTS = 12_001
_FADED = 5  # In nats below the highest term of the quadrature.


@keras.saving.register_keras_serializable("tfp_cpe")
@dataclass
class Tempered(Prior):
    """The density ∝ p(w)^(1/T). For N(0, σ²) that is N(0, Tσ²)."""

    prior: Prior
    temperature: float

    def for_weight(self, weight: WeightInfo) -> Prior:
        untempered = self.prior.for_weight(weight)
        factor = math.sqrt(self.temperature)
        if isinstance(untempered, Normal):
            return Normal(factor * untempered.scale)
        if isinstance(untempered, FactoredNormal):
            return replace(untempered, of_inputs=factor * untempered.of_inputs)
        tempered = Tempered(untempered, self.temperature)
        if math.isinf(tempered._log_normaliser):
            raise InputError(
                f"At T = {self.temperature:g}, the tails of {untempered!r} are so heavy that it is no distribution any "
                "more. Use lower `temperatures`, or a prior with lighter tails."
            )
        return tempered

    @property
    def is_per_tensor(self) -> bool:
        return self.prior.is_per_tensor

    @property
    def standard_deviation(self) -> float:
        """The prior's, narrowed as its quartiles are. That is near enough to tune a method by."""
        return self._narrowing * self.prior.standard_deviation

    @property
    def narrowest_scale(self) -> float:
        # A rounded peak narrows by √T, and a pointed one by T.
        least, most = sorted((self.temperature, math.sqrt(self.temperature)))
        return min(max(self._narrowing, least), most) * self.prior.narrowest_scale

    def kl_from_gaussian(self, mean: Tensor, log_scale: Tensor, noise: Callable[[], Tensor]) -> Tensor:
        size = math.prod(mean.shape)
        entropy = tf.reduce_sum(log_scale) + size * math.log(2 * math.pi * math.e) / 2
        cross_entropy = self.prior.kl_from_gaussian(mean, log_scale, noise) + entropy
        return cross_entropy / self.temperature + size * self._log_normaliser - entropy

    def penalty(self, weights: Tensor) -> Tensor:
        return self.prior.penalty(weights) / self.temperature

    def penalty_gradient(self, weights: Tensor, factor: float) -> Tensor:
        return self.prior.penalty_gradient(weights, factor / self.temperature)

    @functools.cached_property
    def _log_normaliser(self) -> float:
        """ln ∫ p(w)^(1/T) dw by quadrature, or infinity if the tails don't fade."""
        _, log_masses = _quadrature(self.prior, self.temperature)
        at_the_ends = log_masses[[0, -1]].max()
        if at_the_ends < log_masses.max() - _FADED:
            return float(special.logsumexp(log_masses))
        return math.inf

    @functools.cached_property
    def _narrowing(self) -> float:
        """The tempered interquartile range, over the untempered one."""
        return float(_interquartile_range(self.prior, self.temperature) / _interquartile_range(self.prior, 1.0))

    def get_config(self) -> Json:
        return {"prior": keras.saving.serialize_keras_object(self.prior), "temperature": self.temperature}

    @classmethod
    def from_config(cls, config: Json) -> Self:
        return cls(keras.saving.deserialize_keras_object(config["prior"]), config["temperature"])


def _quadrature(prior: Prior, temperature: float) -> tuple[Array, Array]:
    """Weights w, and for each ln (p(w)^(1/T) dw). They are densest around 0, where a cold prior has all its mass."""
    grid, step = np.linspace(-_REACH, _REACH, _NUM_POINTS, retstep=True)
    with tf.init_scope():
        unit = min(temperature, 1) * prior.narrowest_scale
        weights = unit * np.sinh(grid)
        log_p = np.asarray(prior.distribution("float64").log_prob(weights))
    log_p = np.where(np.isnan(log_p), -np.inf, log_p)
    widths = unit * np.cosh(grid) * step
    return weights, log_p / temperature + np.log(widths)


def _interquartile_range(prior: Prior, temperature: float) -> float:
    """The distance between the quartiles of the density ∝ p(w)^(1/T)."""
    weights, log_masses = _quadrature(prior, temperature)
    cumulative = special.softmax(log_masses).cumsum()
    return np.ptp(np.interp([0.25, 0.75], cumulative, weights))
