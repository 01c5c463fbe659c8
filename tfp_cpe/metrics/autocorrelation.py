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
    spectrum = fft.rfft(by_chain - by_chain.mean(axis=(0, 1)), 2 * length, axis=1)
    covariance = fft.irfft(np.abs(spectrum) ** 2, axis=1)[:, : length - length % 2].mean(axis=0)
    pairs = np.minimum.accumulate(covariance[::2] + covariance[1::2]).clip(min=0)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.fmax(2 * pairs.sum(axis=0) / covariance[0] - 1, 1)
