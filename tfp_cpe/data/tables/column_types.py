"""From a table's cells to numbers, booleans and categories, with no guess where it is ambiguous."""

import warnings
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tfp_cpe.data.tables.cells import Cells, as_mask, is_text
from tfp_cpe.data.tables.decimal_marks import DecimalMarks
from tfp_cpe.data.tables.identifiers import are_codes
from tfp_cpe.data.tables.numerals import Numerals
from tfp_cpe.data.tables.units import units_of
from tfp_cpe.inputs.table_attrs import TableAttrs


def typed(
    cells: Cells, categorical: Collection[str], decimal: str | None, are_others_numbers: bool = False
) -> pd.DataFrame:
    """Return the cells as a table, with NaN for gaps, and with the `units` of its columns in its `attrs`.

    A column is numeric if most of its filled cells are numbers, and then all must be.

    Args:
        categorical: The columns that hold categories, whatever they look like.
        decimal: The decimal mark, if the user has stated one.
        are_others_numbers: Whether all other columns are known to hold numbers or booleans.
    """
    categorical = set(categorical)
    if not are_others_numbers:
        categorical |= cells.nominal
    numeric = _numeric_texts(cells, categorical, are_others_numbers)
    marks = DecimalMarks(cells, numeric, decimal)
    columns = {}
    for name, column in cells.columns.items():
        if name in numeric:
            values = _numbers(cells, name, numeric[name], marks)
        elif pa.types.is_timestamp(column.type):
            values = column.to_pandas().array
        elif name in categorical or (is_text(column) and not _is_boolean(column)):
            values = _categories(cells, name)
        else:
            values = _booleans_or_typed_numbers(column)
        columns[name] = pd.Series(values, dtype=values.dtype, copy=False)
    table = pd.DataFrame(columns)
    table.index = cells.rows
    TableAttrs(units=units_of(cells, numeric)).add_to(table)
    return table


def warn_of_open_quotes(cells: Cells, name: str) -> None:
    """Warn if a cell of an ignored column has lines with as many delimiters as a row. It may hold any other prose."""
    texts = cells.columns[name]
    if not cells.has_quotes or not as_mask(pc.match_substring(texts, "\n")).any():
        return
    num_line_ends = np.asarray(pc.count_substring(texts, "\n"))
    num_delimiters = np.asarray(pc.count_substring(texts, cells.delimiter))
    rows = np.flatnonzero((num_line_ends > 0) & (num_delimiters == num_line_ends * (len(cells.columns) - 1)))
    if rows.size:
        warnings.warn(f"{cells.place(name, rows[0])} seems to have swallowed rows. Check its quotes.", stacklevel=2)


def _numeric_texts(cells: Cells, categorical: Collection[str], are_others_numbers: bool) -> dict[str, Numerals]:
    """The columns of text that are to be read as numbers."""
    numeric = {}
    for name, column in cells.columns.items():
        if name in categorical or not is_text(column):
            continue
        numerals = Numerals(column)
        if _holds_amounts(column, numerals) or (are_others_numbers and not _is_boolean(column)):
            numeric[name] = numerals
    return numeric


def _holds_amounts(texts: pa.Array, numerals: Numerals) -> bool:
    """Whether most cells are numbers, and the others are slips rather than codes."""
    num_filled = len(texts) - texts.null_count
    if 2 * numerals.is_number.sum() <= num_filled:
        return False
    if numerals.plain is not None:
        return True
    others = texts.filter(pa.array(~numerals.is_number)).drop_null()
    return not are_codes(others.unique().to_pylist())


def _numbers(cells: Cells, name: str, numerals: Numerals, marks: DecimalMarks) -> NDArray[Any]:
    is_filled = as_mask(cells.columns[name].is_valid())
    if numerals.plain is None:
        _refuse_open_quotes(cells, name, cells.columns[name])
        fix = "Correct it. If the column holds categories, name it in `categorical`."
        cells.refuse(name, is_filled & ~numerals.is_number, "is no number", fix)
    mark = marks.of(name)
    numbers = numerals.under(mark)
    if not np.isfinite(numbers).all():
        cells.refuse(name, is_filled & np.isnan(numbers), f"doesn't fit the decimal mark {mark!r}", "Correct it.")
        cells.refuse(name, np.isinf(numbers), "is too large", "Correct it.")
    # The first few settle it for most columns of fractions.
    if _are_whole(numbers[:10]) and _are_whole(numbers) and np.abs(numbers).max() < 2**53:
        return numbers.astype(np.int64)
    return numbers


def _are_whole(numbers: NDArray[np.float64]) -> bool:
    return bool((numbers == numbers.round()).all())


def _categories(cells: Cells, name: str) -> NDArray[np.object_]:
    texts = cells.columns[name]
    if not is_text(texts):  # They are written as Python does, so that the same values match later.
        written = [None if value is None else str(value).removesuffix(".0") for value in texts.to_pylist()]
        texts = pa.array(written, pa.string())
    _refuse_open_quotes(cells, name, texts)
    encoded = texts.dictionary_encode()
    categories_and_gap = np.array([*encoded.dictionary.to_pylist(), np.nan], object)
    return categories_and_gap[np.asarray(encoded.indices.fill_null(-1))]


def _booleans_or_typed_numbers(column: pa.Array) -> NDArray[Any]:
    if is_text(column):
        column = pc.equal(pc.utf8_lower(column), "true")
    if column.null_count:
        column = column.cast(pa.float64(), safe=False)
    return np.array(column)


def _is_boolean(texts: pa.Array) -> bool:
    some_values = pc.utf8_lower(texts.unique())[:20].to_pylist()
    return set(some_values) <= {"true", "false", None}


def _refuse_open_quotes(cells: Cells, name: str, texts: pa.Array) -> None:
    """Refuse a cell with line ends and delimiters, since a stray quote swallows the rows up to the next one."""
    if not cells.has_quotes:
        return
    has_lines = as_mask(pc.match_substring(texts, "\n"))
    if has_lines.any():
        is_bad = has_lines & as_mask(pc.match_substring(texts, cells.delimiter))
        cells.refuse(name, is_bad, "runs over several lines", "Check its quotes, or `ignore` it.")
