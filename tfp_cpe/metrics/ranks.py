"""R-hat and the effective sample size on ranks, which heavy tails can't fool (Vehtari et al., 2021)."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import fft, special, stats

from tfp_cpe.metrics.chains import halves_of, rhat_of
from tfp_cpe.metrics.estimate import Array


def rank_rhat(values: ArrayLike, chains: int = 1) -> Array:
    """The greater split R-hat of the draws' ranks, and of the ranks of their distances from the median.

    So it sees chains that differ in their spread, as well as in their level. It is ArviZ's `rhat`, and NaN for a
    quantity that never varies.

    Args:
        values, chains: As for `effective_sample_size`.
    """
    halves = halves_of(values, chains)
    folded = np.abs(halves - np.median(halves, axis=(0, 1)))
    return np.fmax(rhat_of(_normal_scores(halves)), rhat_of(_normal_scores(folded)))


def bulk_ess(values: ArrayLike, chains: int = 1) -> Array:
    """The effective sample size of the ranks in the chains' halves, which is ArviZ's `ess`.

    It can exceed the number of draws, if successive ones lie on opposite sides of the mean.

    Args:
        values, chains: As for `effective_sample_size`.
    """
    halves = _normal_scores(halves_of(values, chains))
    length = halves.shape[1]
    num_draws = halves.shape[0] * length
    covariance = _autocovariance(halves)
    variance = covariance[0] + halves.mean(axis=1).var(axis=0, ddof=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        correlation = 1 - (covariance[0] * length / (length - 1) - covariance) / variance
    correlation[0] = 1
    time = np.maximum(_geyer_time(correlation), 1 / np.log10(num_draws))
    size = np.where(variance > 0, num_draws / time, num_draws)
    return size[()]  # A scalar in place of an array with no axes.


def _autocovariance(halves: Array) -> Array:
    """The mean over the halves of their autocovariances, in the shape [lags, ...]."""
    length = halves.shape[1]
    spectrum = fft.rfft(halves - halves.mean(axis=1, keepdims=True), 2 * length, axis=1)
    return fft.irfft(np.abs(spectrum) ** 2, axis=1)[:, :length].mean(axis=0) / length


def _geyer_time(correlation: Array) -> Array:
    """The autocorrelation time by Geyer's initial monotone sequence, from autocorrelations [lags, ...].

    Pairs of lags are summed up to the first pair that is not positive, or else the last. Of that pair, only the even
    lag counts.
    """
    num_pairs = max((len(correlation) - 1) // 2, 1)
    even = correlation[: 2 * num_pairs : 2]
    pairs = even + correlation[1 : 2 * num_pairs : 2]
    is_summed = np.logical_and.accumulate(pairs > 0)
    is_summed[-1] = False

    last = is_summed.sum(axis=0)[None]
    last_even = np.take_along_axis(even, last, axis=0)[0]
    last_pair = np.take_along_axis(pairs, last, axis=0)[0]
    tail = np.where((last_even > 0) | (last_pair >= 0), last_even, 0)
    return 2 * np.sum(np.minimum.accumulate(pairs), axis=0, where=is_summed) - 1 + tail


def _normal_scores(halves: Array) -> Array:
    """The normal quantile of each draw's rank among all the draws."""
    ranks = stats.rankdata(halves.reshape(-1, *halves.shape[2:]), axis=0)
    return special.ndtri((ranks - 3 / 8) / (len(ranks) + 1 / 4)).reshape(halves.shape)
