"""The one rule, for every command, of which data is standardised unless the user says otherwise."""

from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import pandas as pd
import tensorflow as tf
from numpy.typing import NDArray

from tfp_cpe._backend.keras_internals import all_layers
from tfp_cpe._lazy import random_state_kept
from tfp_cpe.checks import InputError
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.networks import copying
from tfp_cpe.networks.layer_calls import recording_calls
from tfp_cpe.networks.layer_state import is_users, own_weights
from tfp_cpe.networks.random_layers import at_means
from tfp_cpe.study.planning.preparation import built_copy, scales_its_inputs
from tfp_cpe.study.planning.raw_data import Demands, RawData
from tfp_cpe.study.planning.variant import Model

_WHITE = 255
_TOKEN_LAYERS = (
    keras.layers.CategoryEncoding,
    keras.layers.Discretization,
    keras.layers.Embedding,
    keras.layers.HashedCrossing,
    keras.layers.Hashing,
    keras.layers.IntegerLookup,
)


@dataclass(frozen=True)
class Scaling:
    """What to standardise by the training data.

    Attributes:
        inputs: Whether to standardise them, or an array's own mean and sd.
        targets: Whether a regression predicts them standardised.
    """

    inputs: bool | tuple[Any, Any]
    targets: bool


def choose_scaling(raw: RawData, demands: Demands, x: Any) -> Scaling:
    """Tables and raw pixels are scaled, and so are other arrays when the network and the prior are both ours.

    A prior that the user names, or a network that they built, was chosen for the arrays as they are. Tokens, and the
    inputs of trained or frozen layers, are never scaled.

    Args:
        x: The training inputs, or None if any part is streamed.
    """
    models = demands.keras_models
    if raw.standardise is not None:
        if raw.standardise is not False and not is_pixels(x) and any(map(takes_tokens, models)):
            raise InputError(
                "The model looks its inputs up as tokens, which scaling would mix up. Leave out `standardise`."
            )
        return Scaling(raw.standardise, targets=raw.standardise is not False)
    is_all_ours = demands.has_default_prior and demands.are_models_ours
    is_scalable = isinstance(x, pd.DataFrame) or is_pixels(x) or (is_all_ours and _is_numbers(x))
    if demands.warm_start or not is_scalable:
        return Scaling(inputs=False, targets=False)
    return Scaling(
        inputs=not any(takes_raw_inputs(model, x) for model in models),
        targets=not any(map(_ends_frozen, models)),
    )


def is_pixels(x: Any) -> bool:
    """Whether the inputs are images with values from 0 to 255."""
    return isinstance(x, np.ndarray) and x.dtype == np.uint8 and x.ndim == 4


def takes_raw_inputs(model: Model, x: Any) -> bool:
    """Whether a model was made for the inputs `x` as they are."""
    if not isinstance(model, keras.Model):
        return False
    if scales_its_inputs(model) or any(map(_is_frozen, _up_to_last_trainable(model))):
        return True
    return _may_scale_pixels(model, x) if is_pixels(x) else takes_tokens(model)


@random_state_kept()
def _may_scale_pixels(model: keras.Model, x: NDArray[np.uint8]) -> bool:
    """False only if white pixels reach the first layer with weights unchanged, and that is none of the user's code."""
    white = Examples(np.full_like(x[:2], _WHITE))
    try:
        copy = built_copy(model, white)[0]
    except InputError:  # It is refused later, with the real data.
        return True
    with_weights = [layer for layer in all_layers(copy) if own_weights(layer)]
    with recording_calls(with_weights) as calls, keras.StatelessScope(), at_means():
        copy(tf.constant(white.x), training=False)
    if not calls or any(is_users(layer) for layer in with_weights if calls[0].layer in all_layers(layer)):
        return True
    return bool(np.max(np.asarray(keras.tree.flatten(calls[0].inputs)[0], np.float64)) != _WHITE)


def takes_tokens(model: keras.Model) -> bool:
    """Whether a model's inputs are indices or codes, whose exact values matter."""
    has_whole_inputs = any("int" in part.dtype for part in getattr(model, "inputs", None) or ())
    return has_whole_inputs or any(isinstance(layer, _TOKEN_LAYERS) for layer in all_layers(model))


def _is_numbers(x: Any) -> bool:
    return isinstance(x, np.ndarray) and x.ndim > 1 and x.dtype.kind in "biuf"


def _steps(model: keras.Model) -> list[Any]:
    return copying.operations(model) if copying.is_graph(model) else model.layers


def _up_to_last_trainable(model: keras.Model) -> list[keras.Layer]:
    layers = [part for step in _steps(model) if isinstance(step, keras.Layer) for part in all_layers(step)]
    while layers and _is_frozen(layers[-1]):
        layers.pop()
    return layers


def _ends_frozen(model: keras.Model) -> bool:
    """Whether the last layer with weights is frozen, and so gives the outputs their size."""
    with_weights = [layer for layer in all_layers(model) if layer.weights]
    return bool(with_weights) and _is_frozen(with_weights[-1])


def _is_frozen(layer: keras.Layer) -> bool:
    return not layer.trainable and not isinstance(layer, keras.layers.InputLayer)
