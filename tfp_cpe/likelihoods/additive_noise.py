"""What the likelihoods y = outputs + noise share: a noise scale, for all outputs or for each."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import tensorflow as tf

from tfp_cpe.aliases import Shape, Tensor
from tfp_cpe.checks import InputError, positive_number
from tfp_cpe.likelihoods.base import Likelihood
from tfp_cpe.likelihoods.units import Units, moments_by_column
from tfp_cpe.metrics.estimate import Array
from tfp_cpe.metrics.scoring.positions import weighted_variance

PER_OUTPUT = "per-output"


class AdditiveNoise(Likelihood):
    """Real targets that scatter around the outputs by `noise_scale`."""

    is_in_target_units = True
    has_link = False
    free_parameter = "noise_scale"

    def __init__(
        self,
        noise_scale: float | Sequence[float] | str | None = None,
        *,
        name: str | None = None,
        dtype: str | None = None,
    ) -> None:
        super().__init__(name=name, dtype=dtype)
        self.noise_scale = _checked_noise_scale(noise_scale)

    @property
    def is_incomplete(self) -> bool:
        return self.noise_scale in (None, PER_OUTPUT)

    @property
    def has_scale_per_output(self) -> bool:
        """Whether each output has a noise scale of its own, or will have once those are learned."""
        return isinstance(self.noise_scale, list | str)

    def reopened(self) -> Self:
        other = super().reopened()
        other.noise_scale = PER_OUTPUT if self.has_scale_per_output else None
        return other

    def first_guess(self, targets: Array, weights: Array | None) -> Any:
        if self.has_scale_per_output:
            _, sds = moments_by_column(targets)
            return np.array(sds) / 2
        return np.sqrt(weighted_variance(targets, weights)) / 2

    def output_units(self, targets: Array) -> Units | None:
        if self.has_scale_per_output:
            return moments_by_column(targets)
        return super().output_units(targets)

    def valid_targets(self, targets: Tensor, output_shape: Shape) -> tuple[Tensor, str]:
        return tf.math.is_finite(targets), "finite numbers"

    def _scale_for(self, outputs: Tensor) -> Tensor:
        """The noise scale as a tensor that broadcasts against the `outputs`."""
        scale = self._required_parameter()
        width = outputs.shape[-1] if outputs.shape.rank > 1 else 1
        if isinstance(scale, list) and width not in (len(scale), None):
            raise InputError(
                f"`noise_scale` has {len(scale)} values, but the last axis of the outputs has {width}. Give one value "
                "for each output, or a single number."
            )
        return self._parameter_in(outputs.dtype)


def _checked_noise_scale(noise_scale: Any) -> float | list[float] | str | None:
    if isinstance(noise_scale, str) and noise_scale != PER_OUTPUT:
        raise InputError(
            f"`noise_scale` must be a number above 0, a list of them, or {PER_OUTPUT!r}. Received: {noise_scale!r}."
        )
    if isinstance(noise_scale, str | None):
        return noise_scale
    if np.ndim(noise_scale) == 1 and len(noise_scale):
        return [positive_number("noise_scale", scale) for scale in noise_scale]
    return positive_number("noise_scale", noise_scale)
