"""A prior that mixes narrow and wide Gaussians."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass

import keras
import tensorflow as tf

from tfp_cpe._backend.probability import distributions
from tfp_cpe.aliases import Distribution, Json
from tfp_cpe.checks import InputError, positive_number
from tfp_cpe.priors.base import Prior


@keras.saving.register_keras_serializable("tfp_cpe")
@dataclass
class ScaleMixture(Prior):
    """A mixture of zero-mean Normals (Blundell et al., 2015). Its `scale` is the overall standard deviation.

    Args:
        scales: The components' standard deviations.
        weights: Their probabilities. Equal by default.
    """

    scales: Sequence[float]
    weights: Sequence[float] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.scales, Iterable) or not len(self.scales):
            raise InputError(f"`scales` must be a list, such as [1.0, 0.01]. Received: {self.scales!r}.")
        self.scales = [positive_number("scales", scale) for scale in self.scales]
        count = len(self.scales)
        self.weights = [positive_number("weights", weight) for weight in self.weights]
        if not self.weights:
            self.weights = [1 / count] * count
        if len(self.weights) != count or not math.isclose(sum(self.weights), 1, abs_tol=1e-6):
            raise InputError(f"`weights` must be {count} numbers that sum to 1. Received: {self.weights}.")
        variance = sum(weight * scale**2 for weight, scale in zip(self.weights, self.scales, strict=True))
        self.scale = math.sqrt(variance)

    def distribution(self, dtype: str = "float32") -> Distribution:
        tfd = distributions()
        return tfd.MixtureSameFamily(
            tfd.Categorical(probs=tf.constant(self.weights, dtype)),
            tfd.Normal(tf.zeros((), dtype), tf.constant(self.scales, dtype)),
        )

    @property
    def narrowest_scale(self) -> float:
        return min(self.scales)

    def get_config(self) -> Json:
        return asdict(self)
