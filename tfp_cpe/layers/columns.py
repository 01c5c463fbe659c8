"""Layers for the standardised columns of a table."""

import keras
from keras import ops

from tfp_cpe.aliases import Shape, Tensor

_LIMIT = 3.0  # In standard deviations.


@keras.saving.register_keras_serializable("tfp_cpe")
class SoftClip(keras.layers.Layer):
    """z/√(1 + (z/3)²), which keeps the order of the values, but lets no rare one rule a prediction."""

    _is_dense = True

    def call(self, inputs: Tensor) -> Tensor:
        return inputs * ops.rsqrt(1 + ops.square(inputs / _LIMIT))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape


@keras.saving.register_keras_serializable("tfp_cpe")
class ColumnScales(keras.layers.Layer):
    """Multiplies each column by exp(u − 1), with a weight u for each, so that a posterior can turn columns off.

    Under the prior N(0, 1) the factors are log-normal with a mean square of 1. Unlike a scale in the prior of the next
    kernel, a factor here leaves no funnel for a sampler to get stuck in.
    """

    _is_dense = True

    def build(self, input_shape: Shape) -> None:
        # As a `bias`, it gets the same prior as the logarithm of a noise scale.
        self.bias = self.add_weight(shape=(input_shape[-1],), initializer="zeros", name="bias")

    def call(self, inputs: Tensor) -> Tensor:
        return inputs * ops.exp(self.bias - 1)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape
