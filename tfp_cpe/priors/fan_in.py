"""A Gaussian prior that keeps a network's outputs of a sensible size, whatever its widths."""

import math
from dataclasses import dataclass

import keras

from tfp_cpe.checks import positive_number
from tfp_cpe.priors.base import Prior, WeightInfo
from tfp_cpe.priors.normal import Normal


@keras.saving.register_keras_serializable("tfp_cpe")
@dataclass
class FanIn(Prior):
    """A Normal prior for each tensor, under which a kernel's weights have the standard deviation gain/√fan_in.

    The fan-in is the number of inputs that are summed into one output. With the default gain, a ReLU layer passes its
    inputs on at their own size (He et al., 2015). Under N(0, 1), every layer would multiply them by about √fan_in.

    For a convolution that number is the window's size times the input channels of one group, over the strides if it is
    transposed. For an `EinsumDense` or attention layer it is the size of the axes that are summed over. Each kernel of
    a recurrent cell counts its own inputs, an embedding has 1, and a layer of your own has all axes but the last.

    >>> FanIn(gain=2).for_weight(WeightInfo((100, 10), "kernel"))
    Normal(scale=0.2)

    Args:
        gain: The standard deviation of a kernel's weights, times √fan_in.
        bias_scale: The standard deviation of every other weight, such as a bias or a normalisation layer's gain.
        scale: Multiplies both. A sweep reports it as `prior_scale`.
    """

    gain: float = math.sqrt(2)
    bias_scale: float = 0.15
    scale: float = 1.0

    def __post_init__(self) -> None:
        self.gain = positive_number("gain", self.gain)
        self.bias_scale = positive_number("bias_scale", self.bias_scale)
        self.scale = positive_number("scale", self.scale)

    def for_weight(self, weight: WeightInfo) -> Normal:
        if weight.role == "kernel":
            return Normal(self.scale * (self.gain / math.sqrt(weight.fan_in)))
        return Normal(self.scale * self.bias_scale)

    @property
    def in_words(self) -> str:
        changed = self._without_defaults()
        if any(name != "scale" for name in changed):
            return repr(self)
        if self.scale == 1:
            return "fan-in prior"
        return f"fan-in prior × {self.scale:.3g}"

    def __repr__(self) -> str:
        return self._as_call(self._without_defaults())
