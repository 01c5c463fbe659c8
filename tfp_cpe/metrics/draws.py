"""Arrays of log-likelihoods, [draws, examples]: their checks, and sums over their draws."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tfp_cpe.checks import InputError, unmasked
from tfp_cpe.metrics.estimate import Array


def as_log_likelihoods(name: str, values: ArrayLike, *, seeds: bool = False) -> Array:
    """Check an array, and return it in float64. With `seeds`, as [seeds, draws, examples]."""
    array = np.asarray(unmasked(f"`{name}`", values), dtype=np.float64)
    has_valid_rank = array.ndim == 2 or (seeds and array.ndim == 3)
    if not has_valid_rank or array.size == 0:
        shapes = "[draws, examples] or [seeds, draws, examples]" if seeds else "[draws, examples]"
        raise InputError(
            f"`{name}` must hold log-likelihoods in the shape {shapes}, with no empty axis. "
            f"Received the shape {array.shape}. For a single draw, pass `array[None]`."
        )
    is_valid = array < np.inf  # −∞ is a probability of 0. NaN and +∞ fail.
    if not is_valid.all():
        index = np.argwhere(~is_valid)[0]
        raise InputError(
            f"`{name}` has {array[tuple(index)]} at index {index.tolist()}, which is no log-likelihood. "
            "Check the data for missing values, and whether training diverged."
        )
    if seeds and array.ndim == 2:
        return array[None]
    return array


def as_train_and_test(train: ArrayLike, test: ArrayLike, *, seeds: bool = False) -> tuple[Array, Array]:
    """Check two arrays that must come from the same draws."""
    train = as_log_likelihoods("train", train, seeds=seeds)
    test = as_log_likelihoods("test", test, seeds=seeds)
    if train.shape[:-1] != test.shape[:-1]:
        raise InputError(
            f"`train` and `test` must come from the same draws, but have the shapes {train.shape} and "
            f"{test.shape}. Get both from one call: `posterior.log_likelihoods(train, test)`."
        )
    return train, test


class SumsOverDraws:
    """Sums of the likelihoods pᵢ for each example: over all the draws, and with each draw left out in turn.

    Subtracting a draw from the total would cancel where that draw dominates. So the sums without each example's best
    draw are taken afresh.
    """

    def __init__(self, log_p: Array) -> None:
        self._log_p = log_p
        self._all = _Scaled.of(log_p)

    @np.errstate(divide="ignore")
    def log_sum(self) -> Array:
        """Return ln Σ pᵢ."""
        return self._all.log_unit + np.log(self._all.total)

    def weighted_mean(self, by_draw: Array) -> Array:
        """Return the mean of some values, one for each draw, when the draws are weighted by pᵢ."""
        return by_draw @ self._all.terms / self._all.total

    @np.errstate(divide="ignore")
    def log_sum_without_each(self) -> Array:
        """Return `log_sum` in row k without draw k."""
        best, others = self._without_best()
        sums = np.log(self._all.total - self._all.terms)
        sums += self._all.log_unit
        sums[best] = others.log_sum()
        return sums

    @np.errstate(divide="ignore")
    def weighted_mean_without_each(self, by_draw: Array) -> Array:
        """Return `weighted_mean` in row k without draw k."""
        best, others = self._without_best()
        terms = self._all.terms
        means = by_draw @ terms - by_draw[:, None] * terms
        means /= self._all.total - terms
        means[best] = others.weighted_mean(by_draw)
        return means

    def _without_best(self) -> tuple[tuple[NDArray[np.intp], NDArray[np.intp]], "SumsOverDraws"]:
        """The index of each example's best draw, and the sums over the others."""
        best = (self._log_p.argmax(axis=0), np.arange(self._log_p.shape[1]))
        log_p = self._log_p.copy()
        log_p[best] = -np.inf
        return best, SumsOverDraws(log_p)


class _Scaled(NamedTuple):
    """Likelihoods in units of each example's highest, so that they don't underflow, and their sum over the draws."""

    log_unit: Array
    terms: Array
    total: Array

    @classmethod
    def of(cls, log_p: Array) -> "_Scaled":
        highest = log_p.max(axis=0)
        log_unit = np.where(np.isfinite(highest), highest, 0)
        terms = log_p - log_unit
        np.exp(terms, out=terms)
        return cls(log_unit, terms, terms.sum(axis=0))


def mean_without_each(terms: Array) -> Array:
    """Element k is the mean of all elements but k."""
    return (terms.sum() - terms) / (len(terms) - 1)
