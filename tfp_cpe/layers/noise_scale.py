"""A noise scale that is a weight of the network, so that the posterior covers it too."""

from typing import Any

import keras

from tfp_cpe.aliases import Shape, Tensor


@keras.saving.register_keras_serializable("tfp_cpe")
class NoiseScale(keras.layers.Layer):
    """Appends a log-scale for each of its inputs, the same for every example, as `Heteroscedastic` takes them."""

    _is_dense = True

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.supports_masking = True

    def build(self, input_shape: Shape) -> None:
        self.bias = self.add_weight(shape=(input_shape[-1],), initializer="zeros", name="bias")

    def call(self, inputs: Tensor) -> Tensor:
        log_scales = keras.ops.zeros_like(inputs) + self.bias
        return keras.ops.concatenate([inputs, log_scales], axis=-1)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], 2 * input_shape[-1])
