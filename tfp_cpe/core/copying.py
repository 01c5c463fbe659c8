"""Copies of Keras models, made layer by layer."""

import inspect
import types
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from tfp_cpe.checks import InputError
from tfp_cpe.core.keras_internals import all_layers, trusting_lambdas


def is_graph(layer: Any) -> bool:
    """Whether `layer` is a Sequential or functional model, whose layers can be swapped."""
    return isinstance(layer, keras.Sequential) or (isinstance(layer, keras.Model) and isinstance(layer, keras.Function))


def inputs_of(model: keras.Model) -> Any:
    """The symbolic inputs of a built Sequential or functional model, in the structure that it takes."""
    return model.inputs[0] if isinstance(model, keras.Sequential) and len(model.inputs) == 1 else model.input


def operations(model: keras.Model) -> list[Any]:
    """A built model's layers and bare operations, through nested models, with the one that gives the outputs last."""
    steps = model.layers if isinstance(model, keras.Sequential) else model.operations
    return [part for step in steps for part in (operations(step) if is_graph(step) else [step])]


def copy_model(model: keras.Model, copy_layer: Callable[[keras.Layer], keras.Layer]) -> keras.Model:
    """An uncompiled model of the same structure, with `copy_layer(layer)` in place of each layer.

    It descends into nested Sequential and functional models, and shared layers stay shared.
    """
    if not is_graph(model):
        raise InputError(
            f"`model` must be a Sequential or functional Keras model, but is a {type(model).__name__}. Wrap its "
            "layers as `keras.Model(inputs, outputs)`. A subclassed model can use `tfp_cpe.layers` and "
            "`TemperedELBO` directly."
        )
    copies: dict[int, keras.Layer] = {}

    def copy(layer: keras.Layer) -> keras.Layer:
        if not isinstance(layer, keras.Layer):  # An operation of a functional model, such as `x + y`.
            return type(layer).from_config(layer.get_config())
        if id(layer) not in copies:
            copies[id(layer)] = copy_graph(layer) if is_graph(layer) else copy_layer(layer)
        return copies[id(layer)]

    # `clone_model` alone would compile the copy, and fail on a loss that it can't serialize.
    def copy_graph(graph: keras.Model) -> keras.Model:
        if not isinstance(graph, keras.Sequential):
            uncompiled = keras.Model(graph.input, graph.output, name=graph.name)
            return keras.models.clone_model(uncompiled, clone_function=copy)
        inputs = [keras.Input(batch_shape=x.shape, dtype=x.dtype, name=x.name) for x in getattr(graph, "inputs", [])]
        return keras.Sequential([*inputs, *map(copy, graph.layers)], name=graph.name)

    return copy(model)


def rebuild(layer: keras.Layer, config: dict[str, Any], layer_class: Any = None) -> keras.Layer:
    """A new layer from an edited config of `layer`, which may name the custom classes and functions in it."""
    known = custom_objects(layer)
    if isinstance(layer, keras.layers.Lambda) and getattr(layer.function, "__name__", None) == "<lambda>":
        # Its config holds only bytecode, which has lost the global names that it uses.
        name = f"{layer.name}_function"
        known[name], config = _renamed(layer.function, name), {**config, "function": name}
    with keras.saving.custom_object_scope(known), trusting_lambdas():
        return (layer_class or type(layer)).from_config(config)


def _renamed(function: Any, name: str) -> Any:
    """A function with a name, under which Keras saves it as it does any custom object."""
    return types.FunctionType(
        function.__code__, function.__globals__, name, function.__defaults__, function.__closure__
    )


def edit_config(config: Any, edit: Callable[[str, Any], Any]) -> Any:
    """Replace each `value` under a `key` by `edit(key, value)`, also in the configs of wrapped layers."""
    if isinstance(config, dict):
        return {key: edit_config(edit(key, value), edit) for key, value in config.items()}
    return [edit_config(item, edit) for item in config] if isinstance(config, list) else config


def without_regularizers(config: dict[str, Any]) -> dict[str, Any]:
    """A layer's config with no penalty on its weights."""

    def drop(key: str, value: Any) -> Any:
        return None if str(key).endswith("_regularizer") and key != "activity_regularizer" else value

    return edit_config(config, drop)


def regularized_layers(model: keras.Model) -> list[str]:
    """The names of the layers from which `without_regularizers` would drop something."""
    configs = {layer.name: layer.get_config() for layer in leaf_layers(model)}
    return [name for name, config in configs.items() if without_regularizers(config) != config]


def leaf_layers(model: keras.Model) -> list[keras.Layer]:
    """The layers that `copy_model` passes to `copy_layer`."""
    layers = (leaf_layers(layer) if is_graph(layer) else [layer] for layer in model.layers)
    unique = {id(layer): layer for group in layers for layer in group}
    return [layer for layer in unique.values() if not isinstance(layer, keras.layers.InputLayer)]


def copy_weights(source: keras.Layer, copy: keras.Layer) -> None:
    """Copy weights as saving and loading would: `set_weights` leaves an adapted Normalization layer stale."""
    for original, twin in zip(all_layers(source), all_layers(copy), strict=True):
        store: dict[str, Any] = {}
        original.save_own_variables(store)
        twin.load_own_variables({key: np.asarray(value) for key, value in store.items()})


def custom_objects(model: keras.Layer) -> dict[str, Any]:
    """The user's own layers, activations, initializers and constraints in a model, by the names Keras saves."""
    found = {}
    for layer in all_layers(model):
        for part in (layer, *vars(layer).values()):
            named = part if inspect.isfunction(part) else type(part)
            is_saved = inspect.isfunction(part) or hasattr(part, "get_config")
            if is_saved and not str(named.__module__).startswith(("keras.", "tensorflow.", "tfp_cpe.")):
                found[keras.saving.get_registered_name(named)] = named
    return found
