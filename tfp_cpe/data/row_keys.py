"""What ties examples together: the group that each belongs to, and its time."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from scipy.sparse import csgraph

from tfp_cpe.checks import InputError, known_name
from tfp_cpe.data.repeats import copies_in
from tfp_cpe.data.tables.identifiers import Identifiers, find_identifiers
from tfp_cpe.inputs.columns import as_texts, refuse_cells
from tfp_cpe.inputs.dates import as_seconds
from tfp_cpe.names import folded

# A column's name, the training examples' values, or each part's.
KeyChoice = str | int | ArrayLike | Mapping[str, ArrayLike] | None


@dataclass(frozen=True)
class RowKeys:
    """Examples with neither are independent.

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

    def __getitem__(self, rows: Any) -> "RowKeys":
        groups, times = (None if own is None else own[rows] for own in (self.groups, self.times))
        return RowKeys(groups, times, self.day_first, self.has_copies)

    @property
    def clusters(self) -> NDArray[np.intp] | None:
        """The units that count as independent, numbered from 0: the groups, or else about √n stretches of time.

        Rows that all have one time, such as the last year's, are units themselves.
        """
        if self.groups is not None:
            return np.unique(self.groups, return_inverse=True)[1]
        if self.times is None:
            return None
        found = np.unique(stretches(self.times, math.isqrt(len(self.times))), return_inverse=True)[1]
        return found if found.any() else np.arange(len(found))


def stretches(times: NDArray[np.float64], count: int) -> NDArray[np.intp]:
    """Which of `count` stretches with equally many examples each time lies in. Equal times stay together."""
    earlier, up_to = (np.searchsorted(np.sort(times), times, side) for side in ("left", "right"))
    return (earlier + up_to - 1) * count // (2 * len(times))


def key_column(x: Any, role: str, given: KeyChoice) -> Any:
    """The table's column that holds the `group` or the `time`: the one given here, or else the one given to `load`."""
    is_name = isinstance(given, str | int | np.integer)
    if not isinstance(x, pd.DataFrame):
        if is_name:
            raise InputError(f"`{role}` names a column, but the inputs are no table. Give a value for each example.")
        return None
    name = given if is_name else x.attrs.get(role)
    found = [column for column in x if name is not None and folded(column) == folded(name)]
    return found[0] if found else known_name(f"`{role}` column", name, list(map(str, x))) if is_name else None


def row_keys(parts: Mapping[str, Sequence[Any]], group: KeyChoice, time: KeyChoice) -> dict[str, RowKeys]:
    """The keys of each part of the data, which is given as its inputs and its targets.

    This is the one rule by which every split avoids a leak. Unless the user names groups, those are a table's repeated
    subjects and the copies of an example.
    """
    named = _values(parts, "group", group)
    times = _values(parts, "time", time)
    groups = {part: as_texts(part, values) for part, values in named.items()}
    has_copies = False
    if not groups:
        groups, has_copies = _found_groups(parts, key_column(parts["train"][0], "time", time), may_recur=bool(times))
    numbers = {}
    day_first = None
    if times:  # Together, since one part alone may not show whether the day comes first.
        whole = pd.concat(times.values())
        known = getattr(parts["train"][0], "attrs", {}).get("day_first")
        seconds, day_first = (whole.to_numpy(float), None) if whole.dtype.kind in "iuf" else as_seconds(whole, known)
        refuse_cells("time", whole, ~np.isfinite(seconds), "is no date or number")
        numbers = dict(zip(times, np.split(seconds, np.cumsum([*map(len, times.values())])), strict=False))
    return {part: RowKeys(groups.get(part), numbers.get(part), day_first, has_copies) for part in parts}


def _found_groups(
    parts: Mapping[str, Sequence[Any]], time_column: Any, may_recur: bool
) -> tuple[dict[str, NDArray[Any]], bool]:
    """Each part's groups, if its examples depend on each other, and whether copies are among the reasons."""
    train = parts["train"][0]
    found = find_identifiers(train, [time_column]) if isinstance(train, pd.DataFrame) else Identifiers()
    subjects = {}
    copies = {}
    for part, (x, y, *_) in parts.items():
        if isinstance(x, pd.DataFrame):
            if found.of_subjects is not None and found.of_subjects in x:
                subjects[part] = x[found.of_subjects]
            x = x.drop(columns=found.columns, errors="ignore")
        # A time decides the split by itself, and its stretches are the better units for the errors.
        copies[part] = None if may_recur else copies_in(x, y)
    has_copies = any(codes is not None for codes in copies.values())
    if not (subjects or has_copies):
        return {}, False
    if not may_recur:
        _refuse_shared_subjects(subjects)
    labels = {part: _labels(part, len(parts[part][1]), subjects.get(part), copies[part]) for part in parts}
    return labels, has_copies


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
    links = [_first_of_kind(codes) for codes in (pd.factorize(names)[0], copies)]
    graph = sparse.coo_array((np.ones(2 * count), (np.tile(rows, 2), np.concatenate(links))), shape=(count, count))
    return names[_first_of_kind(csgraph.connected_components(graph.tocsr(), directed=False)[1])]


def _first_of_kind(codes: NDArray[np.intp]) -> NDArray[np.intp]:
    """For each row, the first that has its code."""
    return np.unique(codes, return_index=True)[1][codes]


def _values(parts: Mapping[str, Sequence[Any]], role: str, given: KeyChoice) -> dict[str, pd.Series]:
    name = key_column(parts["train"][0], role, given)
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
