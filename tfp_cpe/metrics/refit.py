"""Slopes in λ from fits at neighbouring values of λ."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from tfp_cpe.checks import InputError, lambda_grid
from tfp_cpe.metrics.covariance import Slopes
from tfp_cpe.metrics.draws import as_train_and_test
from tfp_cpe.metrics.enough_draws import with_grouped_draws
from tfp_cpe.metrics.estimate import UNDEFINED, Array, Estimate, Statistic, combine, pool
from tfp_cpe.metrics.losses import bayes_statistic, gibbs_statistic


def refit_slopes(lams: Sequence[float], trains: Sequence[ArrayLike], tests: Sequence[ArrayLike]) -> list[Slopes]:
    """The slopes of Ĝ, G and B at each λ: central differences in ln λ, divided by λ.

    They hold for any posterior, exact or not, and are NaN at the smallest and the largest λ. Their errors are
    paired, so use the same examples in the same order, and the same seeds for fits and draws, at each λ.

    Args:
        lams: The values of λ, in any order. The result follows that order.
        trains: For each λ, log-likelihoods of the training set: [draws, examples], or
            [seeds, draws, examples] to have the errors cover training noise. One λ may have a multiple of
            another's draws.
        tests: The same for held-out data.
    """
    lams = lambda_grid(lams)
    if not len(lams) == len(trains) == len(tests):
        raise InputError(
            f"Pass one training and one test array for each λ. Received {len(lams)} values of λ, "
            f"{len(trains)} training arrays and {len(tests)} test arrays."
        )
    pairs = [as_train_and_test(train, test, seeds=True) for train, test in zip(trains, tests, strict=True)]
    fewest_draws = min(train.shape[1] for train, _ in pairs)
    _check_paired(pairs, fewest_draws)

    gibbs_train = [_by_seed(gibbs_statistic, train, fewest_draws) for train, _ in pairs]
    gibbs_test = [_by_seed(gibbs_statistic, test, fewest_draws) for _, test in pairs]
    bayes_test = [_by_seed(bayes_statistic, test, fewest_draws) for _, test in pairs]
    return [
        Slopes(
            gibbs_train=refit_slope(lams, gibbs_train, lam),
            gibbs_test=refit_slope(lams, gibbs_test, lam),
            bayes_test=refit_slope(lams, bayes_test, lam),
        )
        for lam in lams
    ]


def refit_slope(lams: Sequence[float], curve: Sequence[Sequence[Statistic]], lam: float) -> Estimate:
    """The slope at `lam` of a curve that is indexed [λ][seed]."""
    by_seed = refit_statistics(lams, curve, lam)
    return pool(by_seed) if by_seed else UNDEFINED


def refit_statistics(lams: Sequence[float], curve: Sequence[Sequence[Statistic]], lam: float) -> list[Statistic]:
    """The refit slope at one λ, for each seed. There is none at an end of the grid."""
    around = neighbours(lams, lam)
    if around is None:
        return []
    below, above = around
    stencil = [below, lam, above]
    # Exact for a parabola in ln λ. On an even grid the middle weight is 0.
    weights = np.gradient(np.eye(3), np.log(stencil), axis=0)[1] / lam
    by_lam = [curve[lams.index(point)] for point in stencil]
    by_seed = zip(*by_lam, strict=True)
    return [combine(weights.tolist(), statistics) for statistics in by_seed]


def neighbours(lams: Sequence[float], lam: float) -> tuple[float, float] | None:
    """The nearest values of the grid below and above `lam`, if it has both."""
    below = max((other for other in lams if other < lam), default=0.0)
    above = min((other for other in lams if other > lam), default=math.inf)
    if below > 0 and above < math.inf:
        return below, above
    return None


def _check_paired(pairs: Sequence[tuple[Array, Array]], fewest_draws: int) -> None:
    """Refuse training and test arrays [seeds, draws, examples] that can't be paired from one λ to the next."""
    seeds_and_examples = {(len(train), train.shape[2], test.shape[2]) for train, test in pairs}
    draw_counts = {train.shape[1] for train, _ in pairs}
    are_multiples = all(count % fewest_draws == 0 for count in draw_counts)
    # A single draw has no jackknife to pair with that of several.
    mixes_one_with_many = fewest_draws == 1 and len(draw_counts) > 1
    if len(seeds_and_examples) > 1 or not are_multiples or mixes_one_with_many:
        shapes = {(train.shape, test.shape) for train, test in pairs}
        raise InputError(
            "Refit slopes are paired, so use the same seeds, draws and examples at each λ. "
            f"Received arrays of different shapes: {sorted(shapes)}."
        )


def _by_seed(statistic: Callable[[Array], Statistic], log_p: Array, num_groups: int) -> list[Statistic]:
    """A statistic of each seed's log-likelihoods, whose jackknife leaves out one of `num_groups` groups of draws."""
    groups = np.arange(log_p.shape[1]) % num_groups
    return [with_grouped_draws(statistic(seed), groups) for seed in log_p]
