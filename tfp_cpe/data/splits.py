"""Training, validation and test parts."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfp_cpe.checks import InputError

Pair = tuple[NDArray[Any], NDArray[Any]]


class Splits(NamedTuple):
    """Three pairs (x, y) that share no example. `validation` is None where none was asked for."""

    train: Pair
    validation: Pair
    test: Pair


def hold_out(data: Pair, count: int) -> tuple[Pair, Pair]:
    """Split off `count` examples at random, and at least 2, the same at every call. Returns the rest first.

    Both parts are shuffled, so the first examples of either are a fair sample even of a sorted file.
    """
    x, y = data
    count = max(count, 2)
    if len(y) - count < 2:
        raise InputError(f"{len(y)} examples are too few to hold some out. Add data, or give each part yourself.")
    order = np.random.default_rng(0).permutation(len(y))
    return (x[order[count:]], y[order[count:]]), (x[order[:count]], y[order[:count]])


def hold_out_classes(data: Splits, classes: Sequence[int]) -> tuple[Splits, NDArray[Any]]:
    """The data without some classes, with the rest numbered from 0, and the test inputs of those classes."""
    given = {part: pair for part, pair in data._asdict().items() if pair is not None}
    labels = {part: y.argmax(axis=1) if y[0].size > 1 else y.ravel() for part, (_, y) in given.items()}
    present = np.unique(np.concatenate(list(labels.values())))
    kept = np.setdiff1d(present, classes)
    if len(kept) < 2 or not np.isin(classes, present).all() or (present != present.astype(int)).any():
        raise InputError(
            f"The classes to leave out must be among the labels, and leave at least 2. The labels start with "
            f"{present[:12].tolist()}."
        )
    rows = {part: np.isin(y, kept) for part, y in labels.items()}
    parts = {part: (given[part][0][keep], np.searchsorted(kept, labels[part][keep])) for part, keep in rows.items()}
    return data._replace(**parts), data.test[0][~rows["test"]]
