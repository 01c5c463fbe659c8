"""Looking inside a forward pass: what chosen layers receive and compute."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tfp_cpe.inputs.examples import Examples

_PROBE_SIZE = 7  # Unlikely to be the length of any other axis.


class Call(NamedTuple):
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

    def recording(layer: keras.Layer, call: Callable[..., Any], finish: Callable[[Any], Any]) -> Callable[..., Any]:
        def record(*args: Any, **kwargs: Any) -> Any:
            calls.append(Call(layer, [*args, *kwargs.values()][0], call(*args, **kwargs)))
            return finish(calls[-1].outputs)

        return record

    names = ("call", "activation") if before_activation else ("call",)
    before = [{name: vars(layer)[name] for name in names if name in vars(layer)} for layer in layers]
    try:
        for layer, own in zip(layers, before, strict=True):
            record = recording(layer, layer.call, own.get("activation") or keras.activations.linear)
            vars(layer).update(zip(names, (record, keras.activations.linear), strict=False))
        yield calls
    finally:
        for layer, own in zip(layers, before, strict=True):
            for name in names:
                vars(layer).pop(name, None)
            vars(layer).update(own)


def probe_batch(examples: Examples) -> Any:
    """Inputs on which to find out how a model uses its layers."""
    examples = examples.at_hand
    return keras.tree.map_structure(tf.convert_to_tensor, examples[np.arange(_PROBE_SIZE) % len(examples)].x)


def has_row_per_example(call: Call) -> bool:
    """Whether a call on `probe_batch` kept the examples along its first axis, outside any inner loop.

    Ask while tracing the function that made the call.
    """
    return call.inputs.graph is tf.compat.v1.get_default_graph() and call.inputs.shape[0] == _PROBE_SIZE
