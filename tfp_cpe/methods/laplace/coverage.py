"""Which weights a Laplace approximation covers, found out before any curvature is."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import keras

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
    """The part of a model that a Laplace approximation makes uncertain.

    Attributes:
        variables: The uncertain weights.
        kronecker_layers: Their layers, or none for the diagonal form.
        has_tangent: Whether the model can be linearised in them.
        notices: Name the trainable layers that stay fixed unasked.
    """

    variables: list[keras.Variable]
    kronecker_layers: list[keras.Layer]
    has_tangent: bool
    notices: list[Notice]

    @classmethod
    def plan(cls, model: keras.Model, train: Examples, is_kfac: bool, last_layer: bool, linearised: bool) -> Self:
        """Return the coverage under these options of `laplace`, or refuse a `model` that they don't suit."""
        refuse_variational(model.weights)
        if not model.trainable_weights:
            raise InputError("The model has no trainable weights. Unfreeze the layers that are to be uncertain.")
        scope = _last_layer(model, train) if last_layer else model
        if is_kfac:
            layers = _kronecker_layers(model, scope, train)
            variables = [weight for layer in layers for weight in layer.weights]
            left_out = _layers_left_out(scope, variables)
        else:
            layers = []
            variables = scope.trainable_weights
            left_out = []
        is_linearisable = has_tangent(model, variables, train)
        if linearised and not is_linearisable:
            raise InputError(NO_TANGENT)
        notices = [notice("outside-kfac", layers=left_out)] if left_out else []
        return cls(variables, layers, is_linearisable, notices)


def _last_layer(model: keras.Model, train: Examples) -> keras.Layer:
    """The layer with trainable weights that a forward pass calls last."""
    trainable = [layer for layer in leaf_layers(model) if layer.trainable_weights]
    with recording_calls(trainable) as calls, keras.StatelessScope():
        model(probe_batch(train), training=False)
    return calls[-1].layer if calls else model


def _kronecker_layers(model: keras.Model, scope: keras.Layer, train: Examples) -> list[keras.Layer]:
    """The layers within `scope` whose curvature can be a Kronecker product."""
    in_scope = all_layers(scope)
    layers = [layer for layer in linear_layers(model, train) if layer in in_scope]
    if not layers:
        raise InputError(
            f"KFAC needs a trainable Dense or Conv2D layer, and {scope.name} has none. Use the diagonal form."
        )
    for layer in layers:
        *input_shape, num_outputs = layer.kernel.shape
        factor_size = max(math.prod(input_shape), num_outputs)
        if factor_size > _MAX_FACTOR_SIZE:
            raise InputError(
                f"{layer.name} would need a Kronecker factor with {factor_size:,} rows, and the limit "
                f"is {_MAX_FACTOR_SIZE:,}. Freeze that layer, or use the diagonal form."
            )
    return layers


def _layers_left_out(scope: keras.Layer, covered: Sequence[keras.Variable]) -> list[str]:
    """Name the innermost layers that hold the trainable weights of `scope` which are not `covered`."""
    unnamed = set(map(id, scope.trainable_weights)) - set(map(id, covered))
    innermost_first = sorted(all_layers(scope), key=lambda layer: len(all_layers(layer)))
    names = []
    for layer in innermost_first:
        held = unnamed.intersection(map(id, layer.weights))
        if held:
            names.append(f"{layer.name} ({type(layer).__name__})")
            unnamed -= held
    return names
