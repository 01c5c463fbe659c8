"""The prior's term in the loss of a plain model, for one tensor. Every method takes it from here."""

import math
from collections.abc import Mapping, Sequence

import keras
import numpy as np
import tensorflow as tf

from tfp_cpe.aliases import Tensor
from tfp_cpe.checks import InputError
from tfp_cpe.metrics.estimate import Array
from tfp_cpe.priors.base import Prior, WeightInfo, weight_infos
from tfp_cpe.priors.by_layer import ByLayer
from tfp_cpe.priors.factored import AdaptingNormal
from tfp_cpe.priors.fan_in import FanIn
from tfp_cpe.priors.normal import Normal

PriorChoice = Prior | Mapping[str, Prior]  # A dict gives a prior for each layer.


class PriorTerm(keras.regularizers.Regularizer):
    """−factor · ln p(θ) for one variable, up to a constant. As a regularizer, it adds that to a Keras loss.

    Attributes:
        prior: The one that the given prior has for this variable's shape and role.
        weight: Describes the variable.
        scale: Its standard deviation, or 1 if it has none.
    """

    def __init__(self, prior: Prior, weight: WeightInfo, factor: float = 1.0) -> None:
        self.prior = prior.for_weight(weight)
        self.weight = weight
        scale = self.prior.standard_deviation
        self.scale = scale if math.isfinite(scale) else 1.0
        self._factor = factor
        self._centre = prior.centre_of(weight)

    def offset(self, value: Tensor) -> Tensor:
        """A value of the variable, less the prior's centre."""
        value = tf.convert_to_tensor(value)
        if self._centre is None:
            return value
        return value - tf.cast(self._centre, value.dtype)

    def penalty(self, value: Tensor) -> Tensor:
        """The term at a `value` of the variable."""
        return self._factor * self.prior.penalty(self.offset(value))

    def gradient(self, value: Tensor) -> Tensor:
        """The term's gradient at a `value` of the variable."""
        return self.prior.penalty_gradient(self.offset(value), self._factor)

    def __call__(self, value: Tensor) -> Tensor:
        return tf.cast(self.penalty(value), keras.config.floatx())  # Keras adds the penalties in one type.


def prior_terms(
    prior: Prior, model: keras.Layer, variables: Sequence[keras.Variable] | None = None, factor: float = 1.0
) -> list[PriorTerm]:
    """Return a term for each of some `variables` of a `model`, which by default are all its trainable weights."""
    return [PriorTerm(prior, weight, factor) for weight in weight_infos(model, variables)]


def weight_scales(prior: Prior, model: keras.Layer) -> Array:
    """Return the prior's standard deviation for each trainable weight of a `model`, end to end."""
    terms = prior_terms(prior, model)
    scales = [term.scale for term in terms]
    sizes = [math.prod(term.weight.shape) for term in terms]
    return np.repeat(scales, sizes)


def require_normal(
    prior: Prior, model: keras.Layer, needed_by: str, variables: Sequence[keras.Variable] | None = None
) -> None:
    """Refuse a prior that is not Gaussian for each of those `variables`, or by default for all that are trainable."""
    if not all(isinstance(term.prior, Normal | AdaptingNormal) for term in prior_terms(prior, model, variables)):
        raise InputError(f"{needed_by} needs a Normal prior, whose curvature is constant, not {prior!r}.")


def as_prior(prior: object) -> Prior:
    """The prior that an argument stands for: itself, a serialized one, one by layer, or the default for None."""
    if isinstance(prior, Mapping):
        prior = keras.saving.deserialize_keras_object(prior) if "class_name" in prior else ByLayer(prior)
    if prior is None:
        return FanIn()
    if not isinstance(prior, Prior):
        raise InputError(f"`prior` must be one of `tfp_cpe.priors`, such as Normal(scale=0.1). Received: {prior!r}.")
    return prior
