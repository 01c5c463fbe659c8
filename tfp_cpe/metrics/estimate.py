"""Estimates, and how their errors from examples, draws and seeds add up."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from tfp_cpe.checks import fraction
from tfp_cpe.metrics.autocorrelation import autocorrelation_time

Array = NDArray[np.float64]


@dataclass(frozen=True)
class Estimate:
    """A value with its standard error. A value that is not defined, such as a slope at an end, is NaN.

    Attributes:
        value, stderr: The estimate, and its standard error.
        dof: The degrees of freedom of `stderr`, for Student's t.
    """

    value: float
    stderr: float
    dof: float = field(default=math.inf, repr=False)

    def interval(self, level: float = 0.95) -> tuple[float, float]:
        """The two-sided confidence interval that covers the truth with the probability `level`."""
        upper_share = (1 + fraction("level", level)) / 2
        half_width = float(special.stdtrit(self.dof, upper_share)) * self.stderr
        return self.value - half_width, self.value + half_width

    def __float__(self) -> float:
        return self.value

    def __str__(self) -> str:
        if not 0 < self.stderr < math.inf:
            return f"{self.value:.4g}"
        decimals = 1 - math.floor(math.log10(self.stderr))  # Two significant digits of the error.
        decimals = min(max(decimals, 0), 8)
        return f"{self.value:.{decimals}f} ± {self.stderr:.{decimals}f}"


UNDEFINED = Estimate(math.nan, math.nan)


@dataclass(frozen=True)
class Statistic:
    """A mean over examples, with enough kept to give the paired error of any linear combination of them.

    Attributes:
        by_example: The terms whose mean is the value.
        without_draw: The value with each draw left out in turn, for the jackknife. It is empty when there is
            no Monte Carlo error: for a closed form or a point estimate.
        chains: How many Markov chains of equal length gave the draws, one after another.
        clusters: If examples depend on each other, the number of the independent unit that each belongs to.
    """

    by_example: Array
    without_draw: Array = field(default_factory=lambda: np.empty(0))
    chains: int = 1
    clusters: NDArray[np.intp] | None = None

    @property
    def value(self) -> float:
        with np.errstate(invalid="ignore"):
            return float(self.by_example.mean())

    @property
    def monte_carlo_error(self) -> float:
        """The standard error from the draws alone, for comparisons on one fixed data set."""
        if not math.isfinite(self.value):
            return math.nan
        return math.sqrt(_jackknife_variance(self).value)

    def on_fixed_data(self, offset: float = 0.0) -> "Statistic":
        """The same value plus an `offset`, with no error from the sampling of examples."""
        return Statistic(np.array([self.value + offset]), self.without_draw + offset, self.chains)

    def clustered(self, clusters: NDArray[np.intp] | None) -> "Statistic":
        """The same statistic with these clusters, unless it has no term for each example."""
        if clusters is None or len(clusters) != len(self.by_example):
            return self
        return replace(self, clusters=clusters)

    def among(self, rows: NDArray[np.bool_]) -> "Statistic":
        """The mean over some of the examples. It has no error from the draws, which is not kept by example."""
        clusters = None if self.clusters is None else self.clusters[rows]
        return Statistic(self.by_example[rows], clusters=clusters)

    def estimate(self) -> Estimate:
        """The value with its standard error."""
        return pool([self])


UNMEASURED = Statistic(np.full(1, np.nan))


class _Variance(NamedTuple):
    """One part of a squared standard error, with its degrees of freedom."""

    value: float
    dof: float


def combine(weights: Sequence[float], statistics: Sequence[Statistic]) -> Statistic:
    """The weighted sum of statistics that share their examples and their draws' noise."""
    if any(math.isnan(statistic.value) for statistic in statistics):  # A fit that diverged has no terms to pair.
        return UNMEASURED
    with np.errstate(invalid="ignore"):
        return Statistic(
            by_example=np.asarray(weights) @ np.stack([statistic.by_example for statistic in statistics]),
            without_draw=np.asarray(weights) @ np.stack([statistic.without_draw for statistic in statistics]),
            chains=min(statistic.chains for statistic in statistics),
            clusters=statistics[0].clusters,
        )


def pool(seeds: Sequence[Statistic]) -> Estimate:
    """The mean of one statistic over seeds that share their examples, each with draws of its own.

    The squared error is the sum of three parts: the sampling of examples; the spread over seeds, which holds
    training noise and Monte Carlo noise; and the squared jackknife bias, since a logarithm of a mean of
    finitely many draws is biased, and more seeds don't shrink that.
    """
    values = np.array([seed.value for seed in seeds])
    if not np.isfinite(values).all():
        return Estimate(sum(values.tolist()), math.nan)
    by_example = np.mean([seed.by_example for seed in seeds], axis=0)
    bias = np.mean([_jackknife_bias(seed) for seed in seeds])
    variance = _total_variance(
        _sampling_variance(by_example, seeds[0].clusters),
        _variance_over_seeds(seeds, values),
        _Variance(float(bias**2), math.inf),
    )
    return Estimate(float(values.mean()), math.sqrt(variance.value), variance.dof)


def paired_difference(before: Sequence[Statistic], after: Sequence[Statistic]) -> Estimate:
    """`after` less `before`, which have a statistic for each of the same seeds, on the same examples."""
    statistics = [*before, *after]
    if not all(math.isfinite(statistic.value) for statistic in statistics):
        return UNDEFINED
    pairs = list(zip(before, after, strict=True))
    if all(_can_pair_draws(first, second) for first, second in pairs):
        return pool([combine([-1, 1], pair) for pair in pairs])

    # Two methods with different numbers of draws have independent ones, so only the examples are paired.
    differences = [Statistic(second.by_example - first.by_example, clusters=first.clusters) for first, second in pairs]
    paired = pool(differences)
    monte_carlo_errors = [statistic.monte_carlo_error for statistic in statistics]
    error_of_draws = math.hypot(*monte_carlo_errors) / len(pairs)
    return Estimate(paired.value, math.hypot(paired.stderr, error_of_draws), paired.dof)


def _can_pair_draws(first: Statistic, second: Statistic) -> bool:
    return len(first.without_draw) == len(second.without_draw) and first.chains == second.chains


def _total_variance(*parts: _Variance) -> _Variance:
    """The sum of independent variances, with the Welch–Satterthwaite degrees of freedom."""
    nonzero = [part for part in parts if part.value != 0]
    total = sum(part.value for part in nonzero)
    inverse_dof = sum((part.value / total) ** 2 / part.dof for part in nonzero)
    return _Variance(total, 1 / inverse_dof if inverse_dof > 0 else math.inf)


def _variance_over_seeds(seeds: Sequence[Statistic], values: Array) -> _Variance:
    """The variance of the mean of the seeds' `values`, from training noise and Monte Carlo noise."""
    by_seed = [_jackknife_variance(seed) for seed in seeds]
    monte_carlo = float(np.mean([variance.value for variance in by_seed]) / len(seeds))
    if len(seeds) == 1:
        return _Variance(monte_carlo, by_seed[0].dof)
    # A few seeds can agree by luck, but their spread can't truly be below the Monte Carlo noise.
    return _Variance(max(_variance_of_mean(values), monte_carlo), len(seeds) - 1)


def _sampling_variance(terms: Array, clusters: NDArray[np.intp] | None) -> _Variance:
    """The variance of the mean from the sampling of examples, or of whole clusters.

    Clusters are left out in turn, by the jackknife, which stays safe when a few are large. Those also count for fewer
    degrees of freedom, by Kish's effective number.
    """
    if clusters is None:
        return _Variance(_variance_of_mean(terms), len(terms) - 1)
    sizes = np.bincount(clusters)
    num_clusters = np.count_nonzero(sizes)
    if num_clusters < 2:
        return _Variance(math.nan, 1)
    sums = np.bincount(clusters, terms - terms.mean())
    shifts = sums / (len(terms) - sizes)
    variance = (num_clusters - 1) / num_clusters * float(shifts @ shifts)
    effective_clusters = len(terms) ** 2 / float(sizes @ sizes)
    return _Variance(float(variance), max(effective_clusters - 1, 1))


def _variance_of_mean(terms: Array) -> float:
    if len(terms) < 2:
        return 0.0
    return float(terms.var(ddof=1)) / len(terms)


def _jackknife_variance(statistic: Statistic) -> _Variance:
    """The variance from the draws. It is never less than the variance between the chains."""
    without_draw = statistic.without_draw
    num_draws = len(without_draw)
    if num_draws == 0:
        return _Variance(0.0, 1)
    if not np.isfinite(without_draw).all():
        return _Variance(math.inf, 1)
    time = _correlation_time(statistic)
    within = (num_draws - 1) * float(without_draw.var()) * time
    chain_means = without_draw.reshape(statistic.chains, -1).mean(axis=1)
    between = (num_draws - 1) ** 2 * _variance_of_mean(chain_means)
    if between > within:
        return _Variance(between, statistic.chains - 1)
    return _Variance(within, max(num_draws / time - 1, 1))


def _correlation_time(statistic: Statistic) -> float:
    """The factor by which correlated draws raise the variance and the bias that the jackknife finds."""
    by_chain = statistic.without_draw.reshape(statistic.chains, -1)
    if by_chain.shape[1] < 2:
        return 1.0
    return float(autocorrelation_time(by_chain))


def _jackknife_bias(statistic: Statistic) -> float:
    without_draw = statistic.without_draw
    num_draws = len(without_draw)
    if num_draws == 0 or not np.isfinite(without_draw).all():
        return 0.0
    return (num_draws - 1) * (float(without_draw.mean()) - statistic.value) * _correlation_time(statistic)
