"""Removing what would act as a second prior: weight regularizers and Dropout.

Editing a layer's config lasts through saving. What a layer of the user's creates in its own code shows in no config,
and is changed on the built model.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import keras

from tfp_cpe._backend.keras_internals import all_layers
from tfp_cpe.networks.copying import leaf_layers

DROPOUTS = (keras.layers.Dropout, keras.layers.GaussianDropout, keras.layers.AlphaDropout)


def without_regularizers(config: dict[str, Any]) -> dict[str, Any]:
    """A layer's config with no penalty on its weights."""

    def drop(key: str, value: Any) -> Any:
        return None if str(key).endswith("_regularizer") and key != "activity_regularizer" else value

    return _edited(config, drop)


def regularized_layers(model: keras.Model) -> list[str]:
    """The names of the layers that have weight regularizers."""
    return [
        layer.name
        for layer in leaf_layers(model)
        if without_regularizers(layer.get_config()) != layer.get_config() or any(map(_is_penalised, layer.weights))
    ]


def drop_regularizers(model: keras.Model) -> None:
    for weight in filter(_is_penalised, model.weights):
        weight.regularizer = None


def dropout_layers(model: keras.Model) -> list[str]:
    """The names of the layers that use Dropout, at any depth."""
    return [layer.name for layer in leaf_layers(model) if dropout_rates(layer)]


def turn_off_dropout(model: keras.Model) -> None:
    for layer, name in dropout_rates(model):
        setattr(layer, name, 0.0)


@contextmanager
def dropout_suspended(model: keras.Model) -> Iterator[None]:
    rates = [(layer, name, getattr(layer, name)) for layer, name in dropout_rates(model)]
    turn_off_dropout(model)
    try:
        yield
    finally:
        for layer, name, rate in rates:
            setattr(layer, name, rate)


def remove_from_built(model: keras.Model, keep_dropout: bool) -> None:
    drop_regularizers(model)
    if not keep_dropout:
        turn_off_dropout(model)


def dropout_rates(model: keras.Layer) -> list[tuple[keras.Layer, str]]:
    """Each layer that drops something, with the name of the attribute that holds its rate."""
    return [
        (layer, name)
        for layer in all_layers(model)
        for name in (["rate"] if isinstance(layer, DROPOUTS) else ["dropout", "recurrent_dropout"])
        if isinstance(vars(layer).get(name), float) and vars(layer)[name] > 0
    ]


def _is_penalised(weight: keras.Variable) -> bool:
    return weight.regularizer is not None and not hasattr(weight.regularizer, "kl")


def _edited(config: Any, edit: Callable[[str, Any], Any]) -> Any:
    """Replace each `value` under a `key` by `edit(key, value)`, also in the configs of wrapped layers."""
    if isinstance(config, dict):
        return {key: _edited(edit(key, value), edit) for key, value in config.items()}
    return [_edited(item, edit) for item in config] if isinstance(config, list) else config
