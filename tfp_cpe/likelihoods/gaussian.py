"""The likelihood for real targets with noise of one size."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfp_cpe._backend.probability import distributions
from tfp_cpe.aliases import Distribution, Tensor
from tfp_cpe.likelihoods.additive_noise import AdditiveNoise


@keras.saving.register_keras_serializable("tfp_cpe")
class Gaussian(AdditiveNoise):
    """Real targets, y = outputs + N(0, noise_scale²): the squared-error loss.

    >>> round(float(Gaussian(noise_scale=1.0)([1.0], [[0.0]])), 4)
    1.4189

    Args:
        noise_scale: The noise's standard deviation, or a list with one for each output. It has no default, because
            dividing it by 2 acts on the posterior as λ = 4 does. `sweep` learns one from the training data when it is
            left out, and one for each output when it is `"per-output"`.
        name, dtype: As for any Keras loss.
    """

    @property
    def assumptions(self) -> tuple[str, ...]:
        if self.has_scale_per_output:
            return "real targets", "constant noise", "light tails"
        return "real targets", "constant noise", "light tails", "one scale"

    @property
    def variance(self) -> Any:
        """The noise's variance: a number, or an array with one for each output."""
        return np.square(self._required_parameter())

    def distribution(self, outputs: Tensor) -> Distribution:
        outputs = tf.convert_to_tensor(outputs)
        return distributions().Normal(outputs, self._scale_for(outputs))

    def fisher_root(self, outputs: Tensor, direction: Tensor) -> Tensor:
        return direction / self._scale_for(outputs)
