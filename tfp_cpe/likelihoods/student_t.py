"""The likelihood for real targets with outliers."""

import math
from collections.abc import Sequence

import keras
import tensorflow as tf

from tfp_cpe._backend.probability import distributions
from tfp_cpe.aliases import Distribution, Shape, Tensor
from tfp_cpe.checks import InputError, positive_number
from tfp_cpe.likelihoods.additive_noise import AdditiveNoise


@keras.saving.register_keras_serializable("tfp_cpe", "StudentTLikelihood")
class StudentT(AdditiveNoise):
    """Real targets, y = outputs + noise_scale · t, where t follows Student's t distribution.

    A wild target costs only the logarithm of its distance, so it barely moves the fit.

    >>> round(float(StudentT(noise_scale=1.0, df=4)([10.0], [[0.0]])), 4)
    9.1261

    Args:
        noise_scale: The distribution's scale, given or learned as for `Gaussian`. The noise's standard deviation is
            √(df/(df − 2)) times as large.
        df: The degrees of freedom. Fewer give heavier tails.
        name, dtype: As for any Keras loss.
    """

    def __init__(
        self,
        noise_scale: float | Sequence[float] | str | None = None,
        df: float = 4,
        *,
        name: str | None = None,
        dtype: str | None = None,
    ) -> None:
        super().__init__(noise_scale, name=name, dtype=dtype)
        self.df = positive_number("df", df)

    @property
    def assumptions(self) -> tuple[str, ...]:
        if self.has_scale_per_output:
            return "real targets", "constant noise"
        return "real targets", "constant noise", "one scale"

    def distribution(self, outputs: Tensor) -> Distribution:
        outputs = tf.convert_to_tensor(outputs)
        return distributions().StudentT(self.df, outputs, self._scale_for(outputs))

    def fisher_root(self, outputs: Tensor, direction: Tensor) -> Tensor:
        return direction * math.sqrt((self.df + 1) / (self.df + 3)) / self._scale_for(outputs)

    def check_moments(self, output_shape: Shape) -> None:
        if self.df <= 2:
            raise InputError(f"With df = {self.df:g}, the predictions would have no variance. Use a `df` above 2.")
        super().check_moments(output_shape)
