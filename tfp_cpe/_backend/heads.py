"""A model's head: the range that its last operations keep the outputs in, and the logarithm that undoes it."""

import weakref
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfp_cpe._backend.bounds import UNBOUNDED, Bounds, bounds_of
from tfp_cpe._backend.tracing import declares_itself_dense, traced
from tfp_cpe.aliases import Tensor

_TINY = 1e-20  # Gives a ReLU's 0 a logarithm, and a gradient that float32 can hold.

_TRACED: weakref.WeakKeyDictionary[keras.Model, Bounds] = weakref.WeakKeyDictionary()


def head_of(model: keras.Model, x: Any = None) -> Bounds:
    """The bounds of a built model's outputs.

    Args:
        x: A batch of inputs. By default they are like those that the model was built for.
    """
    last = _last_layer(model)
    is_dense = type(last) is keras.layers.Dense or (declares_itself_dense(last) and hasattr(last, "units"))
    if is_dense and last.activation is keras.activations.linear:
        return UNBOUNDED.widened(last.units)  # The usual case needs no trace, which takes seconds for a large network.
    if model not in _TRACED:
        try:
            _TRACED[model] = _traced_bounds(model, _input_specs(model, x))
        except (AttributeError, TypeError, ValueError, NotImplementedError, tf.errors.OpError):
            # A subclassed model records the shapes of its inputs and not their types. Real inputs are tried later.
            return UNBOUNDED
    return _TRACED[model]


def bounds_of_outputs(outputs: Tensor, model: keras.Model | None) -> Bounds:
    """The bounds of a batch of `outputs`, given the `model` that made them if that is known."""
    if model is None or len(getattr(model, "outputs", ())) > 1:
        return bounds_of(outputs)
    if not tf.is_symbolic_tensor(outputs):
        return head_of(model)
    return _with_activation(bounds_of(outputs), model)


def logged(outputs: Tensor, columns: Sequence[bool]) -> Tensor:
    """`outputs`, with the logarithm of the chosen `columns`."""
    if not any(columns):
        return outputs
    is_chosen = tf.constant(list(columns))
    positive = tf.where(is_chosen, outputs, tf.ones_like(outputs))  # Or the others' gradients would be NaN.
    return tf.where(is_chosen, tf.math.log(positive + _TINY), outputs)


def exponentiated(outputs: Tensor, columns: Sequence[bool]) -> Tensor:
    """Undo `logged`."""
    if not any(columns):
        return outputs
    return tf.where(tf.constant(list(columns)), tf.exp(outputs), outputs)


def _traced_bounds(model: keras.Model, specs: Any) -> Bounds:
    """The bounds of a model's outputs, from a trace for inputs of those `specs`."""
    found = []

    def run(x: Any) -> None:
        with keras.StatelessScope():
            found.append(bounds_of(model(x, training=False)))

    with tf.init_scope():
        traced(run).get_concrete_function(specs)
    return _with_activation(found[-1], model)


def _with_activation(bounds: Bounds, model: keras.Model) -> Bounds:
    """Raise the lower bounds to 0 if the last activation is positive in a way that its operations don't show."""
    activation = getattr(_last_layer(model), "activation", None)
    if getattr(activation, "__name__", None) in ("sparse_plus", "squareplus"):
        return Bounds.between(np.maximum(bounds.lower, 0), bounds.upper)
    return bounds


def _last_layer(model: keras.Model) -> Any:
    """What makes the outputs of a Sequential or functional model. None for any other."""
    if isinstance(model, keras.Sequential):
        last = model.layers[-1] if model.layers else None
    elif isinstance(model, keras.Function):
        last = model.operations[-1]
    else:
        return None
    return _last_layer(last) if isinstance(last, keras.Model) else last


def _input_specs(model: keras.Model, x: Any) -> Any:
    """The specs of inputs like `x`, or else like those that the model was built for, with any number of examples."""

    def like(part: Any) -> tf.TensorSpec:
        return tf.TensorSpec((None, *part.shape[1:]), part.dtype)

    if x is not None:
        return keras.tree.map_structure(lambda part: like(tf.convert_to_tensor(part)), x)
    if isinstance(model, keras.Sequential) and len(model.inputs) == 1:
        return like(model.inputs[0])
    if isinstance(model, keras.Function):
        return keras.tree.map_structure(like, model.input)
    shapes = (model.get_build_config() or {}).get("input_shape")
    if shapes is None:
        raise ValueError("The model's inputs are unknown.")
    return keras.tree.map_shape_structure(lambda shape: tf.TensorSpec((None, *shape[1:])), shapes)
