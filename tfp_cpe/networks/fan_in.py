"""How many inputs a kernel sums into one output, for the layers whose kernel's shape doesn't say so."""

import math

import keras
from keras import layers

_DEPTHWISE = layers.DepthwiseConv1D, layers.DepthwiseConv2D
_SEPARABLE = layers.SeparableConv1D, layers.SeparableConv2D
_TRANSPOSED = layers.Conv1DTranspose, layers.Conv2DTranspose, layers.Conv3DTranspose


def special_fan_in(layer: keras.Layer, attribute: str, shape: tuple[int, ...]) -> float:
    """The fan-in of the kernel that a layer holds as `attribute`, or 0 if that is the size of all axes but the last.

    The latter holds for Dense layers, for convolutions with or without groups, and for each kernel of a recurrent cell.
    """
    # Keras may keep a kernel as `_kernel`. LoRA's first factor, `lora_kernel_a`, sums the same inputs.
    name = attribute.removeprefix("_").removeprefix("lora_").removesuffix("_a")
    if isinstance(layer, layers.Embedding) and name == "embeddings":
        return 1  # One row is looked up.
    if isinstance(layer, _DEPTHWISE) and name == "kernel":
        return math.prod(shape[:-2])
    if isinstance(layer, _SEPARABLE) and name == "depthwise_kernel":
        return math.prod(shape[:-2])
    if isinstance(layer, _TRANSPOSED) and name == "kernel":
        # A stride spreads the taps over several outputs.
        taps = [max(size / stride, 1) for size, stride in zip(shape, layer.strides, strict=False)]
        return shape[-1] * math.prod(taps)
    if isinstance(layer, layers.EinsumDense) and name == "kernel":
        operands, output_axes = layer.equation.split("->")
        kernel_axes = operands.split(",")[1]
        return math.prod(size for size, axis in zip(shape, kernel_axes, strict=True) if axis not in output_axes)
    return 0
