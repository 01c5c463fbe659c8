"""A Gaussian prior whose scales are learned from the data, by empirical Bayes."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import keras
import numpy as np

from tfp_cpe.aliases import Json
from tfp_cpe.checks import known_name, positive_number
from tfp_cpe.metrics.estimate import Array
from tfp_cpe.priors.base import Prior, WeightInfo
from tfp_cpe.priors.factored import PSEUDO_WEIGHTS, AdaptingNormal, FactoredNormal
from tfp_cpe.priors.fan_in import FanIn
from tfp_cpe.priors.normal import Normal

# By a tensor's `WeightInfo.index` as text: one scale, or a factor for each input and one for each output.
Scales = Mapping[str, Sequence[Array]]


@keras.saving.register_keras_serializable("tfp_cpe")
@dataclass
class Learned(Prior):
    """A Normal prior whose scales start at those of `FanIn`, and are then learned from the training data.

    MFVI learns them through the ELBO, in stock `model.fit` too. `exact` and the Laplace approximation maximise the
    evidence, with one scale for each tensor. A sweep learns them once, at λ = 1, and holds them in all its fits. There,
    the other methods get a scale for each tensor from MFVI.

    This is empirical Bayes. It uses the data for the prior as well, so the posterior is a little too sure.

    >>> Learned(per="tensor")
    Learned(per='tensor')

    Args:
        per: With `unit`, MFVI gives each weight of a kernel the product of a factor for its input and one for its
            output, so that it can switch off what it doesn't need. With `tensor`, each tensor has one scale.
        scale: Multiplies the scales that it starts from.
    """

    per: str = "unit"
    scale: float = 1.0
    _held: Scales | None = field(default=None, init=False, compare=False)

    def __post_init__(self) -> None:
        self.per = known_name("`per`", self.per, ("unit", "tensor"))
        self.scale = positive_number("scale", self.scale)

    @property
    def start(self) -> FanIn:
        """The prior before any learning."""
        return FanIn(scale=self.scale).centred_like(self)

    def holding(self, scales: Scales) -> Self:
        """Return this prior with its learning done, at these `scales`. Other tensors keep those of `start`."""
        other = copy.copy(self)
        other._held = scales
        return other

    def for_weight(self, weight: WeightInfo) -> Prior:
        start = self.start.for_weight(weight)
        if self._held is None:
            return AdaptingNormal(start.scale, is_factored=self.per == "unit" and weight.role == "kernel")
        factors = self._held.get(str(weight.index))
        if not factors:
            return start
        return FactoredNormal(weight.shape, *factors) if factors[1:] else Normal(float(factors[0][0]))

    @property
    def standard_deviation(self) -> float:
        """Once it is learned, the root mean square of the first tensor's scales, which is a linear model's kernel."""
        return root_mean_square(next(iter(self._held.values()))) if self._held else self.scale

    def get_config(self) -> Json:
        return {"per": self.per, "scale": self.scale}

    @property
    def in_words(self) -> str:
        return repr(self) if self._without_defaults() else "learned prior"

    def __repr__(self) -> str:
        return self._written(self._without_defaults())


def is_unlearned(prior: Prior) -> bool:
    """Whether a prior's scales are still to be learned."""
    return isinstance(prior, Learned) and prior._held is None


def start_of(prior: Prior) -> Prior:
    """A learned prior before its learning, and any other as it is."""
    return prior.start if isinstance(prior, Learned) else prior


def root_mean_square(factors: Sequence[Array]) -> float:
    """Of the scales of one tensor."""
    return math.sqrt(math.prod(np.mean(np.square(own)) for own in factors))


def towards_most_evidence(scales: Array, sizes: Any, squares: Any, variances: Any, start: Array | None = None) -> Array:
    """One step of MacKay's iteration for each tensor's scale, under a Gaussian posterior.

    At the evidence's maximum σ² = ‖mean‖²/γ, where γ = size − Σ variances/σ² counts the weights that the data has set.

    Args:
        squares, variances: For each tensor, the sums of its squared posterior means and of its posterior variances.
        start: Adds the weak hyperprior of `AdaptingNormal` around these scales.
    """
    counted = sizes - variances / scales**2
    squares = squares + np.maximum(-counted, 0) * scales**2  # An approximate posterior can be wider than the prior.
    if start is None:
        return np.sqrt(squares / np.maximum(counted, 1e-12))
    return np.sqrt((squares + PSEUDO_WEIGHTS * start**2) / (np.maximum(counted, 0) + PSEUDO_WEIGHTS))
