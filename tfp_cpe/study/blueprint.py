"""The sweep's own copy of the user's model, on which the prior is the only penalty."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from tfp_cpe._lazy import random_state_kept
from tfp_cpe.checks import InputError
from tfp_cpe.core import copying
from tfp_cpe.core.archive import model_from_bytes, model_to_bytes
from tfp_cpe.core.examples import Examples, outputs_of_first
from tfp_cpe.core.keras_internals import all_layers
from tfp_cpe.layers.base import VariationalLayer
from tfp_cpe.layers.weight import GaussianWeight

_DROPOUTS = (keras.layers.Dropout, keras.layers.GaussianDropout, keras.layers.AlphaDropout)
_DROPOUT_ARGUMENTS = ("dropout", "recurrent_dropout")
_RESHAPES = (keras.layers.Flatten, keras.layers.Identity, keras.layers.Permute, keras.layers.Reshape)
_SQUASHES = ("softmax", "log_softmax", "sigmoid", "log_sigmoid")


@dataclass(frozen=True)
class Blueprint:
    """A model in a form that can travel to a worker.

    Attributes:
        saved: The bytes of a `.keras` file.
    """

    saved: bytes
    custom_objects: dict[str, Any]

    @classmethod
    def of(cls, model: keras.Model) -> "Blueprint":
        blueprint = cls(model_to_bytes(model), copying.custom_objects(model))
        try:
            blueprint.build()
        except (TypeError, ValueError) as error:
            raise InputError(
                f"Keras can't save and reload the model {model.name!r}, which a sweep needs. Give each custom "
                f"layer a `get_config`, and register it with Keras. The error was: {str(error)[:300]}"
            ) from error
        return blueprint

    def build(self) -> keras.Model:
        """A new model, with fresh weights in all that is trainable. Python's random state seeds them."""
        return _copy(model_from_bytes(self.saved, self.custom_objects, safe_mode=False), _same_layer)

    @random_state_kept()
    def specimen(self) -> keras.Model:
        """A model to check data against."""
        return self.build()


def built_copy(model: keras.Model, train: Examples) -> tuple[keras.Model, tuple[int, ...]]:
    """A copy of the model that is built for the data, and the shape of its outputs for one example."""
    copy = _copy(model, _same_layer)
    if not copy.built:
        copy.build((None, *keras.tree.flatten(train.x)[0].shape[1:]))
    return copy, tuple(outputs_of_first("train", copy, train).shape[1:])


def prepare(
    model: keras.Model, train: Examples, *, logits: bool, keep_dropout: bool = False
) -> tuple[keras.Model, list[str]]:
    """Copy a built model without weight regularizers and Dropout, and say what was changed.

    Args:
        logits: Also remove a final softmax or sigmoid.
    """
    squash = final_squash(model) if logits else None
    changes: dict[str, list[str]] = {}

    def note(change: str, layer: keras.Layer) -> None:
        changes.setdefault(change, []).append(layer.name)

    def copy_layer(layer: keras.Layer) -> keras.Layer:
        config = layer.get_config()
        if (edited := copying.without_regularizers(config)) != config:
            note("The prior replaces the weight regularizers of", layer)
        if (config := edited if keep_dropout else _without_dropout(layer, edited)) != edited:
            note("Dropout is turned off in", layer)
        if isinstance(layer, VariationalLayer):
            note("The sweep's prior replaces the one given to", layer)
        if (
            isinstance(layer, keras.layers.GaussianNoise)
            or config.get("kernel_constraint")
            or config.get("bias_constraint")
        ):
            note("Beside the prior, noise or a constraint still shapes the posterior in", layer)
        if layer is squash:
            note("The likelihood takes logits, so the final softmax or sigmoid is removed from", layer)
            if isinstance(layer, keras.layers.Softmax):
                return keras.layers.Identity(name=layer.name, dtype=layer.dtype_policy)
            config["activation"] = "linear"
        return copying.rebuild(layer, config)

    copy = _copy(model, copy_layer)
    _refuse_what_is_left(copy, train, logits)
    return copy, [f"{change} {', '.join(names)}." for change, names in changes.items()]


def final_squash(model: keras.Model) -> keras.Layer | None:
    """The layer that ends a built model in a softmax or sigmoid, if only reshaping follows it."""
    for step in reversed(copying.operations(model)):
        activation = getattr(getattr(step, "activation", None), "__name__", None)
        if isinstance(step, keras.layers.Softmax) or activation in _SQUASHES:
            return step
        is_idle = isinstance(step, keras.layers.Activation) and activation == "linear"
        if not (is_idle or isinstance(step, _RESHAPES + _DROPOUTS) or type(step).__name__ in ("Reshape", "Squeeze")):
            break
    return None


def _copy(model: keras.Model, copy_layer: Callable[[keras.Layer], keras.Layer]) -> keras.Model:
    """Layers with nothing to train, such as frozen ones and an adapted Normalization, keep their weights."""
    kept = []

    def copy_and_record(layer: keras.Layer) -> keras.Layer:
        copy = copy_layer(layer)
        if layer.weights and not layer.trainable_weights:
            kept.append((layer, copy))
        return copy

    copy = copying.copy_model(model, copy_and_record)
    for layer, twin in kept:
        copying.copy_weights(layer, twin)
    return copy


def _same_layer(layer: keras.Layer) -> keras.Layer:
    return copying.rebuild(layer, layer.get_config())


def _without_dropout(layer: keras.Layer, config: dict[str, Any]) -> dict[str, Any]:
    has_dropout = any(isinstance(part, _DROPOUTS) for part in all_layers(layer))
    rates = (*_DROPOUT_ARGUMENTS, "rate") if has_dropout else _DROPOUT_ARGUMENTS
    return copying.edit_config(config, lambda key, value: 0.0 if key in rates and isinstance(value, float) else value)


def _refuse_what_is_left(model: keras.Model, train: Examples, logits: bool) -> None:
    """Find by running the model what its configs don't show."""
    x = keras.tree.map_structure(keras.ops.convert_to_tensor, train[:8].x)
    with keras.StatelessScope(collect_losses=True) as scope:
        outputs = np.asarray(model(x, training=True), np.float64)
    penalised = [v.path for v in model.trainable_weights if not isinstance(v.regularizer, GaussianWeight | None)]
    if scope.losses or penalised:
        culprit = f"the regularizer of {penalised[0]}" if penalised else "an `activity_regularizer` or `add_loss`"
        raise InputError(
            f"The prior must be the only penalty, but {culprit} adds to the loss of {model.name!r}. Remove it."
        )
    if logits and outputs.shape[-1] > 1 and (outputs >= 0).all() and np.allclose(outputs.sum(-1), 1, atol=1e-3):
        raise InputError(
            "The likelihood takes logits, but the model gives probabilities, from a softmax that is not in its "
            "last layer. Remove that softmax."
        )
