"""How much a Markov chain's draws are worth, and whether it has mixed."""

import numpy as np
from numpy.typing import ArrayLike

from tfp_cpe.checks import InputError, unmasked, whole_number
from tfp_cpe.metrics.autocorrelation import autocorrelation_time
from tfp_cpe.metrics.estimate import Array

MIN_CHAIN_LENGTH = 4


def effective_sample_size(values: ArrayLike, chains: int = 1) -> Array:
    """How many independent draws would estimate the mean as well. At most the number of draws.

    Args:
        values: [draws, ...], in the order in which they were drawn, one chain after another.
        chains: How many chains of equal length that is. Chains that disagree lower the result.
    """
    by_chain = _by_chain(values, chains)
    return by_chain.shape[0] * by_chain.shape[1] / autocorrelation_time(by_chain)


def split_rhat(values: ArrayLike, chains: int = 1) -> Array:
    """Gelman and Rubin's R-hat over the halves of each chain: near 1 if they agree, and above it if not.

    It is NaN for a quantity that never varies.

    Args:
        values, chains: As for `effective_sample_size`.
    """
    return rhat_of(halves_of(values, chains))


def halves_of(values: ArrayLike, chains: int) -> Array:
    """The first and the last half of each chain, in the shape [halves, draws, ...]."""
    by_chain = _by_chain(values, chains)
    length = by_chain.shape[1] // 2
    return np.concatenate([by_chain[:, :length], by_chain[:, -length:]])


@np.errstate(divide="ignore", invalid="ignore")
def rhat_of(halves: Array) -> Array:
    """R-hat of values in the shape [halves, draws, ...]."""
    within = halves.var(axis=1, ddof=1).mean(axis=0)
    between = halves.mean(axis=1).var(axis=0, ddof=1)
    return np.sqrt(1 - 1 / halves.shape[1] + between / within)


def _by_chain(values: ArrayLike, chains: int) -> Array:
    """Check the draws, and return them in the shape [chains, draws, ...]."""
    array = np.atleast_1d(np.asarray(unmasked("`values`", values), np.float64))
    chains = whole_number("chains", chains)
    if len(array) % chains or len(array) < MIN_CHAIN_LENGTH * chains:
        raise InputError(
            f"Each of the {chains} chains needs the same number of draws, and at least {MIN_CHAIN_LENGTH}. "
            f"Received {len(array)} draws in all."
        )
    return array.reshape(chains, -1, *array.shape[1:])
