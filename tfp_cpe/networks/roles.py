"""What a weight does in its layer, which its prior may depend on. A weight's name plays no part."""

import gc
from collections.abc import Iterable
from typing import Literal

import keras

from tfp_cpe._backend.keras_internals import all_layers

Role = Literal["kernel", "bias", "gain", "other"]

_IN_A_NORMALISATION: dict[str, Role] = {"gamma": "gain", "scale": "gain", "beta": "bias"}
_NORMALISATIONS = (
    keras.layers.BatchNormalization,
    keras.layers.GroupNormalization,
    keras.layers.LayerNormalization,
    keras.layers.Normalization,
    keras.layers.RMSNormalization,
)


def is_normalisation(layer: keras.Layer) -> bool:
    """Whether a layer is one of Keras's normalisation layers, a subclass, or a user's class that says it is one."""
    if isinstance(layer, _NORMALISATIONS):
        return True
    if not _claims_to_normalise(type(layer)) or len(all_layers(layer)) > 1:
        return False
    return all(sum(length > 1 for length in weight.shape) <= 1 for weight in layer.weights)  # So no kernel.


def role_of(variable: keras.Variable) -> Role:
    """What a weight does in its layer."""
    if not hasattr(variable, "tfp_cpe_role"):
        # Keras gives an optimizer variables without their layers, and a variable doesn't know its own.
        live = [item for item in gc.get_objects() if issubclass(type(item), keras.Layer) and vars(item).get("built")]
        _mark(live, [variable])
    return variable.tfp_cpe_role


def assign_roles(model: keras.Layer) -> None:
    """Spare `role_of` its search for the layers of this model's weights."""
    _mark(all_layers(model), model.weights)


def _mark(layers: Iterable[keras.Layer], variables: Iterable[keras.Variable]) -> None:
    roles: dict[int, tuple[keras.Variable, Role]] = {id(own): (own, _by_shape(own)) for own in variables}
    for layer in layers:
        for name, part in list(vars(layer).items()):
            if isinstance(part, keras.Variable):
                roles.setdefault(id(part), (part, _by_shape(part)))
                if (
                    role := "bias"
                    if name == "bias"
                    else _IN_A_NORMALISATION.get(name)
                    if is_normalisation(layer)
                    else None
                ):
                    roles[id(part)] = part, role
    for variable, role in roles.values():
        variable.tfp_cpe_role = role


def _by_shape(variable: keras.Variable) -> Role:
    return "kernel" if len(variable.shape) > 1 else "other"


def _claims_to_normalise(kind: type) -> bool:
    return any(base.__name__.endswith(("Normalization", "Normalisation", "Norm")) for base in kind.__mro__)
