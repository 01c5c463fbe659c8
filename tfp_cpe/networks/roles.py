"""What a weight does in its layer, which its prior may depend on. A weight's name plays no part."""

from typing import Literal, NamedTuple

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
    return all(_is_vector(weight) for weight in layer.weights)  # So it has no kernel.


class Use(NamedTuple):
    """What a weight does in its layer.

    Attributes:
        fan_in: A kernel's fan-in where its shape doesn't give that, and otherwise 0.
    """

    role: Role
    fan_in: float = 0


def uses_of_weights(model: keras.Layer) -> dict[int, Use]:
    """Return the use of each of a model's weights, by the weight's `id`."""
    uses = {id(weight): use_by_shape(weight) for weight in model.weights}
    for layer in all_layers(model):
        for attribute, weight in vars(layer).items():
            if id(weight) not in uses:
                continue
            # Several layers may hold one variable, and only its owner tells more.
            known = uses[id(weight)]
            role = _role_in_layer(layer, attribute) or known.role
            fan_in = special_fan_in(layer, attribute, tuple(weight.shape)) or known.fan_in
            uses[id(weight)] = Use(role, fan_in)
    return uses


def use_by_shape(variable: keras.Variable) -> Use:
    """Return the use of a variable that no layer says anything about."""
    return Use("kernel" if len(variable.shape) > 1 else "other")


def _role_in_layer(layer: keras.Layer, attribute: str) -> Role | None:
    """The role of the weight that a layer holds as `attribute`, or None if the layer doesn't tell."""
    if attribute == "bias":
        return "bias"
    if isinstance(layer, keras.layers.PReLU):  # Its slopes have several axes, but sum nothing.
        return "other"
    if is_normalisation(layer):
        return _IN_A_NORMALISATION.get(attribute)
    return None


def _is_vector(weight: keras.Variable) -> bool:
    """Whether at most one axis is longer than 1."""
    long_axes = [length for length in weight.shape if length > 1]
    return len(long_axes) <= 1


def _claims_to_normalise(layer_class: type) -> bool:
    """Whether the class or one of its bases has the name of a normalisation."""
    return any(base.__name__.endswith(("Normalization", "Normalisation", "Norm")) for base in layer_class.__mro__)
