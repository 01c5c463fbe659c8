"""`Prior`: a density for each weight."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

import keras
import tensorflow as tf
from keras import ops

from tfp_cpe.aliases import Distribution, Json, Shape, Tensor
from tfp_cpe.networks.roles import Role, fan_in_of, index_of, role_of


@dataclass(frozen=True)
class WeightInfo:
    """What a prior may know of one tensor of weights.

    Attributes:
        shape: The tensor's shape. For a Dense or convolutional kernel, the last axis is that of the outputs.
        role: `bias`; `gain`, for the factor of a normalisation layer; and otherwise `kernel` for a tensor with several
            axes, or `other`.
        fan_in: For a kernel, how many inputs are summed into one output. If it is not given, that is the size of all
            axes but the last.
        index: In a sweep, the tensor's position among the model's trainable weights. Elsewhere it is None.
    """

    shape: Shape
    role: Role
    fan_in: float = 0
    index: int | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "fan_in", self.fan_in or max(math.prod(self.shape[:-1]), 1))

    @classmethod
    def of(cls, variable: keras.Variable) -> Self:
        """Describe a `variable` of a built layer."""
        return cls(tuple(variable.shape), role_of(variable), fan_in_of(variable), index_of(variable))


class Prior:
    """A density that each weight follows independently, around 0, or around 1 for the gain of a normalisation layer.

    A subclass defines `distribution`, or else `for_weight` to give each tensor a prior of its own. Its attributes are
    saved as the arguments of its `__init__`, so a dataclass suits it.

    >>> import tfp_cpe as cpe
    >>> class WideBiases(Prior):
    ...     def for_weight(self, weight):
    ...         return cpe.priors.Normal(10.0 if weight.role == "bias" else 0.1)
    >>> WideBiases().for_weight(WeightInfo((3,), "bias"))
    Normal(scale=10.0)
    """

    def distribution(self, dtype: str = "float32") -> Distribution:
        """Return the prior of one weight, as a scalar TFP distribution of the type `dtype`."""
        raise NotImplementedError(f"{type(self).__name__} must define `distribution` or `for_weight`.")

    def for_weight(self, weight: WeightInfo) -> "Prior":
        """Return the prior of the tensor that `weight` describes. By default that is this one, for every tensor."""
        return self

    @property
    def standard_deviation(self) -> float:
        """The attribute `scale`, or else that of `distribution`, or NaN. A sweep reports it as `prior_scale`."""
        try:
            with tf.init_scope():
                return float(getattr(self, "scale", None) or self.distribution("float64").stddev())
        except NotImplementedError:
            return math.nan

    @property
    def narrowest_scale(self) -> float:
        """The shortest distance over which the density changes much, which limits a sampler's step."""
        return self.standard_deviation if math.isfinite(self.standard_deviation) else 1.0

    def kl_from_gaussian(self, mean: Tensor, log_scale: Tensor, noise: Callable[[], Tensor]) -> Tensor:
        """Return KL(N(mean, scale²) ‖ prior), summed over the weights.

        The Gaussian's entropy is exact, and E[ln p(w)] is a mean over draws.

        Args:
            mean, log_scale: The Gaussian's parameters, for each weight of one tensor.
            noise: Gives standard normal noise in the shape [draws, *mean.shape].
        """
        weights = mean + ops.exp(log_scale) * noise()
        log_prior = ops.mean(self.distribution(weights.dtype.name).log_prob(weights), axis=0)
        entropy = log_scale + math.log(2 * math.pi * math.e) / 2
        return -ops.sum(entropy + log_prior)

    def penalty(self, weights: Tensor) -> Tensor:
        """Return −ln p(`weights`), summed, less its value at 0."""
        distribution = self.distribution(weights.dtype.name)
        return tf.reduce_sum(distribution.log_prob(0) - distribution.log_prob(weights))

    def penalty_gradient(self, weights: Tensor, factor: float) -> Tensor:
        """Return the gradient of −`factor` · ln p(`weights`)."""
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(weights)
            log_prior = self.distribution(weights.dtype.name).log_prob(weights)
        return -factor * tape.gradient(log_prior, weights)

    def get_config(self) -> Json:
        return dict(vars(self))

    @classmethod
    def from_config(cls, config: Json) -> Self:
        return cls(**config)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{key}={value!r}' for key, value in self.get_config().items())})"
