"""Whether some posteriors can be the members of one mixture, which calls the first one's network for all of them."""

from collections.abc import Sequence

import numpy as np

from tfp_cpe._backend.keras_internals import all_layers
from tfp_cpe.checks import InputError
from tfp_cpe.networks.behaviour import made_up_inputs
from tfp_cpe.posteriors.drawing import DrawnNetwork


def require_one_model(members: Sequence[DrawnNetwork]) -> None:
    """Raise `InputError` unless the `members` share their kind, likelihood, preprocessing and model."""
    for other in members[1:]:
        difference = _difference(members[0], other)
        if difference is not None:
            raise InputError(f"These posteriors differ in their {difference}. Merge those of one model and method.")


def _difference(first: DrawnNetwork, other: DrawnNetwork) -> str | None:
    """Name what two posteriors differ in, apart from their weights."""
    if type(other) is not type(first):
        return "kind"
    if repr(other.likelihood) != repr(first.likelihood):
        return "likelihood"
    if other.preprocessing != first.preprocessing:
        return "preprocessing"
    if not _have_same_model(first, other):
        return "model"
    return None


def _have_same_model(first: DrawnNetwork, other: DrawnNetwork) -> bool:
    """Whether the first posterior's network computes what the other's does, given a draw of the other."""
    first_draw = first._draw(0, seed=0)
    other_draw = other._draw(0, seed=0)
    if _layer_types(first) != _layer_types(other):
        return False
    if [tensor.shape for tensor in first_draw] != [tensor.shape for tensor in other_draw]:
        return False
    x = made_up_inputs(first._model)
    if x is None:
        return True
    first_outputs = np.asarray(first._outputs(other_draw, x), np.float64)
    other_outputs = np.asarray(other._outputs(other_draw, x), np.float64)
    return np.allclose(first_outputs, other_outputs, rtol=1e-4, atol=1e-6, equal_nan=True)


def _layer_types(posterior: DrawnNetwork) -> list[str]:
    """Name the class of each layer that has weights, without that of the model itself."""
    names = [type(layer).__name__ for layer in all_layers(posterior._model) if layer.weights]
    return names[1:]
