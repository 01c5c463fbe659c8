"""The prior's term in the loss of a plain model, for one tensor. Every method takes it from here."""

import math
from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf

from tfp_cpe.aliases import Tensor
from tfp_cpe.checks import InputError
from tfp_cpe.metrics.estimate import Array
from tfp_cpe.priors.base import Prior, WeightInfo
from tfp_cpe.priors.factored import AdaptingNormal
from tfp_cpe.priors.fan_in import FanIn
from tfp_cpe.priors.normal import Normal


class PriorTerm(keras.regularizers.Regularizer):
    """−factor · ln p(θ) for one variable, up to a constant. As a regularizer, it adds that to a Keras loss.

    Attributes:
        prior: The one that the given prior has for this variable's shape and role.
        scale: Its standard deviation, or 1 if it has none.
    """

    def __init__(self, prior: Prior, variable: keras.Variable, factor: float = 1.0) -> None:
        info = WeightInfo.of(variable)
        self.prior, self._factor = prior.for_weight(info), factor
        self.scale = scale if math.isfinite(scale := self.prior.standard_deviation) else 1.0
        self._centre = getattr(variable, "prior_centre", 1.0 if info.role == "gain" else None)

    def offset(self, value: Tensor) -> Tensor:
        """A value of the variable, less the prior's centre."""
        value = tf.convert_to_tensor(value)
        return value if self._centre is None else value - tf.cast(self._centre, value.dtype)

    def penalty(self, value: Tensor) -> Tensor:
        return self._factor * self.prior.penalty(self.offset(value))

    def gradient(self, value: Tensor) -> Tensor:
        return self.prior.penalty_gradient(self.offset(value), self._factor)

    def __call__(self, value: Tensor) -> Tensor:
        return tf.cast(self.penalty(value), keras.config.floatx())  # Keras adds the penalties in one type.


def centre_prior_on_weights(model: keras.Model) -> None:
    """Make a plain model's weights, as they are now, the centre of its prior."""
    for variable in model.trainable_weights:
        variable.prior_centre = tf.identity(variable.value)


def weight_scales(prior: Prior, variables: Sequence[keras.Variable]) -> Array:
    """The prior's standard deviation for each weight of the variables, end to end."""
    return np.repeat([PriorTerm(prior, own).scale for own in variables], [math.prod(own.shape) for own in variables])


def require_normal(prior: Prior, variables: Sequence[keras.Variable], needed_by: str) -> None:
    """Refuse a prior that is not Gaussian for each of the variables."""
    if not all(isinstance(PriorTerm(prior, variable).prior, Normal | AdaptingNormal) for variable in variables):
        raise InputError(f"{needed_by} needs a Normal prior, whose curvature is constant, not {prior!r}.")


def as_prior(prior: object) -> Prior:
    """The prior that an argument stands for: itself, a serialized one, or the default for None."""
    if isinstance(prior, dict):
        prior = keras.saving.deserialize_keras_object(prior)
    if prior is not None and not isinstance(prior, Prior):
        raise InputError(f"`prior` must be one of `tfp_cpe.priors`, such as Normal(scale=0.1). Received: {prior!r}.")
    return prior or FanIn()
