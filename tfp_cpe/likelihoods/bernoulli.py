"""The likelihood for labels of 0 or 1."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tfp_cpe._backend.probability import distributions
from tfp_cpe.aliases import Distribution, Json, Shape, Tensor
from tfp_cpe.checks import InputError
from tfp_cpe.likelihoods.classification import Classification
from tfp_cpe.metrics.estimate import Array


@keras.saving.register_keras_serializable("tfp_cpe")
class Bernoulli(Classification):
    """Labels of 0 or 1, where 1 has the probability sigmoid(γ · outputs). Several outputs are independent labels.

    >>> round(float(Bernoulli()([1], [[0.0]])), 4)
    0.6931

    Args:
        gamma: γ, which multiplies the logits in training and evaluation alike.
        name, dtype: As for any Keras loss.
    """

    def distribution(self, outputs: Tensor) -> Distribution:
        outputs = tf.convert_to_tensor(outputs)
        return distributions().Bernoulli(logits=self.gamma * outputs, dtype=outputs.dtype)

    def valid_targets(self, targets: Tensor, output_shape: Shape) -> tuple[Tensor, str]:
        return (targets == 0) | (targets == 1), "labels of 0 or 1"

    def fisher_root(self, outputs: Tensor, direction: Tensor) -> Tensor:
        return self.gamma * self.distribution(outputs).stddev() * direction

    def squash(self, logits: Tensor) -> Tensor:
        return keras.activations.sigmoid(logits)

    def by_class(self, mean: Tensor) -> Tensor:
        return tf.stack([1 - mean, mean], axis=-1)

    def num_outputs(self, num_targets: int, classes: Sequence[Any]) -> int:
        if len(classes) > 2:
            raise InputError(f"The targets have the classes {list(classes[:12])}. Give 2, or use Categorical.")
        return num_targets

    def _label_columns(self, mean: Array, classes: Sequence[Any] | None) -> Json:
        has_one_label = mean[0].size == 1
        if has_one_label:
            return super()._label_columns(mean, classes)
        return {"prediction": (mean > 0.5).astype(int), "p": mean}
