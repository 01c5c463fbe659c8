"""The variational twin of `keras.layers.Dense`."""

from typing import Any

import keras
from keras import ops

from tfp_cpe.checks import whole_number
from tfp_cpe.layers.affine import VariationalAffine


@keras.saving.register_keras_serializable("tfp_cpe")
class VariationalDense(VariationalAffine):
    """A dense layer with a mean-field Normal posterior over kernel and bias.

    It takes the arguments of `keras.layers.Dense`, and `prior`, `initial_scale`, `centre_prior` and `estimator`,
    which `docs/layers.md` describes.

    >>> layer = VariationalDense(3, activation="relu", estimator="flipout")
    >>> layer.build((None, 2))
    >>> layer.posterior_distribution("kernel").event_shape
    TensorShape([2, 3])
    """

    def __init__(self, units: int, activation: Any = None, use_bias: bool = True, **kwargs: Any) -> None:
        super().__init__(activation=activation, use_bias=use_bias, **kwargs)
        self.units = whole_number("units", units)
        self.input_spec = keras.InputSpec(min_ndim=2)
        self.supports_masking = True

    def build(self, input_shape: tuple[int, ...]) -> None:
        self._add_kernel_and_bias((input_shape[-1], self.units))
        self.input_spec = keras.InputSpec(min_ndim=2, axes={-1: input_shape[-1]})

    def _linear(self, inputs: Any, kernel: Any) -> Any:
        return ops.matmul(inputs, kernel)

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return (*input_shape[:-1], self.units)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "units": self.units}
