"""The likelihood for one of several classes."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tfp_cpe._backend.probability import distributions
from tfp_cpe.aliases import Distribution, Shape, Tensor
from tfp_cpe.checks import InputError
from tfp_cpe.likelihoods.classification import Classification
from tfp_cpe.likelihoods.shapes import are_alike
from tfp_cpe.metrics.estimate import Array


@keras.saving.register_keras_serializable("tfp_cpe")
class Categorical(Classification):
    """One of several classes, with the probabilities softmax(γ · outputs): the cross-entropy loss.

    Labels are class indices, of shape (n,) or (n, 1), or one-hot rows. Further axes before the classes hold a label
    for each token or pixel.

    >>> round(float(Categorical()([0], [[0.0, 0.0]])), 4)
    0.6931

    Args:
        gamma: γ, which multiplies the logits in training and evaluation alike. Above 1, the labels are less noisy.
        name, dtype: As for any Keras loss.
    """

    def distribution(self, outputs: Tensor) -> Distribution:
        return distributions().Categorical(logits=self.gamma * tf.convert_to_tensor(outputs))

    def mean(self, outputs: Tensor) -> Tensor:
        return self.distribution(outputs).probs_parameter()

    def valid_targets(self, targets: Tensor, output_shape: Shape) -> tuple[Tensor, str]:
        if _is_one_hot(targets, output_shape):
            is_binary = (targets == 0) | (targets == 1)
            sums_to_one = tf.reduce_sum(targets, axis=-1, keepdims=True) == 1
            return is_binary & sums_to_one, "one-hot rows"
        num_classes = output_shape[-1]
        is_index = (targets == tf.round(targets)) & (targets >= 0) & (targets < num_classes)
        return is_index, f"whole labels from 0 to {num_classes - 1}"

    def fisher_root(self, outputs: Tensor, direction: Tensor) -> Tensor:
        p = self.mean(outputs)
        scaled = tf.sqrt(p) * direction
        return self.gamma * (scaled - p * tf.reduce_sum(scaled, axis=-1, keepdims=True))

    def squash(self, logits: Tensor) -> Tensor:
        return keras.activations.softmax(logits)

    def by_class(self, mean: Tensor) -> Tensor:
        return mean

    def num_outputs(self, num_targets: int, classes: Sequence[Any]) -> int:
        return len(classes) if len(classes) > 0 else num_targets

    def positions(self, output_shape: Shape) -> Shape:
        return output_shape[:-1]

    def like_mean(self, targets: NDArray[Any], mean: Array) -> Array:
        is_one_hot = targets.size == mean.size
        if not is_one_hot:
            indices = targets.reshape(*mean.shape[:-1], 1)
            targets = indices == np.arange(mean.shape[-1])
        return super().like_mean(targets, mean)

    def _aligned(self, targets: Tensor, outputs: Tensor) -> Tensor:
        targets = tf.cast(tf.convert_to_tensor(targets), outputs.dtype)
        self._check_shape("y", tuple(targets.shape[1:]), tuple(outputs.shape[1:]))
        if _is_one_hot(targets, tuple(outputs.shape)):
            return tf.argmax(targets, axis=-1, output_type=tf.int32)
        return tf.reshape(tf.cast(targets, tf.int32), tf.shape(outputs)[:-1])

    def _check_shape(self, name: str, target_shape: Shape, output_shape: Shape) -> None:
        if output_shape[-1:] in ((), (1,)):
            raise InputError(
                "Categorical needs an output for each class, but the model has only one. "
                "For two classes and one logit, use Bernoulli()."
            )
        if not are_alike(target_shape, output_shape[:-1]) and not are_alike(target_shape, output_shape):
            raise InputError(
                f"An example in `{name}` has labels of shape {target_shape} and outputs of shape {output_shape}. "
                f"Categorical needs class indices, or one-hot rows of length {output_shape[-1]}."
            )


def _is_one_hot(targets: Tensor, output_shape: Shape) -> bool:
    return targets.shape[1:].is_compatible_with(output_shape[1:]) and targets.shape[-1] is not None
