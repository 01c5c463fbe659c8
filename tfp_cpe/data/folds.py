"""The rows of each fold of a cross-validation."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from tfp_cpe.checks import InputError, whole_number
from tfp_cpe.data.row_keys import RowKeys, stretches
from tfp_cpe.data.splits import assign_folds, group_targets, rows_of

Fold = dict[str, NDArray[Any]]  # The positions of each part's examples.


class Splitter(Protocol):
    """A cross-validator of scikit-learn, such as `GroupKFold`."""

    def split(self, x: Any, y: Any, groups: Any, /) -> Iterable[tuple[Any, Any]]: ...


class _Split(NamedTuple):
    """The sorted positions of the examples on the two sides of one of a splitter's splits."""

    train: NDArray[np.intp]
    test: NDArray[np.intp]


def plan_folds(folds: int | Splitter, x: Any, y: NDArray[Any], keys: RowKeys, validates: bool) -> list[Fold]:
    """Return the rows of the parts `train` and `test` of each fold. No example is tested twice.

    Args:
        folds: Their number, or a splitter.
        x, y, keys: The inputs, the targets, and the groups or times of all the examples.
        validates: Whether each fold has a part `validation` too.
    """
    if hasattr(folds, "split") and not isinstance(folds, str | bytes):
        planned = _of_splitter(folds, x, y, keys, validates)
    else:
        planned = _of_count(whole_number("folds", folds, minimum=3), y, keys, validates)
    if any(not len(rows) for fold in planned for rows in fold.values()):
        raise InputError(
            "A part of some fold would be empty, as there are too few examples or times. Use fewer folds, or none."
        )
    return planned


def _of_count(count: int, y: NDArray[Any], keys: RowKeys, validates: bool) -> list[Fold]:
    if 2 * count > len(y):
        raise InputError(f"{len(y)} examples are too few for {count} folds. Use fewer folds.")
    held_out = ["test", "validation"] if validates else ["test"]
    if keys.times is not None:
        return _forward(keys.times, count, held_out)
    clusters = keys.clusters
    if clusters is None:
        return _rotation(assign_folds(y, count), held_out)
    return _rotation(_assign_folds_by_group(y, clusters, count), held_out)


def _rotation(fold_of_each_row: NDArray[np.intp], held_out: list[str]) -> list[Fold]:
    """Folds in which each block of rows is each of the held-out parts once."""
    count = fold_of_each_row.max() + 1
    folds = []
    for first in range(count):
        places = (fold_of_each_row - first) % count
        fold = {"train": np.flatnonzero(places >= len(held_out))}
        for place, part in enumerate(held_out):
            fold[part] = np.flatnonzero(places == place)
        folds.append(fold)
    return folds


def _assign_folds_by_group(y: NDArray[Any], clusters: NDArray[np.intp], count: int) -> NDArray[np.intp]:
    targets = group_targets(y, clusters)
    if len(targets) < count:
        raise InputError(f"{len(targets)} groups are too few for {count} folds. Use fewer folds, or smaller groups.")
    return assign_folds(targets, count)[clusters]


def _forward(times: NDArray[np.float64], count: int, held_out: list[str]) -> list[Fold]:
    """Folds that hold out successive stretches of the later half, each from a fit to all that came before it."""
    num_stretches = count + len(held_out) - 1
    stretch = stretches(times, 2 * num_stretches) - num_stretches  # It is negative in the earlier half.
    if len(np.unique(stretch.clip(-1))) <= num_stretches:  # With few different times, each of the latest is a stretch.
        distinct, ranks = np.unique(times, return_inverse=True)
        stretch = ranks - (len(distinct) - num_stretches)
    folds = []
    for first in range(count):
        fold = {"train": np.flatnonzero(stretch < first)}
        for offset, part in enumerate(reversed(held_out)):
            fold[part] = np.flatnonzero(stretch == first + offset)
        folds.append(fold)
    return folds


def _of_splitter(splitter: Splitter, x: Any, y: NDArray[Any], keys: RowKeys, validates: bool) -> list[Fold]:
    """A splitter's folds. The previous test rows validate if they all train here, or else those are split again."""
    splits = _splits_of_rows(splitter, x, y, keys, np.arange(len(y)))
    _check_splits(splits)
    if not validates:
        return [{"train": split.train, "test": split.test} for split in splits]
    folds = []
    for index, split in enumerate(splits):
        validation = splits[index - 1].test
        train = np.setdiff1d(split.train, validation)
        can_validate = 0 < len(train) == len(split.train) - len(validation)
        if not can_validate:
            train, validation = _splits_of_rows(splitter, x, y, keys, split.train)[-1]
        folds.append({"train": train, "test": split.test, "validation": validation})
    return folds


def _splits_of_rows(splitter: Splitter, x: Any, y: NDArray[Any], keys: RowKeys, rows: NDArray[np.intp]) -> list[_Split]:
    if keys.times is not None:
        rows = rows[np.argsort(keys.times[rows], kind="stable")]
    try:
        found = splitter.split(rows_of(x, rows), y[rows], keys[rows].groups)
        return [_Split(np.sort(rows[train]), np.sort(rows[test])) for train, test in found]
    except (IndexError, TypeError, ValueError) as error:
        raise InputError(f"`folds` can't split the data: {error} If it needs groups, pass `group`.") from None


def _check_splits(splits: list[_Split]) -> None:
    if len(splits) < 2 or any(np.isin(split.test, split.train).any() for split in splits):
        raise InputError("`folds` must give at least 2 splits, none of which tests on its training examples.")
    tested = np.concatenate([split.test for split in splits])
    if np.bincount(tested).max() > 1:
        raise InputError(
            "`folds` tests some examples more than once, so the errors would be too small. Use a splitter whose test "
            "parts don't overlap, such as `KFold`, `GroupKFold` or `TimeSeriesSplit`."
        )
