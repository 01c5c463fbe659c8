"""Training, validation and test parts."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tfp_cpe.checks import InputError
from tfp_cpe.data.row_keys import RowKeys
from tfp_cpe.names import natural_order
from tfp_cpe.random_streams import FixedSeed

Pair = tuple[Any, Any]  # Arrays, or a DataFrame and a Series.


class Splits(NamedTuple):
    """Three pairs (x, y) that share no example. A part that was not asked for is None.

    Attributes:
        train, validation, test: The data to fit, to choose λ on, and to report on.
    """

    train: Pair
    validation: Pair
    test: Pair


def hold_out(data: Pair, count: int, keys: RowKeys | None = None) -> tuple[Pair, Pair]:
    """Split off `count` examples, and at least 2, the same at every call. Returns the rest first.

    They are stratified. With `keys` they are about as many: the latest ones, or else whole groups. Both parts are
    shuffled, so the first examples of either are a fair sample even of a sorted file.
    """
    _, y = data
    count = max(count, 2)
    if len(y) - count < 2:
        raise InputError(f"{len(y)} examples are too few to hold some out. Add data, or give each part yourself.")
    held_rows = _rows_to_hold_out(y, count, keys or RowKeys())
    other_rows = np.delete(np.arange(len(y)), held_rows)
    rng = np.random.default_rng(FixedSeed.ORDER_OF_PARTS)
    rest = rows_of(data, rng.permutation(other_rows))
    held = rows_of(data, rng.permutation(held_rows))
    return rest, held


def group_targets(y: Any, clusters: NDArray[np.intp]) -> NDArray[Any]:
    """Return the median target of each group, by which groups are stratified."""
    by_target = _by_target(y)
    by_group_and_target = by_target[np.argsort(clusters[by_target], kind="stable")]
    sizes = np.bincount(clusters)
    middles = np.cumsum(sizes) - 1 - sizes // 2
    return _labels(y)[by_group_and_target[middles]]


def stratified_rows(y: Any, count: int) -> NDArray[Any]:
    """Return one random row from each of `count` equal stretches of the examples, in the order of their targets."""
    edges = np.arange(count + 1) * len(y) // count
    ranks = np.random.default_rng(FixedSeed.HELD_OUT_ROWS).integers(edges[:-1], edges[1:])
    return _by_target(y)[ranks]


def assign_folds(y: Any, count: int) -> NDArray[Any]:
    """Return each example's fold, stratified and the same at every call."""
    return np.argsort(_by_target(y)) % count


def rows_of(data: Any, rows: Any) -> Any:
    """Return some examples of an array, a table, or a pair or dict of those."""
    if isinstance(data, tuple):
        return tuple(rows_of(part, rows) for part in data)
    if isinstance(data, dict):
        return {name: rows_of(part, rows) for name, part in data.items()}
    return data.iloc[rows] if hasattr(data, "iloc") else np.asarray(data)[rows]


def joined(parts: Sequence[Any]) -> Any:
    """Undo `rows_of`: the examples of several parts of one form, one after another."""
    first = parts[0]
    if isinstance(first, tuple):
        return tuple(joined(pieces) for pieces in zip(*parts, strict=True))
    if isinstance(first, dict):
        return {name: joined([part[name] for part in parts]) for name in first}
    forms = {(hasattr(part, "iloc"), np.shape(part)[1:]) for part in parts}
    if len(forms) > 1:
        raise InputError(f"The parts of the data have the shapes {list(map(np.shape, parts))}. Give them one form.")
    if not hasattr(first, "iloc"):
        return np.concatenate(parts)
    whole = pd.concat(parts)
    whole.attrs = dict(first.attrs)
    return whole


def hold_out_classes(data: Splits, classes: Sequence[Any]) -> tuple[Splits, Any]:
    """Return the data without some classes, and their test inputs, or their training inputs if it has no test part.

    An array's class indices become text, so that they are numbered anew for the model and still name its predictions.

    Args:
        classes: Their labels, or for text labels also their numbers.
    """
    given = {part: pair for part, pair in data._asdict().items() if pair is not None}
    labels = {part: _labels(y) for part, (_, y) in given.items()}
    present = sorted(set(np.concatenate(list(labels.values())).tolist()), key=natural_order)
    kept = _other_labels(present, classes)
    are_indices = not isinstance(present[0], str) and isinstance(data.train[0], np.ndarray)
    parts = {}
    for part, pair in given.items():
        x, y = rows_of(pair, np.isin(labels[part], kept))
        if are_indices:
            y = _labels(y).astype(np.int64).astype(str)
        parts[part] = x, y
    source = "test" if "test" in given else "train"
    source_x, _ = given[source]
    return data._replace(**parts), rows_of(source_x, ~np.isin(labels[source], kept))


def _other_labels(present: list[Any], classes: Sequence[Any]) -> list[Any]:
    """The labels that are `present`, but for the `classes`, which must be among them and leave at least 2."""
    is_text = isinstance(present[0], str)
    by_name = {}
    if is_text:
        by_name = {str(number): label for number, label in enumerate(present)}
    by_name |= {str(label).removesuffix(".0"): label for label in present}
    left_out = [by_name.get(str(name)) for name in classes]
    kept = [label for label in present if label not in left_out]
    if len(kept) < 2 or None in left_out or not (is_text or _are_whole(present)):
        raise InputError(
            f"The classes to leave out must be among the labels, and leave at least 2. The labels start with "
            f"{present[:12]}."
        )
    return kept


def _rows_to_hold_out(y: Any, count: int, keys: RowKeys) -> NDArray[np.intp]:
    if keys.times is not None:
        return _latest_rows(keys.times, count)
    clusters = keys.clusters
    if clusters is not None:
        return _rows_of_groups(y, clusters, share=count / len(y))
    return stratified_rows(y, count)


def _rows_of_groups(y: Any, clusters: NDArray[Any], share: float) -> NDArray[Any]:
    targets = group_targets(y, clusters)
    count = max(round(share * len(targets)), 2)
    if count >= len(targets):
        raise InputError("There are too few groups to hold 2 out for each part. Use `folds`, or smaller groups.")
    return np.flatnonzero(np.isin(clusters, stratified_rows(targets, count)))


def _latest_rows(times: NDArray[Any], count: int) -> NDArray[Any]:
    """About `count` rows with the latest times. Equal times stay together."""
    distinct, counts = np.unique(times, return_counts=True)
    from_then_on = np.cumsum(counts[::-1])[::-1]
    starts = np.flatnonzero((from_then_on >= 2) & (from_then_on <= len(times) - 2))
    if not len(starts):
        raise InputError("There are too few different times to hold the latest out. Use a finer `time`, or none.")
    best_start = starts[np.abs(from_then_on[starts] - count).argmin()]
    return np.flatnonzero(times >= distinct[best_start])


def _by_target(y: Any) -> NDArray[Any]:
    """An order by class or by value, and random among equals."""
    shuffled = np.random.default_rng(FixedSeed.TIES_BETWEEN_TARGETS).permutation(len(y))
    labels = _labels(y)
    if labels.dtype == object:
        ranks, _ = pd.factorize(labels, sort=True)
    else:
        _, ranks = np.unique(labels, return_inverse=True)
    # Sorting numbers that hold both rank and position is faster than a stable `argsort`, and gives the same.
    rank_and_position = ranks[shuffled] * len(y) + np.arange(len(y))
    return shuffled[np.sort(rank_and_position) % len(y)]


def _labels(y: Any) -> NDArray[Any]:
    """One value for each example: its target, or the index of the greatest of several."""
    rows = np.asarray(y).reshape(len(y), -1)
    return rows.argmax(axis=1) if rows.shape[1] > 1 else rows[:, 0]


def _are_whole(values: Sequence[float]) -> bool:
    return all(float(value).is_integer() for value in values)
