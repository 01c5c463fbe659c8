"""Looking inside a forward pass: what chosen layers receive and compute."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tfp_cpe._backend.keras_internals import activations_removed, calls_replaced
from tfp_cpe.inputs.examples import Examples

_PROBE_SIZE = 7  # Unlikely to be the length of any other axis.


class Call(NamedTuple):
    """One call of a layer. `inputs` is its first argument."""

    layer: keras.Layer
    inputs: Any
    outputs: Any


@contextmanager
def recording_calls(layers: Sequence[keras.Layer], *, before_activation: bool = False) -> Iterator[list[Call]]:
    """Yields a list that fills with the layers' calls, in order. The layers are as before when it ends.

    Args:
        before_activation: For layers that apply their `activation` last: record what goes into it.
    """
    calls: list[Call] = []

    def recorder(layer: keras.Layer) -> Callable[..., Any]:
        original_call = layer.call
        activation = vars(layer).get("activation") if before_activation else None

        def record(*args: Any, **kwargs: Any) -> Any:
            inputs = args[0] if args else next(iter(kwargs.values()))
            outputs = original_call(*args, **kwargs)
            calls.append(Call(layer, inputs, outputs))
            return outputs if activation is None else activation(outputs)

        return record

    recorders = {layer: recorder(layer) for layer in layers}
    with calls_replaced(recorders), activations_removed(layers if before_activation else []):
        yield calls


def probe_batch(examples: Examples) -> Any:
    """Inputs on which to find out how a model uses its layers."""
    examples = examples.at_hand
    rows = np.arange(_PROBE_SIZE) % len(examples)
    return keras.tree.map_structure(tf.convert_to_tensor, examples[rows].x)


def has_row_per_example(call: Call) -> bool:
    """Whether a call on `probe_batch` kept the examples along its first axis, outside any inner loop.

    Ask while tracing the function that made the call.
    """
    return call.inputs.graph is tf.compat.v1.get_default_graph() and call.inputs.shape[0] == _PROBE_SIZE
