"""What the likelihoods for labels share: logits, entropies and scores."""

import copy
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray
from scipy import special

from tfp_cpe._backend.bounds import Bounds
from tfp_cpe._backend.keras_internals import is_squashed, logits_of, mask_of
from tfp_cpe._backend.masks import zeroed
from tfp_cpe.aliases import Json, Tensor
from tfp_cpe.checks import InputError, positive_number
from tfp_cpe.likelihoods.base import Likelihood
from tfp_cpe.likelihoods.logit_metrics import give_metrics_probabilities
from tfp_cpe.likelihoods.shapes import by_example
from tfp_cpe.metrics.curve import Curve
from tfp_cpe.metrics.estimate import Array
from tfp_cpe.metrics.prediction import Prediction
from tfp_cpe.metrics.scoring.answers import ClassAnswers
from tfp_cpe.metrics.scoring.classes import as_labels
from tfp_cpe.metrics.scoring.ensemble import accuracy_by_draws
from tfp_cpe.metrics.scoring.positions import Positions


class Classification(Likelihood):
    """A likelihood on logits, which `gamma` multiplies. Its uncertainties are entropies, one for each example."""

    is_classification = True
    gamma: float

    def __init__(self, gamma: float = 1.0, *, name: str | None = None, dtype: str | None = None) -> None:
        super().__init__(name=name, dtype=dtype)
        self.gamma = positive_number("gamma", gamma)

    @abstractmethod
    def squash(self, logits: Tensor) -> Tensor:
        """Apply the Keras activation that a trained model may end in to `logits`."""

    @abstractmethod
    def by_class(self, mean: Tensor) -> Tensor:
        """Return a predicted `mean` with a last axis of classes."""

    @property
    def has_independent_outputs(self) -> bool:
        """Whether each output is the logit of a label of its own."""
        return self.positions((1, 2)) == (1, 2)

    def log_outputs(self, width: int) -> list[bool]:
        return [False] * width

    def check_head(self, head: Bounds) -> None:
        name = type(self).__name__
        if head.are_probabilities:
            kind = "sigmoid" if self.has_independent_outputs else "softmax"
            raise InputError(
                f"{name} takes logits, but the model gives probabilities, as from a {kind}. Remove that {kind}."
            )
        # A softmax ignores a shift, so its logits may have one sign, as those of a log_softmax do.
        if self.has_independent_outputs and (head.is_negative | head.is_positive).any():
            raise InputError(
                f"{name} takes logits of either sign, but the model's head gives one sign only, as a log_sigmoid, a "
                "log_softmax or a ReLU does. Remove that activation."
            )

    def softened(self, temperature: float) -> Self:
        other = copy.copy(self)
        other.gamma = self.gamma / temperature
        return other

    def parameters(self, outputs: Tensor, dtype: str = "float64") -> Tensor:
        if is_squashed(outputs):
            outputs = logits_of(outputs)
        return super().parameters(outputs, dtype)

    def outputs_like(self, given: Tensor, parameters: Tensor) -> Tensor:
        if is_squashed(given):
            parameters = self.squash(parameters)
        return super().outputs_like(given, parameters)

    def aleatoric(self, outputs: Tensor) -> Tensor:
        return self._entropy(self.mean(outputs), mask_of(outputs))

    def epistemic(self, mean: Tensor, variance: Tensor, aleatoric: Tensor, mask: Tensor | None) -> Tensor:
        return tf.nn.relu(self._entropy(tf.convert_to_tensor(mean), mask) - aleatoric)  # The mutual information.

    def tails(self, targets: Tensor, outputs: Tensor) -> None:
        return None

    def answers(self, targets: NDArray[Any], mean: Array, weights: Array | None, tails: Array | None) -> ClassAnswers:
        probabilities = np.asarray(self.by_class(mean))
        num_classes = probabilities.shape[-1]
        positions = Positions(probabilities.shape[:-1], weights)
        labels = np.zeros(probabilities.shape[:-1], np.int64)
        labels[positions.weights > 0] = as_labels(targets, probabilities.shape, positions)
        one_hot = labels[..., None] == np.arange(num_classes)
        return ClassAnswers(
            confidence=by_example(probabilities.max(axis=-1)),
            weights=None if weights is None else by_example(positions.weights),
            squares=by_example(np.square(probabilities - one_hot).sum(axis=-1)),
            is_correct=by_example(probabilities.argmax(axis=-1) == labels),
            labels=by_example(labels),
            entropy=by_example(special.entr(probabilities).sum(axis=-1)),
            num_classes=num_classes,
        )

    def curves_by_draws(self, targets: NDArray[Any], means: Array, weights: Array | None) -> list[Curve]:
        return [accuracy_by_draws(self.by_class(means), targets, weights=weights)]

    def uncertainties(self, prediction: Prediction) -> dict[str, Array]:
        return {"entropy": prediction.total, "mutual_information": prediction.epistemic}

    def columns(self, prediction: Prediction, classes: Sequence[Any] | None, interval: Callable[[], Any]) -> Json:
        return self._label_columns(prediction.mean, classes) | prediction.uncertainties

    def check_outputs(self, outputs: Tensor, weights: Tensor | None = None) -> None:
        super().check_outputs(outputs, weights)
        if not is_squashed(outputs):
            return
        expected = np.asarray(self.squash(logits_of(outputs)), np.float64)
        if not np.allclose(expected, np.asarray(outputs, np.float64), atol=1e-2, equal_nan=True):
            raise InputError(
                f"{type(self).__name__} takes logits, but the model ends in a softmax or sigmoid that is not this "
                "likelihood's. Use Categorical() for a softmax over the last axis and Bernoulli() for a sigmoid, "
                "or remove that activation."
            )

    def __call__(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor | None = None) -> Tensor:
        if is_squashed(y_pred):
            raise InputError(
                f"{type(self).__name__} takes logits, but the model ends in a softmax or sigmoid. "
                "Remove that activation from its last layer."
            )
        return super().__call__(y_true, y_pred, sample_weight)

    def _for_training(self, outputs: Tensor, model: keras.Model | None) -> Self:
        if model is not None:
            give_metrics_probabilities(model, self, outputs)
        return super()._for_training(outputs, model)

    def _label_columns(self, mean: Array, classes: Sequence[Any] | None) -> Json:
        """The table's columns for the most probable class and for the probability of each class."""
        probabilities = np.asarray(self.by_class(mean))
        names = np.array(classes or range(probabilities.shape[-1]))
        columns = {"prediction": names[probabilities.argmax(axis=-1)]}
        for index, name in enumerate(names):
            columns[f"p({name})"] = probabilities[..., index]
        return columns

    def _entropy(self, mean: Tensor, mask: Tensor | None) -> Tensor:
        """The entropy of each example's predicted `mean`, summed over its positions that are not masked."""
        p = zeroed(self.by_class(mean), mask)
        return -tf.reduce_sum(tf.math.xlogy(p, p), axis=list(range(1, p.shape.rank)))
