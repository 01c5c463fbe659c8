"""Whether a chain's draws can be trusted."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from tfp_cpe.metrics.chains import MIN_CHAIN_LENGTH, effective_sample_size, split_rhat
from tfp_cpe.metrics.estimate import Array, Estimate, Statistic
from tfp_cpe.metrics.ranks import bulk_ess, rank_rhat
from tfp_cpe.notices import Notice, notice

# Lenient, since a sweep has a few dozen draws, and its errors already allow for their correlation.
_MIN_ESS = 8
_MAX_RHAT = 1.25
# A growing chain is judged again and again. At these limits, a random walk passes each time less than half as often.
_AMPLE_ESS = 10
_AMPLE_RHAT = 1.15
_HOT = 1.5
_HOT_TENSOR = 2.0
_COLD = 0.5
_MAX_RHAT_WEIGHTS = 1.4  # A free random walk, which has felt neither prior nor data, gives about 1.6.
_ESS_OF_A_WALK = 7
_MAX_EXAMPLES = 1000


@dataclass(frozen=True)
class Temperatures:
    """One tensor's temperatures over the target's (Wenzel et al., 2020). Both are 1 in an accurate chain.

    Attributes:
        size: The tensor's number of weights.
        kinetic: From the size of the steps. Above 1, the step is too large.
        configurational: From the weights' products with their gradients. Below 1, they have not yet spread.
    """

    size: int
    kinetic: Estimate
    configurational: Estimate

    @classmethod
    def from_sums(cls, size: int, kinetic: Array, configurational: Array, expected: Array) -> "Temperatures":
        """Estimate them from sums over stretches of a chain, and what they would be at the target's temperature."""

        def ratio(sums: Array) -> Estimate:
            value = sums.sum() / expected.sum()
            return Statistic(value + (sums - value * expected) / expected.mean()).estimate()

        return cls(size, ratio(kinetic), ratio(configurational))


@dataclass(frozen=True)
class Mixing:
    """The diagnostics of a sampled posterior.

    Attributes:
        ess, rhat: The effective sample size and the split R-hat of ℓ, the training log-likelihood, over all chains.
            Each is the worse of the plain statistic and the rank-normalised one.
        ess_predictions, rhat_predictions: Their medians over the held-out examples' likelihoods.
        rhat_weights: Its median over the weights, within the worst chain. It sees slow drifts that a batch's noise
            hides in the likelihoods. Chains are not compared, since a network has many equivalent modes.
        has_slow_weights: Whether some weights barely move while most mix well, which no median shows.
        temperatures: For each tensor of an SGLD chain, by name.
        each_chain: If there are several, the diagnostics of each by itself.
    """

    ess: float
    rhat: float
    ess_predictions: float
    rhat_predictions: float
    rhat_weights: float
    has_slow_weights: bool
    temperatures: Mapping[str, Temperatures] = field(default_factory=dict, repr=False)
    each_chain: Sequence["Mixing"] = field(default=(), repr=False)

    @classmethod
    def measure(
        cls,
        train: Array,
        test: Array,
        weights: Sequence[Array],
        temperatures: Mapping[str, Temperatures],
        by_chain: Sequence[Mapping[str, Temperatures]] = (),
    ) -> "Mixing":
        """Measure it from the draws' log-likelihoods on `train` and `test` data, and from some of the `weights`.

        The weights are [draws, weights] for each chain, and longer chains lose their first draws, to match the
        shortest. The `temperatures` are passed on, and so are any `by_chain`.
        """
        chain_lengths = [len(chain) for chain in weights]
        length = min(chain_lengths)
        chains = len(chain_lengths)
        if length < MIN_CHAIN_LENGTH:
            return cls(math.nan, math.nan, math.nan, math.nan, math.nan, False, temperatures)
        rows = (np.cumsum(chain_lengths)[:, None] + np.arange(-length, 0)).ravel()
        fit = train[rows].sum(axis=1)
        log_p = test[rows, :: math.ceil(test.shape[1] / _MAX_EXAMPLES)]
        likelihoods = np.exp(log_p - log_p.max(axis=0))
        each = zip(np.split(rows, chains), weights, by_chain or [{}] * chains, strict=True) if chains > 1 else ()
        return cls(
            ess=float(_ess(fit, chains)),
            rhat=float(_rhat(fit, chains)),
            ess_predictions=float(np.median(_ess(likelihoods, chains))),
            rhat_predictions=_median(_rhat(likelihoods, chains)),
            rhat_weights=max(_median(split_rhat(chain)) for chain in weights),
            has_slow_weights=any(map(_has_slow_weights, weights)),
            temperatures=temperatures,
            each_chain=[cls.measure(train[own], test[own], [chain[-length:]], heat) for own, chain, heat in each],
        )

    @property
    def in_different_modes(self) -> bool:
        """Whether the chains disagree although each has mixed by itself. In a network that is normal."""
        return not self._passes(_MIN_ESS, _MAX_RHAT) and self._has_mixed(_MIN_ESS, _MAX_RHAT)

    @property
    def is_ample(self) -> bool:
        """Whether the checks pass with a margin, so that they would pass on other held-out data too."""
        return not self.findings and self._has_mixed(_AMPLE_ESS, _AMPLE_RHAT)

    @property
    def kinetic_temperature(self) -> float:
        """The mean over all weights."""
        return self._overall("kinetic").value

    @property
    def configurational_temperature(self) -> float:
        """The mean over all weights."""
        return self._overall("configurational").value

    @property
    def warnings(self) -> list[str]:
        """Sentences on what is wrong, and what to change. The likeliest cause comes first."""
        return list(map(str, self.findings))

    @property
    def findings(self) -> list[Notice]:
        """The same as codes."""
        spread = self._overall("configurational")
        is_hot = any(own._is_hot() for own in (self, *self.each_chain))
        findings = {
            "too-hot": is_hot,
            "not-spread": spread.interval()[1] < _COLD,
            "drifting": self.rhat_weights > _MAX_RHAT_WEIGHTS,
            "slow-weights": self.has_slow_weights,
            "still-shrinking": spread.interval()[0] > 1 / _COLD and not is_hot,
            "not-mixed": not self._has_mixed(_MIN_ESS, _MAX_RHAT),
        }
        return [notice(code, least=_MIN_ESS) for code, holds in findings.items() if holds]

    @property
    def figures(self) -> dict[str, float]:
        """The diagnostics that are single numbers, by their names in the results table."""
        names = "ess rhat ess_predictions rhat_predictions rhat_weights kinetic_temperature configurational_temperature"
        of_chains = {"chains": len(self.each_chain), "in_different_modes": self.in_different_modes}
        return {name: getattr(self, name) for name in names.split()} | (of_chains if self.each_chain else {})

    def _is_hot(self) -> bool:
        # Most of a network's weights only feel the prior, and keep the mean near 1 while a small tensor overheats.
        in_a_tensor = any(own.kinetic.interval()[0] > _HOT_TENSOR for own in self.temperatures.values())
        return in_a_tensor or self._overall("kinetic").interval()[0] > _HOT

    def _has_mixed(self, ess: float, rhat: float) -> bool:
        """Whether the chains pass together, or else each by itself, at these limits."""
        return self._passes(ess, rhat) or all(own._passes(ess, rhat) for own in self.each_chain or [self])

    def _passes(self, ess: float, rhat: float) -> bool:
        of_fit = self.ess >= ess and self.rhat <= rhat
        return of_fit and self.ess_predictions >= ess and self.rhat_predictions <= rhat

    def _overall(self, kind: str) -> Estimate:
        parts = [(tensor.size, getattr(tensor, kind)) for tensor in self.temperatures.values()]
        total = sum(size for size, _ in parts) or math.nan
        # Errors are added as if fully correlated, which they can be.
        value, stderr = (sum(size * getattr(e, key) for size, e in parts) / total for key in ("value", "stderr"))
        return Estimate(value, stderr)


def _ess(values: Array, chains: int) -> Array:
    return np.minimum(effective_sample_size(values, chains), bulk_ess(values, chains))


def _rhat(values: Array, chains: int) -> Array:
    return np.maximum(split_rhat(values, chains), rank_rhat(values, chains))


def _median(rhats: Array) -> float:
    return float(np.median(np.nan_to_num(rhats, nan=1)))


def _has_slow_weights(chain: Array) -> bool:
    """Whether a twentieth of the weights are worth no more draws than a random walk, and far fewer than the rest."""
    # Over a few dozen draws the usual ESS is noisy, and flatters a walk. That from successive draws alone is steadier.
    ratio = np.square(np.diff(chain, axis=0)).mean(axis=0) / chain.var(axis=0).clip(min=1e-30)
    by_neighbours = len(chain) * np.where(ratio > 0, ratio / (4 - ratio.clip(max=2)), 1).clip(max=1)
    return any(
        np.quantile(sizes, 0.05, method="lower") < share * min(_ESS_OF_A_WALK, np.median(sizes) / 4)
        for sizes, share in ((effective_sample_size(chain), 1), (by_neighbours, 0.5))
    )
