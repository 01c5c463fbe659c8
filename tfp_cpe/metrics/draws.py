"""Arrays of log-likelihoods, [draws, examples]: their checks, and sums over their draws."""

import numpy as np
from numpy.typing import ArrayLike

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


def log_sum_without_each(log_terms: Array) -> Array:
    """Row k is ln Σ exp over all rows but k.

    Subtracting a row from the total would cancel where one draw dominates, so this adds up from both ends.
    """
    nothing = np.full_like(log_terms[:1], -np.inf)
    before = np.concatenate([nothing, np.logaddexp.accumulate(log_terms[:-1])])
    after = np.concatenate([np.logaddexp.accumulate(log_terms[:0:-1])[::-1], nothing])
    return np.logaddexp(before, after)


def mean_without_each(terms: Array) -> Array:
    """Element k is the mean of all elements but k."""
    return (terms.sum() - terms) / (len(terms) - 1)
