"""A prior for each layer of a model."""

import copy
import math
from collections.abc import Mapping, Sequence
from typing import Self

import keras

from tfp_cpe._backend.keras_internals import all_layers
from tfp_cpe.aliases import Json
from tfp_cpe.checks import InputError, known_name
from tfp_cpe.priors.base import Prior, WeightInfo, weight_infos
from tfp_cpe.priors.fan_in import FanIn

_THE_REST = "*"


@keras.saving.register_keras_serializable("tfp_cpe")
class ByLayer(Prior):
    """Another prior for each part of a model. Wherever a prior is taken, a dict stands for this class.

    >>> import tfp_cpe as cpe
    >>> ByLayer({"head": cpe.priors.Normal(0.1), "*": cpe.priors.Pretrained()})
    {'head': Normal(scale=0.1), '*': Pretrained(scale=0.3)}

    Args:
        priors: By the name of a layer or of a nested model. The innermost name counts, and `"*"` stands for all the
            layers that are not named.
    """

    _by_position: Sequence[Prior] | None = None

    def __init__(self, priors: Mapping[str, Prior]) -> None:
        if not priors or not all(isinstance(prior, Prior) for prior in priors.values()):
            raise InputError(
                f"A dict for `prior` must map the names of layers to priors, such as {{'head': Normal(scale=0.1)}}. "
                f"Received: {priors!r}."
            )
        self.priors = dict(priors)

    def for_model(self, model: keras.Model) -> Self:
        if self._by_position is not None:
            return self
        if not model.built:
            raise InputError("A prior for each layer needs a built model. Start it with a `keras.Input`.")
        by_name = {name: prior.for_model(model) for name, prior in self.priors.items()}
        # A weight that is not trained needs no prior, so any will do.
        by_position = [by_name.get(name, FanIn()) for name in self._names_by_position(model)]
        bound = copy.copy(self)
        bound._by_position = by_position
        if not any(prior.is_centred for prior in by_position):
            return bound
        pairs = zip(by_position, weight_infos(model, model.weights), strict=True)
        return bound._with_centres([prior._given_centre(weight) for prior, weight in pairs])

    def for_weight(self, weight: WeightInfo) -> Prior:
        if self._by_position is None or weight.position is None:
            raise InputError(
                "A prior for each layer needs the whole model. Give it to `to_variational` or to a command, or pass "
                "`ByLayer(priors).for_model(model)` to an optimizer."
            )
        return self._by_position[weight.position].for_weight(weight)

    @property
    def is_per_tensor(self) -> bool:
        return True

    @property
    def is_scalable(self) -> bool:
        return all(prior.is_scalable for prior in self.priors.values())

    def rescaled(self, factor: float) -> Self:
        rescaled = copy.copy(self)
        rescaled.priors = {name: prior.rescaled(factor) for name, prior in self.priors.items()}
        if self._by_position is not None:
            rescaled._by_position = [prior.rescaled(factor) for prior in self._by_position]
        return rescaled

    @property
    def standard_deviation(self) -> float:
        return math.nan

    @property
    def in_words(self) -> str:
        return "; ".join(f"{name}: {prior.in_words}" for name, prior in self.priors.items())

    def get_config(self) -> Json:
        return {"priors": keras.saving.serialize_keras_object(self.priors)}

    @classmethod
    def from_config(cls, config: Json) -> Self:
        return cls(keras.saving.deserialize_keras_object(config["priors"]))

    def __repr__(self) -> str:
        return repr(self.priors)

    def _names_by_position(self, model: keras.Model) -> list[str]:
        """For each of the model's weights, the key of its prior."""
        layers = [layer for layer in all_layers(model) if layer.weights]
        for name in self.priors.keys() - {_THE_REST}:
            known_name("layer", name, dict.fromkeys(layer.name for layer in layers))
        names: dict[int, str] = {}
        for layer in sorted(layers, key=lambda layer: -len(all_layers(layer))):  # The innermost come last.
            if layer.name in self.priors:
                names.update(dict.fromkeys(map(id, layer.weights), layer.name))
        for weight in model.trainable_weights:
            if id(weight) not in names and _THE_REST not in self.priors:
                raise InputError(
                    f"No prior is given for the weight {weight.path!r}. Name its layer too, or add the key '*' for "
                    "all the other layers."
                )
        return [names.get(id(weight), _THE_REST) for weight in model.weights]
