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
from tfp_cpe.data.tables.units import unit_of


def typed(
    cells: Cells, categorical: Collection[str], decimal: str | None, are_others_numbers: bool = False
) -> pd.DataFrame:
    """A column is numeric if most of its filled cells are numbers, and then all must be. Gaps become NaN.

    The table's `attrs` hold the `units` of any columns whose numbers carry a sign.
    """
    texts = {*categorical, *(() if are_others_numbers else cells.nominal)}
    numerals = {name: Numerals(own) for name, own in cells.columns.items() if is_text(own) and name not in texts}
    numeric = {
        name: own
        for name, own in numerals.items()
        if _holds_amounts(cells.columns[name], own) or (are_others_numbers and not _is_boolean(cells.columns[name]))
    }
    marks = DecimalMarks(cells, numeric, decimal)
    columns: dict[str, Any] = {}
    for name, column in cells.columns.items():
        if name in numeric:
            columns[name] = _numbers(cells, name, numeric[name], marks)
        elif pa.types.is_timestamp(column.type):
            columns[name] = column.to_pandas().array
        elif name in texts or (is_text(column) and not _is_boolean(column)):
            columns[name] = _categories(cells, name)
        else:
            column = pc.equal(pc.utf8_lower(column), "true") if is_text(column) else column
            columns[name] = np.array(column.cast(pa.float64(), safe=False) if column.null_count else column)
    table = pd.DataFrame({name: pd.Series(own, dtype=own.dtype, copy=False) for name, own in columns.items()})
    table.index = cells.rows
    units = {name: unit_of(cells, name, column) for name, column in numeric.items()}
    if any(units.values()):
        table.attrs["units"] = {name: unit for name, unit in units.items() if unit}
    return table


def _holds_amounts(texts: pa.Array, numerals: Numerals) -> bool:
    """Whether most cells are numbers, and the others are slips rather than codes."""
    if 2 * numerals.is_number.sum() <= len(texts) - texts.null_count:
        return False
    if numerals.plain is not None:
        return True
    return not are_codes(texts.filter(pa.array(~numerals.is_number)).drop_null().unique().to_pylist())


def _numbers(cells: Cells, name: str, numerals: Numerals, marks: DecimalMarks) -> NDArray[Any]:
    is_filled = as_mask(cells.columns[name].is_valid())
    if numerals.plain is None:
        _refuse_open_quotes(cells, name, cells.columns[name])
        fix = "Correct it. If the column holds categories, name it in `categorical`."
        cells.refuse(name, is_filled & ~numerals.is_number, "is no number", fix)
    numbers = numerals.under(mark := marks.of(name))
    if not np.isfinite(numbers).all():
        cells.refuse(name, is_filled & np.isnan(numbers), f"doesn't fit the decimal mark {mark!r}", "Correct it.")
        cells.refuse(name, np.isinf(numbers), "is too large", "Correct it.")
    is_whole = all((own == own.round()).all() for own in (numbers[:10], numbers)) and np.abs(numbers).max() < 2**53
    return numbers.astype(np.int64) if is_whole else numbers


def _categories(cells: Cells, name: str) -> NDArray[np.object_]:
    texts = cells.columns[name]
    if not is_text(texts):  # As Python writes them, so that the same values match later.
        texts = pa.array(
            [None if own is None else str(own).removesuffix(".0") for own in texts.to_pylist()], pa.string()
        )
    _refuse_open_quotes(cells, name, texts)
    encoded = texts.dictionary_encode()
    return np.array([*encoded.dictionary.to_pylist(), np.nan], object)[np.asarray(encoded.indices.fill_null(-1))]


def _is_boolean(texts: pa.Array) -> bool:
    return set(pc.utf8_lower(texts.unique())[:20].to_pylist()) <= {"true", "false", None}


def warn_of_open_quotes(cells: Cells, name: str) -> None:
    """An ignored column may hold any prose, but lines with as many delimiters as a row are likely to be rows."""
    if cells.has_quotes and as_mask(pc.match_substring(texts := cells.columns[name], "\n")).any():
        lines, delimiters = (np.asarray(pc.count_substring(texts, sign)) for sign in ("\n", cells.delimiter))
        rows = np.flatnonzero((lines > 0) & (delimiters == lines * (len(cells.columns) - 1)))
        if rows.size:
            warnings.warn(f"{cells.place(name, rows[0])} seems to have swallowed rows. Check its quotes.", stacklevel=2)


def _refuse_open_quotes(cells: Cells, name: str, texts: pa.Array) -> None:
    """A stray quote swallows the rows up to the next one."""
    if cells.has_quotes and (has_lines := as_mask(pc.match_substring(texts, "\n"))).any():
        is_bad = has_lines & as_mask(pc.match_substring(texts, cells.delimiter))
        cells.refuse(name, is_bad, "runs over several lines", "Check its quotes, or `ignore` it.")
