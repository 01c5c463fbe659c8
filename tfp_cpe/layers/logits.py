"""Undoing a link, such as a softmax or a softplus, that can't be edited out of a model."""

from collections.abc import Sequence
from typing import Any

import keras

from tfp_cpe._backend.bounds import marked_as_unlinked
from tfp_cpe._backend.heads import logged
from tfp_cpe._backend.keras_internals import logits_of
from tfp_cpe.aliases import Json, Shape, Tensor


@keras.saving.register_keras_serializable("tfp_cpe")
class Logits(keras.layers.Layer):
    """What went into the Keras softmax or sigmoid that made its inputs."""

    def __init__(self, **kwargs: Any) -> None:
        kwargs.pop("autocast", None)  # A cast would make a new tensor, which has lost its logits.
        super().__init__(autocast=False, **kwargs)
        self.supports_masking = True

    def call(self, inputs: Tensor) -> Tensor:
        return logits_of(inputs)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape


@keras.saving.register_keras_serializable("tfp_cpe")
class Unlink(keras.layers.Layer):
    """Takes the logarithm of the outputs that a positive head gives as means or scales.

    A likelihood then takes every output as it is, even one that can't be negative.

    Args:
        columns: For each place on the last axis, whether to take its logarithm. Empty for none.
    """

    _is_dense = True

    def __init__(self, columns: Sequence[bool] = (), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.columns = tuple(bool(column) for column in columns)
        self.supports_masking = True

    def call(self, inputs: Tensor) -> Tensor:
        return marked_as_unlinked(logged(inputs, self.columns))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> Json:
        return super().get_config() | {"columns": list(self.columns)}
