"""Where a table starts in a grid of text, and what its columns are called."""

import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from tfp_cpe.checks import InputError
from tfp_cpe.data.tables.cells import Cells, Declaration, is_filled
from tfp_cpe.names import folded

ROWS_BEFORE_HEADER = 100
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
_LETTER = re.compile(r"[^\W\d]")
_NO_HEADER = "If the table has none, pass `header=False`, which names its columns 1, 2, 3 and so on."
_SHOWN_CELLS = 6

Row = Sequence[str]


@dataclass(frozen=True)
class Header:
    """A row that may be a table's header.

    Attributes:
        position: Its index among the rows.
        num_matches: How many of the wanted columns it names.
        width: The index of its last filled cell. If it names no wanted column, the number of its cells with words.
    """

    position: int
    num_matches: int
    width: int


def best_header(rows: Sequence[Row], wanted: Sequence[str]) -> Header:
    """Return the first of the widest rows that name most of the `wanted` columns.

    The width decides because a title, which may name a column too, ends sooner.
    """
    names = set(map(folded, wanted))
    num_matches = {}
    for position, row in enumerate(rows):
        if any(row):
            num_matches[position] = len(names & {folded(cell) for cell in row if cell})
    if not num_matches:
        return Header(position=0, num_matches=0, width=-1)
    most = max(num_matches.values())
    width_of = _last_filled_index if most else _num_cells_with_words
    widths = {position: width_of(rows[position]) for position, count in num_matches.items() if count == most}
    widest = max(widths, key=lambda position: widths[position])
    return Header(position=widest, num_matches=most, width=widths[widest])


def is_number(cell: str) -> bool:
    """Return whether a `cell` is a plain number, with either decimal mark."""
    return bool(_NUMBER.fullmatch(cell))


def below_header(
    source: str,
    grid: Sequence[pa.Array],
    wanted: Sequence[str],
    has_header: bool | None,
    declarations: Mapping[int, Declaration] | None = None,
) -> Cells:
    """Return the cells below the row that names the `wanted` columns, without blank rows and blank unnamed columns.

    Args:
        has_header: What the user has said. With None, a header that looks like data is refused.
        declarations: What the format says of the numbers in some of the grid's columns, by their index.
    """
    top = list(zip(*(column[:ROWS_BEFORE_HEADER].to_pylist() for column in grid), strict=True))
    if not any(map(any, top)):
        raise InputError(f"{source} is empty. Check that it was saved whole.")
    start = 0
    header: Row = [""] * len(grid)
    if has_header is not False:
        position = best_header(top, wanted).position
        if has_header is None:
            _check_that_it_is_no_data(source, top, position, wanted)
        start = position + 1
        header = top[position]

    columns = [column[start:] for column in grid]
    filled = [is_filled(column) for column in columns]
    prefix = "" if has_header is False else "unnamed "
    names = {}
    for index, name in enumerate(header):
        if name or filled[index].any():
            names[index] = name or f"{prefix}{index + 1}"
    is_in_use = np.any(filled, axis=0)
    num_rows = len(is_in_use) if is_in_use.any() else 0
    rows = pd.RangeIndex(start + 1, start + num_rows + 1)
    cells = Cells.of(source, list(names.values()), [columns[index] for index in names], rows)
    if declarations:
        by_name = {name: declarations[index] for index, name in names.items() if index in declarations}
        cells = replace(cells, declarations=by_name)
    return cells.where(is_in_use)


def _last_filled_index(row: Row) -> int:
    return max(index for index, cell in enumerate(row) if cell)


def _num_cells_with_words(row: Row) -> int:
    return sum(1 for cell in row if _LETTER.search(cell) and not is_number(cell))


def _check_that_it_is_no_data(source: str, top: Sequence[Row], position: int, wanted: Sequence[str]) -> None:
    """Refuse or warn of a header with numbers that matches by a number alone, or not at all. It may be an example."""
    row = _filled_cells(top[position])
    matches = set(map(folded, wanted)) & set(map(folded, row))
    numbers = [float(cell.replace(",", ".")) for cell in row if is_number(cell)]
    if not numbers or not all(map(is_number, matches)):
        return
    has_data_above = _num_rows_with_numbers(top[:position], width=len(row)) > 1
    is_mostly_numbers = not matches and 2 * len(numbers) > len(row)
    if has_data_above or is_mostly_numbers or not _could_be_names(numbers, top[position + 1 :]):
        fix = _NO_HEADER
        if matches:
            fix += " If that row is its header, pass `header=True`."
        raise InputError(
            f"{source} seems to have no header that names {wanted[0]!r}: row {position + 1} holds {_shown(row)}. {fix}"
        )
    if matches:
        warnings.warn(
            f"Row {position + 1} of {source} is taken as its header: {_shown(row)}. {_NO_HEADER}", stacklevel=2
        )


def _num_rows_with_numbers(rows: Sequence[Row], width: int) -> int:
    return sum(1 for row in rows if len(_filled_cells(row)) == width and any(map(is_number, row)))


def _could_be_names(numbers: list[float], rows_below: Sequence[Row]) -> bool:
    """Numbers that name columns come in order, or are whole where most of the next row is not."""
    ascending = sorted(set(numbers))
    if ascending in (numbers, numbers[::-1]):
        return True
    next_row = _filled_cells(next(filter(any, rows_below), ()))
    num_others = sum(not cell.isdecimal() for cell in next_row)
    return all(number.is_integer() for number in numbers) and 2 * num_others > len(next_row)


def _filled_cells(row: Row) -> list[str]:
    return [cell for cell in row if cell]


def _shown(row: Row) -> str:
    shown = [cell if is_number(cell) else repr(cell[:20]) for cell in row[:_SHOWN_CELLS]]
    if len(row) > _SHOWN_CELLS:
        shown.append("…")
    return ", ".join(shown)
