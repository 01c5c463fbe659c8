"""The likelihoods for counts, whose outputs are the logarithms of the expected counts."""

import keras
import numpy as np
import tensorflow as tf

from tfp_cpe._backend.probability import distributions
from tfp_cpe.aliases import Distribution, Shape, Tensor
from tfp_cpe.checks import positive_number
from tfp_cpe.likelihoods.base import Likelihood
from tfp_cpe.likelihoods.units import Units
from tfp_cpe.metrics.estimate import Array
from tfp_cpe.metrics.scoring.positions import weighted_variance


class _Counts(Likelihood):
    """A likelihood for whole numbers from 0, with a log link."""

    def valid_targets(self, targets: Tensor, output_shape: Shape) -> tuple[Tensor, str]:
        return tf.math.is_finite(targets) & (targets == tf.round(targets)) & (targets >= 0), "whole numbers from 0"

    def output_units(self, targets: Array) -> Units:
        columns = targets.reshape(-1, targets.shape[-1])
        means = np.maximum(columns.mean(axis=0), 1 / len(columns))
        offsets = tuple(np.log(means).tolist())
        scales = (1.0,) * len(means)
        return offsets, scales


@keras.saving.register_keras_serializable("tfp_cpe")
class Poisson(_Counts):
    """Counts whose mean and variance are both exp(outputs).

    If the model ends in an activation that keeps its outputs positive, such as `exponential`, they are the means.

    >>> round(float(Poisson()([2.0], [[0.0]])), 4)
    1.6931

    Args:
        name, dtype: As for any Keras loss.
    """

    @property
    def assumptions(self) -> tuple[str, ...]:
        return ("variance equals mean",)

    def distribution(self, outputs: Tensor) -> Distribution:
        return distributions().Poisson(log_rate=outputs)

    def fisher_root(self, outputs: Tensor, direction: Tensor) -> Tensor:
        return tf.exp(outputs / 2) * direction


@keras.saving.register_keras_serializable("tfp_cpe")
class NegativeBinomial(_Counts):
    """Counts with the mean μ = exp(outputs) and the variance μ + dispersion · μ².

    Most real counts vary more than a Poisson's. As the dispersion falls to 0, this becomes `Poisson`. As there, the
    outputs of a positive head are the means themselves.

    >>> round(float(NegativeBinomial(dispersion=1.0)([2.0], [[0.0]])), 4)
    2.0794

    Args:
        dispersion: `sweep` learns it from the training data when it is left out.
        name, dtype: As for any Keras loss.
    """

    free_parameter = "dispersion"
    least_value = 0.001  # Counts that vary no more than a Poisson's would drive it to 0.

    def __init__(self, dispersion: float | None = None, *, name: str | None = None, dtype: str | None = None) -> None:
        super().__init__(name=name, dtype=dtype)
        self.dispersion = None if dispersion is None else positive_number("dispersion", dispersion)

    def distribution(self, outputs: Tensor) -> Distribution:
        outputs = tf.convert_to_tensor(outputs)
        dispersion = self._parameter_in(outputs.dtype)
        return distributions().NegativeBinomial(1 / dispersion, logits=outputs + tf.math.log(dispersion))

    def fisher_root(self, outputs: Tensor, direction: Tensor) -> Tensor:
        return direction * tf.math.rsqrt(tf.exp(-outputs) + self._required_parameter())

    def first_guess(self, targets: Array, weights: Array | None) -> float:
        mean = targets.mean()
        overall_dispersion = (weighted_variance(targets, weights) - mean) / mean**2
        return max(overall_dispersion / 2, 0.05)
