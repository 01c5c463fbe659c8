"""Pickling models and functions that `pickle` and Keras can't find again by their names."""

from dataclasses import dataclass
from typing import Any

import cloudpickle
import keras

from tfp_cpe._lazy import random_state_kept
from tfp_cpe.networks import copying
from tfp_cpe.networks.layer_state import State, unsaved_state
from tfp_cpe.networks.model_files import model_from_bytes, model_to_bytes, register_again


@dataclass(frozen=True)
class Portable:
    """Pickles its `content` with the code that it needs, such as a lambda, or a Keras model's unregistered layers."""

    content: Any

    @random_state_kept()
    def __reduce__(self) -> tuple[Any, ...]:
        if not isinstance(self.content, keras.Model):
            return _unpickled, (cloudpickle.dumps(self.content),)
        # A copy has names for its lambdas, and no optimizer or loss that Keras would have to save.
        model = copying.plain_copy(self.content) if copying.is_graph(self.content) else self.content
        custom_objects = cloudpickle.dumps(copying.custom_objects(model))
        return _unpickled_model, (model_to_bytes(model), unsaved_state(model), custom_objects)


def _unpickled(pickled: bytes) -> Portable:
    return Portable(cloudpickle.loads(pickled))


@random_state_kept()
def _unpickled_model(saved: bytes, state: State, pickled_objects: bytes) -> Portable:
    custom_objects = cloudpickle.loads(pickled_objects)
    register_again(custom_objects)
    return Portable(model_from_bytes(saved, custom_objects, state, safe_mode=False))
