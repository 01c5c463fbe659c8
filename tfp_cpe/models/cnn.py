"""The two LeNet-style networks of the CPE paper (Zhang, Wu, Ortega and Masegosa, appendix C.2)."""

from collections.abc import Sequence

import keras
from keras import layers

from tfp_cpe.checks import InputError
from tfp_cpe.models.origin import ours


def small_cnn(input_shape: Sequence[int], num_outputs: int) -> keras.Model:
    """Two pooled convolutions, then dense layers of 120 and 84: 107,786 parameters on MNIST.

    Args:
        input_shape: (height, width, channels).
        num_outputs: How many classes or targets there are.

    Returns:
        A plain Keras model with fresh weights and no activation at its end.
    """
    return _lenet("small-cnn", input_shape, num_outputs, [layers.Flatten(), layers.Dense(120, "relu")])


def large_cnn(input_shape: Sequence[int], num_outputs: int) -> keras.Model:
    """Two pooled convolutions, one of 120 channels, then a dense layer of 84: 545,546 parameters on MNIST.

    Args:
        input_shape: (height, width, channels).
        num_outputs: How many classes or targets there are.

    Returns:
        A plain Keras model with fresh weights and no activation at its end.
    """
    return _lenet("large-cnn", input_shape, num_outputs, [_convolution(120), layers.Flatten()])


def check_images(name: str, input_shape: Sequence[int], smallest: int) -> None:
    """Refuse inputs of the network `name` that are not images of at least `smallest` pixels each way."""
    if len(input_shape) != 3 or min(input_shape[:2]) < smallest:
        raise InputError(
            f"{name} needs images of shape (height, width, channels), at least {smallest} by {smallest}, but the "
            f"inputs have the shape {tuple(input_shape)}. Add a channel axis to grey images, or use another model."
        )


def _lenet(name: str, input_shape: Sequence[int], num_outputs: int, middle: list[keras.Layer]) -> keras.Model:
    check_images(name, input_shape, smallest=4)
    stem = [_convolution(6), layers.MaxPooling2D(), _convolution(16), layers.MaxPooling2D()]
    head = [layers.Dense(84, "relu"), layers.Dense(num_outputs)]
    model = keras.Sequential([keras.Input(input_shape), *stem, *middle, *head], name=name)
    return ours(model)


def _convolution(channels: int) -> keras.Layer:
    return layers.Conv2D(channels, 5, padding="same", activation="relu")
