"""Undoing a softmax or sigmoid that can't be edited out of a model."""

from typing import Any

import keras

from tfp_cpe._backend.keras_internals import logits_of
from tfp_cpe.aliases import Tensor


@keras.saving.register_keras_serializable("tfp_cpe")
class Logits(keras.layers.Layer):
    """What went into the Keras softmax or sigmoid that made its inputs."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs | {"autocast": False})
        self.supports_masking = True

    def call(self, inputs: Tensor) -> Tensor:
        return logits_of(inputs)

    def compute_output_shape(self, input_shape: Any) -> Any:
        return input_shape
