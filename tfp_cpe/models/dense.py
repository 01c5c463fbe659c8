"""Fully connected networks."""

from collections.abc import Sequence

import keras
from keras import layers

from tfp_cpe.models.origin import ours


def mlp(input_shape: Sequence[int], num_outputs: int, *, hidden: Sequence[int] = (50, 50)) -> keras.Model:
    """ReLU layers of the widths `hidden`, on flattened inputs.

    Args:
        input_shape: The shape of one example.
        num_outputs: How many classes or targets there are.

    Returns:
        A plain Keras model with fresh weights and no activation at its end.
    """
    return _stack("mlp", input_shape, num_outputs, hidden)


def linear(input_shape: Sequence[int], num_outputs: int) -> keras.Model:
    """One Dense layer with a bias, on flattened inputs: linear or logistic regression.

    Args:
        input_shape: The shape of one example.
        num_outputs: How many classes or targets there are.

    Returns:
        A plain Keras model with fresh weights and no activation at its end.
    """
    return _stack("linear", input_shape, num_outputs, hidden=())


def _stack(name: str, input_shape: Sequence[int], num_outputs: int, hidden: Sequence[int]) -> keras.Model:
    body = [layers.Dense(width, "relu") for width in hidden]
    model = keras.Sequential([keras.Input(input_shape), layers.Flatten(), *body, layers.Dense(num_outputs)], name=name)
    return ours(model)
