"""Every use of Keras's private names, kept together so that a new Keras breaks one file at most."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras
from keras.src.backend.common.global_state import get_global_attribute
from keras.src.backend.common.symbolic_scope import in_symbolic_scope
from keras.src.random import seed_generator
from keras.src.saving.serialization_lib import SafeModeScope


def all_layers(model: keras.Layer) -> list[keras.Layer]:
    """`model` and every layer inside it, at any depth, each once."""
    return model._flatten_layers()


def compiled_loss(model: keras.Model) -> Any:
    """The callable that `compile(loss=...)` made: the data term, without regularizers. None if there is none."""
    return getattr(model, "_compile_loss", None)


def is_squashed(outputs: Any) -> bool:
    """Whether `outputs` came straight from a Keras softmax or sigmoid activation."""
    return hasattr(outputs, "_keras_logits")


def logits_of(outputs: Any) -> Any:
    """What went into the activation, for outputs that `is_squashed`."""
    return outputs._keras_logits


def is_first_call_of_pass(layer: keras.Layer) -> bool:
    """Ask once in each call of `layer`. A forward pass lasts as long as the call of its outermost layer."""
    context = get_global_attribute("current_call_ctx")
    called = set() if context is None else vars(context).setdefault("tfp_cpe_called", set())
    is_first = id(layer) not in called
    called.add(id(layer))
    return is_first


def take_calls_like(wrapper: keras.Layer, layer: keras.Layer) -> None:
    """Make Keras read a wrapper's arguments by the wrapped layer's signature, and pass them on unconverted."""
    wrapper._call_signature = layer._call_signature
    wrapper._convert_input_args, wrapper._allow_non_tensor_positional_args = False, True


def is_inferring_shapes() -> bool:
    """Whether Keras is only running the code for its shapes, as `fit` does before any callback."""
    return in_symbolic_scope()


def trusting_lambdas() -> Any:
    """A context in which Lambda layers can be rebuilt. Only for a model that is in memory, never for a file."""
    return SafeModeScope(False)


def seed_source() -> Any:
    """Where Keras gets a seed for whatever is given none: Python's `random`, except in `seeding_from`."""
    return seed_generator.python_random


@contextmanager
def seeding_from(seed: int) -> Iterator[None]:
    """Give Keras a source of its own. Other threads, such as a Dask worker's, draw from Python's at any moment."""
    shared, seed_generator.python_random = seed_source(), random.Random(seed)
    try:
        yield
    finally:
        seed_generator.python_random = shared
