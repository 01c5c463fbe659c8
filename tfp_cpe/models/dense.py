"""Fully connected networks."""

from collections.abc import Sequence

import keras
from keras import layers

from tfp_cpe.layers.columns import ColumnScales, SoftClip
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


def tabular(input_shape: Sequence[int], num_outputs: int, *, hidden: Sequence[int] = (16, 16)) -> keras.Model:
    """The network that `fit` takes for a table: ReLU layers of the widths `hidden`, with a linear path around them.

    It expects standardised inputs. Those are clipped softly at 3, and each is multiplied by a factor that is a weight
    too. The prior `FanIn(bias_scale=1)` leaves those factors free to tell the columns that matter from the rest.

    Args:
        input_shape: The shape of one example.
        num_outputs: How many classes or targets there are.

    Returns:
        A plain Keras model with fresh weights and no activation at its end.
    """
    inputs = keras.Input(input_shape)
    columns = layers.Flatten()(inputs)
    columns = SoftClip()(columns)
    columns = ColumnScales()(columns)
    features = columns
    for width in hidden:
        features = layers.Dense(width, "relu")(features)
    of_network = layers.Dense(num_outputs)(features)
    of_linear_path = layers.Dense(num_outputs, use_bias=False)(columns)
    outputs = layers.Add()([of_network, of_linear_path])
    return ours(keras.Model(inputs, outputs, name="tabular"))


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
