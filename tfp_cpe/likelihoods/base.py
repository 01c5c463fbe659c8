"""`Likelihood`: what a network's outputs say about the targets, and everything that follows from that."""

import contextlib
import copy
import inspect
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
from tfp_cpe._backend.masks import is_by_position, leading, position_weights, zeroed
from tfp_cpe._backend.probability import accurate_cdf, is_discrete, whole_cdf
from tfp_cpe._backend.replicas import share_of_mean
from tfp_cpe.aliases import Distribution, Json, Shape, Tensor
from tfp_cpe.checks import InputError
from tfp_cpe.inputs.standardising import spread_of
from tfp_cpe.metrics.curve import Curve
from tfp_cpe.metrics.estimate import Array
from tfp_cpe.metrics.prediction import Prediction
from tfp_cpe.metrics.scoring.answers import Answers
from tfp_cpe.metrics.scoring.positions import Positions
from tfp_cpe.metrics.scoring.regression import mixture_quantile
from tfp_cpe.random_streams import RandomStream

# The offset and the scale of a network's last, fixed layer: two numbers, or a tuple of each with one for every output.
Units = tuple[Any, Any]

_FISHER_DRAWS = 64
_TYPICAL_OUTPUT = 0.5  # It is valid as a logit, a probability, a rate and a scale.
_TRIAL_OUTPUTS = -2.0, 0.5, 3.0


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
        is_classification: Whether the targets are labels. The outputs are then logits.
        has_link: Whether `distribution` may transform the outputs, so that a model's head must be checked for the same.
        free_parameter: The name of an attribute above 0, such as a noise scale, which a sweep learns if it is None.
        least_value: The least that it may learn for that.
        noise_scale, gamma: The noise's scale, and a factor on logits, where a likelihood has them.
    """

    outputs_per_target: ClassVar[int] = 1
    is_in_target_units: ClassVar[bool] = False
    is_classification: ClassVar[bool] = False
    has_link: ClassVar[bool] = True
    free_parameter: ClassVar[str | None] = None
    least_value: ClassVar[float] = 0.0
    noise_scale: Any = None
    gamma: float | None = None
    _variable: Any = None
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
        weights = self._position_weights(outputs, weights)
        outputs = zeroed(outputs, weights)
        distribution = self._checked_distribution(outputs)
        if is_discrete(distribution) and not self.is_classification and precision != tf.float64:
            # For a large count, ln p is the small difference of terms that float32 rounds by more than that.
            outputs = tf.cast(outputs, tf.float64)
            distribution = self.distribution(outputs)
        log_p = tf.cast(distribution.log_prob(zeroed(self._aligned(targets, outputs), weights)), precision)
        if weights is not None:
            log_p = zeroed(log_p, weights) * leading(weights, log_p)
        return tf.reduce_sum(log_p, axis=list(range(1, log_p.shape.rank)))

    def mean(self, outputs: Tensor) -> Tensor:
        """Return the expected target for a batch of `outputs`: the value to predict, or class probabilities."""
        return self.distribution(outputs).mean()

    def valid_targets(self, targets: Tensor, output_shape: Shape) -> tuple[Tensor, str]:
        """Return which `targets` are possible for outputs of `output_shape`, and those possible ones in words."""
        if is_discrete(self._typical_distribution(output_shape, targets.dtype)):
            return (targets == tf.round(targets)) & (targets >= 0), "whole numbers from 0"
        return tf.math.is_finite(targets), "finite numbers"

    def fisher_root(self, outputs: Tensor, direction: Tensor) -> Tensor:
        """Return R·`direction` for each example, where R·Rᵀ is the Fisher information in its `outputs`.

        The Laplace approximation needs it. By default it is estimated from 64 simulated targets for each output.
        """
        # Other outputs get other noise, so that it averages out over the data.
        seed = [RandomStream.FISHER.key() % 2**31, tf.bitcast(tf.cast(tf.reduce_sum(outputs), tf.float32), tf.int32)]
        with tf.GradientTape() as tape:
            tape.watch(copies := tf.repeat(outputs, _FISHER_DRAWS, axis=0))
            distribution = self.distribution(copies)
            log_p = distribution.log_prob(tf.stop_gradient(distribution.sample(seed=seed)))
        scores = tf.reshape(tape.gradient(log_p, copies), tf.concat([[-1, _FISHER_DRAWS], tf.shape(outputs)[1:]], 0))
        if self.outputs_per_target == 1:
            return tf.sqrt(tf.reduce_mean(scores**2, axis=1)) * direction
        values, vectors = tf.linalg.eigh(tf.einsum("nd...i,nd...j->n...ij", scores, scores) / _FISHER_DRAWS)
        return tf.linalg.matvec(vectors, tf.sqrt(tf.nn.relu(values)) * direction)

    def log_outputs(self, width: int) -> list[bool]:
        """Return which of `width` outputs `distribution` takes as the logarithm of a mean or of a scale.

        Where a model's head keeps such an output positive, it is taken for that mean or scale itself. By default these
        are all the outputs if the mean is exp(outputs), and otherwise none.
        """
        return [self._has_mean(np.exp, width)] * width

    # The rest serves the package, and a subclass seldom changes it.

    @property
    def label(self) -> str:
        """What the results call it: its class, and any arguments that have no column of their own."""
        has_column = isinstance(self.noise_scale, float | int | None)
        return self._written(("name", "dtype", "gamma", *["noise_scale"] * has_column)).removesuffix("()")

    @property
    def assumptions(self) -> tuple[str, ...]:
        """What it takes for granted about the noise, among the things that a sweep tests on the residuals."""
        return ()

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
        return (float(targets.mean()), spread_of(targets)) if self.is_in_target_units else None

    def num_outputs(self, num_targets: int, classes: Sequence[Any]) -> int:
        """Return the width of a network for `num_targets` in an example, and the `classes` if they are known."""
        return self.outputs_per_target * num_targets

    def positions(self, output_shape: Shape) -> Shape:
        """Return the shape of the independent targets for outputs of `output_shape`, with the examples first."""
        *leading_axes, last = output_shape
        return (*leading_axes, last and last // self.outputs_per_target) if leading_axes else output_shape

    def parameters(self, outputs: Tensor, dtype: str = "float64") -> Tensor:
        """Return a model's `outputs` as `distribution` takes them, in `dtype` and with their mask."""
        return with_mask(logged(tf.cast(outputs, dtype), self._linked), mask_of(outputs))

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
        if head.are_probabilities and self._has_mean(special.expit, head.lower.size):
            raise InputError(
                f"{type(self).__name__} applies a sigmoid to the outputs, but the model gives probabilities already. "
                "Remove the sigmoid from the model, or give the distribution its outputs as `probs`."
            )

    def log_prob_of_model(self, targets: Tensor, outputs: Tensor, weights: Tensor | None) -> Tensor:
        """Return `log_prob` in float64, for `targets`, `weights`, and `outputs` as they come from a model."""
        return self.log_prob(targets, self.parameters(outputs), *[weights] * (weights is not None))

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
            below = accurate_cdf(distribution, targets)
        except NotImplementedError:
            return None
        return tf.stack([below - distribution.prob(targets) if is_discrete(distribution) else below, 1 - below], -1)

    def quantile(self, outputs: Array, share: float) -> Array:
        """Return the value below which `share` of the model average lies, given `outputs` [draws, examples, ...]."""
        distribution = self.distribution(tf.reshape(outputs, (-1, *outputs.shape[2:])))
        shape = self.positions(outputs.shape[1:])
        snap = np.floor if is_discrete(distribution) else np.asarray

        def cdf(values: Array) -> Array:
            below = whole_cdf(distribution, tf.constant(np.concatenate([snap(values)] * len(outputs))))
            return np.reshape(below, (len(outputs), *shape)).mean(axis=0)

        try:
            return snap(mixture_quantile(cdf, share, np.zeros(shape)))
        except NotImplementedError:
            raise InputError(f"The distribution of {self!r} has no `cdf`, which intervals need.") from None

    def answers(self, targets: NDArray[Any], mean: Array, weights: Array | None, tails: Array | None) -> Answers:
        """Return what scoring needs, from the `targets`, their `weights`, and the average's `mean` and `tails`."""
        needed = np.full_like(mean, np.nan) if tails is None else np.maximum(2 * tails.max(axis=-1) - 1, 0)
        counted = None if weights is None else by_example(Positions(mean.shape, weights).weights)
        return Answers(by_example(needed), counted, by_example(self.like_mean(targets, mean) - mean) ** 2)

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
        spreads = {f"{name}_sd": np.sqrt(variance) for name, variance in prediction.uncertainties.items()}
        return {"prediction": prediction.mean, **dict(zip(("low", "high"), interval(), strict=True)), **spreads}

    def check_outputs(self, outputs: Tensor, weights: Tensor | None = None) -> None:
        """Refuse a batch of a model's `outputs`, or `weights` for its positions, that this likelihood can't take."""
        self._position_weights(outputs, weights)
        self.completed()._checked_distribution(self.parameters(outputs))

    def check_moments(self, output_shape: Shape) -> None:
        """Refuse, before a sweep trains, a likelihood that would have no prediction for outputs of `output_shape`."""
        own = self.completed()
        outputs = tf.constant(_TYPICAL_OUTPUT, "float64", (1, *output_shape))
        with contextlib.suppress(NotImplementedError):
            if np.isfinite(own.mean(outputs)).all() and not np.isnan(own.aleatoric(outputs)).any():
                return
        raise InputError(
            f"The distribution of {self!r} has no mean or no variance. Define its `mean` and `aleatoric`, for example "
            "as the location and the squared scale."
        )

    def check_targets(self, name: str, targets: NDArray[Any], output_shape: Shape) -> None:
        """Refuse the `targets` of the data set `name`, unless they fit outputs of `output_shape` for one example."""
        self._check_shape(name, targets.shape[1:], output_shape)
        is_valid, expected = self.valid_targets(tf.constant(targets.astype(np.float64)), (1, *output_shape))
        bad = np.argwhere(~np.asarray(is_valid))
        if bad.size:
            raise InputError(
                f"Example {bad[0, 0]} of `{name}` has the {'label' if self.is_classification else 'target'} "
                f"{targets[tuple(bad[0])]}, but {type(self).__name__} needs {expected} for this model. Correct the "
                "targets, or change the likelihood or the model's last layer."
            )

    def __call__(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor | None = None) -> Tensor:
        likelihood = self
        if tf.is_tensor(y_pred) and not keras.backend.is_keras_tensor(y_pred):
            likelihood = self._for_training(y_pred, model_using(self))
        # Keras's own reduction would average over the positions, and so divide λ by their number.
        targets = tf.cast(y_true, self.dtype)
        outputs = likelihood.parameters(y_pred, self.dtype)
        weights = None if sample_weight is None else tf.cast(sample_weight, self.dtype)
        if is_by_position(weights):
            return share_of_mean(self.call(targets, outputs, weights))
        losses = self.call(targets, outputs)
        return share_of_mean(losses if weights is None else losses * tf.reshape(weights, [-1]))

    def call(self, y_true: Tensor, y_pred: Tensor, *weights: Tensor) -> Tensor:
        self._check_shape("y", tuple(y_true.shape[1:]), tuple(y_pred.shape[1:]))
        # `fit` shows a loss its targets only batch by batch.
        is_valid, expected = self.valid_targets(y_true, (1, *y_pred.shape[1:]))
        has_bad_target = tf.reduce_any(zeroed(~is_valid, self._position_weights(y_pred, *weights)))
        message = f"{type(self).__name__} needs {expected}, but a batch holds other targets. Correct them."
        with tf.control_dependencies([tf.raw_ops.Assert(condition=~has_bad_target, data=[message])]):
            losses = -self.log_prob(y_true, y_pred, *weights)
        # XLA drops the assertion. A factor, unlike a term, also keeps the gradient from passing for a right one.
        return losses * tf.cast(tf.where(has_bad_target, np.nan, 1.0), losses.dtype)

    def get_config(self) -> Json:
        names: list[str] = []
        for kind in (own for own in type(self).__mro__ if "__init__" in vars(own)):
            _, *arguments = inspect.signature(vars(kind)["__init__"]).parameters.values()
            names += [own.name for own in arguments if own.kind not in (own.VAR_KEYWORD, own.VAR_POSITIONAL)]
            if all(own.kind != own.VAR_KEYWORD for own in arguments):  # Otherwise it passes the rest to its base.
                break
        lost = [name for name in names if not hasattr(self, name)]
        if lost and type(self).get_config is Likelihood.get_config:
            raise InputError(
                f"{type(self).__name__} can't be saved. Keep its argument `{lost[0]}` as `self.{lost[0]}`."
            )
        return {name: getattr(self, name) for name in names if hasattr(self, name)}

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

    def _has_mean(self, link: Callable[[Array], Array], width: int) -> bool:
        """Whether the expected target is that function of the output."""
        if self.outputs_per_target != 1:
            return False
        outputs = np.repeat(np.array(_TRIAL_OUTPUTS)[:, None], width, axis=1)
        try:
            with tf.init_scope():
                mean = np.asarray(self.completed().mean(tf.constant(outputs)))
        except (NotImplementedError, TypeError, ValueError, tf.errors.InvalidArgumentError):
            return False  # It has no mean, or is meant for other outputs, such as positive ones.
        return mean.shape == outputs.shape and np.allclose(mean, link(outputs))

    def _written(self, left_out: Sequence[str]) -> str:
        own = {key: value for key, value in self.get_config().items() if key not in left_out}
        return f"{type(self).__name__}({', '.join(f'{key}={value!r}' for key, value in own.items())})"

    def _required_parameter(self) -> Any:
        if self.is_incomplete:
            raise InputError(
                f"This {type(self).__name__} likelihood has no `{self.free_parameter}`, and a guess would decide the "
                "result. Pass one, or use `tfp_cpe.sweep`, which estimates it from the training data."
            )
        return getattr(self, str(self.free_parameter))

    def _parameter_in(self, dtype: Any) -> Tensor:
        value = self._required_parameter()
        return tf.constant(value, dtype) if self._variable is None else tf.cast(self._variable.read_value(), dtype)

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
        """What is the same in all the likelihoods that such a trace can serve."""
        other = (
            self.with_parameter(np.ones_like(self._required_parameter())) if self.free_parameter else copy.copy(self)
        )
        other.name = None
        return other

    def _typical_distribution(self, output_shape: Shape, dtype: Any) -> Distribution:
        return self.distribution(tf.constant(_TYPICAL_OUTPUT, dtype, [length or 1 for length in output_shape]))

    def _checked_distribution(self, outputs: Tensor) -> Distribution:
        if (outputs.shape[-1] or 0) % self.outputs_per_target:
            raise InputError(
                f"{type(self).__name__} needs {self.outputs_per_target} outputs for each target, but the model has "
                f"{outputs.shape[-1]}. Change its last layer."
            )
        distribution = self.distribution(outputs)
        expected = self.positions(tuple(outputs.shape))
        found = distribution.batch_shape + distribution.event_shape
        if not found.is_compatible_with(expected):
            raise InputError(
                f"The `distribution` of {type(self).__name__} is over the shape {found}, but the targets have "
                f"{expected}. Slice the outputs so that they keep their axes, as in `outputs[..., :1]`, and check "
                "`outputs_per_target` and the model's last layer."
            )
        return distribution

    def _position_weights(self, outputs: Tensor, weights: Tensor | None = None) -> Tensor | None:
        return position_weights(outputs, weights, self.positions(tuple(outputs.shape)))

    def _aligned(self, targets: Tensor, outputs: Tensor) -> Tensor:
        """Reshape the targets to their positions, lest TFP broadcast (n,) against (n, 1)."""
        targets = tf.cast(tf.convert_to_tensor(targets), outputs.dtype)
        self._check_shape("y", tuple(targets.shape[1:]), tuple(outputs.shape[1:]))
        return tf.reshape(targets, tf.shape(outputs[..., :: self.outputs_per_target]))

    def _check_shape(self, name: str, target_shape: Shape, output_shape: Shape) -> None:
        if not are_alike(target_shape, self.positions((1, *output_shape))[1:]):
            count = "one output" if self.outputs_per_target == 1 else f"{self.outputs_per_target} outputs"
            raise InputError(
                f"{type(self).__name__} needs {count} for each target, but an example in `{name}` has targets "
                f"of shape {target_shape} and outputs of shape {output_shape}. Change the model's last layer, "
                "or the likelihood."
            )


def as_likelihood(likelihood: object) -> Likelihood:
    """Return `likelihood`, if it is one."""
    if not isinstance(likelihood, Likelihood):
        raise InputError(
            "`likelihood` must be one of `tfp_cpe.likelihoods`: Categorical(), Gaussian(noise_scale=...), Poisson() "
            f"and others, or an instance of your own subclass of Likelihood. Received: {likelihood!r}."
        )
    return likelihood


def moments_by_column(targets: Array) -> Units:
    """The mean and the sd of each position on the last axis."""
    columns = targets.reshape(-1, targets.shape[-1]).T
    return tuple(columns.mean(axis=1, dtype=float).tolist()), tuple(map(spread_of, columns))


def by_example(values: NDArray[Any]) -> NDArray[Any]:
    """Return an array as [examples, positions]."""
    return values.reshape(len(values), -1)


def are_alike(first: Shape, second: Shape) -> bool:
    """Whether two shapes are equal but for a last axis of length 1. An unknown length matches any."""
    pairs = (first, second), ((*first, 1), second), (first, (*second, 1))
    return any(tf.TensorShape(one).is_compatible_with(other) for one, other in pairs)
