"""What a weight does in its layer, which decides where its prior is centred. A weight's name plays no part."""

import gc
from collections.abc import Iterable

import keras

from tfp_cpe.core.keras_internals import all_layers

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


def is_gain(variable: keras.Variable) -> bool:
    """Whether a normalisation layer multiplies by this weight, so that it changes nothing at 1 and not at 0."""
    if not hasattr(variable, "tfp_cpe_is_gain"):
        # Keras gives an optimizer variables without their layers, and a variable doesn't know its own.
        variable.tfp_cpe_is_gain = False
        _mark([item for item in gc.get_objects() if issubclass(type(item), keras.Layer) and vars(item).get("built")])
    return variable.tfp_cpe_is_gain


def assign_roles(model: keras.Model) -> None:
    """Spare `is_gain` its search for the layers of this model's weights."""
    for weight in model.weights:
        weight.tfp_cpe_is_gain = False
    _mark(all_layers(model))


def _mark(layers: Iterable[keras.Layer]) -> None:
    for layer in layers:
        for name, part in list(vars(layer).items()):
            if isinstance(part, keras.Variable):
                is_own_gain = name in ("gamma", "scale") and is_normalisation(layer)
                part.tfp_cpe_is_gain = is_own_gain or getattr(part, "tfp_cpe_is_gain", False)


def _claims_to_normalise(kind: type) -> bool:
    return any(base.__name__.endswith(("Normalization", "Normalisation", "Norm")) for base in kind.__mro__)
