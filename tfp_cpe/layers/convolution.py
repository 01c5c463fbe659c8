"""The variational twins of Keras's convolutions."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import keras
from keras import ops

from tfp_cpe._backend.small_maps import Margins, margins_for, padded
from tfp_cpe.aliases import Json, Shape, Tensor
from tfp_cpe.checks import InputError
from tfp_cpe.layers.affine import VariationalAffine
from tfp_cpe.priors import Prior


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
        scales: str = "free",
        **kwargs: Any,
    ) -> None:
        super().__init__(
            activation=activation,
            use_bias=use_bias,
            prior=prior,
            estimator=estimator,
            initial_scale=initial_scale,
            centre_prior=centre_prior,
            scales=scales,
            **kwargs,
        )
        # The twin checks and normalizes these, so that both accept the same.
        twin = self.twin(filters, kernel_size, strides, padding, data_format, dilation_rate, groups, name="twin")
        self.filters = twin.filters
        self.kernel_size = twin.kernel_size
        self.strides = twin.strides
        self.padding = twin.padding
        self.data_format = twin.data_format
        self.dilation_rate = twin.dilation_rate
        self.groups = twin.groups
        self.channel_axis = -1 if self.data_format == "channels_last" else 1
        self.input_spec = twin.input_spec

    def build(self, input_shape: Shape) -> None:
        channels = input_shape[self.channel_axis]
        if channels % self.groups:
            raise InputError(f"`groups` must divide the {channels} input channels. Received: {self.groups}.")
        self._add_kernel_and_bias((*self.kernel_size, channels // self.groups, self.filters))
        self.input_spec = keras.InputSpec(min_ndim=len(self.kernel_size) + 2, axes={self.channel_axis: channels})

    def _linear(self, inputs: Tensor, kernel: Tensor) -> Tensor:
        padding = self.padding
        margins = self._own_margins(inputs)
        if margins is not None:
            inputs = padded(inputs, margins, self.data_format)
            padding = "valid"
        return ops.conv(inputs, kernel, list(self.strides), padding, self.data_format, self.dilation_rate)

    def _own_margins(self, inputs: Tensor) -> Margins | None:
        """The zeros to add before convolving, where the convolution can't add them itself, or does so slowly."""
        if self.padding == "causal":  # They come before a sequence, so that no output sees a later input.
            return [(self.dilation_rate[0] * (self.kernel_size[0] - 1), 0)]
        return margins_for(self, tuple(inputs.shape))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        twin = self.twin(**self._twin_config(), name="twin")
        return twin.compute_output_shape(input_shape)

    def get_config(self) -> Json:
        return super().get_config() | self._twin_config()

    def _twin_config(self) -> Json:
        """The part of the config that sets the convolution's geometry."""
        return {
            "filters": self.filters,
            "kernel_size": self.kernel_size,
            "strides": self.strides,
            "padding": self.padding,
            "data_format": self.data_format,
            "dilation_rate": self.dilation_rate,
            "groups": self.groups,
        }


@keras.saving.register_keras_serializable("tfp_cpe")
class VariationalConv1D(VariationalConv):
    """`keras.layers.Conv1D` with a mean-field Normal posterior over kernel and bias.

    Local reparameterization gives each position noise of its own, although positions share weights, so here it only
    approximates the ELBO. The other two estimators are unbiased.

    Args:
        filters, kernel_size, strides, padding, data_format, dilation_rate, groups, activation, use_bias: As in
            Keras.
        prior, estimator, initial_scale, centre_prior, scales, kwargs: As for `VariationalDense`.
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
        prior, estimator, initial_scale, centre_prior, scales, kwargs: As for `VariationalDense`.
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
        prior, estimator, initial_scale, centre_prior, scales, kwargs: As for `VariationalDense`.
    """

    twin = keras.layers.Conv3D
