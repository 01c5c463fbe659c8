"""The variational twin of `keras.layers.Dense`."""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from tfp_cpe.aliases import Json, Shape, Tensor
from tfp_cpe.checks import whole_number
from tfp_cpe.layers.affine import VariationalAffine
from tfp_cpe.priors import Prior


@keras.saving.register_keras_serializable("tfp_cpe")
class VariationalDense(VariationalAffine):
    """A dense layer with a mean-field Normal posterior over kernel and bias.

    Each weight is w = mean + scale·ε with ε ~ N(0, 1), drawn anew for every forward pass (Blundell et al., 2015).
    Train the model with the `TemperedELBO` callback, which adds KL(posterior ‖ prior)/(λN) to its loss.

    >>> layer = VariationalDense(3, activation="relu", estimator="flipout")
    >>> layer.build((None, 2))
    >>> layer.posterior_distribution("kernel").event_shape
    TensorShape([2, 3])

    Args:
        units, activation, use_bias: As for `keras.layers.Dense`.
        prior: One of `tfp_cpe.priors`, for the kernel and the bias. `FanIn()` by default.
        estimator: How a call samples. `reparameterization` draws one set of weights for the batch. `flipout` (Wen
            et al., 2018) and `local_reparameterization` (Kingma et al., 2015) give each example noise of its own,
            and so steadier gradients, for a second pass through the linear map.
        initial_scale: The posterior's standard deviation before training.
        centre_prior: Centre the prior on the initial means, and not on 0.
        scales: `free` gives each weight a posterior scale of its own. `tied` gives the kernel one and the bias one,
            which halves the memory, and keeps a deep network from returning most of its weights to the prior.
        kwargs: The Keras layer's other arguments, except for regularizers of the weights. Initializers and
            constraints apply to the means.
    """

    _is_dense = True

    def __init__(
        self,
        units: int,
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
        self.units = whole_number("units", units)
        self.input_spec = keras.InputSpec(min_ndim=2)
        self.supports_masking = True

    def build(self, input_shape: Shape) -> None:
        self._add_kernel_and_bias((input_shape[-1], self.units))
        self.input_spec = keras.InputSpec(min_ndim=2, axes={-1: input_shape[-1]})

    def _linear(self, inputs: Tensor, kernel: Tensor) -> Tensor:
        return ops.matmul(inputs, kernel)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], self.units)

    def get_config(self) -> Json:
        return {**super().get_config(), "units": self.units}
