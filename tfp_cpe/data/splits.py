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
    count = max(count, 2)
    total = len(data[1])
    rng = np.random.default_rng(FixedSeed.ORDER_OF_PARTS)
    if total - count < 2:
        raise InputError(f"{total} examples are too few to hold some out. Add data, or give each part yourself.")
    if keys and keys.times is not None:
        held = _latest_rows(keys.times, count)
    elif keys and (clusters := keys.clusters) is not None:
        held = _rows_of_groups(data[1], clusters, count / total)
    else:
        held = stratified_rows(data[1], count)
    return rows_of(data, rng.permutation(np.delete(np.arange(total), held))), rows_of(data, rng.permutation(held))


def group_targets(y: Any, clusters: NDArray[Any]) -> NDArray[Any]:
    """The median target of each group, by which groups are stratified."""
    by_group = (order := _by_target(y))[np.argsort(clusters[order], kind="stable")]
    sizes = np.bincount(clusters)
    return _labels(y)[by_group[np.cumsum(sizes) - 1 - sizes // 2]]


def stratified_rows(y: Any, count: int) -> NDArray[Any]:
    """One random example from each of `count` equal stretches of the examples, in the order of their targets."""
    edges = np.arange(count + 1) * len(y) // count
    return _by_target(y)[np.random.default_rng(FixedSeed.HELD_OUT_ROWS).integers(edges[:-1], edges[1:])]


def assign_folds(y: Any, count: int) -> NDArray[Any]:
    """Each example's fold, stratified and the same at every call."""
    return np.argsort(_by_target(y)) % count


def rows_of(data: Any, rows: Any) -> Any:
    """Some examples of an array, a table, or a pair or dict of those."""
    if isinstance(data, tuple):
        return tuple(rows_of(part, rows) for part in data)
    if isinstance(data, dict):
        return {name: rows_of(part, rows) for name, part in data.items()}
    return data.iloc[rows] if hasattr(data, "iloc") else np.asarray(data)[rows]


def joined(parts: Sequence[Any]) -> Any:
    """Undo `rows_of`: the examples of several parts of one form, one after another."""
    first = parts[0]
    if isinstance(first, tuple):
        return tuple(joined(own) for own in zip(*parts, strict=True))
    if isinstance(first, dict):
        return {name: joined([part[name] for part in parts]) for name in first}
    if len({(hasattr(part, "iloc"), np.shape(part)[1:]) for part in parts}) > 1:
        raise InputError(f"The parts of the data have the shapes {list(map(np.shape, parts))}. Give them one form.")
    if not hasattr(first, "iloc"):
        return np.concatenate(parts)
    whole = pd.concat(parts)
    whole.attrs = dict(first.attrs)
    return whole


def hold_out_classes(data: Splits, classes: Sequence[Any]) -> tuple[Splits, Any]:
    """The data without some classes, and their test inputs, or their training inputs if there is no test part.

    An array's class indices become text, so that they are numbered anew for the model and still name its predictions.

    Args:
        classes: Their labels, or for text labels also their numbers.
    """
    given = {part: pair for part, pair in data._asdict().items() if pair is not None}
    labels = {part: _labels(y) for part, (_, y) in given.items()}
    present = sorted(set(np.concatenate(list(labels.values())).tolist()), key=natural_order)
    is_text = isinstance(present[0], str)
    by_name = dict(zip(map(str, range(len(present) * is_text)), present, strict=False))
    by_name |= {str(label).removesuffix(".0"): label for label in present}
    kept = [label for label in present if label not in [by_name.get(str(name)) for name in classes]]
    if len(kept) < 2 or any(str(name) not in by_name for name in classes) or not (is_text or _are_whole(present)):
        raise InputError(
            f"The classes to leave out must be among the labels, and leave at least 2. The labels start with "
            f"{present[:12]}."
        )
    rows = {part: np.isin(y, kept) for part, y in labels.items()}
    parts = {part: rows_of(given[part], keep) for part, keep in rows.items()}
    if not is_text and isinstance(data.train[0], np.ndarray):
        parts = {part: (x, _labels(y).astype(np.int64).astype(str)) for part, (x, y) in parts.items()}
    source = "test" if "test" in given else "train"
    return data._replace(**parts), rows_of(given[source][0], ~rows[source])


def _rows_of_groups(y: Any, clusters: NDArray[Any], share: float) -> NDArray[Any]:
    targets = group_targets(y, clusters)
    count = max(round(share * len(targets)), 2)
    if count >= len(targets):
        raise InputError("There are too few groups to hold 2 out for each part. Use `folds`, or smaller groups.")
    return np.flatnonzero(np.isin(clusters, stratified_rows(targets, count)))


def _latest_rows(times: NDArray[Any], count: int) -> NDArray[Any]:
    """Equal times stay together."""
    distinct, counts = np.unique(times, return_counts=True)
    from_then_on = np.cumsum(counts[::-1])[::-1]
    starts = np.flatnonzero((from_then_on >= 2) & (from_then_on <= len(times) - 2))
    if not len(starts):
        raise InputError("There are too few different times to hold the latest out. Use a finer `time`, or none.")
    return np.flatnonzero(times >= distinct[starts[np.abs(from_then_on[starts] - count).argmin()]])


def _by_target(y: Any) -> NDArray[Any]:
    """An order by class or by value, and random among equals."""
    shuffled = np.random.default_rng(FixedSeed.TIES_BETWEEN_TARGETS).permutation(len(y))
    labels = _labels(y)
    ranks = pd.factorize(labels, sort=True)[0] if labels.dtype == object else np.unique(labels, return_inverse=True)[1]
    return shuffled[np.sort(ranks[shuffled] * len(y) + np.arange(len(y))) % len(y)]  # As a stable sort, but faster.


def _labels(y: Any) -> NDArray[Any]:
    rows = np.asarray(y).reshape(len(y), -1)
    return rows.argmax(axis=1) if rows.shape[1] > 1 else rows[:, 0]


def _are_whole(values: Sequence[float]) -> bool:
    return all(float(value).is_integer() for value in values)
