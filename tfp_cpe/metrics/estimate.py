"""Estimates, and how their errors from examples, draws and seeds add up."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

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
        half_width = float(special.stdtrit(self.dof, (1 + fraction("level", level)) / 2)) * self.stderr
        return self.value - half_width, self.value + half_width

    def __float__(self) -> float:
        return self.value

    def __str__(self) -> str:
        if not 0 < self.stderr < math.inf:
            return f"{self.value:.4g}"
        decimals = min(max(1 - math.floor(math.log10(self.stderr)), 0), 8)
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
        return math.sqrt(_jackknife_variance(self)[0]) if math.isfinite(self.value) else math.nan

    def on_fixed_data(self, offset: float = 0.0) -> "Statistic":
        """The same value plus an `offset`, with no error from the sampling of examples."""
        return Statistic(np.array([self.value + offset]), self.without_draw + offset, self.chains)

    def clustered(self, clusters: NDArray[np.intp] | None) -> "Statistic":
        """The same with these clusters, unless it has no term for each example."""
        return (
            replace(self, clusters=clusters) if clusters is not None and len(clusters) == len(self.by_example) else self
        )

    def among(self, rows: NDArray[np.bool_]) -> "Statistic":
        """The mean over some of the examples. The error from the draws is not kept for each."""
        return Statistic(self.by_example[rows], clusters=None if self.clusters is None else self.clusters[rows])

    def estimate(self) -> Estimate:
        return pool([self])


UNMEASURED = Statistic(np.full(1, np.nan))


def combine(weights: Sequence[float], statistics: Sequence[Statistic]) -> Statistic:
    """The weighted sum of statistics that share their examples and their draws' noise."""
    if any(math.isnan(s.value) for s in statistics):  # A fit that diverged has no terms to pair.
        return UNMEASURED
    with np.errstate(invalid="ignore"):
        return Statistic(
            np.asarray(weights) @ np.stack([s.by_example for s in statistics]),
            np.asarray(weights) @ np.stack([s.without_draw for s in statistics]),
            min(s.chains for s in statistics),
            statistics[0].clusters,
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
    num_seeds = len(seeds)
    variances, dofs = zip(*map(_jackknife_variance, seeds), strict=True)

    examples = _sampling_variance(by_example, seeds[0].clusters)
    draws = (np.mean(variances) / num_seeds, dofs[0])
    # A few seeds can agree by luck, but their spread can't truly be below the Monte Carlo noise.
    runs = draws if num_seeds == 1 else (max(_variance_of_mean(values), draws[0]), num_seeds - 1)
    bias = (np.mean([_jackknife_bias(seed) for seed in seeds]) ** 2, math.inf)

    parts = [(float(variance), dof) for variance, dof in (examples, runs, bias) if variance != 0]
    total = sum(variance for variance, _ in parts)
    inverse_dof = sum((variance / total) ** 2 / dof for variance, dof in parts)  # Welch and Satterthwaite
    return Estimate(float(values.mean()), math.sqrt(total), 1 / inverse_dof if inverse_dof > 0 else math.inf)


def paired_difference(before: Sequence[Statistic], after: Sequence[Statistic]) -> Estimate:
    """`after` less `before`, which have a statistic for each of the same seeds, on the same examples."""
    if not all(math.isfinite(own.value) for own in (*before, *after)):
        return UNDEFINED
    pairs = list(zip(before, after, strict=True))
    if all(
        (len(first.without_draw), first.chains) == (len(second.without_draw), second.chains) for first, second in pairs
    ):
        return pool([combine([-1, 1], pair) for pair in pairs])
    # Two methods with different numbers of draws have independent ones.
    paired = pool([Statistic(b.by_example - a.by_example, clusters=a.clusters) for a, b in pairs])
    of_draws = math.hypot(*(own.monte_carlo_error for own in (*before, *after))) / len(pairs)
    return Estimate(paired.value, math.hypot(paired.stderr, of_draws), paired.dof)


def _sampling_variance(terms: Array, clusters: NDArray[np.intp] | None) -> tuple[float, float]:
    """The variance of the mean from the sampling of examples, or of whole clusters, and its degrees of freedom.

    Clusters are left out in turn, by the jackknife, which stays safe when a few are large. Those also count for fewer
    degrees of freedom, by Kish's effective number.
    """
    if clusters is None:
        return _variance_of_mean(terms), len(terms) - 1
    sizes = np.bincount(clusters)
    sums = np.bincount(clusters, terms - terms.mean())
    count = np.count_nonzero(sizes)
    if count < 2:
        return math.nan, 1
    shifts = sums / (len(terms) - sizes)
    return (count - 1) / count * float(shifts @ shifts), max(len(terms) ** 2 / float(sizes @ sizes) - 1, 1)


def _variance_of_mean(terms: Array) -> float:
    return float(terms.var(ddof=1)) / len(terms) if len(terms) > 1 else 0.0


def _jackknife_variance(statistic: Statistic) -> tuple[float, float]:
    """The variance from the draws, and its degrees of freedom. It is never less than that between the chains."""
    without_draw = statistic.without_draw
    chains = statistic.chains
    if not len(without_draw) or not np.isfinite(without_draw).all():
        return math.inf if len(without_draw) else 0.0, 1
    count = len(without_draw)
    time = _correlation_time(statistic)
    within = (count - 1) * float(without_draw.var()) * time, max(count / time - 1, 1)
    between = (count - 1) ** 2 * _variance_of_mean(without_draw.reshape(chains, -1).mean(axis=1)), chains - 1
    return between if between[0] > within[0] else within


def _correlation_time(statistic: Statistic) -> float:
    """The jackknife takes draws for independent. Correlated ones raise its variance and its bias by this factor."""
    by_chain = statistic.without_draw.reshape(statistic.chains, -1)
    return float(autocorrelation_time(by_chain)) if by_chain.shape[1] > 1 else 1.0


def _jackknife_bias(statistic: Statistic) -> float:
    without_draw = statistic.without_draw
    if not len(without_draw) or not np.isfinite(without_draw).all():
        return 0.0
    return (len(without_draw) - 1) * (float(without_draw.mean()) - statistic.value) * _correlation_time(statistic)
