"""The prior of a normalisation layer's weights, which keep point values in a variational model."""

from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from tfp_cpe._backend.keras_internals import all_layers
from tfp_cpe.aliases import Json, Tensor
from tfp_cpe.networks.layer_state import own_weights
from tfp_cpe.networks.roles import is_normalisation
from tfp_cpe.priors import Normal, Prior, WeightInfo
from tfp_cpe.priors.factored import AdaptingNormal


@keras.saving.register_keras_serializable("tfp_cpe")
class PointPrior(keras.regularizers.Regularizer):
    """Adds −ln p(θ)/(λN) to the loss, up to a constant, as the other methods do for every weight.

    Attributes:
        prior, centre: The prior of this tensor, and what it lies around, as a number or a nested list.
        kl_weight: A variational layer's variable for 1/(λN), once `TemperedELBO` has lent it.
    """

    is_the_prior = True

    def __init__(self, prior: Prior, centre: Any) -> None:
        self.prior = prior
        self.centre = centre
        self.kl_weight: keras.Variable | None = None

    def penalty(self, value: Tensor) -> Tensor:
        """Return −ln p(`value`), less its value at the centre."""
        value = tf.convert_to_tensor(value)
        penalty = self.prior.penalty(value - tf.constant(self.centre, value.dtype))
        return tf.cast(penalty, keras.config.floatx())

    def __call__(self, value: Tensor) -> Tensor:
        penalty = self.penalty(value)
        if self.kl_weight is None:
            return tf.zeros_like(penalty)
        return tf.cast(self.kl_weight, penalty.dtype) * penalty

    def get_config(self) -> Json:
        return {"prior": keras.saving.serialize_keras_object(self.prior), "centre": self.centre}

    @classmethod
    def from_config(cls, config: Json) -> Self:
        return cls(keras.saving.deserialize_keras_object(config["prior"]), config["centre"])


def point_weights(layer: keras.Layer) -> list[keras.Variable]:
    """Return the trainable weights of the normalisation layers in a layer, at any depth."""
    norms = filter(is_normalisation, all_layers(layer))
    return [weight for norm in norms for weight in own_weights(norm) if weight.trainable]


def give_point_priors(layer: keras.Layer, prior: Prior, infos: list[WeightInfo]) -> None:
    """Give a `prior` to the `point_weights` of a layer, which those `infos` describe."""
    for weight, info in zip(point_weights(layer), infos, strict=True):
        of_tensor = prior.for_weight(info)
        if isinstance(of_tensor, AdaptingNormal):  # A point has no spread to learn a scale from.
            of_tensor = Normal(of_tensor.scale)
        centre = prior.centre_of(info)
        weight.regularizer = PointPrior(of_tensor, np.asarray(0.0 if centre is None else centre).tolist())
    # Keras saves the regularizers that a layer's config names.
    for norm in filter(is_normalisation, all_layers(layer)):
        for name in ("gamma", "beta"):
            regularizer = getattr(getattr(norm, name, None), "regularizer", None)
            if isinstance(regularizer, PointPrior) and hasattr(norm, f"{name}_regularizer"):
                setattr(norm, f"{name}_regularizer", regularizer)


def with_point_priors(model: keras.Layer) -> list[keras.Variable]:
    """Return the trainable weights of a model whose regularizer is a `PointPrior`."""
    return [weight for weight in model.trainable_weights if isinstance(weight.regularizer, PointPrior)]
