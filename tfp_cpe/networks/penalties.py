"""Removing what would act as a second prior: weight regularizers and Dropout.

Editing a layer's config lasts through saving. What a layer of the user's creates in its own code shows in no config,
and is changed on the built model.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import keras

from tfp_cpe._backend.keras_internals import all_layers
from tfp_cpe.networks.copying import leaf_layers

DROPOUTS = (keras.layers.Dropout, keras.layers.GaussianDropout, keras.layers.AlphaDropout)
_POINT_PRIOR = "tfp_cpe>PointPrior"


class DropoutRate(NamedTuple):
    """A layer that drops something, and the name of the attribute that holds its rate."""

    layer: keras.Layer
    attribute: str


def without_regularizers(config: dict[str, Any]) -> dict[str, Any]:
    """A layer's config with no penalty on its weights, other than the prior."""
    return _without(config, is_prior=False)


def without_point_priors(config: dict[str, Any]) -> dict[str, Any]:
    """A layer's config without the priors that a conversion gave its normalisation layers."""
    return _without(config, is_prior=True)


def regularized_layers(model: keras.Model) -> list[str]:
    """The names of the layers that have weight regularizers."""
    return [layer.name for layer in leaf_layers(model) if _has_regularizers(layer)]


def drop_regularizers(model: keras.Layer) -> None:
    """Remove the penalties from the weights of a built model."""
    for weight in filter(_is_penalised, model.weights):
        weight.regularizer = None


def dropout_layers(model: keras.Model) -> list[str]:
    """The names of the layers that use Dropout, at any depth."""
    return [layer.name for layer in leaf_layers(model) if dropout_rates(layer)]


def turn_off_dropout(model: keras.Model) -> None:
    """Set every rate of Dropout in a built model to 0."""
    for layer, name in dropout_rates(model):
        setattr(layer, name, 0.0)


@contextmanager
def dropout_suspended(model: keras.Model) -> Iterator[None]:
    """`turn_off_dropout` for a while."""
    rates = [(layer, name, getattr(layer, name)) for layer, name in dropout_rates(model)]
    turn_off_dropout(model)
    try:
        yield
    finally:
        for layer, name, rate in rates:
            setattr(layer, name, rate)


def remove_from_built(model: keras.Model, keep_dropout: bool) -> None:
    """Remove a built model's weight regularizers, and its Dropout unless `keep_dropout`."""
    drop_regularizers(model)
    if not keep_dropout:
        turn_off_dropout(model)


def dropout_rates(model: keras.Layer) -> list[DropoutRate]:
    """Where the model holds a rate of Dropout above 0."""
    rates = []
    for layer in all_layers(model):
        attributes = ["rate"] if isinstance(layer, DROPOUTS) else ["dropout", "recurrent_dropout"]
        for attribute in attributes:
            rate = vars(layer).get(attribute)
            if isinstance(rate, float) and rate > 0:
                rates.append(DropoutRate(layer, attribute))
    return rates


def _has_regularizers(layer: keras.Layer) -> bool:
    if without_regularizers(layer.get_config()) != layer.get_config():
        return True
    return any(_is_penalised(weight) for weight in layer.weights)


def _is_penalised(weight: keras.Variable) -> bool:
    """Whether a weight has a regularizer, other than the prior's term in a variational model."""
    return weight.regularizer is not None and not getattr(weight.regularizer, "is_the_prior", False)


def _without(config: Any, *, is_prior: bool) -> Any:
    """A config at any depth, without the weights' regularizers that are the prior, or else without the others."""
    if isinstance(config, list):
        return [_without(element, is_prior=is_prior) for element in config]
    if not isinstance(config, dict):
        return config
    edited = {}
    for key, value in config.items():
        if str(key).endswith("_regularizer") and key != "activity_regularizer":
            is_ours = isinstance(value, dict) and value.get("registered_name") == _POINT_PRIOR
            edited[key] = None if is_ours == is_prior else value
        else:
            edited[key] = _without(value, is_prior=is_prior)
    return edited
