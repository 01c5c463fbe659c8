"""The variational twins of Keras's convolutions."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import keras
from keras import ops

from tfp_cpe.aliases import Tensor
from tfp_cpe.checks import InputError
from tfp_cpe.layers.affine import VariationalAffine
from tfp_cpe.priors import Prior

_GEOMETRY = ("filters", "kernel_size", "strides", "padding", "data_format", "dilation_rate", "groups")


class VariationalConv(VariationalAffine):
    """A convolution of any rank with a mean-field Normal posterior over kernel and bias."""

    twin: ClassVar[type]

    def __init__(
        self,
        filters: int,
        kernel_size: int | Sequence[int],
        strides: int | Sequence[int] = 1,
        padding: str = "valid",
        data_format: str | None = None,
        dilation_rate: int | Sequence[int] = 1,
        groups: int = 1,
        activation: str | Callable[[Tensor], Tensor] | None = None,
        use_bias: bool = True,
        *,
        prior: Prior | None = None,
        estimator: str = "reparameterization",
        initial_scale: float = 0.01,
        centre_prior: bool = False,
        **kwargs: Any,
    ) -> None:
        kwargs |= {"prior": prior, "estimator": estimator, "initial_scale": initial_scale, "centre_prior": centre_prior}
        super().__init__(activation=activation, use_bias=use_bias, **kwargs)
        # The twin checks and normalizes these, so that both accept the same.
        twin = self.twin(filters, kernel_size, strides, padding, data_format, dilation_rate, groups, name="twin")
        for name in _GEOMETRY:
            setattr(self, name, getattr(twin, name))
        self.channel_axis = -1 if self.data_format == "channels_last" else 1
        self.input_spec = twin.input_spec

    def build(self, input_shape: tuple[int, ...]) -> None:
        channels = input_shape[self.channel_axis]
        if channels % self.groups:
            raise InputError(f"`groups` must divide the {channels} input channels. Received: {self.groups}.")
        self._add_kernel_and_bias((*self.kernel_size, channels // self.groups, self.filters))
        self.input_spec = keras.InputSpec(min_ndim=len(self.kernel_size) + 2, axes={self.channel_axis: channels})

    def _linear(self, inputs: Tensor, kernel: Tensor) -> Tensor:
        padding = self.padding
        if padding == "causal":
            steps = (self.dilation_rate[0] * (self.kernel_size[0] - 1), 0)
            widths = [(0, 0), steps, (0, 0)] if self.channel_axis < 0 else [(0, 0), (0, 0), steps]
            inputs = ops.pad(inputs, widths)
            padding = "valid"
        return ops.conv(inputs, kernel, list(self.strides), padding, self.data_format, self.dilation_rate)

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return self.twin(**self._geometry(), name="twin").compute_output_shape(input_shape)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), **self._geometry()}

    def _geometry(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _GEOMETRY}


@keras.saving.register_keras_serializable("tfp_cpe")
class VariationalConv1D(VariationalConv):
    """`keras.layers.Conv1D` with a mean-field Normal posterior over kernel and bias.

    Local reparameterization gives each position noise of its own, although positions share weights, so here it only
    approximates the ELBO. The other two estimators are unbiased.

    Args:
        filters, kernel_size, strides, padding, data_format, dilation_rate, groups, activation, use_bias: As in
            Keras.
        prior, estimator, initial_scale, centre_prior, kwargs: As for `VariationalDense`.
    """

    twin = keras.layers.Conv1D


@keras.saving.register_keras_serializable("tfp_cpe")
class VariationalConv2D(VariationalConv):
    """`keras.layers.Conv2D` with a mean-field Normal posterior over kernel and bias.

    Local reparameterization gives each position noise of its own, although positions share weights, so here it only
    approximates the ELBO. The other two estimators are unbiased.

    Args:
        filters, kernel_size, strides, padding, data_format, dilation_rate, groups, activation, use_bias: As in
            Keras.
        prior, estimator, initial_scale, centre_prior, kwargs: As for `VariationalDense`.
    """

    twin = keras.layers.Conv2D


@keras.saving.register_keras_serializable("tfp_cpe")
class VariationalConv3D(VariationalConv):
    """`keras.layers.Conv3D` with a mean-field Normal posterior over kernel and bias.

    Local reparameterization gives each position noise of its own, although positions share weights, so here it only
    approximates the ELBO. The other two estimators are unbiased.

    Args:
        filters, kernel_size, strides, padding, data_format, dilation_rate, groups, activation, use_bias: As in
            Keras.
        prior, estimator, initial_scale, centre_prior, kwargs: As for `VariationalDense`.
    """

    twin = keras.layers.Conv3D
