"""A Gaussian prior whose scales are learned from the data, by empirical Bayes."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import keras
import numpy as np
from numpy.typing import NDArray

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

    This is empirical Bayes. It uses the data for the prior as well, so the posterior is a little too sure. Except
    in `exact`, a weak hyperprior acts as two more weights at the starting scale would, so that no scale falls to 0.

    In a sweep, the MFVI fit that learns them starts at λ = 16, so that no unit is switched off before it has learned
    anything. Scales for each unit suit only the mode in which they were learned, so each `mfvi` fit starts from there,
    and the seeds then differ only in their batches and noise. The members of `mfvi-ensemble` start afresh.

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

    @property
    def held_scales(self) -> Scales | None:
        """The scales that `holding` gave it, or None if they are still to be learned.

        The key of a tensor is its position among the model's trainable weights, as text. Its value is a list of either
        one array with the tensor's scale, or two arrays with a factor for each input and one for each output.
        """
        return self._held

    def holding(self, scales: Scales) -> Self:
        """Return this prior with its learning done, at these `scales`. Other tensors keep those of `start`."""
        learned = copy.copy(self)
        learned._held = scales
        return learned

    def for_weight(self, weight: WeightInfo) -> Prior:
        start = self.start.for_weight(weight)
        if self._held is None:
            return AdaptingNormal(start.scale, is_factored=self.per == "unit" and weight.role == "kernel")
        factors = self._held.get(str(weight.index))
        if not factors:
            return start
        if len(factors) == 1:
            return Normal(float(factors[0][0]))
        return FactoredNormal(weight.shape, *factors)

    @property
    def standard_deviation(self) -> float:
        """Once it is learned, the root mean square of the first tensor's scales, which is a linear model's kernel."""
        if not self._held:
            return self.scale
        of_first_tensor = next(iter(self._held.values()))
        return root_mean_square(of_first_tensor)

    def get_config(self) -> Json:
        return {"per": self.per, "scale": self.scale}

    @property
    def in_words(self) -> str:
        return repr(self) if self._without_defaults() else "learned prior"

    def __repr__(self) -> str:
        return self._as_call(self._without_defaults())


def is_unlearned(prior: Prior) -> bool:
    """Whether a prior's scales are still to be learned."""
    return isinstance(prior, Learned) and prior.held_scales is None


def start_of(prior: Prior) -> Prior:
    """A learned prior before its learning, and any other as it is."""
    return prior.start if isinstance(prior, Learned) else prior


def root_mean_square(factors: Sequence[Array]) -> float:
    """The root mean square of one tensor's scales, given the factors whose outer product they are."""
    return math.sqrt(math.prod(np.mean(np.square(factor)) for factor in factors))


def towards_most_evidence(
    scales: Array, sizes: NDArray[np.int_], squares: Array, variances: Array, start: Array | None = None
) -> Array:
    """One step of MacKay's iteration for each tensor's scale, under a Gaussian posterior.

    At the evidence's maximum σ² = ‖mean‖²/γ, where γ = size − Σ variances/σ² counts the weights that the data has set.

    Args:
        scales, sizes: For each tensor, its present σ and its number of weights.
        squares, variances: For each tensor, the sums of its squared posterior means and of its posterior variances.
        start: Adds the weak hyperprior of `AdaptingNormal` around these scales.
    """
    num_set = sizes - variances / scales**2
    squares = squares + np.maximum(-num_set, 0) * scales**2  # An approximate posterior can be wider than the prior.
    if start is None:
        return np.sqrt(squares / np.maximum(num_set, 1e-12))
    return np.sqrt((squares + PSEUDO_WEIGHTS * start**2) / (np.maximum(num_set, 0) + PSEUDO_WEIGHTS))
