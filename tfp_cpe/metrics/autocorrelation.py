"""The integrated autocorrelation time of a series of draws."""

import numpy as np
from numpy.typing import NDArray
from scipy import fft


def autocorrelation_time(by_chain: NDArray[np.float64]) -> NDArray[np.float64]:
    """How many draws are worth one independent draw, at least 1, from values in the shape [chains, draws, ...].

    It sums the autocorrelations in pairs, while those are positive and falling (Geyer, 1992). They are taken
    about the mean of all chains, so chains that disagree count as correlated.
    """
    length = by_chain.shape[1]
    centred = by_chain - by_chain.mean(axis=(0, 1))
    spectrum = fft.rfft(centred, 2 * length, axis=1)
    num_lags = length - length % 2  # An even number, so that the lags pair up.
    covariance = fft.irfft(np.abs(spectrum) ** 2, axis=1)[:, :num_lags].mean(axis=0)
    pairs = covariance[::2] + covariance[1::2]
    falling_pairs = np.minimum.accumulate(pairs).clip(min=0)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.fmax(2 * falling_pairs.sum(axis=0) / covariance[0] - 1, 1)
