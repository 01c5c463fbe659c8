"""Whether a fit's posterior scales were still on their way when it ended."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from tfp_cpe.layers.weight import GaussianWeight
from tfp_cpe.metrics.estimate import Array

_LARGE_CHANGE = 0.1  # In the logarithm of the scales.
_FEWEST_EPOCHS_FOR_A_PACE = 4
_SHARE_OF_PACE = 2 / 3


@dataclass
class ScaleHistory:
    """Each tensor's mean log-scale, at the start of a fit and after each of its epochs."""

    sizes: list[int] = field(default_factory=list)
    log_scales: list[Array] = field(default_factory=list)

    def record(self, gaussians: Sequence[GaussianWeight]) -> None:
        """Add the present values of the tensors that are being trained."""
        trained = [gaussian for gaussian in gaussians if gaussian.log_scale.trainable]
        if len(trained) != len(self.sizes):  # The first batch has built further layers.
            self.log_scales = []
        self.sizes = [math.prod(gaussian.mean.shape) for gaussian in trained]
        self.log_scales.append(np.array([gaussian.log_scale.numpy().mean() for gaussian in trained], np.float64))

    def drift(self) -> float | None:
        """The relative change of the scales in the last quarter of the epochs, or None if they had come to rest.

        They have not if that change is large. Nor have they if they kept their direction and their pace throughout,
        as they do under a learning rate that is too low to get anywhere.
        """
        num_epochs = len(self.log_scales) - 1
        if num_epochs < 1 or not self.sizes:
            return None
        last_epochs = max(num_epochs // 4, 1)
        steps = np.diff(self.log_scales, axis=0)
        change = self._typical(steps[-last_epochs:].sum(axis=0))
        travel = self._typical(steps.sum(axis=0))
        path = self._typical(np.abs(steps).sum(axis=0))
        is_straight = num_epochs >= _FEWEST_EPOCHS_FOR_A_PACE and travel > 0.95 * path
        keeps_pace = change / last_epochs > _SHARE_OF_PACE * travel / num_epochs
        if change > _LARGE_CHANGE or (is_straight and keeps_pace):
            return math.expm1(change)
        return None

    def _typical(self, by_tensor: Array) -> float:
        return float(np.average(np.abs(by_tensor), weights=self.sizes))
