"""The priors of one variational layer, where its tensors differ in more than their shapes and roles."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import keras

from tfp_cpe.aliases import Json
from tfp_cpe.checks import InputError
from tfp_cpe.priors.base import Prior, WeightInfo


@keras.saving.register_keras_serializable("tfp_cpe")
@dataclass
class InOrder(Prior):
    """A prior for each of a layer's uncertain tensors, in their order. So the layer is saved with all that it needs."""

    priors: Sequence[Prior]

    def for_weight(self, weight: WeightInfo) -> Prior:
        raise InputError("These priors belong to the tensors of one layer. Pass a `prior` for the whole model.")

    def get_config(self) -> Json:
        return {"priors": keras.saving.serialize_keras_object(list(self.priors))}

    @classmethod
    def from_config(cls, config: Json) -> Self:
        return cls(keras.saving.deserialize_keras_object(config["priors"]))


def prior_at(prior: Prior, position: int) -> Prior:
    """Return the prior of the tensor at that `position` in a layer that has `prior`."""
    return prior.priors[position] if isinstance(prior, InOrder) else prior
