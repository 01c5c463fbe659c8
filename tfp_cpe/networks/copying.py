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
    is_functional = isinstance(layer, keras.Model) and isinstance(layer, keras.Function)
    return is_functional or isinstance(layer, keras.Sequential)


def inputs_of(model: keras.Model) -> Any:
    """The symbolic inputs of a built Sequential or functional model, in the structure that it takes."""
    if isinstance(model, keras.Sequential) and len(model.inputs) == 1:
        return model.inputs[0]
    return model.input


def operations(model: keras.Model) -> list[Any]:
    """A built model's layers and bare operations, through nested models, with the one that gives the outputs last."""
    steps = model.layers if isinstance(model, keras.Sequential) else model.operations
    flattened = []
    for step in steps:
        if is_graph(step):
            flattened += operations(step)
        else:
            flattened.append(step)
    return flattened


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
    if isinstance(x, dict):
        return {name: _input_like(array, name) for name, array in x.items()}
    if isinstance(x, tuple | list):
        return [_input_like(array) for array in x]
    return _input_like(x)


def _input_like(array: Any, name: str | None = None) -> keras.KerasTensor:
    if array.dtype == object:
        dtype = "string"
    elif "float" in str(array.dtype):
        dtype = None  # Keras's default precision.
    else:
        dtype = array.dtype
    return keras.Input(array.shape[1:], dtype=dtype, name=name)


def _input_dtype(model: keras.Model, shapes: Any) -> str:
    """Keras records only the shapes that a subclassed model was built for. A lookup layer shows the type."""
    layers = all_layers(model)
    has_one_input = not isinstance(shapes, dict) and not any(isinstance(entry, list | tuple) for entry in shapes)
    if any(isinstance(layer, TEXT_LAYERS) for layer in layers):
        if not has_one_input:
            raise InputError(
                f"Which inputs of {model.name!r} are text is unknown. Call it on `keras.Input`s with their `dtype`, "
                "and pass `keras.Model(inputs, outputs)`."
            )
        return "string"
    if has_one_input and any(isinstance(layer, keras.layers.IntegerLookup) for layer in layers):
        return "int64"
    return "float32"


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
        specs = getattr(graph, "inputs", [])  # A model that is not built has none.
        inputs = [keras.Input(batch_shape=spec.shape, dtype=spec.dtype, name=spec.name) for spec in specs]
        layers = [copy(layer) for layer in graph.layers]
        return keras.Sequential([*inputs, *layers], name=graph.name)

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
        fresh_weights = [copied for original, copied in pairs if id(original) in renewed]
        initial_values = [tf.identity(weight.value) for weight in fresh_weights]
        copy_state(layer, twin)
        for weight, value in zip(fresh_weights, initial_values, strict=True):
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
    config = dict(with_vocabulary(layer, config))
    if isinstance(layer, keras.layers.Lambda) and _is_lambda(layer.function):
        # Its config holds only bytecode, which has lost the global names that it uses.
        name = f"{layer.name}_function"
        known[name] = _renamed(layer.function, name)
        config["function"] = name
    if isinstance(layer, keras.layers.TextVectorization):
        # Its `get_config` gives functions as they are, which its `from_config` can't take.
        for key in ("standardize", "split"):
            function = config[key]
            if not inspect.isfunction(function):
                continue
            if _is_lambda(function):
                function = _renamed(function, f"{layer.name}_{key}")
            known[keras.saving.get_registered_name(function)] = function
            config[key] = keras.saving.serialize_keras_object(function)
    if layer_class is None:
        layer_class = type(layer)
    scope = {name: lenient(custom_object) for name, custom_object in known.items()}
    with keras.saving.custom_object_scope(scope), trusting_lambdas():
        return lenient(layer_class).from_config(config)


def lenient(custom_object: Any) -> Any:
    """The object, or a stand-in if it is a layer class with no `**kwargs`, which Keras can't rebuild by itself."""
    if keras.Layer not in getattr(custom_object, "__mro__", ()):
        return custom_object
    parameters = inspect.signature(custom_object.__init__).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return custom_object
    refused = {"name", "trainable", "dtype"} - set(parameters)

    def from_config(config: dict[str, Any]) -> keras.Layer:
        accepted = {key: value for key, value in config.items() if key not in refused}
        layer = custom_object.from_config(accepted)
        layer.name = config.get("name", layer.name)
        return layer

    return types.SimpleNamespace(from_config=from_config)


def _is_lambda(function: object) -> bool:
    return getattr(function, "__name__", None) == "<lambda>"


def _renamed(function: types.FunctionType, name: str) -> types.FunctionType:
    """A function with a name, under which Keras saves it as it does any custom object."""
    return types.FunctionType(
        function.__code__, function.__globals__, name, function.__defaults__, function.__closure__
    )


def leaf_layers(model: keras.Model) -> list[keras.Layer]:
    """The layers that `copy_model` passes to `copy_layer`."""
    leaves = []
    for layer in model.layers:
        if is_graph(layer):
            leaves += leaf_layers(layer)
        elif not isinstance(layer, keras.layers.InputLayer):
            leaves.append(layer)
    by_id = {id(leaf): leaf for leaf in leaves}  # A shared layer counts once.
    return list(by_id.values())


def custom_objects(model: keras.Layer) -> dict[str, Any]:
    """The user's own layers, operations, activations, initializers and constraints, by the names that Keras saves."""
    layers = all_layers(model)
    steps = list(layers)
    for layer in layers:
        if is_graph(layer) and layer.built:
            steps += operations(layer)
    found = {}
    definition: Callable[..., Any]
    for step in steps:
        for value in [step, *_held_values(step)]:
            if inspect.isfunction(value):
                definition = value
            elif hasattr(value, "get_config"):
                definition = type(value)
            else:
                continue
            if is_users(definition):
                found[keras.saving.get_registered_name(definition)] = definition
    return found


def _held_values(step: keras.Operation) -> list[Any]:
    """The values of a layer's or an operation's attributes, and the elements of those that are lists or tuples."""
    # Keras wraps methods such as `build` for each instance, in functions that hold the whole layer.
    values = [value for name, value in vars(step).items() if not callable(getattr(type(step), name, None))]
    elements: list[Any] = []
    for value in values:
        if isinstance(value, list | tuple):
            elements.extend(value)
    return values + elements


def overridden_steps(model: keras.Model) -> list[str]:
    """The methods of training that the user's class of model overrides, and that a copy of it lacks."""
    names = "train_step", "test_step", "predict_step", "compute_loss"
    return [name for name in names if is_users(getattr(type(model), name))]
