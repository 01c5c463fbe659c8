"""The network of the SWAG paper."""

from collections.abc import Sequence

import keras
from keras import layers

from tfp_cpe.models.cnn import check_images
from tfp_cpe.models.origin import ours

# The channels and the number of convolutions before each pooling.
_STAGES = ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))


def vgg16(input_shape: Sequence[int], num_outputs: int) -> keras.Model:
    """13 convolutions with no BatchNorm, then two dense layers with Dropout: 15,245,130 parameters on CIFAR-10.

    Args:
        input_shape: (height, width, channels).
        num_outputs: How many classes or targets there are.

    Returns:
        A plain Keras model with fresh weights and no activation at its end.
    """
    check_images("vgg16", input_shape, smallest=32)
    stack = [keras.Input(input_shape)]
    for channels, num_convolutions in _STAGES:
        for _ in range(num_convolutions):
            stack.append(layers.Conv2D(channels, 3, padding="same", activation="relu", kernel_initializer="he_normal"))
        stack.append(layers.MaxPooling2D())
    stack.append(layers.Flatten())
    for _ in range(2):
        stack.append(layers.Dropout(0.5))
        stack.append(layers.Dense(512, "relu"))
    stack.append(layers.Dense(num_outputs))
    return ours(keras.Sequential(stack, name="vgg16"))
