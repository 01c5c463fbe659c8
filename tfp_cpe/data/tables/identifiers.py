"""Columns that name a table's rows, or the subjects that its rows are about. They predict nothing for a new one."""

import math
import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from tfp_cpe.inputs.columns import MAX_CATEGORIES, declared_categorical
from tfp_cpe.inputs.dates import looks_like_dates
from tfp_cpe.inputs.table_attrs import TableAttrs

_NAME_OF_A_ROW = re.compile(r"(?i:(^|[^a-z])(id|key|index|idx|row|no|nr|number)$)|[a-z]I[dD]$")
_NAME_OF_A_TIME = re.compile(r"(?i)^(age|time|(year|month|week|day|hour|minute|second)s?)$")  # It is a measurement.
_SUBJECTS = (
    "account|animal|author|client|customer|device|donor|employee|household|individual|member|mouse|participant|patient"
    "|person|player|respondent|session|speaker|student|subject|user"
)
_NAME_OF_A_SUBJECT = re.compile(rf"(?i:(^|[^a-z])id$|^({_SUBJECTS})[\W_]*(id|no|nr|number|name|code)?$)|[a-z]I[dD]$")
_CODE = re.compile(r"[A-Z].*\d.*")
_FEWEST_ROWS = 10
_FEWEST_SUBJECTS = 20
_FEWEST_CODES = 10
_FEWEST_ROWS_FOR_A_CATEGORY = 4  # With fewer, a training part would see most categories once or never.
_CHANCE = 1e-6
_MOST = 0.75


@dataclass(frozen=True)
class Identifiers:
    """What was found among a table's columns.

    Attributes:
        examined: The columns that were looked at. A part of the table may no longer show what the whole did.
        of_rows: Counters, IDs and free text, which are left out.
        of_subjects: The one that identifies repeated subjects, whose rows must stay together, or None.
    """

    examined: tuple[Any, ...] = ()
    of_rows: tuple[Any, ...] = ()
    of_subjects: Any = None

    @property
    def columns(self) -> list[Any]:
        """The columns that are no inputs."""
        if self.of_subjects is None:
            return list(self.of_rows)
        return [*self.of_rows, self.of_subjects]


def with_identifiers_marked(table: pd.DataFrame, spared: Collection[Any] = ()) -> pd.DataFrame:
    """Return the same table, whose parts will all remember what `find_identifiers` finds in the whole."""
    found = find_identifiers(table, spared)
    marked = table.copy(deep=False)
    TableAttrs(identifiers=[list(found.examined), list(found.of_rows), found.of_subjects]).add_to(marked)
    return marked


def find_identifiers(table: pd.DataFrame, spared: Collection[Any] = ()) -> Identifiers:
    """Return the identifiers that a table is marked with, and those among the columns that were not yet examined.

    Args:
        spared: Columns that the user has given a role. Declared categories are spared too, and so are the `group`
            and the `time` of `load`.
    """
    attrs = TableAttrs.of(table)
    marked = Identifiers(*attrs.identifiers)
    roles = [attrs.group, attrs.time, *spared]
    kept = {*roles, *declared_categorical(table)}
    of_rows = [name for name in marked.of_rows if name in table and name not in kept]
    subjects = []
    if marked.of_subjects is not None and marked.of_subjects in table and marked.of_subjects not in kept:
        subjects.append(marked.of_subjects)
    for name, values in table.items():
        if name in marked.examined or name in kept:
            continue
        filled = values.dropna().infer_objects()
        sizes = _sizes_of_levels(filled)
        if sizes is None:
            continue
        if _identifies_subjects(filled, sizes):
            subjects.append(name)
        elif _identifies_rows(filled, sizes):
            of_rows.append(name)
    inputs = set(table) - {*of_rows, *subjects, *roles}
    if not inputs:  # The identifiers are then all that there is to predict from.
        return Identifiers(examined=tuple(table))
    subjects.sort(key=lambda name: table[name].nunique())  # The largest groups are likeliest to hold the others.
    return Identifiers(
        examined=tuple(table), of_rows=(*of_rows, *subjects[1:]), of_subjects=subjects[0] if subjects else None
    )


def are_codes(others: Collection[str]) -> bool:
    """Return whether the `others` among a column's numbers show that all are codes, as PC 17599 does beside 373450."""
    num_codes = sum(1 for text in others if _CODE.fullmatch(text))
    return num_codes >= max(_FEWEST_CODES, _MOST * len(others))


def _sizes_of_levels(values: pd.Series) -> pd.Series | None:
    """How often each value occurs, or None if the values are neither whole numbers nor text."""
    if _are_whole_numbers(values):
        return values.value_counts()
    if values.dtype.kind in "biufmM" or values.empty:
        return None
    sizes = values.astype(str).value_counts()
    is_number = pd.to_numeric(sizes.index, errors="coerce").notna()
    if 2 * sizes[is_number].sum() > len(values):
        return sizes if are_codes(sizes.index[~is_number]) else None
    is_plain_category = len(sizes) < _FEWEST_ROWS  # Too few to identify anything, whether dates or not.
    if is_plain_category or looks_like_dates(values):
        return None
    return sizes


def _identifies_rows(values: pd.Series, sizes: pd.Series) -> bool:
    if not _are_whole_numbers(values):
        return _has_too_many_levels(sizes)
    is_unique = len(sizes) == len(values) >= _FEWEST_ROWS
    if not is_unique or _NAME_OF_A_TIME.search(str(values.name)):
        return False
    return bool(_NAME_OF_A_ROW.search(str(values.name))) or _is_counter(values)


def _identifies_subjects(values: pd.Series, sizes: pd.Series) -> bool:
    if not _FEWEST_SUBJECTS <= len(sizes) < len(values):
        return False
    if _NAME_OF_A_SUBJECT.search(str(values.name)):
        return True
    if _are_whole_numbers(values):  # A measurement's values occur unequally often, and a design's levels more often.
        usual = sizes.median()
        return 1 < usual <= _FEWEST_ROWS_FOR_A_CATEGORY and (sizes == usual).mean() > _MOST and _are_dense(values)
    return _has_too_many_levels(sizes) and sizes[sizes > 1].sum() > _MOST * len(values)


def _is_counter(numbers: pd.Series) -> bool:
    """Whether whole numbers that all differ lie too close for that to be chance, as a counter's do, gaps or not."""
    num_pairs = len(numbers) * (len(numbers) - 1) / 2
    num_places = _num_places(numbers)
    return num_places == len(numbers) or num_pairs / num_places > -math.log(_CHANCE)


def _are_dense(numbers: pd.Series) -> bool:
    return _num_places(numbers) <= 2 * numbers.nunique()


def _num_places(numbers: pd.Series) -> int:
    """How many values there could be from the least to the greatest, at the numbers' own step."""
    distinct = np.unique(numbers.to_numpy(np.int64))
    step = int(np.gcd.reduce(np.diff(distinct)))
    return (int(distinct[-1]) - int(distinct[0])) // step + 1


def _are_whole_numbers(values: pd.Series) -> bool:
    if values.dtype.kind == "f":
        numbers = values.to_numpy(np.float64)
        return bool((numbers == numbers.round()).all() and (np.abs(numbers) < 2**53).all())
    return values.dtype.kind in "iu"


def _has_too_many_levels(sizes: pd.Series) -> bool:
    most = min(max(sizes.sum() / _FEWEST_ROWS_FOR_A_CATEGORY, _FEWEST_ROWS), MAX_CATEGORIES)
    return len(sizes) > most
