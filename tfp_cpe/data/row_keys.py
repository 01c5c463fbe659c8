"""What ties examples together: the group that each belongs to, and its time."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from scipy.sparse import csgraph

from tfp_cpe.checks import InputError, known_name
from tfp_cpe.data.repeats import copies_in
from tfp_cpe.data.tables.identifiers import Identifiers, find_identifiers
from tfp_cpe.inputs.cells import as_texts, refuse_cells
from tfp_cpe.inputs.dates import read_times
from tfp_cpe.inputs.table_attrs import TableAttrs
from tfp_cpe.names import folded

# A column's name, the training examples' values, or each part's.
KeyChoice = str | int | ArrayLike | Mapping[str, ArrayLike] | None


@dataclass(frozen=True)
class RowKeys:
    """The groups and the times of some examples. Examples with neither are independent.

    Attributes:
        groups: Each example's group, as text.
        times: Each example's time, as a number.
        day_first: Whether times that were dates had the day before the month.
        has_copies: Whether the groups were made to keep copies of an example together.
    """

    groups: NDArray[Any] | None = None
    times: NDArray[np.float64] | None = None
    day_first: bool | None = None
    has_copies: bool = False

    def __getitem__(self, rows: slice | NDArray[Any]) -> "RowKeys":
        groups = None if self.groups is None else self.groups[rows]
        times = None if self.times is None else self.times[rows]
        return replace(self, groups=groups, times=times)

    @property
    def clusters(self) -> NDArray[np.intp] | None:
        """The units that count as independent, numbered from 0: the groups, or else about √n stretches of time.

        Rows that all have one time, such as the last year's, are units themselves.
        """
        if self.groups is not None:
            return np.unique(self.groups, return_inverse=True)[1]
        if self.times is None:
            return None
        stretch = stretches(self.times, math.isqrt(len(self.times)))
        distinct, clusters = np.unique(stretch, return_inverse=True)
        return clusters if len(distinct) > 1 else np.arange(len(clusters))


class _Groups(NamedTuple):
    """Each part's groups, if there are any, and whether copies of an example are among the reasons for them."""

    by_part: Mapping[str, NDArray[Any]]
    has_copies: bool = False


class _Times(NamedTuple):
    """Each part's times as numbers, if there are any, and whether their dates had the day first."""

    by_part: Mapping[str, NDArray[np.float64]]
    day_first: bool | None = None


def stretches(times: NDArray[np.float64], count: int) -> NDArray[np.intp]:
    """Return which of `count` stretches with equally many examples each time lies in. Equal times stay together."""
    in_order = np.sort(times)
    num_earlier = np.searchsorted(in_order, times, "left")
    num_up_to = np.searchsorted(in_order, times, "right")
    return (num_earlier + num_up_to - 1) * count // (2 * len(times))


def key_column(x: Any, role: str, given: KeyChoice) -> Any:
    """Return the label of the column of `x` with the `role` `group` or `time`, or None if there is none.

    That is the column `given` here, or else the one that was given to `load`.
    """
    is_name = isinstance(given, str | int | np.integer)
    if not isinstance(x, pd.DataFrame):
        if is_name:
            raise InputError(f"`{role}` names a column, but the inputs are no table. Give a value for each example.")
        return None
    attrs = TableAttrs.of(x)
    name_in_attrs = attrs.group if role == "group" else attrs.time
    name = given if is_name else name_in_attrs
    if name is None:
        return None
    for column in x:
        if folded(column) == folded(name):
            return column
    if is_name:
        return known_name(f"`{role}` column", name, list(map(str, x)))
    return None


def row_keys(parts: Mapping[str, Sequence[Any]], group: KeyChoice, time: KeyChoice) -> dict[str, RowKeys]:
    """Return the keys of each part of the data, which is given as its inputs and its targets.

    This is the one rule by which every split avoids a leak. Unless the user names groups, those are a table's repeated
    subjects and the copies of an example.
    """
    train_x = parts["train"][0]
    given_groups = _values(parts, train_x, "group", group)
    given_times = _values(parts, train_x, "time", time)
    if given_groups:
        groups = _Groups({part: as_texts(part, values) for part, values in given_groups.items()})
    else:
        groups = _found_groups(parts, _identifiers(train_x, time), has_times=bool(given_times))
    times = _as_numbers(given_times, TableAttrs.of(train_x).day_first)
    return {
        part: RowKeys(groups.by_part.get(part), times.by_part.get(part), times.day_first, groups.has_copies)
        for part in parts
    }


def _values(parts: Mapping[str, Sequence[Any]], train_x: Any, role: str, given: KeyChoice) -> dict[str, pd.Series]:
    """Each part's values of the `group` or the `time`, from a column or as given. Empty if there are none."""
    name = key_column(train_x, role, given)
    if name is not None and (given is None or np.isscalar(given)):
        return {part: x[key_column(x, role, str(name))] for part, (x, *_) in parts.items()}
    if given is None:
        return {}
    by_part = given if isinstance(given, Mapping) else {"train": given}
    for part, (_, y, *_) in parts.items():
        count = len(np.atleast_1d(y))
        if np.shape(by_part.get(part, ())) != (count,):
            raise InputError(
                f"`{role}` needs one value for each of the {count:,} examples of `{part}`. Name a column, or give a "
                f"dict with an array for each of {list(parts)}."
            )
    return {part: pd.Series(by_part[part], name=role) for part in parts}


def _as_numbers(by_part: Mapping[str, pd.Series], known_day_first: bool | None) -> _Times:
    """The parts' times, read together, since one part alone may not show whether the day comes first."""
    if not by_part:
        return _Times({})
    whole = pd.concat(by_part.values())
    if whole.dtype.kind in "iuf":
        numbers = whole.to_numpy(float)
        day_first = None
    else:
        dates = read_times(whole, known_day_first)
        numbers = dates.clock
        day_first = dates.day_first
    refuse_cells("time", whole, ~np.isfinite(numbers), "is no date or number")
    ends = np.cumsum([len(values) for values in by_part.values()])
    return _Times(dict(zip(by_part, np.split(numbers, ends[:-1]), strict=True)), day_first)


def _identifiers(train_x: Any, time: KeyChoice) -> Identifiers:
    if not isinstance(train_x, pd.DataFrame):
        return Identifiers()
    return find_identifiers(train_x, spared=[key_column(train_x, "time", time)])


def _found_groups(parts: Mapping[str, Sequence[Any]], identifiers: Identifiers, has_times: bool) -> _Groups:
    """The groups that a table's repeated subjects and the copies of an example make."""
    subjects = {}
    copies = {}
    for part, (x, y, *_) in parts.items():
        if isinstance(x, pd.DataFrame):
            if identifiers.of_subjects is not None and identifiers.of_subjects in x:
                subjects[part] = x[identifiers.of_subjects]
            x = x.drop(columns=identifiers.columns, errors="ignore")
        # A time decides the split by itself, and its stretches are the better units for the errors.
        copies[part] = None if has_times else copies_in(x, y)
    has_copies = any(codes is not None for codes in copies.values())
    if not subjects and not has_copies:
        return _Groups({})
    if not has_times:
        _refuse_shared_subjects(subjects)
    labels = {part: _labels(part, len(y), subjects.get(part), copies[part]) for part, (_, y, *_) in parts.items()}
    return _Groups(labels, has_copies)


def _refuse_shared_subjects(subjects: Mapping[str, pd.Series]) -> None:
    for part, values in subjects.items():
        shared = values[values.isin(subjects["train"].dropna())]
        if part != "train" and len(shared):
            raise InputError(
                f"The column {values.name!r} identifies subjects, and {shared.tolist()[0]!r} is in both `train` and "
                f"`{part}`, so the losses would be too low for a new one. Pass all the rows as one table, to have "
                "them split by subject. If you will predict only known ones, name that column in `categorical`, or "
                "give it pandas's categorical type."
            )


def _labels(part: str, count: int, subjects: pd.Series | None, copies: NDArray[np.intp] | None) -> NDArray[Any]:
    """A name for each example's group. Rows are in one group if a chain of shared subjects and copies links them."""
    rows = np.arange(count)
    names = np.array([f"{part} {row}" for row in rows], object)
    if subjects is not None:
        is_known = subjects.notna().to_numpy()
        names[is_known] = subjects[is_known].astype(str).to_numpy()
    if copies is None:
        return names
    name_codes, _ = pd.factorize(names)
    # Each row is linked to the first row of its subject, and to the first of its copies.
    linked_rows = np.concatenate([_first_of_kind(name_codes), _first_of_kind(copies)])
    graph = sparse.coo_array((np.ones(2 * count), (np.tile(rows, 2), linked_rows)), shape=(count, count))
    _, components = csgraph.connected_components(graph.tocsr(), directed=False)
    return names[_first_of_kind(components)]


def _first_of_kind(codes: NDArray[np.intp]) -> NDArray[np.intp]:
    """For each row, the first that has its code."""
    _, first_rows = np.unique(codes, return_index=True)
    return first_rows[codes]
