"""Priors over single weights."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import keras
import tensorflow as tf
from keras import ops

from tfp_cpe.checks import InputError, positive_number
from tfp_cpe.core.probability import distributions
from tfp_cpe.core.roles import is_gain

_serializable = keras.saving.register_keras_serializable("tfp_cpe")


class Prior(ABC):
    """A density that each weight follows independently.

    Attributes:
        scale: Its width, which a sweep reports as `prior_scale`.
    """

    scale: float

    @abstractmethod
    def distribution(self, dtype: str = "float32") -> Any:
        """The prior of one weight, as a TFP distribution."""

    def kl_from_gaussian(self, mean: Any, log_scale: Any, noise: Callable[[], Any]) -> Any:
        """KL(N(mean, scale²) ‖ prior), summed over the weights.

        The Gaussian's entropy is exact, and E[ln p(w)] is a mean over draws.

        Args:
            noise: Gives standard normal noise in the shape [draws, *mean.shape].
        """
        weights = mean + ops.exp(log_scale) * noise()
        log_prior = ops.mean(self.distribution(weights.dtype.name).log_prob(weights), axis=0)
        entropy = log_scale + math.log(2 * math.pi * math.e) / 2
        return -ops.sum(entropy + log_prior)

    def penalty(self, weights: Any) -> Any:
        """−ln p(weights), summed, less its value at 0."""
        distribution = self.distribution(weights.dtype.name)
        return tf.reduce_sum(distribution.log_prob(0) - distribution.log_prob(weights))

    def penalty_gradient(self, weights: Any, factor: float) -> Any:
        """The gradient of −factor · ln p(weights)."""
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(weights)
            log_prior = self.distribution(weights.dtype.name).log_prob(weights)
        return -factor * tape.gradient(log_prior, weights)

    def get_config(self) -> dict[str, Any]:
        return dict(vars(self))

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**config)


@_serializable
@dataclass
class Normal(Prior):
    """N(0, scale²), whose KL from a Gaussian has a closed form. `scale` is a standard deviation."""

    scale: float = 1.0

    def __post_init__(self) -> None:
        self.scale = positive_number("scale", self.scale)

    def distribution(self, dtype: str = "float32") -> Any:
        return distributions().Normal(tf.zeros((), dtype), self.scale)

    def kl_from_gaussian(self, mean: Any, log_scale: Any, noise: Callable[[], Any]) -> Any:
        precision = self.scale**-2

        # By hand, value and gradient take half as many passes over the weights.
        @tf.custom_gradient
        def kl(mean: Any, log_scale: Any) -> tuple[Any, Callable[[Any], Any]]:
            scale = tf.exp(log_scale)
            constant = math.prod(mean.shape) * (math.log(self.scale) - 0.5)
            value = precision * (tf.nn.l2_loss(mean) + tf.nn.l2_loss(scale)) + (constant - tf.reduce_sum(log_scale))
            return value, lambda slope: (precision * slope * mean, precision * slope * tf.square(scale) - slope)

        return kl(tf.convert_to_tensor(mean), tf.convert_to_tensor(log_scale))

    def penalty(self, weights: Any) -> Any:
        return tf.nn.l2_loss(weights) / self.scale**2

    def penalty_gradient(self, weights: Any, factor: float) -> Any:
        return factor / self.scale**2 * weights


@_serializable
@dataclass
class Laplace(Prior):
    """The Laplace density, ∝ exp(−√2·|w|/scale). `scale` is its standard deviation, as for `Normal`."""

    scale: float = 1.0

    def __post_init__(self) -> None:
        self.scale = positive_number("scale", self.scale)

    def distribution(self, dtype: str = "float32") -> Any:
        return distributions().Laplace(tf.zeros((), dtype), self.scale / math.sqrt(2))


@_serializable
@dataclass
class StudentT(Prior):
    """Student's t with `df` degrees of freedom. `scale` is its standard deviation, so `df` must exceed 2."""

    scale: float = 1.0
    df: float = 3.0

    def __post_init__(self) -> None:
        self.scale, self.df = positive_number("scale", self.scale), positive_number("df", self.df)
        if self.df <= 2:
            raise InputError(f"`df` must be above 2, or there is no standard deviation. Received: {self.df}.")

    def distribution(self, dtype: str = "float32") -> Any:
        return distributions().StudentT(self.df, tf.zeros((), dtype), self.scale * math.sqrt(1 - 2 / self.df))


@_serializable
@dataclass
class ScaleMixture(Prior):
    """A mixture of zero-mean Normals (Blundell et al., 2015). Its `scale` is the overall standard deviation.

    Args:
        scales: The components' standard deviations.
        weights: Their probabilities. Equal by default.
    """

    scales: Sequence[float]
    weights: Sequence[float] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.scales, Iterable) or not len(self.scales):
            raise InputError(f"`scales` must be a list, such as [1.0, 0.01]. Received: {self.scales!r}.")
        self.scales = [positive_number("scales", scale) for scale in self.scales]
        equal = [1 / len(self.scales)] * len(self.scales)
        self.weights = [positive_number("weights", weight) for weight in self.weights] or equal
        if len(self.weights) != len(self.scales) or not math.isclose(sum(self.weights), 1, abs_tol=1e-6):
            raise InputError(f"`weights` must be {len(self.scales)} numbers that sum to 1. Received: {self.weights}.")
        self.scale = math.sqrt(sum(w * s**2 for w, s in zip(self.weights, self.scales, strict=True)))

    def distribution(self, dtype: str = "float32") -> Any:
        tfd = distributions()
        return tfd.MixtureSameFamily(
            tfd.Categorical(probs=tf.constant(self.weights, dtype)),
            tfd.Normal(tf.zeros((), dtype), tf.constant(self.scales, dtype)),
        )

    def get_config(self) -> dict[str, Any]:
        return asdict(self)


def centre_prior_on_weights(model: keras.Model) -> None:
    """Make a plain model's weights, as they are now, the centre of its prior."""
    for variable in model.trainable_weights:
        variable.prior_centre = tf.identity(variable.value)


def prior_offset(variable: keras.Variable, value: Any = None) -> Any:
    """A plain weight, or a value for it, less its prior's centre: by default 0, or 1 for a normalisation's gain."""
    value = tf.convert_to_tensor(variable if value is None else value)
    centre = getattr(variable, "prior_centre", 1.0 if is_gain(variable) else None)
    return value if centre is None else value - tf.cast(centre, value.dtype)


def as_prior(prior: Any) -> Prior:
    """The prior that an argument stands for: itself, a serialized one, or N(0, 1) for None."""
    if isinstance(prior, dict):
        prior = keras.saving.deserialize_keras_object(prior)
    if prior is not None and not isinstance(prior, Prior):
        raise InputError(f"`prior` must be one of `tfp_cpe.priors`, such as Normal(scale=0.1). Received: {prior!r}.")
    return prior or Normal()
