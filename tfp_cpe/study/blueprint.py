"""A prepared model in a form that travels to workers, from which each fit builds its own."""

from dataclasses import dataclass
from typing import Any

import keras

from tfp_cpe._lazy import random_state_kept
from tfp_cpe.checks import InputError, boolean
from tfp_cpe.core import copying, penalties
from tfp_cpe.core.keras_internals import all_layers
from tfp_cpe.core.model_files import model_from_bytes, model_to_bytes
from tfp_cpe.core.priors import centre_prior_on_weights


@dataclass(frozen=True)
class Start:
    """What each fit takes over from the given model. See `sweep`."""

    warm_start: bool = False
    centre_prior: bool = False
    freeze_batchnorm: bool = False

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if boolean(name, value) and not self.warm_start:
                raise InputError(f"`{name}` refers to the model's trained weights. Set `warm_start` too.")


@dataclass(frozen=True)
class Blueprint:
    """What `build` makes each fit's model from.

    Attributes:
        saved: The bytes of a `.keras` file.
        trainable: For each layer that holds others, whether each of those is. The file forgets that.
    """

    saved: bytes
    custom_objects: dict[str, Any]
    trainable: dict[tuple[str, int], list[bool]]
    start: Start
    keeps_dropout: bool

    @classmethod
    def of(cls, model: keras.Model, start: Start, keeps_dropout: bool) -> "Blueprint":
        trainable = {key: [part.trainable for part in parts] for key, parts in _composites(model).items()}
        try:
            blueprint = cls(model_to_bytes(model), copying.custom_objects(model), trainable, start, keeps_dropout)
            blueprint.build()
        except (NotImplementedError, TypeError, ValueError) as error:
            raise InputError(
                f"Keras can't save and reload the model {model.name!r}, which a sweep needs. Give each custom "
                f"layer a `get_config`, and register it with Keras. The error was: {str(error)[:300]}"
            ) from error
        return blueprint

    def build(self) -> keras.Model:
        """A new model. Unless the start is warm, all that is trainable is fresh, from Keras's seeds."""
        model = model_from_bytes(self.saved, self.custom_objects, safe_mode=False)
        for key, parts in _composites(model).items():
            for part, is_trainable in zip(parts, self.trainable.get(key, ()), strict=False):
                if part.trainable != is_trainable:
                    part.trainable = is_trainable
        if not self.start.warm_start:
            model = copying.plain_copy(model, only_fixed=True)
        if self.start.centre_prior:
            centre_prior_on_weights(model)
        penalties.remove_from_built(model, self.keeps_dropout)
        return model

    @random_state_kept()
    def specimen(self) -> keras.Model:
        """A model to check data against."""
        return self.build()


def _composites(model: keras.Model) -> dict[tuple[str, int], list[keras.Layer]]:
    """The parts of each layer that holds others. One whose config has no name gets a new one on loading."""
    found: dict[tuple[str, int], list[keras.Layer]] = {}
    for layer in copying.leaf_layers(model):
        if len(parts := all_layers(layer)) > 1:
            name = layer.get_config().get("name", type(layer).__name__)
            found[name, sum(name == other for other, _ in found)] = parts
    return found
