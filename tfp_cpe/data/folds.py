"""The rows of each fold of a cross-validation."""

from collections.abc import Iterable
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from tfp_cpe.checks import InputError, whole_number
from tfp_cpe.data.row_keys import RowKeys, stretches
from tfp_cpe.data.splits import assign_folds, group_targets, rows_of

Fold = dict[str, NDArray[Any]]  # The positions of each part's examples.


class Splitter(Protocol):
    """A cross-validator of scikit-learn, such as `GroupKFold`."""

    def split(self, x: Any, y: Any, groups: Any, /) -> Iterable[tuple[Any, Any]]: ...


def plan_folds(folds: int | Splitter, x: Any, y: NDArray[Any], keys: RowKeys, validates: bool) -> list[Fold]:
    """Each has the parts `train` and `test`, and if it `validates` also `validation`. No example is tested twice."""
    held_out = ("test", "validation") if validates else ("test",)
    if hasattr(folds, "split") and not isinstance(folds, str | bytes):
        planned = _of_splitter(folds, x, y, keys, validates)
    elif 2 * (count := whole_number("folds", folds, minimum=3)) > len(y):
        raise InputError(f"{len(y)} examples are too few for {count} folds. Use fewer folds.")
    elif keys.times is not None:
        planned = _forward(keys.times, count, held_out)
    else:
        planned = _rotation(assign_folds(y, count) if keys.groups is None else _by_group(y, keys, count), held_out)
    if any(not len(rows) for fold in planned for rows in fold.values()):
        raise InputError(
            "A part of some fold would be empty, as there are too few examples or times. Use fewer folds, or none."
        )
    return planned


def _rotation(fold: NDArray[Any], held_out: tuple[str, ...]) -> list[Fold]:
    """Each fold is each of the held-out parts once, of a fit that never saw it."""
    count = fold.max() + 1
    return [
        {"train": np.flatnonzero(place >= len(held_out))}
        | {name: np.flatnonzero(place == index) for index, name in enumerate(held_out)}
        for place in ((fold - first) % count for first in range(count))
    ]


def _by_group(y: NDArray[Any], keys: RowKeys, count: int) -> NDArray[Any]:
    clusters: Any = keys.clusters
    targets = group_targets(y, clusters)
    if len(targets) < count:
        raise InputError(f"{len(targets)} groups are too few for {count} folds. Use fewer folds, or smaller groups.")
    return assign_folds(targets, count)[clusters]


def _forward(times: NDArray[Any], count: int, held_out: tuple[str, ...]) -> list[Fold]:
    """The later half is cut into stretches. Each is held out from a fit to all that came before it."""
    later = count + len(held_out) - 1
    stretch = stretches(times, 2 * later) - later
    if len(np.unique(stretch.clip(-1))) <= later:  # With few different times, each of the latest is a stretch.
        distinct, ranks = np.unique(times, return_inverse=True)
        stretch = ranks - (len(distinct) - later)
    return [
        {"train": np.flatnonzero(stretch < first)}
        | {name: np.flatnonzero(stretch == first + index) for index, name in enumerate(reversed(held_out))}
        for first in range(count)
    ]


def _of_splitter(splitter: Any, x: Any, y: NDArray[Any], keys: RowKeys, validates: bool) -> list[Fold]:
    """The previous fold's test rows validate, if they are training rows here. Otherwise those are split once more."""

    def split(rows: NDArray[Any]) -> list[tuple[Any, Any]]:
        rows = rows if keys.times is None else rows[np.argsort(keys.times[rows], kind="stable")]
        try:
            found = splitter.split(rows_of(x, rows), y[rows], keys[rows].groups)
            return [(np.sort(rows[train]), np.sort(rows[test])) for train, test in found]
        except (IndexError, TypeError, ValueError) as error:
            raise InputError(f"`folds` can't split the data: {error} If it needs groups, pass `group`.") from None

    pairs = split(np.arange(len(y)))
    folds = []
    if len(pairs) < 2 or any(np.isin(test, train).any() for train, test in pairs):
        raise InputError("`folds` must give at least 2 splits, none of which tests on its training examples.")
    if np.bincount(np.concatenate([test for _, test in pairs])).max() > 1:
        raise InputError(
            "`folds` tests some examples more than once, so the errors would be too small. Use a splitter whose test "
            "parts don't overlap, such as `KFold`, `GroupKFold` or `TimeSeriesSplit`."
        )
    for index, (train, test) in enumerate(pairs):
        rest = np.setdiff1d(train, pairs[index - 1][1])
        before = pairs[index - 1][1]
        if not validates:
            folds.append({"train": train, "test": test})
        else:
            rest, before = (rest, before) if 0 < len(rest) == len(train) - len(before) else split(train)[-1]
            folds.append({"train": rest, "test": test, "validation": before})
    return folds
