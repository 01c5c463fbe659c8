"""The likelihood for real targets with noise of one size."""

import keras
import tensorflow as tf

from tfp_cpe._backend.probability import distributions
from tfp_cpe.aliases import Distribution, Shape, Tensor
from tfp_cpe.checks import InputError, positive_number
from tfp_cpe.likelihoods.base import Likelihood


@keras.saving.register_keras_serializable("tfp_cpe")
class Gaussian(Likelihood):
    """Real targets, y = outputs + N(0, noise_scale²): the squared-error loss.

    >>> round(float(Gaussian(noise_scale=1.0)([1.0], [[0.0]])), 4)
    1.4189

    Args:
        noise_scale: The noise's standard deviation. It has no default, because dividing it by 2 acts on the
            posterior as λ = 4 does. `sweep` estimates it from the training data when it is left out.
        name, dtype: As for any Keras loss.
    """

    is_in_target_units = True

    def __init__(self, noise_scale: float | None = None, *, name: str | None = None, dtype: str | None = None) -> None:
        super().__init__(name=name, dtype=dtype)
        self.noise_scale = None if noise_scale is None else positive_number("noise_scale", noise_scale)

    @property
    def lacks_noise_scale(self) -> bool:
        return self.noise_scale is None

    @property
    def variance(self) -> float:
        """The noise's variance."""
        if self.noise_scale is None:
            raise InputError(
                "This Gaussian likelihood has no `noise_scale`, and a guess would decide the result. Pass one, "
                "or use `tfp_cpe.sweep`, which estimates it from the training data."
            )
        return self.noise_scale**2

    def distribution(self, outputs: Tensor) -> Distribution:
        return distributions().Normal(tf.convert_to_tensor(outputs), self.variance**0.5)

    def valid_targets(self, targets: Tensor, output_shape: Shape) -> tuple[Tensor, str]:
        return tf.math.is_finite(targets), "finite numbers"

    def fisher_root(self, outputs: Tensor, direction: Tensor) -> Tensor:
        return direction / self.variance**0.5
