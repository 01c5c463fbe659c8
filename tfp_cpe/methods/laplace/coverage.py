"""Which weights a Laplace approximation covers, found out before any curvature is."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import keras
import numpy as np

from tfp_cpe._backend.keras_internals import all_layers
from tfp_cpe.checks import InputError
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.layers.weight import refuse_variational
from tfp_cpe.methods.laplace.tangent import NO_TANGENT, has_tangent
from tfp_cpe.networks.copying import leaf_layers
from tfp_cpe.networks.layer_calls import probe_batch, recording_calls
from tfp_cpe.notices import Notice, notice
from tfp_cpe.training.curvature import linear_layers

_MAX_FACTOR_SIZE = 16_384


@dataclass(frozen=True)
class Coverage:
    """The uncertain `variables`.

    Attributes:
        kronecker_layers: Their layers, or none for the diagonal form.
        notices: Name the trainable layers that stay fixed unasked.
    """

    variables: list[keras.Variable]
    kronecker_layers: list[keras.Layer]
    has_tangent: bool
    notices: list[Notice]

    @classmethod
    def plan(cls, model: keras.Model, train: Examples, is_kfac: bool, last_layer: bool, linearised: bool) -> Self:
        refuse_variational(model.weights)
        if not model.trainable_weights:
            raise InputError("The model has no trainable weights. Unfreeze the layers that are to be uncertain.")
        scope = _last_layer(model, train) if last_layer else model
        layers = _kronecker_layers(model, scope, train) if is_kfac else []
        variables = [weight for layer in layers for weight in layer.weights] or scope.trainable_weights
        is_linearisable = has_tangent(model, variables, train)
        if not is_linearisable and linearised:
            raise InputError(NO_TANGENT)
        names = _owners(scope, layers) if is_kfac else []
        notices = [notice("outside-kfac", layers=names)] if names else []
        return cls(variables, layers, is_linearisable, notices)


def _last_layer(model: keras.Model, train: Examples) -> keras.Layer:
    with (
        recording_calls([layer for layer in leaf_layers(model) if layer.trainable_weights]) as calls,
        keras.StatelessScope(),
    ):
        model(probe_batch(train), training=False)
    return calls[-1].layer if calls else model


def _kronecker_layers(model: keras.Model, scope: keras.Layer, train: Examples) -> list[keras.Layer]:
    layers = [layer for layer in linear_layers(model, train) if layer in all_layers(scope)]
    if not layers:
        raise InputError(
            f"KFAC needs a trainable Dense or Conv2D layer, and {scope.name} has none. Use the diagonal form."
        )
    wide = [layer for layer in layers if max(_matrix_shape(layer)) > _MAX_FACTOR_SIZE]
    if wide:
        raise InputError(
            f"{wide[0].name} would need a Kronecker factor with {max(_matrix_shape(wide[0])):,} rows, and the limit "
            f"is {_MAX_FACTOR_SIZE:,}. Freeze that layer, or use the diagonal form."
        )
    return layers


def _matrix_shape(layer: keras.Layer) -> tuple[int, int]:
    return int(np.prod(layer.kernel.shape[:-1])), layer.kernel.shape[-1]


def _owners(model: keras.Layer, treated: Sequence[keras.Layer]) -> list[str]:
    """The innermost layers that hold the trainable weights outside `treated`."""
    left = set(map(id, model.trainable_weights)) - {id(weight) for layer in treated for weight in layer.weights}
    names = []
    for layer in sorted(all_layers(model), key=lambda layer: len(all_layers(layer))):
        own = left.intersection(map(id, layer.weights))
        if own:
            names.append(f"{layer.name} ({type(layer).__name__})")
            left -= own
    return names
