"""A prior with heavy tails."""

import math
from dataclasses import dataclass

import keras
import tensorflow as tf

from tfp_cpe._backend.probability import distributions
from tfp_cpe.aliases import Distribution
from tfp_cpe.checks import InputError, positive_number
from tfp_cpe.priors.base import Prior


@keras.saving.register_keras_serializable("tfp_cpe")
@dataclass
class StudentT(Prior):
    """Student's t distribution, whose heavy tails allow a few large weights.

    Args:
        scale: The standard deviation of each weight, as for `Normal`.
        df: The degrees of freedom, above 2. Fewer give heavier tails.
    """

    scale: float = 1.0
    df: float = 3.0

    def __post_init__(self) -> None:
        self.scale = positive_number("scale", self.scale)
        self.df = positive_number("df", self.df)
        if self.df <= 2:
            raise InputError(f"`df` must be above 2, or there is no standard deviation. Received: {self.df}.")

    def distribution(self, dtype: str = "float32") -> Distribution:
        return distributions().StudentT(self.df, tf.zeros((), dtype), self.scale * math.sqrt(1 - 2 / self.df))
