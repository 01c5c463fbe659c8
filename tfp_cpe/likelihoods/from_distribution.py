"""A likelihood from any function of the outputs that returns a TFP distribution."""

import contextlib
import hashlib
from collections.abc import Callable, Sequence
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from tfp_cpe._backend.probability import distributions, is_discrete, is_outside_support
from tfp_cpe.aliases import Distribution, Json, Shape, Tensor
from tfp_cpe.checks import InputError, whole_number
from tfp_cpe.likelihoods.base import Likelihood
from tfp_cpe.likelihoods.shapes import typical_outputs

# A file holds no code. So it names a function by its fingerprint, and this process remembers those that it has seen.
_FUNCTIONS: dict[str, Callable[[Tensor], Distribution]] = {}


@keras.saving.register_keras_serializable("tfp_cpe", "FromDistributionLikelihood")
class FromDistribution(Likelihood):
    """Targets that follow any TFP distribution, whose parameters are a function of the outputs.

    A saved posterior holds no code. To load one in another process, first make the same `FromDistribution` there, or
    pass the function by its name in `custom_objects`. An exported model needs neither.

    >>> import tensorflow_probability as tfp
    >>> gamma = FromDistribution(lambda outputs: tfp.distributions.Gamma(2.0, tf.exp(outputs)))
    >>> round(float(gamma([1.0], [[0.0]])), 4)
    1.0

    Args:
        function: Takes a batch of outputs, in float32 or float64, and returns a distribution in the targets' shape. It
            must also take the outputs for a single target.
        outputs_per_target: How many outputs the network gives for each target.
        name, dtype: As for any Keras loss.
    """

    def __init__(
        self,
        function: Callable[[Tensor], Distribution],
        outputs_per_target: int = 1,
        *,
        name: str | None = None,
        dtype: str | None = None,
    ) -> None:
        super().__init__(name=name, dtype=dtype)
        self.function = function
        self.outputs_per_target = whole_number("outputs_per_target", outputs_per_target)
        self.fingerprint = _fingerprint(function, self.outputs_per_target)
        _FUNCTIONS[self.fingerprint] = function

    def distribution(self, outputs: Tensor) -> Distribution:
        return self.function(tf.convert_to_tensor(outputs))

    def valid_targets(self, targets: Tensor, output_shape: Shape) -> tuple[Tensor, str]:
        is_valid, expected = super().valid_targets(targets, output_shape)
        distribution = self.distribution(typical_outputs(output_shape, targets.dtype))
        if distribution.event_shape.rank:
            return is_valid, expected
        support = f"values that a {type(distribution).__name__} has"
        expected = f"{expected}, among the {support}" if is_discrete(distribution) else support
        return is_valid & _is_in_support(distribution, targets), expected

    def get_config(self) -> Json:
        function_name = getattr(self.function, "__name__", type(self.function).__name__)
        return super().get_config() | {
            "function": function_name,
            "fingerprint": self.fingerprint,
            "name": self.name,
            "dtype": self.dtype,
            "outputs_per_target": self.outputs_per_target,
        }

    @classmethod
    def from_config(cls, config: Json) -> Self:
        config = dict(config)
        name = config.pop("function")
        fingerprint = config.pop("fingerprint")
        function = _FUNCTIONS.get(fingerprint)
        if function is None:
            function = keras.saving.get_registered_object(name)
        if function is not None:
            likelihood = cls(function, **config)
            if likelihood.fingerprint == fingerprint:
                return likelihood
        distribution_name, _, _ = fingerprint.partition("#")
        raise InputError(
            f"The file needs the function {name!r} of its likelihood, which gave a {distribution_name}, "
            "exactly as it was. Make the same `FromDistribution` before loading, or pass the function under that "
            "name by `custom_objects`."
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.function, self.outputs_per_target)

    def _written(self, left_out: Sequence[str]) -> str:
        return f"FromDistribution({self.fingerprint})"


def _is_in_support(distribution: Distribution, targets: Tensor) -> Tensor:
    """Which `targets` have a density under the distribution for one example, in the targets' shape."""
    shape = tf.concat([tf.shape(targets)[:1], [-1], list(distribution.batch_shape[-1:])], 0)
    aligned = tf.reshape(targets, shape)
    is_inside = ~is_outside_support(distribution, aligned) & tf.math.is_finite(distribution.log_prob(aligned))
    if isinstance(distribution, distributions().Bernoulli):  # TFP gives it a density at any number.
        is_inside &= aligned <= 1
    return tf.reshape(is_inside, tf.shape(targets))


def _fingerprint(function: Callable[[Tensor], Distribution], width: int) -> str:
    """The distribution's class, and a digest of its density at fixed outputs and targets."""
    outputs = tf.constant(np.linspace(0.1, 1.3, 4 * width).reshape(4, width))
    try:
        distribution = function(outputs)
        targets = tf.cast([[0.4], [1.0], [1.0], [2.0]], distribution.dtype)
        log_p = np.ravel(distribution.log_prob(targets))
    except (AttributeError, TypeError, ValueError, tf.errors.OpError) as error:
        raise InputError(
            f"`function` must turn float64 outputs of the shape (examples, {width}) into a TFP distribution, as "
            f"`lambda outputs: tfd.Gamma(2.0, tf.exp(outputs))` does. It failed with: {error!s:.300}"
        ) from error
    with contextlib.suppress(tf.errors.InvalidArgumentError):  # It may be meant for positive outputs alone.
        extreme_outputs = outputs * [[-20.0], [-2.0], [5.0], [20.0]]
        log_p = np.append(log_p, function(extreme_outputs).log_prob(targets))
    rounded = " ".join(f"{value:.6g}" for value in log_p)
    digest = hashlib.sha256(rounded.encode())
    return f"{type(distribution).__name__}#{digest.hexdigest()[:6]}"
