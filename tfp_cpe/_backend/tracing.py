"""`tf.function`, for functions that are made anew for each model."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tfp_cpe._backend.keras_internals import all_layers

_DENSE = (
    keras.layers.Activation,
    keras.layers.Add,
    keras.layers.Concatenate,
    keras.layers.Dense,
    keras.layers.Flatten,
    keras.layers.Identity,
    keras.layers.InputLayer,
    keras.layers.Normalization,
    keras.layers.ReLU,
    keras.layers.Rescaling,
)


def traced(function: Callable[..., Any], **options: Any) -> Any:
    """`tf.function` of a new partial, since TensorFlow would count all models' traces against one function and warn."""
    return tf.function(functools.partial(function), autograph=False, **options)


def traced_for_any_batch(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """`traced`, for a function of weights and then the parts of a batch. Batches of all sizes share the first trace."""
    compiled = traced(function, reduce_retracing=True, **options)
    is_traced = False

    def call(weights: Any, *parts: Any) -> Any:
        nonlocal is_traced
        if not is_traced:
            compiled.get_concrete_function(weights, *tf.nest.map_structure(_for_any_batch, parts))
            is_traced = True
        return compiled(weights, *parts)

    return call


def _for_any_batch(part: Any) -> tf.TensorSpec | None:
    return None if part is None else tf.TensorSpec((None, *part.shape[1:]), part.dtype)


class Operation(NamedTuple):
    """One operation of a trace: its type, and for a constant its serialized value."""

    kind: str
    value: bytes


def traced_operations(function: Callable[[], object]) -> list[Operation]:
    """The operations in the trace of a function, with those inside its loops and branches."""
    graph = traced(function).get_concrete_function().graph.as_graph_def()
    inner_nodes = [node for inner in graph.library.function for node in inner.node_def]
    return [*map(_as_operation, graph.node), *sorted(map(_as_operation, inner_nodes))]


def _as_operation(node: Any) -> Operation:
    value = node.attr["value"].SerializeToString() if node.op == "Const" else b""
    return Operation(node.op, value)


def is_dense(model: keras.Model) -> bool:
    """Whether a model has only Keras's dense layers and their variational twins, in float32."""
    for layer in all_layers(model):
        if _is_innermost(layer):
            if not _is_dense(layer) or layer.compute_dtype != "float32":
                return False
        elif not type(layer).__module__.startswith("keras.") and not declares_itself_dense(layer):
            return False  # A user's container may compute anything.
    return True


def is_known_to_compile(model: keras.Model) -> bool:
    """Whether a model is dense, with none of `keras.ops` between its layers, so that XLA need not be asked."""
    for layer in all_layers(model):
        operations = getattr(layer, "operations", ())
        if not all(isinstance(operation, keras.Layer) for operation in operations):
            return False
    return is_dense(model)


def has_dense_layers_only(model: keras.Model) -> bool:
    """Whether every innermost layer is one of Keras's dense layers or a variational twin, in any precision."""
    return all(_is_dense(layer) for layer in all_layers(model) if _is_innermost(layer))


def declares_itself_dense(layer: object) -> bool:
    """Whether the layer's class sets `_is_dense` itself, as some of ours do. A subclass doesn't inherit that."""
    return bool(vars(type(layer)).get("_is_dense"))


def _is_innermost(layer: keras.Layer) -> bool:
    return len(all_layers(layer)) == 1


def _is_dense(layer: keras.Layer) -> bool:
    """A subclass may compute anything, and a quantised layer has weights that are not floats, so neither counts."""
    is_known = type(layer) in _DENSE or declares_itself_dense(layer)
    return is_known and layer.quantization_mode is None
