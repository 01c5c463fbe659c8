"""A table's missing values: finding them, and refusing, dropping or keeping them."""

import itertools
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tfp_cpe.checks import InputError
from tfp_cpe.data.tables.cells import Cells, as_mask, is_filled, is_text
from tfp_cpe.data.tables.gap_words import categories_among
from tfp_cpe.data.tables.numerals import Numerals
from tfp_cpe.inputs.columns import is_nearly_empty
from tfp_cpe.names import MISSING

CHOICES = ("refuse", "drop", "impute")
ADVICE = (
    "Pass `missing='drop'` to leave those rows out, or `missing='impute'` to fill them in. Or leave a column out with "
    "`ignore`. If such a word is a category, name its column in `categorical`."
)
_LONGEST = max(len(word.encode()) for word in MISSING)
_MOST_CATEGORIES = 1000
_DECLARED = pa.array(["", "?"])  # Among declared categories, NA is one of them.


def _in_every_case(words: Collection[str]) -> list[str]:
    spellings = set()
    for word in words:
        cases_of_each_letter = zip(word, word.upper(), strict=True)
        spellings |= {"".join(letters) for letters in itertools.product(*cases_of_each_letter)}
    return sorted(spellings)


_IN_ANY_CASE = pa.array(_in_every_case(MISSING))


def with_gaps_marked(
    cells: Cells,
    literal: Collection[str],
    refusal: str | None,
    category_words: Mapping[str, Collection[str]] | None = None,
) -> Cells:
    """Return the cells, with a null for each that has no value.

    Args:
        literal: The columns in which every word is a category, so that only an empty cell is missing.
        refusal: If gaps are not allowed, what the message advises.
        category_words: For each column, the words such as NA that training has shown to be categories. Without it,
            a column's other values decide.
    """
    gaps = {}
    for name, column in cells.columns.items():
        if not is_text(column):
            is_gap = as_mask(column.is_null())
        elif name in literal:
            is_gap = ~is_filled(column)
        else:
            known_words = None if category_words is None else category_words.get(name, ())
            is_gap = _gaps_in_text(column, name in cells.nominal, known_words)
        if is_gap.any():
            gaps[name] = is_gap
    if refusal and gaps:
        _refuse_gaps(cells, gaps, refusal)
    columns = dict(cells.columns)
    for name, is_gap in gaps.items():
        # Not by `if_else`, which corrupts a slice of text in Arrow 17.
        columns[name] = columns[name].take(pa.array(np.arange(len(is_gap)), mask=is_gap))
    return replace(cells, columns=columns)


def _refuse_gaps(cells: Cells, gaps: Mapping[str, NDArray[np.bool_]], advice: str) -> NoReturn:
    rows = np.flatnonzero(np.any(list(gaps.values()), axis=0))
    first_column = next(name for name, is_gap in gaps.items() if is_gap[rows[0]])
    counts = ", ".join(f"{is_gap.sum():,} in {name!r}" for name, is_gap in gaps.items())
    raise InputError(
        f"{cells.place(first_column, rows[0])} is a missing value. In all there are gaps in {len(rows):,} of its "
        f"{len(cells.rows):,} rows: {counts}. {advice}"
    )


def _gaps_in_text(column: pa.Array, is_nominal: bool, category_words: Collection[str] | None) -> NDArray[np.bool_]:
    is_gap = np.asarray(pc.binary_length(column)) <= _LONGEST  # Most cells need no closer look.
    words_for_gaps = _DECLARED if is_nominal else _IN_ANY_CASE
    is_gap[is_gap] = as_mask(pc.is_in(column.filter(is_gap), words_for_gaps))
    words = column.filter(is_gap)
    if not is_filled(words).any():
        return is_gap
    if category_words is None:
        values = column.unique()
        category_words = categories_among(values.to_pylist()) if len(values) <= _MOST_CATEGORIES else ()
    is_gap[is_gap] = ~as_mask(pc.is_in(words, pa.array(list(category_words), pa.string())))
    return is_gap


def warn_of_lost_classes(cells: Cells, marked: Cells, targets: Sequence[str]) -> None:
    """Name the words that count as gaps in a target of text, since only the user knows if one is a class."""
    for name in targets:
        column = marked.columns[name]
        if not is_text(column) or not column.null_count:
            continue
        as_written = cells.columns[name].filter(column.is_null())
        words = sorted(word for word in as_written.unique().to_pylist() if word)
        if words and not Numerals(column).is_number.any():
            warnings.warn(
                f"In the target {name!r}, {' and '.join(map(repr, words))} is taken for a missing value. If it is a "
                "class, name the column in `categorical`.",
                stacklevel=2,
            )


def without_empty_columns(cells: Cells, literal: Collection[str], needed: Collection[str]) -> Cells:
    """Return the cells without the columns that have hardly any values and are not `needed`.

    Their gaps then cost no rows.
    """
    num_rows = len(cells.rows)
    empty = []
    for name, column in with_gaps_marked(cells, literal, refusal=None).columns.items():
        if name not in needed and is_nearly_empty(num_rows - column.null_count, num_rows):
            empty.append(name)
    if not empty:
        return cells
    warnings.warn(
        f"These columns have hardly any values, and are left out: {', '.join(map(repr, empty))}.", stacklevel=2
    )
    return cells.select(name for name in cells.columns if name not in empty)


def usable_rows(cells: Cells, needed: Sequence[str], missing: str) -> Cells:
    """Return the rows that have the `needed` columns, such as the target. If `missing` is `drop`, the complete rows."""
    required = list(cells.columns) if missing == "drop" else needed
    lacking = [name for name in required if cells.columns[name].null_count]
    if not lacking:
        return cells
    keep = np.all([as_mask(cells.columns[name].is_valid()) for name in lacking], axis=0)
    fault = "have a gap" if missing == "drop" else f"have no {' or no '.join(map(repr, lacking))}"
    if not keep.any():
        raise InputError(
            f"All the rows of {cells.source} {fault}. Fill them in, or leave such columns out with `ignore`."
        )
    warnings.warn(
        f"{(~keep).sum():,} of the {len(keep):,} rows of {cells.source} {fault}, and are left out.", stacklevel=2
    )
    return cells.where(keep)
