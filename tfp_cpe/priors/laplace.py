"""The Laplace prior, which is an L1 penalty."""

import math
from dataclasses import dataclass

import keras
import tensorflow as tf

from tfp_cpe._backend.probability import distributions
from tfp_cpe.aliases import Distribution
from tfp_cpe.checks import positive_number
from tfp_cpe.priors.base import Prior


@keras.saving.register_keras_serializable("tfp_cpe")
@dataclass
class Laplace(Prior):
    """The Laplace density, ∝ exp(−√2·|w|/scale), which favours weights near 0 more than a Gaussian does.

    Args:
        scale: The standard deviation of each weight, as for `Normal`.
    """

    scale: float = 1.0

    def __post_init__(self) -> None:
        self.scale = positive_number("scale", self.scale)

    def distribution(self, dtype: str = "float32") -> Distribution:
        return distributions().Laplace(tf.zeros((), dtype), self.scale / math.sqrt(2))
