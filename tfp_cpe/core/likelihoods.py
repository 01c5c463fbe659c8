"""Likelihoods: what a network's outputs say about the targets."""

from abc import ABC, abstractmethod
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray
from scipy import special

from tfp_cpe.checks import InputError, positive_number
from tfp_cpe.core.keras_internals import is_squashed, logits_of, mask_of, with_mask
from tfp_cpe.core.logit_metrics import warn_of_metrics
from tfp_cpe.core.masks import is_by_position, leading, position_weights, zeroed
from tfp_cpe.core.probability import distributions
from tfp_cpe.core.replicas import share_of_mean
from tfp_cpe.metrics.estimate import Array

_serializable = keras.saving.register_keras_serializable("tfp_cpe")

Shape = tuple[int, ...]


class Likelihood(keras.losses.Loss, ABC):
    """p(y|outputs). As a Keras loss it is the negative log-likelihood, averaged over examples.

    An example with several targets, such as tokens or pixels, counts once, with the sum of their log-likelihoods.
    A Keras mask leaves some of them out, and a `sample_weight` for each of them multiplies its term.
    """

    takes_logits = True

    def __init__(self, *, name: str | None = None, dtype: Any = None) -> None:
        # Keras's `reduction` is not on offer: any other than the mean would rescale λ.
        super().__init__(name=name, dtype=dtype)

    @abstractmethod
    def distribution(self, outputs: Any) -> Any:
        """The distribution of the targets, as a TFP distribution."""

    def log_prob(self, targets: Any, outputs: Any, weights: Any = None) -> Any:
        """ln p(y|outputs) for each example, in the precision of `outputs`.

        It is the sum over the example's positions, without those that a Keras mask on `outputs` hides.

        Args:
            targets: Those at positions that are masked or have the weight 0 may hold anything.
            outputs: The network's outputs for a batch.
            weights: Multiply the positions' terms. They are for the leading axes of the positions.
        """
        outputs = tf.convert_to_tensor(outputs)
        targets = self._align(tf.cast(tf.convert_to_tensor(targets), outputs.dtype), outputs)
        weights = self.position_weights(outputs, weights)
        log_p = self.distribution(zeroed(outputs, weights)).log_prob(zeroed(targets, weights))
        if weights is not None:
            log_p = zeroed(log_p, weights) * leading(weights, log_p)
        return tf.reduce_sum(log_p, axis=list(range(1, log_p.shape.rank)))

    def log_prob_of_model(self, targets: Any, outputs: Any, weights: Any) -> Any:
        """`log_prob` in float64, of outputs as they come from a model."""
        return self.log_prob(targets, self.parameters(outputs), *[weights] * (weights is not None))

    def position_weights(self, outputs: Any, weights: Any = None) -> Any:
        """The Keras mask of `outputs` times `weights`, or None if there is neither."""
        return position_weights(outputs, weights, self.positions(tuple(outputs.shape)))

    def positions(self, output_shape: Shape) -> Shape:
        """The axes of the outputs along which the targets are independent, starting with that of the examples."""
        return output_shape

    def parameters(self, outputs: Any, dtype: Any = "float64") -> Any:
        """A model's outputs as `distribution` takes them: in `dtype`, with their mask, and before any `squash`."""
        if self.takes_logits and is_squashed(outputs):
            outputs = logits_of(outputs)
        return with_mask(tf.cast(outputs, dtype), mask_of(outputs))

    def squash(self, logits: Any) -> Any:
        """The Keras activation that a trained model may end in, if this likelihood takes logits."""
        return logits

    def mean(self, outputs: Any) -> Any:
        """The expected target: class probabilities, or the value to predict."""
        return self.distribution(outputs).mean()

    @abstractmethod
    def fisher_root(self, outputs: Any, direction: Any) -> Any:
        """R·direction for each example, where R·Rᵀ is the Hessian of its NLL in the outputs."""

    @abstractmethod
    def spread(self, mean: Array) -> Array:
        """How unsure one draw is, given its `mean`: an entropy for each example, or a variance for each target."""

    def disagreement(self, mean: Array, variance: Array, spread: Array) -> Array:
        """How much the draws disagree, in the units of `spread`, from moments over them."""
        return np.maximum(self.spread(mean) - spread, 0)  # The mutual information.

    def check_targets(self, name: str, targets: NDArray[Any], output_shape: Shape) -> None:
        """Refuse targets that don't fit outputs of the given shape, which leaves out the batch axis."""
        self._check_shape(name, targets.shape[1:], output_shape)

    def check_outputs(self, outputs: Any) -> None:
        """Refuse outputs from a softmax or sigmoid that is not this likelihood's own."""
        if self.takes_logits and is_squashed(outputs):
            own, given = (np.asarray(part, np.float64) for part in (self.squash(logits_of(outputs)), outputs))
            if not np.allclose(own, given, atol=1e-2, equal_nan=True):
                raise InputError(
                    f"{type(self).__name__} takes logits, but the model ends in a softmax or sigmoid that is not this "
                    "likelihood's. Use Categorical() for a softmax over the last axis and Bernoulli() for a sigmoid, "
                    "or remove that activation."
                )

    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        if self.takes_logits:
            if is_squashed(y_pred):
                raise InputError(
                    f"{type(self).__name__} takes logits, but the model ends in a softmax or sigmoid. "
                    "Remove that activation from its last layer."
                )
            warn_of_metrics(self, are_thresholded=len(self.positions((0, 0))) == 2)
        # Keras's own reduction would average over the positions, and so divide λ by their number.
        targets, outputs = tf.cast(y_true, self.dtype), self.parameters(y_pred, self.dtype)
        weights = None if sample_weight is None else tf.cast(sample_weight, self.dtype)
        if is_by_position(weights):
            return share_of_mean(self.call(targets, outputs, weights))
        losses = self.call(targets, outputs)
        return share_of_mean(losses if weights is None else losses * tf.reshape(weights, [-1]))

    def call(self, y_true: Any, y_pred: Any, *weights: Any) -> Any:
        self._check_shape("y", tuple(y_true.shape[1:]), tuple(y_pred.shape[1:]))
        # `fit` shows a loss its targets only batch by batch. XLA skips this check.
        is_valid, expected = self._are_valid(y_true, y_pred)
        is_bad = zeroed(~is_valid, self.position_weights(y_pred, *weights))
        message = f"{type(self).__name__} needs {expected}, but a batch holds other targets. Correct them."
        with tf.control_dependencies([tf.raw_ops.Assert(condition=~tf.reduce_any(is_bad), data=[message])]):
            return -self.log_prob(y_true, y_pred, *weights)

    def get_config(self) -> dict[str, Any]:
        return {key: value for key, value in super().get_config().items() if key != "reduction"}

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_config, (self.get_config(),)

    def __repr__(self) -> str:
        own = {key: value for key, value in self.get_config().items() if key not in ("name", "dtype")}
        return f"{type(self).__name__}({', '.join(f'{key}={value!r}' for key, value in own.items())})"

    def _are_valid(self, targets: Any, outputs: Any) -> tuple[Any, str]:
        """Which targets of a batch are valid, and what that means."""
        return tf.math.is_finite(targets), "finite numbers"

    def _align(self, targets: Any, outputs: Any) -> Any:
        """Reshape the targets, lest TFP broadcast (n,) against (n, 1)."""
        self._check_shape("y", tuple(targets.shape[1:]), tuple(outputs.shape[1:]))
        return tf.reshape(targets, tf.shape(outputs))

    def _check_shape(self, name: str, target_shape: Shape, output_shape: Shape) -> None:
        if not _alike(target_shape, output_shape):
            raise InputError(
                f"{type(self).__name__} needs one output for each target, but an example in `{name}` has targets "
                f"of shape {target_shape} and outputs of shape {output_shape}. Change the model's last layer, "
                "or the likelihood."
            )


class _OnLogits(Likelihood):
    def __init__(self, gamma: float = 1.0, *, name: str | None = None, dtype: Any = None) -> None:
        super().__init__(name=name, dtype=dtype)
        self.gamma = positive_number("gamma", gamma)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "gamma": self.gamma}


@_serializable
class Categorical(_OnLogits):
    """One of several classes, with the probabilities softmax(γ · outputs).

    Labels are class indices, of shape (n,) or (n, 1), or one-hot rows.

    Args:
        gamma: γ, which multiplies the logits in training and evaluation alike. Above 1 it means less
            aleatoric uncertainty.
    """

    def distribution(self, outputs: Any) -> Any:
        return distributions().Categorical(logits=self.gamma * tf.convert_to_tensor(outputs))

    def mean(self, outputs: Any) -> Any:
        return self.distribution(outputs).probs_parameter()

    def positions(self, output_shape: Shape) -> Shape:
        return output_shape[:-1]

    def squash(self, logits: Any) -> Any:
        return keras.activations.softmax(logits)

    def fisher_root(self, outputs: Any, direction: Any) -> Any:
        p = self.mean(outputs)
        scaled = tf.sqrt(p) * direction
        return self.gamma * (scaled - p * tf.reduce_sum(scaled, axis=-1, keepdims=True))

    def spread(self, mean: Array) -> Array:
        return special.entr(mean).reshape(len(mean), -1).sum(axis=1)

    def check_targets(self, name: str, targets: NDArray[Any], output_shape: Shape) -> None:
        super().check_targets(name, targets, output_shape)
        classes = output_shape[-1]
        if targets.shape[1:] == output_shape:
            if not np.isin(targets, (0, 1)).all() or (targets.sum(axis=-1) != 1).any():
                raise InputError(f"Each row of labels in `{name}` must be one-hot: a single 1 among 0s.")
        elif (bad := np.argwhere(~np.isin(targets, np.arange(classes)))).size:
            raise InputError(
                f"Example {bad[0, 0]} of `{name}` has the label {targets[tuple(bad[0])]}, but a model with "
                f"{classes} outputs needs whole labels from 0 to {classes - 1}. Renumber the labels from 0, "
                "or give the model an output for each class."
            )

    def _are_valid(self, targets: Any, outputs: Any) -> tuple[Any, str]:
        if _is_one_hot(targets, outputs):
            return _is_binary(targets) & (tf.reduce_sum(targets, axis=-1, keepdims=True) == 1), "one-hot rows"
        is_index = (targets == tf.round(targets)) & (targets >= 0) & (targets < outputs.shape[-1])
        return is_index, f"whole labels from 0 to {outputs.shape[-1] - 1}"

    def _align(self, targets: Any, outputs: Any) -> Any:
        self._check_shape("y", tuple(targets.shape[1:]), tuple(outputs.shape[1:]))
        if _is_one_hot(targets, outputs):
            return tf.argmax(targets, axis=-1, output_type=tf.int32)
        return tf.reshape(tf.cast(targets, tf.int32), tf.shape(outputs)[:-1])

    def _check_shape(self, name: str, target_shape: Shape, output_shape: Shape) -> None:
        if output_shape[-1:] in ((), (1,)):
            raise InputError(
                "Categorical needs an output for each class, but the model has only one. "
                "For two classes and one logit, use Bernoulli()."
            )
        if not _alike(target_shape, output_shape[:-1]) and not _alike(target_shape, output_shape):
            raise InputError(
                f"An example in `{name}` has labels of shape {target_shape} and outputs of shape {output_shape}. "
                f"Categorical needs class indices, or one-hot rows of length {output_shape[-1]}."
            )


@_serializable
class Bernoulli(_OnLogits):
    """Labels of 0 or 1, where 1 has the probability sigmoid(γ · outputs). Several outputs are independent.

    Args:
        gamma: γ, as in `Categorical`.
    """

    def distribution(self, outputs: Any) -> Any:
        outputs = tf.convert_to_tensor(outputs)
        return distributions().Bernoulli(logits=self.gamma * outputs, dtype=outputs.dtype)

    def squash(self, logits: Any) -> Any:
        return keras.activations.sigmoid(logits)

    def fisher_root(self, outputs: Any, direction: Any) -> Any:
        return self.gamma * self.distribution(outputs).stddev() * direction

    def spread(self, mean: Array) -> Array:
        return (special.entr(mean) + special.entr(1 - mean)).reshape(len(mean), -1).sum(axis=1)

    def check_targets(self, name: str, targets: NDArray[Any], output_shape: Shape) -> None:
        super().check_targets(name, targets, output_shape)
        if (bad := np.argwhere(~np.isin(targets, (0, 1)))).size:
            raise InputError(
                f"Example {bad[0, 0]} of `{name}` has the label {targets[tuple(bad[0])]}, but Bernoulli needs "
                "0 or 1. Recode the labels, or use Categorical() for more than two classes."
            )

    def _are_valid(self, targets: Any, outputs: Any) -> tuple[Any, str]:
        return _is_binary(targets), "labels of 0 or 1"


@_serializable
class Gaussian(Likelihood):
    """Real targets: y = outputs + N(0, noise_scale²).

    Args:
        noise_scale: The noise's standard deviation. It has no default, because dividing it by 2 acts on the
            posterior as λ = 4 does. `sweep` estimates it from the training data when it is left out.
    """

    takes_logits = False

    def __init__(self, noise_scale: float | None = None, *, name: str | None = None, dtype: Any = None) -> None:
        super().__init__(name=name, dtype=dtype)
        self.noise_scale = None if noise_scale is None else positive_number("noise_scale", noise_scale)

    @property
    def variance(self) -> float:
        """The noise's variance."""
        if self.noise_scale is None:
            raise InputError(
                "This Gaussian likelihood has no `noise_scale`, and a guess would decide the result. Pass one, "
                "or use `tfp_cpe.sweep`, which estimates it from the training data."
            )
        return self.noise_scale**2

    def distribution(self, outputs: Any) -> Any:
        return distributions().Normal(tf.convert_to_tensor(outputs), self.variance**0.5)

    def fisher_root(self, outputs: Any, direction: Any) -> Any:
        return direction / self.variance**0.5

    def spread(self, mean: Array) -> Array:
        return np.full_like(mean, self.variance)

    def disagreement(self, mean: Array, variance: Array, spread: Array) -> Array:
        return variance

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "noise_scale": self.noise_scale}


def as_likelihood(likelihood: Any) -> Likelihood:
    """Return `likelihood`, if it is one of ours."""
    if not isinstance(likelihood, Likelihood):
        raise InputError(
            "`likelihood` must be one of `tfp_cpe.likelihoods`: Categorical(), Bernoulli() or "
            f"Gaussian(noise_scale=...). Received: {likelihood!r}."
        )
    return likelihood


def _is_one_hot(targets: Any, outputs: Any) -> bool:
    return targets.shape[1:].is_compatible_with(outputs.shape[1:]) and targets.shape[-1] is not None


def _is_binary(targets: Any) -> Any:
    return (targets == 0) | (targets == 1)


def _alike(first: Shape, second: Shape) -> bool:
    """Whether two shapes are equal but for a last axis of length 1. An unknown length matches any."""
    return any(
        tf.TensorShape(a).is_compatible_with(b)
        for a, b in ((first, second), ((*first, 1), second), (first, (*second, 1)))
    )
