"""Arrays of class probabilities and labels: their checks, and bins over them."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tfp_cpe.checks import InputError, known_name, whole_number
from tfp_cpe.metrics.estimate import Array


def as_probabilities(probabilities: ArrayLike, *, draws: bool = False) -> Array:
    """[examples, classes], or with `draws` [draws, examples, classes]. One column stands for class 1 of two."""
    p, rank = np.asarray(probabilities, dtype=np.float64), 3 if draws else 2
    if not draws and p.ndim == 1:
        p = p[:, None]
    if p.ndim == rank and p.shape[-1] == 1:
        p = np.concatenate([1 - p, p], axis=-1)
    if p.ndim != rank or not p.size or not (p >= 0).all() or not np.allclose(p.sum(axis=-1), 1, atol=1e-2):
        shape, source = (
            ("[draws, examples, classes]", "predict_draws(x)") if draws else ("[examples, classes]", "predict(x).mean")
        )
        raise InputError(
            f"`probabilities` must have the shape {shape}, with rows that are not negative and sum to 1, as "
            f"`posterior.{source}` has. Apply a softmax to logits."
        )
    return p


def as_labels(labels: ArrayLike, p: Array) -> NDArray[Any]:
    """Class indices for the probabilities `p`, from indices or one-hot rows."""
    y, (count, classes) = np.asarray(labels), p.shape[-2:]
    if y.shape == (count, classes) and np.isin(y, (0, 1)).all() and (y.sum(axis=1) == 1).all():
        y = y.argmax(axis=1)
    if y.shape not in ((count,), (count, 1)) or not np.isin(y, np.arange(classes)).all():
        raise InputError(
            f"`labels` must be {count} class indices from 0 to {classes - 1}, or one-hot rows. "
            f"Received the shape {y.shape}, with the values {np.unique(y)[:12].tolist()}."
        )
    return y.ravel().astype(np.int64)


def is_correct(p: Array, labels: ArrayLike) -> Array:
    """1 where the most probable class is the true one, and otherwise 0."""
    return (p.argmax(axis=-1) == as_labels(labels, p)).astype(np.float64)


def bin_of(values: Array, num_bins: int, binning: str, top: float = 1.0) -> NDArray[Any]:
    """Each value's bin: of equal `width` from 0 to `top`, or of equal `mass`. Equal values share a bin."""
    shares = np.linspace(0, 1, whole_number("num_bins", num_bins) + 1)[1:-1]
    is_by_mass = known_name("binning", binning, ("width", "mass")) == "mass"
    return np.digitize(values, np.quantile(values, shares) if is_by_mass else top * shares, right=True)


def sums_by_bin(bins: NDArray[Any], num_bins: int, values: Array, correct: Array) -> tuple[Array, Array, Array]:
    """Each bin's mean value, its number of right answers, and its number of examples."""
    total, hits, counts = (np.bincount(bins, terms, num_bins) for terms in (values, correct, np.ones(len(bins))))
    return total / np.where(counts > 0, counts, np.nan), hits.astype(np.float64), counts.astype(np.float64)
