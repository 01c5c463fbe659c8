"""The likelihood for real targets with jumps, skew or heavy tails."""

import math

import keras
import numpy as np
import tensorflow as tf

from tfp_cpe._backend.probability import distributions
from tfp_cpe.aliases import Distribution, Shape, Tensor
from tfp_cpe.checks import boolean, positive_number, whole_number
from tfp_cpe.likelihoods.base import Likelihood
from tfp_cpe.likelihoods.targets import positive_targets
from tfp_cpe.likelihoods.units import Units, moments_by_column
from tfp_cpe.metrics.estimate import Array

_PARTS = 3  # A mean, a log-scale and a logit.


@keras.saving.register_keras_serializable("tfp_cpe")
class NormalMixture(Likelihood):
    """Real targets from a mixture of Normals, whose means, scales and shares the network gives (Bishop, 1994).

    For k targets and c components it needs 3ck outputs: first the means, then the log-scales, and then the logits of
    the shares. Each of the three lists the first component's k targets, then the second's, and so on.

    >>> round(float(NormalMixture(components=2)([1.0], [[0.0, 2.0, 0.0, 0.0, 0.0, 0.0]])), 4)
    1.4189

    Args:
        components: How many Normals to mix.
        log_scale: Let the mixture describe ln y, for positive targets. The loss and the predictions are still of y.
        largest_scale: On a log scale, the limit on a component's standard deviation s. The mean grows as exp(s²/2), so
            without a limit, a rare component that the data hardly constrains could make it astronomical.
        name, dtype: As for any Keras loss.
    """

    def __init__(
        self,
        components: int = 2,
        log_scale: bool = False,
        largest_scale: float = 1.5,
        *,
        name: str | None = None,
        dtype: str | None = None,
    ) -> None:
        super().__init__(name=name, dtype=dtype)
        self.components = whole_number("components", components)
        self.log_scale = boolean("log_scale", log_scale)
        self.largest_scale = positive_number("largest_scale", largest_scale)
        self.outputs_per_target = _PARTS * self.components
        self.is_on_log_scale = self.log_scale
        self.is_in_target_units = not self.log_scale

    def distribution(self, outputs: Tensor) -> Distribution:
        tfd = distributions()
        means, log_scales, logits = map(self._by_component, tf.split(outputs, _PARTS, axis=-1))
        if self.log_scale:
            components = tfd.LogNormal(means, tf.exp(tf.minimum(log_scales, math.log(self.largest_scale))))
        else:
            components = tfd.Normal(means, tf.exp(log_scales))
        return tfd.MixtureSameFamily(tfd.Categorical(logits), components)

    def log_outputs(self, width: int) -> list[bool]:
        are_logarithms = (self.log_scale, True, False)
        return [are_logarithms[_PARTS * column // width] for column in range(width)]

    def valid_targets(self, targets: Tensor, output_shape: Shape) -> tuple[Tensor, str]:
        if self.log_scale:
            return positive_targets(targets)
        return tf.math.is_finite(targets), "finite numbers"

    def output_units(self, targets: Array) -> Units:
        means, sds = moments_by_column(np.log(targets) if self.log_scale else targets)
        log_sds = tuple(math.log(sd) for sd in sds)
        per_part = self.components * len(means)
        offsets = means * self.components + log_sds * self.components + (0.0,) * per_part
        scales = sds * self.components + (1.0,) * (2 * per_part)
        return offsets, scales

    def _by_component(self, part: Tensor) -> Tensor:
        """Give a third of the outputs a last axis for the components."""
        if part.shape[-1] == self.components:  # One target needs no copy.
            return part[..., None, :]
        return tf.stack(tf.split(part, self.components, axis=-1), axis=-1)
