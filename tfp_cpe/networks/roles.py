"""What a weight does in its layer, which its prior may depend on. A weight's name plays no part."""

import gc
from collections.abc import Iterable
from typing import Literal

import keras

from tfp_cpe._backend.keras_internals import all_layers
from tfp_cpe.networks.fan_in import special_fan_in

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
    return _marks_of(variable)[0]


def fan_in_of(variable: keras.Variable) -> float:
    """A kernel's fan-in, as `special_fan_in` gives it."""
    return _marks_of(variable)[1]


def index_of(variable: keras.Variable) -> int | None:
    """A weight's position among its model's trainable ones, if `number_weights` has been called."""
    return getattr(variable, "tfp_cpe_index", None)


def number_weights(model: keras.Model) -> None:
    for index, variable in enumerate(model.trainable_weights):
        variable.tfp_cpe_index = index


def assign_roles(model: keras.Layer) -> None:
    """Spare `role_of` its search for the layers of this model's weights."""
    _mark(all_layers(model), model.weights)


def _marks_of(variable: keras.Variable) -> tuple[Role, float]:
    if not hasattr(variable, "tfp_cpe_marks"):
        # Keras gives an optimizer variables without their layers, and a variable doesn't know its own.
        live = gc.get_objects()
        kinds = {kind for kind in set(map(type, live)) if issubclass(kind, keras.Layer)}
        _mark([item for item in live if type(item) in kinds and vars(item).get("built")], [variable])
    return variable.tfp_cpe_marks


def _mark(layers: Iterable[keras.Layer], variables: Iterable[keras.Variable]) -> None:
    held = [(own, *item) for own in layers for item in list(vars(own).items()) if isinstance(item[1], keras.Variable)]
    for variable in (*variables, *(part for _, _, part in held)):
        variable.tfp_cpe_marks = _by_shape(variable), 0
    for layer, name, part in held:  # Several layers may hold one variable, and only its owner tells more.
        role, fan_in = part.tfp_cpe_marks
        part.tfp_cpe_marks = _by_layer(layer, name) or role, special_fan_in(layer, name, tuple(part.shape)) or fan_in


def _by_layer(layer: keras.Layer, attribute: str) -> Role | None:
    if attribute == "bias":
        return "bias"
    if isinstance(layer, keras.layers.PReLU):  # Its slopes have several axes, but sum nothing.
        return "other"
    return _IN_A_NORMALISATION.get(attribute) if is_normalisation(layer) else None


def _by_shape(variable: keras.Variable) -> Role:
    return "kernel" if len(variable.shape) > 1 else "other"


def _claims_to_normalise(kind: type) -> bool:
    return any(base.__name__.endswith(("Normalization", "Normalisation", "Norm")) for base in kind.__mro__)
