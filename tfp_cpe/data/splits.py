"""Training, validation and test parts."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfp_cpe.checks import InputError

Pair = tuple[NDArray[Any], NDArray[Any]]


class Splits(NamedTuple):
    """Three pairs (x, y) that share no example."""

    train: Pair
    validation: Pair
    test: Pair


def hold_out(data: Pair, share: float) -> tuple[Pair, Pair]:
    """Split off a random `share` of the examples, the same at every call. Returns the rest first.

    Both parts are shuffled, so the first examples of either are a fair sample even of a sorted file.
    """
    x, y = data
    count = max(round(share * len(y)), 2)
    if len(y) - count < 2:
        raise InputError(f"{len(y)} examples are too few to hold some out. Add data, or give each part yourself.")
    order = np.random.default_rng(0).permutation(len(y))
    return (x[order[count:]], y[order[count:]]), (x[order[:count]], y[order[:count]])


def hold_out_classes(data: Splits, classes: Sequence[int]) -> tuple[Splits, NDArray[Any]]:
    """The data without some classes, with the rest numbered from 0, and the test inputs of those classes."""
    labels = [y.argmax(axis=1) if y[0].size > 1 else y.ravel() for _, y in data]
    present = np.unique(np.concatenate(labels))
    kept = np.setdiff1d(present, classes)
    if len(kept) < 2 or not np.isin(classes, present).all() or (present != present.astype(int)).any():
        raise InputError(
            f"The classes to leave out must be among the labels, and leave at least 2. The labels start with "
            f"{present[:12].tolist()}."
        )
    rows = [np.isin(y, kept) for y in labels]
    parts = ((x[keep], np.searchsorted(kept, y[keep])) for (x, _), y, keep in zip(data, labels, rows, strict=True))
    return Splits(*parts), data.test[0][~rows[-1]]
