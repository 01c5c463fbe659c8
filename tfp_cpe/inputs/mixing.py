"""How many places of a stream to read at once, so that a window of it holds a fair sample of the targets."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_READERS = 1, 4, 8, 16, 32, 64
_MOST_LABELS = 2000
_QUANTILES = 10
_FAIR = 0.1
_TOLERABLE = 0.3


class Mixing(NamedTuple):
    """A way to read a stream.

    Attributes:
        readers: At how many evenly spaced places it is read, in turn.
        imbalance: The share of a window's targets that are then out of proportion, beyond what chance explains.
    """

    readers: int
    imbalance: float

    @property
    def is_tolerable(self) -> bool:
        """Whether training on such windows is like training on shuffled data."""
        return self.imbalance <= _TOLERABLE


def plan_mixing(targets: NDArray[Any], window: int) -> Mixing:
    """Return the fewest readers that give fair windows of that length, or else the number that comes closest."""
    if len(targets) <= window:
        return Mixing(1, 0.0)
    kinds = _kinds(targets)
    by_chance = _imbalance_by_chance(kinds, window // 2)
    tried = []
    for readers in _READERS:
        order = np.add.outer(np.arange(len(kinds) // readers), starts(len(kinds), readers)).ravel()
        imbalance = _imbalance(kinds[order], window // 2) - by_chance
        tried.append(Mixing(readers, imbalance))
        if imbalance <= _FAIR:
            break
    return min(tried, key=lambda mixing: mixing.imbalance)


def starts(length: int, readers: int) -> list[int]:
    """Return where each reader begins."""
    return [reader * length // readers for reader in range(readers)]


def _kinds(targets: NDArray[Any]) -> NDArray[np.intp]:
    """A small number for each example: its class, or the decile of its first target."""
    rows = targets.reshape(len(targets), -1)
    is_binary = rows.shape[1] > 1 and np.isin(rows, (0, 1)).all()
    values = rows.argmax(axis=1) if is_binary else rows[:, 0]
    labels, kinds = np.unique(values, return_inverse=True)
    if len(labels) <= _MOST_LABELS and (labels == np.round(labels)).all():
        return kinds
    return np.searchsorted(np.quantile(values, np.arange(1, _QUANTILES) / _QUANTILES), values)


def _imbalance(kinds: NDArray[np.intp], window: int) -> float:
    """The mean total variation distance between a window's kinds and those of the whole."""
    shares = np.bincount(kinds) / len(kinds)
    distances = []
    for part in np.array_split(kinds, max(len(kinds) // window, 1)):
        shares_in_part = np.bincount(part, minlength=len(shares)) / len(part)
        distances.append(np.abs(shares_in_part - shares).sum() / 2)
    return float(np.mean(distances))


def _imbalance_by_chance(kinds: NDArray[np.intp], window: int) -> float:
    """The expected total variation distance between the kinds in a window of shuffled data and in the whole."""
    shares = np.bincount(kinds) / len(kinds)
    mean_absolute_errors = np.sqrt(2 / np.pi * shares * (1 - shares) / window)  # They are √(2/π) standard errors.
    return float(np.minimum(mean_absolute_errors / 2, shares).sum())
