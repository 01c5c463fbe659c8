"""Copies of Keras models, made layer by layer."""

import inspect
import types
from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from tfp_cpe._backend.keras_internals import all_layers, trusting_lambdas
from tfp_cpe.checks import InputError
from tfp_cpe.inputs.arrays import TEXT_LAYERS
from tfp_cpe.networks.layer_state import copy_state, is_users, with_vocabulary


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
        copy_state(model, twin)
    return graph


def symbolic_inputs(model: keras.Model, x: Any = None) -> Any:
    """New inputs like the arrays `x`, or else like those that a subclassed model was built for."""
    if x is None:
        shapes = (model.get_build_config() or {}).get("input_shape")
        if shapes is None:
            raise InputError(f"The inputs of {model.name!r} are unknown. Call it on a batch first.")
        dtype = _input_dtype(model, shapes)
        x = keras.tree.map_shape_structure(lambda shape: keras.KerasTensor(shape, dtype), shapes)

    def like(array: Any, name: str | None = None) -> Any:
        dtype = "string" if array.dtype == object else None if "float" in str(array.dtype) else array.dtype
        return keras.Input(array.shape[1:], dtype=dtype, name=name)

    if isinstance(x, dict):
        return {name: like(array, name) for name, array in x.items()}
    return list(map(like, x)) if isinstance(x, tuple | list) else like(x)


def _input_dtype(model: keras.Model, shapes: Any) -> str:
    """Keras records only the shapes that a subclassed model was built for. A lookup layer shows the type."""
    lookups = {"string": TEXT_LAYERS, "int64": keras.layers.IntegerLookup}
    found = [dtype for dtype, kinds in lookups.items() if any(isinstance(part, kinds) for part in all_layers(model))]
    has_one_input = not isinstance(shapes, dict) and not any(isinstance(item, list | tuple) for item in shapes)
    if "string" in found and not has_one_input:
        raise InputError(
            f"Which inputs of {model.name!r} are text is unknown. Call it on `keras.Input`s with their `dtype`, and "
            "pass `keras.Model(inputs, outputs)`."
        )
    return found[0] if found and has_one_input else "float32"


def copy_model(
    model: keras.Model,
    copy_layer: Callable[[keras.Layer], keras.Layer],
    fill: Callable[[keras.Layer, keras.Layer], None],
) -> keras.Model:
    """An uncompiled copy of a Sequential or functional model, with `copy_layer(layer)` in place of each layer.

    It descends into nested Sequential and functional models, and shared layers stay shared.

    Args:
        fill: Gets each layer that may hold something, and its copy once that is built.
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
    for layer in leaf_layers(model):
        twin = copies[id(layer)]
        if layer.weights and not twin.built:
            twin.build_from_config(layer.get_build_config())
        if layer.weights or (type(twin) is type(layer) and not twin.weights):
            fill(layer, twin)
    return result


def plain_copy(model: keras.Model, *, fresh: Sequence[keras.Variable] = ()) -> keras.Model:
    """A copy that holds all that the model does, except that the weights in `fresh` are initialised anew."""
    renewed = set(map(id, fresh))

    def fill(layer: keras.Layer, twin: keras.Layer) -> None:
        pairs = zip(layer.weights, twin.weights, strict=False)
        initial = [(own, tf.identity(own.value)) for weight, own in pairs if id(weight) in renewed]
        copy_state(layer, twin)
        for weight, value in initial:
            weight.assign(value)

    return copy_model(model, lambda layer: rebuild(layer, layer.get_config()), fill)


def _refuse_tied_weights(model: keras.Model) -> None:
    owners: dict[int, keras.Layer] = {}
    for layer in leaf_layers(model):
        for weight in layer.weights:
            owner = owners.setdefault(id(weight), layer)
            if owner is not layer:
                raise InputError(
                    f"{owner.name!r} and {layer.name!r} hold the same weights, and a copy would untie them. Call one "
                    "layer twice instead, or put both inside one layer of your own."
                )


def rebuild(layer: keras.Layer, config: dict[str, Any], layer_class: Any = None) -> keras.Layer:
    """A new layer from an edited config of `layer`, which may name the custom classes and functions in it."""
    known = custom_objects(layer)
    config = with_vocabulary(layer, config)
    if isinstance(layer, keras.layers.Lambda) and getattr(layer.function, "__name__", None) == "<lambda>":
        # Its config holds only bytecode, which has lost the global names that it uses.
        name = f"{layer.name}_function"
        known[name] = _renamed(layer.function, name)
        config = {**config, "function": name}
    for key in ("standardize", "split") if isinstance(layer, keras.layers.TextVectorization) else ():
        if inspect.isfunction(function := config[key]):  # Its `from_config` can't take what its `get_config` gives.
            function = _renamed(function, f"{layer.name}_{key}") if function.__name__ == "<lambda>" else function
            known[keras.saving.get_registered_name(function)] = function
            config = config | {key: keras.saving.serialize_keras_object(function)}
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


def custom_objects(model: keras.Layer) -> dict[str, Any]:
    """The user's own layers, operations, activations, initializers and constraints, by the names that Keras saves."""
    steps = [step for graph in filter(is_graph, all_layers(model)) if graph.built for step in operations(graph)]
    found = {}
    for step in [*all_layers(model), *steps]:
        # Keras wraps methods such as `build` for each instance, in functions that hold the whole layer.
        held = [part for name, part in vars(step).items() if not callable(getattr(type(step), name, None))]
        listed = [item for own in held if isinstance(own, list | tuple) for item in own]
        for part in (step, *held, *listed):
            named = part if inspect.isfunction(part) else type(part)
            if (inspect.isfunction(part) or hasattr(part, "get_config")) and is_users(named):
                found[keras.saving.get_registered_name(named)] = named
    return found


def overridden_steps(model: keras.Model) -> list[str]:
    """The methods of training that the user's class of model overrides, and that a copy of it lacks."""
    names = "train_step", "test_step", "predict_step", "compute_loss"
    return [name for name in names if is_users(getattr(type(model), name))]
