"""Copies of Keras models, made layer by layer."""

import functools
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


def as_graph(model: Any, x: Any = None) -> keras.Model:
    """A Sequential or functional model as it is, or else a functional one around a copy of the subclassed model.

    Args:
        x: A batch of its inputs. By default they are those that it was built for.
    """
    if not isinstance(model, keras.Model):
        raise InputError(f"`model` must be a Keras model. Received: {model!r}.")
    if is_graph(model):
        return model
    try:
        twin = rebuild(model, model.get_config())
    except (NotImplementedError, TypeError, ValueError) as error:
        raise InputError(
            f"Keras can't rebuild {type(model).__name__} from its config, which copying it needs. Give it a "
            f"`get_config` that returns the arguments of its `__init__`. The error was: {str(error)[:300]}"
        ) from error
    inputs = symbolic_inputs(model, x)
    graph = keras.Model(inputs, twin(inputs), name=model.name)
    if model.built:
        copy_weights(model, twin)
    return graph


def symbolic_inputs(model: keras.Model, x: Any = None) -> Any:
    """New inputs like the arrays `x`, or else like those that a subclassed model was built for."""
    if x is None:
        if (shapes := (model.get_build_config() or {}).get("input_shape")) is None:
            raise InputError(f"The inputs of {model.name!r} are unknown. Call it on a batch first.")
        x = keras.tree.map_shape_structure(keras.KerasTensor, shapes)

    def like(array: Any, name: str | None = None) -> Any:
        return keras.Input(array.shape[1:], dtype=None if "float" in str(array.dtype) else array.dtype, name=name)

    if isinstance(x, dict):
        return {name: like(array, name) for name, array in x.items()}
    return list(map(like, x)) if isinstance(x, tuple | list) else like(x)


def copy_model(
    model: keras.Model,
    copy_layer: Callable[[keras.Layer], keras.Layer],
    fill: Callable[[keras.Layer, keras.Layer], None],
) -> keras.Model:
    """An uncompiled copy of a Sequential or functional model, with `copy_layer(layer)` in place of each layer.

    It descends into nested Sequential and functional models, and shared layers stay shared.

    Args:
        fill: Gets each layer that has weights, and its copy once that is built.
    """
    _refuse_tied_weights(model)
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

    result = copy(model)
    for layer in (layer for layer in leaf_layers(model) if layer.weights):
        if not copies[id(layer)].built:
            copies[id(layer)].build_from_config(layer.get_build_config())
        fill(layer, copies[id(layer)])
    return result


def plain_copy(model: keras.Model, *, only_fixed: bool = False) -> keras.Model:
    """With `only_fixed`, only layers with nothing to train keep their weights, such as an adapted Normalization."""
    fill = functools.partial(copy_weights, only_fixed=only_fixed)
    return copy_model(model, lambda layer: rebuild(layer, layer.get_config()), fill)


def _refuse_tied_weights(model: keras.Model) -> None:
    owners: dict[int, keras.Layer] = {}
    for layer in leaf_layers(model):
        for weight in layer.weights:
            if (owner := owners.setdefault(id(weight), layer)) is not layer:
                raise InputError(
                    f"{owner.name!r} and {layer.name!r} hold the same weights, and a copy would untie them. Call one "
                    "layer twice instead, or put both inside one layer of your own."
                )


def rebuild(layer: keras.Layer, config: dict[str, Any], layer_class: Any = None) -> keras.Layer:
    """A new layer from an edited config of `layer`, which may name the custom classes and functions in it."""
    known = custom_objects(layer)
    if isinstance(layer, keras.layers.Lambda) and getattr(layer.function, "__name__", None) == "<lambda>":
        # Its config holds only bytecode, which has lost the global names that it uses.
        name = f"{layer.name}_function"
        known[name], config = _renamed(layer.function, name), {**config, "function": name}
    with keras.saving.custom_object_scope({name: lenient(item) for name, item in known.items()}), trusting_lambdas():
        return lenient(layer_class or type(layer)).from_config(config)


def lenient(item: Any) -> Any:
    """A stand-in for a layer class whose `__init__` has no `**kwargs`, which Keras can't rebuild by itself."""
    if keras.Layer not in getattr(item, "__mro__", ()):
        return item
    parameters = inspect.signature(item.__init__).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return item

    def from_config(config: dict[str, Any]) -> keras.Layer:
        refused = {"name", "trainable", "dtype"} - set(parameters)
        layer = item.from_config({key: value for key, value in config.items() if key not in refused})
        layer.name = config.get("name", layer.name)
        return layer

    return types.SimpleNamespace(from_config=from_config)


def _renamed(function: Any, name: str) -> Any:
    """A function with a name, under which Keras saves it as it does any custom object."""
    return types.FunctionType(
        function.__code__, function.__globals__, name, function.__defaults__, function.__closure__
    )


def leaf_layers(model: keras.Model) -> list[keras.Layer]:
    """The layers that `copy_model` passes to `copy_layer`."""
    layers = (leaf_layers(layer) if is_graph(layer) else [layer] for layer in model.layers)
    unique = {id(layer): layer for group in layers for layer in group}
    return [layer for layer in unique.values() if not isinstance(layer, keras.layers.InputLayer)]


def copy_weights(source: keras.Layer, copy: keras.Layer, *, only_fixed: bool = False) -> None:
    """Copy weights as saving and loading would: `set_weights` leaves an adapted Normalization layer stale.

    Args:
        only_fixed: Only those of layers with nothing to train.
    """
    for original, twin in zip(all_layers(source), all_layers(copy), strict=True):
        if twin.trainable != original.trainable:  # A config says nothing of the layers that a layer makes itself.
            twin.trainable = original.trainable
        if not (only_fixed and original.trainable_weights):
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
