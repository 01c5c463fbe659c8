"""`Likelihood`: what a network's outputs say about the targets, and everything that follows from that."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray
from scipy import special

from tfp_cpe._backend.bounds import Bounds
from tfp_cpe._backend.callers import model_using
from tfp_cpe._backend.heads import bounds_of_outputs, exponentiated, logged
from tfp_cpe._backend.keras_internals import mask_of, with_mask
from tfp_cpe._backend.masks import is_by_position, leading, zeroed
from tfp_cpe._backend.probability import is_discrete
from tfp_cpe._backend.replicas import share_of_mean
from tfp_cpe.aliases import Distribution, Json, Shape, Tensor
from tfp_cpe.checks import InputError
from tfp_cpe.likelihoods.configs import config_from_attributes, written_as_call
from tfp_cpe.likelihoods.fisher import simulated_fisher_root
from tfp_cpe.likelihoods.intervals import tail_probabilities
from tfp_cpe.likelihoods.shapes import (
    by_example,
    check_target_shape,
    checked_distribution,
    typical_outputs,
    weights_by_position,
)
from tfp_cpe.likelihoods.targets import check_target_values, checked_losses
from tfp_cpe.likelihoods.trials import has_inverse_link, has_moments
from tfp_cpe.likelihoods.units import Units, overall_moments
from tfp_cpe.metrics.curve import Curve
from tfp_cpe.metrics.estimate import Array
from tfp_cpe.metrics.prediction import Prediction
from tfp_cpe.metrics.scoring.answers import Answers
from tfp_cpe.metrics.scoring.positions import Positions


class Likelihood(keras.losses.Loss, ABC):
    """The distribution p(y|outputs) of the targets, given a network's outputs.

    As a Keras loss it is the negative log-likelihood, averaged over examples. An example with several targets, such as
    tokens or pixels, counts once, with the sum of their log-likelihoods. A Keras mask leaves some of them out, and a
    `sample_weight` for each of them multiplies its term.

    A subclass for real targets or counts needs only `distribution`. The means, variances, intervals, scores and
    curvature follow from that. Keep each argument of its `__init__` in an attribute of the same name, for saving.

    >>> import tensorflow_probability as tfp
    >>> class Poisson(Likelihood):
    ...     def distribution(self, outputs):
    ...         return tfp.distributions.Poisson(log_rate=outputs)
    >>> round(float(Poisson()([2.0], [[0.0]])), 4)
    1.6931

    Args:
        name: The name of the loss in Keras's logs.
        dtype: The precision of the loss in training. By default that of Keras's variables.

    Attributes:
        outputs_per_target: How many outputs the network needs for each target, such as 2 for a mean and a scale.
        is_in_target_units: Whether the outputs are in the targets' units, so that a sweep may standardise them.
        is_on_log_scale: Whether the outputs describe the logarithms of positive targets.
        is_classification: Whether the targets are labels. The outputs are then logits.
        has_link: Whether `distribution` may transform the outputs, so that a model's head must be checked for the same.
        free_parameter: The name of an attribute above 0, such as a noise scale, which a sweep learns if it is None.
        least_value: The least that it may learn for that.
        noise_scale, gamma: The noise's scale, and a factor on logits, where a likelihood has them.
    """

    outputs_per_target: int = 1
    is_in_target_units: bool = False
    is_on_log_scale: bool = False
    is_classification: ClassVar[bool] = False
    has_link: ClassVar[bool] = True
    free_parameter: ClassVar[str | None] = None
    least_value: ClassVar[float] = 0.0
    noise_scale: Any = None
    gamma: float | None = None
    # Holds the free parameter in training, so that a traced step can serve several values of it.
    _variable: tf.Variable | None = None
    # For each of a model's outputs, whether its head has applied the exponential. Empty if it has for none.
    _linked: tuple[bool, ...] = ()

    def __init__(self, *, name: str | None = None, dtype: str | None = None) -> None:
        # Keras's `reduction` is not on offer: any other than the mean would rescale λ.
        super().__init__(name=name, dtype=dtype)

    @abstractmethod
    def distribution(self, outputs: Tensor) -> Distribution:
        """Return the TFP distribution of the targets, with one batch member for each, given a batch of `outputs`."""

    def log_prob(self, targets: Tensor, outputs: Tensor, weights: Tensor | None = None) -> Tensor:
        """Return ln p(y|outputs) for each example: the sum over its positions that no Keras mask hides.

        Args:
            targets: Those at positions that are masked or have the weight 0 may hold anything.
            outputs: The network's outputs for a batch. The result has their precision.
            weights: Multiply the positions' terms. They are for the leading axes of the positions.
        """
        outputs = tf.convert_to_tensor(outputs)
        precision = outputs.dtype
        weights = weights_by_position(self, outputs, weights)
        outputs = zeroed(outputs, weights)
        distribution = checked_distribution(self, outputs)
        if is_discrete(distribution) and not self.is_classification and precision != tf.float64:
            # For a large count, ln p is the small difference of terms that float32 rounds by more than that.
            outputs = tf.cast(outputs, tf.float64)
            distribution = self.distribution(outputs)
        targets = zeroed(self._aligned(targets, outputs), weights)
        log_p = tf.cast(distribution.log_prob(targets), precision)
        if weights is not None:
            log_p = zeroed(log_p, weights) * leading(weights, log_p)
        return tf.reduce_sum(log_p, axis=list(range(1, log_p.shape.rank)))

    def mean(self, outputs: Tensor) -> Tensor:
        """Return the expected target for a batch of `outputs`: the value to predict, or class probabilities."""
        return self.distribution(outputs).mean()

    def valid_targets(self, targets: Tensor, output_shape: Shape) -> tuple[Tensor, str]:
        """Return which `targets` are possible for outputs of `output_shape`, and those possible ones in words."""
        distribution = self.distribution(typical_outputs(output_shape, targets.dtype))
        if is_discrete(distribution):
            return (targets == tf.round(targets)) & (targets >= 0), "whole numbers from 0"
        return tf.math.is_finite(targets), "finite numbers"

    def fisher_root(self, outputs: Tensor, direction: Tensor) -> Tensor:
        """Return R·`direction` for each example, where R·Rᵀ is the Fisher information in its `outputs`.

        The Laplace approximation needs it. By default it is estimated from 64 simulated targets for each output.
        """
        return simulated_fisher_root(self.distribution, outputs, direction, self.outputs_per_target)

    def log_outputs(self, width: int) -> list[bool]:
        """Return which of `width` outputs `distribution` takes as the logarithm of a mean or of a scale.

        Where a model's head keeps such an output positive, it is taken for that mean or scale itself. By default these
        are all the outputs if the mean is exp(outputs), and otherwise none.
        """
        is_logarithm = has_inverse_link(self, np.exp, width)
        return [is_logarithm] * width

    # The rest serves the package, and a subclass seldom changes it.

    # What a sweep asks before it trains.

    @property
    def label(self) -> str:
        """What the results call it: its class, and any arguments that have no column of their own."""
        left_out = ["name", "dtype", "gamma"]
        if isinstance(self.noise_scale, float | int | None):
            left_out.append("noise_scale")
        return self._written(left_out).removesuffix("()")

    @property
    def assumptions(self) -> tuple[str, ...]:
        """What it takes for granted about the noise, among the things that a sweep tests on the residuals."""
        return ()

    @property
    def is_for_amounts(self) -> bool:
        """Whether it is known to give a density over real targets, which can be compared with any other."""
        return self.is_in_target_units or self.is_on_log_scale

    @property
    def is_incomplete(self) -> bool:
        """Whether a sweep must learn its `free_parameter` before it can use this likelihood."""
        return self.free_parameter is not None and getattr(self, self.free_parameter) is None

    @property
    def parameter_in_words(self) -> str:
        """What messages call its `free_parameter`."""
        return str(self.free_parameter).replace("_", " ")

    def first_guess(self, targets: Array, weights: Array | None) -> Any:
        """Return where to start learning the `free_parameter`, given the training `targets` and their `weights`."""
        return 1.0

    def with_parameter(self, value: Any) -> Self:
        """Return a copy whose `free_parameter` is `value`."""
        other = copy.copy(self)
        setattr(other, str(self.free_parameter), np.asarray(value, float).tolist())
        return other

    def reopened(self) -> Self:
        """Return a copy whose `free_parameter`, if it has one, is to be learned anew."""
        other = copy.copy(self)
        if self.free_parameter is not None:
            setattr(other, self.free_parameter, None)
        return other

    def completed(self) -> Self:
        """Return this likelihood with 1 for any parameter that it lacks, which is enough to check a model against."""
        return self.with_parameter(1.0) if self.is_incomplete else self

    def softened(self, temperature: float) -> Self:
        """Return a copy that is less sure by the factor `temperature`, as temperature scaling needs."""
        if self.noise_scale is None:
            raise InputError(
                f"Temperature scaling needs a likelihood with logits or a noise scale, which {self.label} lacks. Use "
                "another method."
            )
        other = copy.copy(self)
        other.noise_scale = np.multiply(self.noise_scale, temperature).tolist()
        return other

    def output_units(self, targets: Array) -> Units | None:
        """Return how to shift and scale outputs of order 1 so that they suit these `targets`, or None not to."""
        return overall_moments(targets) if self.is_in_target_units else None

    def num_outputs(self, num_targets: int, classes: Sequence[Any]) -> int:
        """Return the width of a network for `num_targets` in an example, and the `classes` if they are known."""
        return self.outputs_per_target * num_targets

    def positions(self, output_shape: Shape) -> Shape:
        """Return the shape of the independent targets for outputs of `output_shape`, with the examples first."""
        *leading_axes, width = output_shape
        if not leading_axes or not width:
            return tuple(output_shape)
        return (*leading_axes, width // self.outputs_per_target)

    # A model's head, which may have applied the link already.

    def parameters(self, outputs: Tensor, dtype: str = "float64") -> Tensor:
        """Return a model's `outputs` as `distribution` takes them, in `dtype` and with their mask."""
        parameters = logged(tf.cast(outputs, dtype), self._linked)
        return with_mask(parameters, mask_of(outputs))

    def outputs_like(self, given: Tensor, parameters: Tensor) -> Tensor:
        """Undo `parameters`: return other `parameters` in the form of the outputs that a model has `given`."""
        return with_mask(exponentiated(parameters, self._linked), mask_of(given))

    def linked_outputs(self, head: Bounds) -> tuple[bool, ...]:
        """Return which outputs are means or scales already, given the bounds of a model's `head`. Empty if none is."""
        if not head.is_positive.any():
            return ()
        is_linked = head.is_positive & np.array(self.log_outputs(head.lower.size))
        return tuple(is_linked.tolist()) if is_linked.any() else ()

    def for_head(self, head: Bounds) -> Self:
        """Return this likelihood for the outputs of a model whose `head` has those bounds."""
        linked = self.linked_outputs(head)
        if linked == self._linked:
            return self
        other = copy.copy(self)
        other._linked = linked
        return other

    def check_head(self, head: Bounds) -> None:
        """Refuse a model whose `head` has those bounds, if it applies a link that can't be undone."""
        if head.are_probabilities and has_inverse_link(self, special.expit, head.lower.size):
            raise InputError(
                f"{type(self).__name__} applies a sigmoid to the outputs, but the model gives probabilities already. "
                "Remove the sigmoid from the model, or give the distribution its outputs as `probs`."
            )

    # Predictions and their scores.

    def log_prob_of_model(self, targets: Tensor, outputs: Tensor, weights: Tensor | None) -> Tensor:
        """Return `log_prob` in float64, for `targets`, `weights`, and `outputs` as they come from a model."""
        parameters = self.parameters(outputs)
        if weights is None:  # A subclass's `log_prob` may take no weights.
            return self.log_prob(targets, parameters)
        return self.log_prob(targets, parameters, weights)

    def aleatoric(self, outputs: Tensor) -> Tensor:
        """Return how unsure one draw with these `outputs` is: the variance of each target."""
        return self.distribution(outputs).variance()

    def epistemic(self, mean: Tensor, variance: Tensor, aleatoric: Tensor, mask: Tensor | None) -> Tensor:
        """Return how much the draws disagree, from the `mean` and `variance` of their means, `aleatoric` and `mask`."""
        return variance

    def tails(self, targets: Tensor, outputs: Tensor) -> Tensor | None:
        """Return P(Y < y) and P(Y > y) on a last axis, for `targets` and `outputs`. None if there is no `cdf`."""
        distribution = self.distribution(outputs)
        targets = self._aligned(targets, outputs)
        try:
            return tail_probabilities(distribution, targets)
        except NotImplementedError:
            return None

    def answers(self, targets: NDArray[Any], mean: Array, weights: Array | None, tails: Array | None) -> Answers:
        """Return what scoring needs, from the `targets`, their `weights`, and the average's `mean` and `tails`."""
        levels_needed = np.full_like(mean, np.nan) if tails is None else np.maximum(2 * tails.max(axis=-1) - 1, 0)
        if weights is not None:
            weights = by_example(Positions(mean.shape, weights).weights)
        residuals = by_example(self.like_mean(targets, mean) - mean)
        return Answers(confidence=by_example(levels_needed), weights=weights, squares=residuals**2, residuals=residuals)

    def like_mean(self, targets: NDArray[Any], mean: Array) -> Array:
        """Return the `targets` in the form of a predicted `mean`."""
        return targets.reshape(mean.shape).astype(np.float64)

    def curves_by_draws(self, targets: NDArray[Any], means: Array, weights: Array | None) -> list[Curve]:
        """Return scores by the number of draws, from `targets`, their `weights` and each draw's `means`."""
        return []

    def uncertainties(self, prediction: Prediction) -> dict[str, Array]:
        """Return each example's scores that may tell outside data, from a `prediction`. The main one is first."""
        weights = by_example(Positions(prediction.total.shape, prediction.mask).weights)
        variance = (weights * by_example(prediction.total)).sum(axis=1) / weights.sum(axis=1).clip(min=1)
        return {"predictive_sd": np.sqrt(variance)}

    def columns(self, prediction: Prediction, classes: Sequence[Any] | None, interval: Callable[[], Any]) -> Json:
        """Return the columns of a table of a `prediction`, given any names of the `classes`, and its `interval`."""
        low, high = interval()
        spreads = {f"{name}_sd": np.sqrt(variance) for name, variance in prediction.uncertainties.items()}
        return {"prediction": prediction.mean, "low": low, "high": high, **spreads}

    # Checks of a model and of data.

    def check_outputs(self, outputs: Tensor, weights: Tensor | None = None) -> None:
        """Refuse a batch of a model's `outputs`, or `weights` for its positions, that this likelihood can't take."""
        # Both refuse shapes that don't fit, and their results are not needed.
        weights_by_position(self, outputs, weights)
        checked_distribution(self.completed(), self.parameters(outputs))

    def check_moments(self, output_shape: Shape) -> None:
        """Refuse, before a sweep trains, a likelihood that would have no prediction for outputs of `output_shape`."""
        if not has_moments(self, output_shape):
            raise InputError(
                f"The distribution of {self!r} has no mean or no variance. Define its `mean` and `aleatoric`, for "
                "example as the location and the squared scale."
            )

    def check_targets(self, name: str, targets: NDArray[Any], output_shape: Shape) -> None:
        """Refuse the `targets` of the data set `name`, unless they fit outputs of `output_shape` for one example."""
        self._check_shape(name, targets.shape[1:], output_shape)
        check_target_values(self, name, targets, output_shape)

    # What Keras calls.

    def __call__(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor | None = None) -> Tensor:
        likelihood = self
        if tf.is_tensor(y_pred) and not keras.backend.is_keras_tensor(y_pred):
            likelihood = self._for_training(y_pred, model_using(self))
        targets = tf.cast(y_true, self.dtype)
        outputs = likelihood.parameters(y_pred, self.dtype)
        weights = None if sample_weight is None else tf.cast(sample_weight, self.dtype)
        # Keras's own reduction would average over the positions, and so divide λ by their number.
        if is_by_position(weights):
            return share_of_mean(self.call(targets, outputs, weights))
        losses = self.call(targets, outputs)
        if weights is not None:
            losses = losses * tf.reshape(weights, [-1])
        return share_of_mean(losses)

    def call(self, y_true: Tensor, y_pred: Tensor, *weights: Tensor) -> Tensor:
        # `fit` shows a loss its targets only batch by batch, so they are checked here.
        self._check_shape("y", tuple(y_true.shape[1:]), tuple(y_pred.shape[1:]))
        return checked_losses(self, y_true, y_pred, *weights)

    def get_config(self) -> Json:
        has_own_get_config = type(self).get_config is not Likelihood.get_config
        return config_from_attributes(self, require_all=not has_own_get_config)

    def __copy__(self) -> Self:
        """Unlike a pickle, a copy stays with the head that it is for."""
        rebuild, arguments = self.__reduce__()
        with tf.init_scope():  # An `__init__` may compute with tensors, and a loss is copied while it is traced.
            other = rebuild(*arguments)
        other._linked = self._linked
        return other

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_config, (self.get_config(),)

    def __repr__(self) -> str:
        return self._written(("name", "dtype"))

    def _for_training(self, outputs: Tensor, model: keras.Model | None) -> Self:
        """This likelihood for the `outputs` that it is given as a loss, and the `model` that it was compiled into."""
        if model is None and not tf.is_symbolic_tensor(outputs):
            return self
        head = bounds_of_outputs(outputs, model)
        self.check_head(head)
        return self.for_head(head)

    def _written(self, left_out: Sequence[str]) -> str:
        return written_as_call(type(self).__name__, self.get_config(), left_out)

    def _required_parameter(self) -> Any:
        """The value of the free parameter, which must be set by now."""
        if self.is_incomplete:
            raise InputError(
                f"This {type(self).__name__} likelihood has no `{self.free_parameter}`, and a guess would decide the "
                "result. Pass one, or use `tfp_cpe.sweep`, which estimates it from the training data."
            )
        return getattr(self, str(self.free_parameter))

    def _parameter_in(self, dtype: tf.DType) -> Tensor:
        """The free parameter as a tensor."""
        value = self._required_parameter()
        if self._variable is None:
            return tf.constant(value, dtype)
        return tf.cast(self._variable.read_value(), dtype)

    def _with_variable_parameter(self) -> Self:
        """A copy for training, in whose trace `_take_parameter` can change the free parameter."""
        if self.free_parameter is None or not type(self).__module__.startswith("tfp_cpe."):
            return self
        other = copy.copy(self)
        other._variable = tf.Variable(self._required_parameter(), trainable=False, dtype=tf.float64)
        return other

    def _take_parameter(self, other: "Likelihood") -> None:
        if self._variable is not None:
            self._variable.assign(other._required_parameter())

    def _without_parameter(self) -> Self:
        """A copy with no name and 1 for the free parameter, to tell which likelihoods can share a traced step."""
        if self.free_parameter:
            other = self.with_parameter(np.ones_like(self._required_parameter()))
        else:
            other = copy.copy(self)
        other.name = None
        return other

    def _aligned(self, targets: Tensor, outputs: Tensor) -> Tensor:
        """Reshape the targets to their positions, lest TFP broadcast (n,) against (n, 1)."""
        targets = tf.cast(tf.convert_to_tensor(targets), outputs.dtype)
        self._check_shape("y", tuple(targets.shape[1:]), tuple(outputs.shape[1:]))
        return tf.reshape(targets, tf.shape(outputs[..., :: self.outputs_per_target]))

    def _check_shape(self, name: str, target_shape: Shape, output_shape: Shape) -> None:
        """Refuse the data set `name` if the targets and the outputs of one example don't fit each other."""
        check_target_shape(self, name, target_shape, output_shape)


def as_likelihood(likelihood: object) -> Likelihood:
    """Return `likelihood`, if it is one."""
    if not isinstance(likelihood, Likelihood):
        raise InputError(
            "`likelihood` must be one of `tfp_cpe.likelihoods`: Categorical(), Gaussian(noise_scale=...), Poisson() "
            f"and others, or an instance of your own subclass of Likelihood. Received: {likelihood!r}."
        )
    return likelihood
