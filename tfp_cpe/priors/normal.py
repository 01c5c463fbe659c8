"""The Gaussian prior, which is weight decay."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import keras
import tensorflow as tf

from tfp_cpe._backend.probability import distributions
from tfp_cpe.aliases import Distribution, Tensor
from tfp_cpe.checks import positive_number
from tfp_cpe.priors.base import Prior


@keras.saving.register_keras_serializable("tfp_cpe")
@dataclass
class Normal(Prior):
    """N(0, scale²), whose KL from a Gaussian posterior has a closed form.

    >>> float(Normal(scale=0.5).distribution().variance())
    0.25

    Args:
        scale: The standard deviation of each weight.
    """

    scale: float = 1.0

    def __post_init__(self) -> None:
        self.scale = positive_number("scale", self.scale)

    def distribution(self, dtype: str = "float32") -> Distribution:
        return distributions().Normal(tf.zeros((), dtype), self.scale)

    @property
    def in_words(self) -> str:
        return f"σ = {self.scale:.3g}"

    def kl_from_gaussian(self, mean: Tensor, log_scale: Tensor, noise: Callable[[], Tensor]) -> Tensor:
        precision = self.scale**-2

        # By hand, value and gradient take half as many passes over the weights.
        @tf.custom_gradient
        def kl(mean: Tensor, log_scale: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
            scale = tf.exp(log_scale)
            constant = math.prod(mean.shape) * (math.log(self.scale) - 0.5)
            value = precision * (tf.nn.l2_loss(mean) + tf.nn.l2_loss(scale)) + (constant - tf.reduce_sum(log_scale))

            def gradients(slope: Tensor) -> tuple[Tensor, Tensor]:
                for_mean = precision * slope * mean
                for_log_scale = precision * slope * tf.square(scale) - slope
                return for_mean, for_log_scale

            return value, gradients

        return kl(tf.convert_to_tensor(mean), tf.convert_to_tensor(log_scale))

    def kl_from_tied_gaussian(self, mean: Tensor, log_scale: Tensor, noise: Callable[[], Tensor]) -> Tensor:
        log_ratio = log_scale - math.log(self.scale)
        of_one_scale = tf.math.expm1(2 * log_ratio) / 2 - log_ratio
        return self.penalty(mean) + math.prod(mean.shape) * of_one_scale

    def penalty(self, weights: Tensor) -> Tensor:
        return tf.nn.l2_loss(weights) / self.scale**2

    def penalty_gradient(self, weights: Tensor, factor: float) -> Tensor:
        return factor / self.scale**2 * weights
