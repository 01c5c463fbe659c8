"""Serializing a posterior's model, and making sure that it will load again."""

from typing import NamedTuple

import keras

from tfp_cpe._lazy import random_state_kept
from tfp_cpe.checks import InputError
from tfp_cpe.networks.behaviour import check_copy
from tfp_cpe.networks.copying import custom_objects
from tfp_cpe.networks.layer_state import State, unsaved_state
from tfp_cpe.networks.model_files import model_from_bytes, model_to_bytes


class SerializedModel(NamedTuple):
    """The bytes of a `.keras` file, and the state of the model's layers that such a file leaves out."""

    file: bytes
    layer_state: State


def serialize_model(model: keras.Model) -> SerializedModel:
    """Serialize a model, or raise `InputError` if one of the user's layers would not come back as it is."""
    serialized = SerializedModel(model_to_bytes(model), unsaved_state(model))
    _check_reloading(model, serialized)
    return serialized


@random_state_kept()
def _check_reloading(model: keras.Model, serialized: SerializedModel) -> None:
    users_objects = custom_objects(model)
    if not users_objects:
        return
    try:
        reloaded = model_from_bytes(serialized.file, users_objects, serialized.layer_state, safe_mode=False)
        check_copy(model, reloaded)
    except (NotImplementedError, TypeError, ValueError) as error:
        raise InputError(
            f"Nothing is saved, since the file won't load as the posterior that it was saved from. {error!s:.400} "
            "The posterior in memory is still right, and `export` stores it without any layer's config."
        ) from error
