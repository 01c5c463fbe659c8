"""What Dense and convolutional layers share: a kernel, a bias, and three ways to sample the outputs."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf
from keras import ops

from tfp_cpe._backend import noise
from tfp_cpe.aliases import Distribution, Json, Shape, Tensor
from tfp_cpe.checks import InputError, known_name
from tfp_cpe.layers.base import VariationalLayer
from tfp_cpe.layers.weight import GaussianWeight
from tfp_cpe.networks.roles import Role
from tfp_cpe.priors import WeightInfo
from tfp_cpe.random_streams import LayerStream

ESTIMATORS = ("reparameterization", "flipout", "local_reparameterization")

# Arguments of the Keras twins that must stay None here, and why.
_UNSUPPORTED = {
    "kernel_regularizer": "it would act as a second prior. Use `prior` instead",
    "bias_regularizer": "it would act as a second prior. Use `prior` instead",
    "lora_rank": "it has no low-rank form",
    "lora_alpha": "it has no low-rank form",
    "quantization_config": "it can't be quantized",
}


class VariationalAffine(VariationalLayer):
    """activation(linear(inputs, kernel) + bias), with a Normal posterior. `VariationalDense` has the arguments."""

    channel_axis = -1

    def __init__(
        self,
        *,
        activation: str | Callable[[Tensor], Tensor] | None = None,
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        kernel_constraint: Any = None,
        bias_constraint: Any = None,
        estimator: str = "reparameterization",
        **kwargs: Any,
    ) -> None:
        for name, reason in _UNSUPPORTED.items():
            if kwargs.pop(name, None) is not None:
                raise InputError(f"{type(self).__name__} takes no `{name}`: {reason}.")
        super().__init__(**kwargs)
        self.activation = keras.activations.get(activation)
        self.use_bias = use_bias
        self.kernel_initializer = keras.initializers.get(kernel_initializer)
        self.bias_initializer = keras.initializers.get(bias_initializer)
        self.kernel_constraint = keras.constraints.get(kernel_constraint)
        self.bias_constraint = keras.constraints.get(bias_constraint)
        self.estimator = known_name("estimator", estimator, ESTIMATORS)

    def _linear(self, inputs: Tensor, kernel: Tensor) -> Tensor:
        """The layer's linear map."""
        raise NotImplementedError

    def _add_kernel_and_bias(self, kernel_shape: Shape) -> None:
        self._add_state()
        self.kernel = self._add_gaussian(
            "kernel", kernel_shape, self.kernel_initializer, self.kernel_constraint, LayerStream.KERNEL_KL
        )
        self.bias: GaussianWeight | None = None
        if self.use_bias:
            self.bias = self._add_gaussian(
                "bias", kernel_shape[-1:], self.bias_initializer, self.bias_constraint, LayerStream.BIAS_KL
            )

    def posterior_distribution(self, weight: str = "kernel") -> Distribution:
        """The present posterior of a `weight`, which is `kernel` or `bias`, as a TFP distribution."""
        return self._gaussian(weight).posterior_distribution()

    def prior_distribution(self, weight: str = "kernel") -> Distribution:
        """The prior of a `weight`, which is `kernel` or `bias`, as a TFP distribution."""
        return self._gaussian(weight).prior_distribution()

    def call(self, inputs: Tensor) -> Tensor:
        inputs = ops.cast(inputs, self.compute_dtype)
        state = self._next_noise()
        if state is None:
            outputs = self._mean_outputs(inputs)
        elif self.estimator == "flipout":
            outputs = self._flipout(inputs, state.key, state.calls)
        elif self.estimator == "local_reparameterization":
            outputs = self._local_reparameterization(inputs, state.key, state.calls)
        else:
            outputs = self._reparameterization(inputs, state.key, state.calls)
        return self.activation(outputs)

    def _reparameterization(self, inputs: Tensor, key: Tensor, count: Tensor) -> Tensor:
        """The outputs under one draw of the weights for the whole batch."""
        kernel = self.kernel.mean + self.kernel.perturbation(key + LayerStream.KERNEL, count)
        bias = None
        if self.bias is not None:
            bias = self.bias.mean + self.bias.perturbation(key + LayerStream.BIAS, count)
        return self._affine(inputs, kernel, bias)

    def _flipout(self, inputs: Tensor, key: Tensor, count: Tensor) -> Tensor:
        """The outputs under one perturbation of the weights, whose signs each example flips at random."""
        kernel = self.kernel.perturbation(key + LayerStream.KERNEL, count)
        bias = None
        if self.bias is not None:
            bias = self.bias.perturbation(key + LayerStream.BIAS, count)
        flipped_inputs = self._flip(inputs, key + LayerStream.INPUTS, count)
        change = self._affine(flipped_inputs, kernel, bias)
        flipped_change = self._flip(change, key + LayerStream.OUTPUTS, count)
        return self._mean_outputs(inputs, flipped_change)

    def _local_reparameterization(self, inputs: Tensor, key: Tensor, count: Tensor) -> Tensor:
        """A draw of each output from the Gaussian that the weights give it."""
        # Squares overflow and underflow in half precision.
        squares = ops.square(ops.cast(inputs, self.variable_dtype))
        kernel_variance = ops.square(self.kernel.scale)
        bias_variance = None if self.bias is None else ops.square(self.bias.scale)
        variance = self._affine(squares, kernel_variance, bias_variance)
        scale = ops.sqrt(variance + 1e-16)  # The root's slope is infinite at 0.
        change = scale * noise.quick_normal(tf.shape(scale), key + LayerStream.OUTPUTS, count, scale.dtype)
        return self._mean_outputs(inputs, ops.cast(change, inputs.dtype))

    def _mean_outputs(self, inputs: Tensor, change: Tensor | None = None) -> Tensor:
        """The outputs at the posterior means, plus any `change`."""
        bias = None if self.bias is None else self.bias.mean
        return self._affine(inputs, self.kernel.mean, bias, change)

    def _affine(self, inputs: Tensor, kernel: Tensor, bias: Tensor | None, change: Tensor | None = None) -> Tensor:
        outputs = self._linear(inputs, ops.cast(kernel, inputs.dtype))
        if change is not None:  # A sum after the bias trips oneDNN's fusion, and the whole graph goes unoptimized.
            outputs += change
        if bias is None:
            return outputs
        data_format = "N...C" if self.channel_axis < 0 else "NC..."
        # Fuses with the linear map, and has a faster gradient than a broadcast sum.
        return tf.nn.bias_add(outputs, ops.cast(bias, inputs.dtype), data_format)

    def _flip(self, values: Tensor, key: Tensor, count: Tensor) -> Tensor:
        """Multiply by a random sign for each example and channel. Positions share weights, so they share signs."""
        shape = [1] * len(values.shape)
        shape[0] = tf.shape(values)[0]
        shape[self.channel_axis] = values.shape[self.channel_axis]
        return values * noise.signs(shape, key, count, values.dtype)

    def _add_gaussian(
        self,
        role: Role,
        shape: Shape,
        initializer: keras.Initializer,
        constraint: keras.constraints.Constraint | None,
        stream: int,
    ) -> GaussianWeight:
        mean = self.add_weight(
            name=f"{role}_mean", shape=shape, initializer=initializer, constraint=constraint, autocast=False
        )
        return self._make_gaussian(role, mean, stream, WeightInfo(tuple(mean.shape), role))

    def _gaussian(self, weight: str) -> GaussianWeight:
        if not self.built:
            raise InputError(f"Layer {self.name!r} has no weights yet. Build it, or call it on a batch, first.")
        if self.bias is None:
            known_name("weight", weight, ("kernel",))
            return self.kernel
        known_name("weight", weight, ("kernel", "bias"))
        return self.kernel if weight == "kernel" else self.bias

    def get_config(self) -> Json:
        return {
            **super().get_config(),
            "activation": keras.activations.serialize(self.activation),
            "use_bias": self.use_bias,
            "kernel_initializer": keras.initializers.serialize(self.kernel_initializer),
            "bias_initializer": keras.initializers.serialize(self.bias_initializer),
            "kernel_constraint": keras.constraints.serialize(self.kernel_constraint),
            "bias_constraint": keras.constraints.serialize(self.bias_constraint),
            "estimator": self.estimator,
        }
