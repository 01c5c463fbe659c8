"""The two LeNet-style networks of the CPE paper (Zhang, Wu, Ortega and Masegosa, appendix C.2)."""

from collections.abc import Sequence

import keras
from keras import layers

from tfp_cpe.checks import InputError


def small_cnn(input_shape: Sequence[int], num_outputs: int) -> keras.Model:
    """Two pooled convolutions, then dense layers of 120 and 84: 107,786 parameters on MNIST."""
    return _lenet("small-cnn", input_shape, num_outputs, [layers.Flatten(), layers.Dense(120, "relu")])


def large_cnn(input_shape: Sequence[int], num_outputs: int) -> keras.Model:
    """Two pooled convolutions, one of 120 channels, then a dense layer of 84: 545,546 parameters on MNIST."""
    return _lenet("large-cnn", input_shape, num_outputs, [_convolution(120), layers.Flatten()])


def _lenet(name: str, input_shape: Sequence[int], num_outputs: int, middle: list[keras.Layer]) -> keras.Model:
    if len(input_shape) != 3 or min(input_shape[:2]) < 4:
        raise InputError(
            f"{name} needs images of shape (height, width, channels), at least 4 by 4, but the inputs have the "
            f"shape {tuple(input_shape)}. Add a channel axis to grey images, or use the model mlp."
        )
    stem = [_convolution(6), layers.MaxPooling2D(), _convolution(16), layers.MaxPooling2D()]
    head = [layers.Dense(84, "relu"), layers.Dense(num_outputs)]
    return keras.Sequential([keras.Input(input_shape), *stem, *middle, *head], name=name)


def _convolution(channels: int) -> keras.Layer:
    return layers.Conv2D(channels, 5, padding="same", activation="relu")
