"""Residual networks (He et al., 2016) in their forms for small images: a 3×3 stem, and no pooling after it."""

from collections.abc import Sequence

import keras
from keras import layers

from tfp_cpe.aliases import Tensor
from tfp_cpe.models.cnn import check_images
from tfp_cpe.models.origin import ours


def resnet18(input_shape: Sequence[int], num_outputs: int) -> keras.Model:
    """ResNet-18 (He et al., 2016), with a stem for small images.

    It has 11,173,962 trainable parameters on CIFAR-10.

    Args:
        input_shape: (height, width, channels).
        num_outputs: How many classes or targets there are.

    Returns:
        A plain Keras model with fresh weights and no activation at its end.
    """
    return _resnet("resnet18", input_shape, num_outputs, {64: 2, 128: 2, 256: 2, 512: 2})


def resnet20(input_shape: Sequence[int], num_outputs: int) -> keras.Model:
    """ResNet-20 (He et al., 2016), with a stem for small images.

    It has 272,474 trainable parameters on CIFAR-10, for small budgets.

    Args:
        input_shape: (height, width, channels).
        num_outputs: How many classes or targets there are.

    Returns:
        A plain Keras model with fresh weights and no activation at its end.
    """
    return _resnet("resnet20", input_shape, num_outputs, {16: 3, 32: 3, 64: 3})


def resnet50(input_shape: Sequence[int], num_outputs: int) -> keras.Model:
    """ResNet-50 (He et al., 2016), with a stem for small images.

    It has 23,520,842 trainable parameters on CIFAR-10.

    Args:
        input_shape: (height, width, channels).
        num_outputs: How many classes or targets there are.

    Returns:
        A plain Keras model with fresh weights and no activation at its end.
    """
    return _resnet("resnet50", input_shape, num_outputs, {64: 3, 128: 4, 256: 6, 512: 3}, bottleneck=True)


def _resnet(
    name: str, input_shape: Sequence[int], num_outputs: int, blocks_by_width: dict[int, int], bottleneck: bool = False
) -> keras.Model:
    check_images(name, input_shape, smallest=4)
    inputs = keras.Input(input_shape)
    x = _normalised_convolution(inputs, min(blocks_by_width), size=3)
    x = layers.ReLU()(x)
    for stage, (width, num_blocks) in enumerate(blocks_by_width.items()):
        for block in range(num_blocks):
            halves_image = stage > 0 and block == 0
            x = _block(x, width, stride=2 if halves_image else 1, bottleneck=bottleneck)
    x = layers.GlobalAveragePooling2D()(x)
    outputs = layers.Dense(num_outputs)(x)
    return ours(keras.Model(inputs, outputs, name=name))


def _block(x: Tensor, width: int, stride: int, bottleneck: bool) -> Tensor:
    branch = _bottleneck_branch(x, width, stride) if bottleneck else _basic_branch(x, width, stride)
    shortcut = x
    if stride > 1 or x.shape[-1] != branch.shape[-1]:
        shortcut = _normalised_convolution(x, branch.shape[-1], size=1, stride=stride)
    total = layers.Add()([shortcut, branch])
    return layers.ReLU()(total)


def _basic_branch(x: Tensor, width: int, stride: int) -> Tensor:
    x = _normalised_convolution(x, width, size=3, stride=stride)
    x = layers.ReLU()(x)
    return _normalised_convolution(x, width, size=3)


def _bottleneck_branch(x: Tensor, width: int, stride: int) -> Tensor:
    x = _normalised_convolution(x, width, size=1)
    x = layers.ReLU()(x)
    x = _normalised_convolution(x, width, size=3, stride=stride)
    x = layers.ReLU()(x)
    return _normalised_convolution(x, 4 * width, size=1)


def _normalised_convolution(x: Tensor, channels: int, size: int, stride: int = 1) -> Tensor:
    x = layers.Conv2D(channels, size, stride, "same", use_bias=False, kernel_initializer="he_normal")(x)
    return layers.BatchNormalization(momentum=0.9, epsilon=1e-5)(x)  # PyTorch's defaults, which both papers use.
