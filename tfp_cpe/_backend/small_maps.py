"""Padding a map of features by hand where it is smaller than its convolution's kernel.

Without AVX-512, oneDNN has no fast gradient for such a kernel, and takes thirty times as long as on the padded map. The
last stage of a ResNet has such maps on images of 64 pixels.
"""

import math
from collections.abc import Sequence
from typing import Any

import keras

from tfp_cpe.aliases import Tensor

Margins = list[tuple[int, int]]  # The zeros before and after each spatial axis.


def margins_for(convolution: Any, input_shape: Sequence[int | None]) -> Margins | None:
    """Return what the layer's `same` padding adds to inputs of that shape, or None unless they are too small."""
    axes = input_shape[1:-1] if convolution.data_format == "channels_last" else input_shape[2:]
    lengths = [length for length in axes if length is not None]
    if convolution.padding != "same" or len(lengths) < len(axes):
        return None
    if all(length >= size for length, size in zip(lengths, convolution.kernel_size, strict=True)):
        return None
    return list(map(_margin, lengths, convolution.kernel_size, convolution.strides, convolution.dilation_rate))


def padded(inputs: Tensor, margins: Margins, data_format: str) -> Tensor:
    """Return the `inputs` with those `margins` of zeros."""
    if data_format == "channels_last":
        return keras.ops.pad(inputs, [(0, 0), *margins, (0, 0)])
    return keras.ops.pad(inputs, [(0, 0), (0, 0), *margins])


def with_small_maps_padded(model: keras.Model) -> keras.Model:
    """Return a copy of a functional model that computes the same, with a padding layer before each such Conv2D."""
    convolutions = [layer for layer in model.layers if type(layer) is keras.layers.Conv2D]
    margins = {layer.name: margins_for(layer, layer.input.shape) for layer in convolutions}

    def copy_of(layer: keras.Layer) -> keras.Layer:
        config = layer.get_config()
        if margins.get(layer.name):
            config["padding"] = "valid"
        return type(layer).from_config(config)

    def call(layer: keras.Layer, inputs: Any, *others: Any, **options: Any) -> Any:
        if margins.get(layer.name):
            name = f"{layer.name}_margins"
            inputs = keras.layers.ZeroPadding2D(margins[layer.name], layer.data_format, name=name)(inputs)
        return layer(inputs, *others, **options)

    copy = keras.models.clone_model(model, clone_function=copy_of, call_function=call)
    for layer in model.layers:
        if layer.weights:
            copy.get_layer(layer.name).set_weights(layer.get_weights())
    return copy


def _margin(length: int, size: int, stride: int, dilation: int) -> tuple[int, int]:
    reach = dilation * (size - 1) + 1
    total = max((math.ceil(length / stride) - 1) * stride + reach - length, 0)
    return total // 2, total - total // 2
