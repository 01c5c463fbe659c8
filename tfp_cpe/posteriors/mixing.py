"""Whether a chain's draws can be trusted."""

import math
from collections.abc import Callable, Mapping, Sequence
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

    They catch gross faults, and a quiet chain can still be a little off. At a given rate, cycles run cool in the slow
    directions. On a CNN, the training loss of a cold chain can wander too slowly for its standard error to show that.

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
        num_chains = len(chain_lengths)
        if length < MIN_CHAIN_LENGTH:
            return cls(math.nan, math.nan, math.nan, math.nan, math.nan, False, temperatures)
        rows_by_chain = np.cumsum(chain_lengths)[:, None] + np.arange(-length, 0)
        each_chain = []
        if num_chains > 1:
            for index, rows in enumerate(rows_by_chain):
                chain_temperatures = by_chain[index] if by_chain else {}
                each_chain.append(cls.measure(train[rows], test[rows], [weights[index][-length:]], chain_temperatures))

        rows = rows_by_chain.ravel()
        train_log_p = train[rows].sum(axis=1)
        stride = math.ceil(test.shape[1] / _MAX_EXAMPLES)
        test_log_p = test[rows, ::stride]
        likelihoods = np.exp(test_log_p - test_log_p.max(axis=0))
        return cls(
            ess=float(_ess(train_log_p, num_chains)),
            rhat=float(_rhat(train_log_p, num_chains)),
            ess_predictions=float(np.median(_ess(likelihoods, num_chains))),
            rhat_predictions=_median(_rhat(likelihoods, num_chains)),
            rhat_weights=max(_median(split_rhat(chain)) for chain in weights),
            has_slow_weights=any(_has_slow_weights(chain) for chain in weights),
            temperatures=temperatures,
            each_chain=each_chain,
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
        """The mean kinetic temperature over all weights."""
        return self._mean_over_weights(lambda tensor: tensor.kinetic).value

    @property
    def configurational_temperature(self) -> float:
        """The mean configurational temperature over all weights."""
        return self._mean_over_weights(lambda tensor: tensor.configurational).value

    @property
    def warnings(self) -> list[str]:
        """Sentences on what is wrong, and what to change. The likeliest cause comes first."""
        return [str(finding) for finding in self.findings]

    @property
    def findings(self) -> list[Notice]:
        """The `warnings` as notices, each with its code."""
        least_spread, most_spread = self._mean_over_weights(lambda tensor: tensor.configurational).interval()
        is_hot = self._is_hot() or any(chain._is_hot() for chain in self.each_chain)
        codes = []
        if is_hot:
            codes.append("too-hot")
        if most_spread < _COLD:
            codes.append("not-spread")
        if self.rhat_weights > _MAX_RHAT_WEIGHTS:
            codes.append("drifting")
        if self.has_slow_weights:
            codes.append("slow-weights")
        if least_spread > 1 / _COLD and not is_hot:
            codes.append("still-shrinking")
        if not self._has_mixed(_MIN_ESS, _MAX_RHAT):
            codes.append("not-mixed")
        return [notice(code, least=_MIN_ESS) for code in codes]

    @property
    def figures(self) -> dict[str, float]:
        """The diagnostics that are single numbers, by their names in the results table."""
        figures = {
            "ess": self.ess,
            "rhat": self.rhat,
            "ess_predictions": self.ess_predictions,
            "rhat_predictions": self.rhat_predictions,
            "rhat_weights": self.rhat_weights,
            "kinetic_temperature": self.kinetic_temperature,
            "configurational_temperature": self.configurational_temperature,
        }
        if self.each_chain:
            figures.update(chains=len(self.each_chain), in_different_modes=self.in_different_modes)
        return figures

    def _is_hot(self) -> bool:
        # Most of a network's weights only feel the prior, and keep the mean near 1 while a small tensor overheats.
        if any(tensor.kinetic.interval()[0] > _HOT_TENSOR for tensor in self.temperatures.values()):
            return True
        return self._mean_over_weights(lambda tensor: tensor.kinetic).interval()[0] > _HOT

    def _has_mixed(self, min_ess: float, max_rhat: float) -> bool:
        """Whether the chains pass together, or else each by itself, at these limits."""
        if self._passes(min_ess, max_rhat):
            return True
        if not self.each_chain:
            return False
        return all(chain._passes(min_ess, max_rhat) for chain in self.each_chain)

    def _passes(self, min_ess: float, max_rhat: float) -> bool:
        passes_on_train = self.ess >= min_ess and self.rhat <= max_rhat
        passes_on_predictions = self.ess_predictions >= min_ess and self.rhat_predictions <= max_rhat
        return passes_on_train and passes_on_predictions

    def _mean_over_weights(self, temperature_of: Callable[[Temperatures], Estimate]) -> Estimate:
        """Average one of the tensors' temperatures, each weighted by its size."""
        tensors = self.temperatures.values()
        num_weights = sum(tensor.size for tensor in tensors)
        if num_weights == 0:
            return Estimate(math.nan, math.nan)
        value = sum(tensor.size * temperature_of(tensor).value for tensor in tensors) / num_weights
        # Errors are added as if fully correlated, which they can be.
        stderr = sum(tensor.size * temperature_of(tensor).stderr for tensor in tensors) / num_weights
        return Estimate(value, stderr)


def _ess(values: Array, num_chains: int) -> Array:
    return np.minimum(effective_sample_size(values, num_chains), bulk_ess(values, num_chains))


def _rhat(values: Array, num_chains: int) -> Array:
    return np.maximum(split_rhat(values, num_chains), rank_rhat(values, num_chains))


def _median(rhats: Array) -> float:
    return float(np.median(np.nan_to_num(rhats, nan=1)))


def _has_slow_weights(chain: Array) -> bool:
    """Whether a twentieth of the weights are worth no more draws than a random walk, and far fewer than the rest."""
    if _has_low_tail(effective_sample_size(chain), share=1):
        return True
    # Over a few dozen draws the usual ESS is noisy, and flatters a walk. That from successive draws alone is steadier.
    return _has_low_tail(_lag_one_ess(chain), share=0.5)


def _has_low_tail(sample_sizes: Array, share: float) -> bool:
    """Whether the 5% quantile is below `share` of both a random walk's ESS and a quarter of the median."""
    limit = share * min(_ESS_OF_A_WALK, np.median(sample_sizes) / 4)
    return bool(np.quantile(sample_sizes, 0.05, method="lower") < limit)


def _lag_one_ess(chain: Array) -> Array:
    """Return each weight's ESS as if it were an AR(1) process: n(1 − ρ)/(1 + ρ), where `ratio` estimates 2(1 − ρ)."""
    ratio = np.square(np.diff(chain, axis=0)).mean(axis=0) / chain.var(axis=0).clip(min=1e-30)
    return len(chain) * np.where(ratio > 0, ratio / (4 - ratio.clip(max=2)), 1).clip(max=1)
