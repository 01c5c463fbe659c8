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
    total = halves.shape[0] * halves.shape[1]
    spectrum = fft.rfft(halves - halves.mean(axis=1, keepdims=True), 2 * length, axis=1)
    covariance = fft.irfft(np.abs(spectrum) ** 2, axis=1)[:, :length].mean(axis=0) / length
    overall = covariance[0] + halves.mean(axis=1).var(axis=0, ddof=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        correlation = 1 - (covariance[0] * length / (length - 1) - covariance) / overall
    correlation[0] = 1

    # Geyer's pairs are summed up to the first that is not positive, or else the last. Of that one, half counts.
    count = max((length - 1) // 2, 1)
    even = correlation[: 2 * count : 2]
    pairs = correlation[: 2 * count : 2] + correlation[1 : 2 * count : 2]
    is_summed = np.logical_and.accumulate(pairs > 0)
    is_summed[-1] = False
    last_even, last_pair = (np.take_along_axis(own, is_summed.sum(axis=0)[None], axis=0)[0] for own in (even, pairs))
    tail = np.where((last_even > 0) | (last_pair >= 0), last_even, 0)
    time = 2 * np.sum(np.minimum.accumulate(pairs), axis=0, where=is_summed) - 1 + tail
    return np.where(overall > 0, total / np.maximum(time, 1 / np.log10(total)), total)[()]


def _normal_scores(halves: Array) -> Array:
    """The normal quantile of each draw's rank among all the draws."""
    ranks = stats.rankdata(halves.reshape(-1, *halves.shape[2:]), axis=0)
    return special.ndtri((ranks - 3 / 8) / (len(ranks) + 1 / 4)).reshape(halves.shape)
