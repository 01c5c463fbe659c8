"""The Bayesian model average, and the split of its uncertainty.

Member k of an equal mixture predicts the mean μₖ, with the uncertainty aₖ. Then

    mean = E[μₖ],    aleatoric = E[aₖ],    epistemic = likelihood.epistemic(mean, Var[μₖ], aleatoric).

The members are a posterior's draws, or else the completions of a row that has a gap.
"""

from typing import NamedTuple, Self

import numpy as np
import tensorflow as tf

from tfp_cpe.aliases import Tensor
from tfp_cpe.likelihoods.base import Likelihood
from tfp_cpe.metrics.estimate import Array
from tfp_cpe.metrics.prediction import Prediction


class Moments(NamedTuple):
    """E[μₖ], Var[μₖ] and E[aₖ] for each example, as arrays or as tensors."""

    mean: Tensor
    variance: Tensor
    aleatoric: Tensor

    @classmethod
    def of(cls, means: Tensor, aleatoric: Tensor) -> Self:
        """Take them over all members at once, which lie along the first axis."""
        mean, variance = tf.nn.moments(means, [0])
        return cls(mean, variance, tf.reduce_mean(aleatoric, axis=0))

    def prediction(self, likelihood: Likelihood, mask: Tensor | None) -> Prediction:
        """Return the model average, given the `mask` of the model's outputs. Its fields may be tensors."""
        epistemic = likelihood.epistemic(self.mean, self.variance, self.aleatoric, mask)
        return Prediction(self.mean, self.aleatoric, epistemic, mask)


class RunningMoments:
    """Takes `Moments` over members that don't fit in memory together, by Welford's update.

    Attributes:
        moments: They are right once all `num_members` have been added.
    """

    def __init__(self, num_members: int) -> None:
        self._num_members = num_members
        self._count = 0
        self.moments = Moments(np.zeros(()), np.zeros(()), np.zeros(()))

    @np.errstate(invalid="ignore")
    def add(self, member_mean: Array, member_aleatoric: Array) -> None:
        self._count += 1
        mean, variance, aleatoric = self.moments
        surprise = member_mean - mean
        mean = mean + surprise / self._count
        variance = variance + (surprise * (member_mean - mean) - variance) / self._count
        # A plain sum, since a running mean would turn an infinite variance into NaN.
        aleatoric = aleatoric + member_aleatoric / self._num_members
        self.moments = Moments(mean, variance, aleatoric)
