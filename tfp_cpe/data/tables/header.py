"""Where a table starts in a grid of text, and what its columns are called."""

import re
import warnings
from collections.abc import Mapping, Sequence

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

Row = Sequence[str]


def best_header(rows: Sequence[Row], wanted: Sequence[str]) -> tuple[int, int, int]:
    """The merit of the row that names most of the `wanted` columns: how many, its width, and minus its position.

    A title that names a column too ends sooner. If no row names any, words count in place of the width.
    """
    names = set(map(folded, wanted))
    filled = {position: row for position, row in enumerate(rows) if any(row)}
    counts = {position: len(names & set(map(folded, filter(None, row)))) for position, row in filled.items()}

    def merit(position: int) -> tuple[int, int, int]:
        row = filled[position]
        if counts[position]:
            return counts[position], max(index for index, cell in enumerate(row) if cell), -position
        return 0, sum(bool(_LETTER.search(cell)) and not is_number(cell) for cell in row), -position

    most = max(counts.values(), default=0)
    return max((merit(position) for position, count in counts.items() if count == most), default=(0, -1, 0))


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def below_header(
    source: str,
    grid: Sequence[pa.Array],
    wanted: Sequence[str],
    has_header: bool | None,
    declarations: Mapping[int, Declaration] | None = None,
) -> Cells:
    """The cells below the row that names the `wanted` columns, without blank rows and blank unnamed columns.

    Args:
        declarations: What the format says of the numbers in some of the grid's columns, by their index.
    """
    top = list(zip(*(column[:ROWS_BEFORE_HEADER].to_pylist() for column in grid), strict=True))
    if not any(map(any, top)):
        raise InputError(f"{source} is empty. Check that it was saved whole.")
    if has_header is False:
        start = 0
        header = [""] * len(grid)
    else:
        start = 1 - best_header(top, wanted)[2]
        header = list(top[start - 1])
        if has_header is None:
            _check_that_it_is_no_data(source, top, start - 1, wanted)
    columns = [column[start:] for column in grid]
    filled = [is_filled(column) for column in columns]
    rows = pd.RangeIndex(start + 1, len(grid[0]) + 1)
    kept = [index for index, name in enumerate(header) if name or filled[index].any()]
    names = [header[index] or ("unnamed " if start else "") + str(index + 1) for index in kept]
    in_use = np.any(filled, axis=0)
    if not in_use.any():
        rows = rows[:0]
    declarations = declarations or {}
    by_name = {name: declarations[index] for name, index in zip(names, kept, strict=True) if index in declarations}
    return Cells.of(source, names, [columns[index] for index in kept], rows, declarations=by_name).where(in_use)


def _check_that_it_is_no_data(source: str, top: Sequence[Row], position: int, wanted: Sequence[str]) -> None:
    """A row that matches by a number alone, or not at all, may be an example. Numbers as names come in order."""
    row = list(filter(None, top[position]))
    matches = set(map(folded, wanted)) & set(map(folded, row))
    numbers = [float(cell.replace(",", ".")) for cell in row if is_number(cell)]
    if not all(map(is_number, matches)) or not numbers:
        return
    above = [own for own in top[:position] if sum(map(bool, own)) == len(row) and any(map(is_number, own))]
    below = list(filter(None, next(filter(any, top[position + 1 :]), ())))
    is_ordered = sorted(set(numbers)) in (numbers, numbers[::-1])
    stands_out = all(map(float.is_integer, numbers)) and 2 * sum(not own.isdecimal() for own in below) > len(below)
    shown = ", ".join(cell if is_number(cell) else repr(cell[:20]) for cell in row[:6])
    if len(row) > 6:
        shown += ", …"
    if len(above) > 1 or not (is_ordered or stands_out) or (not matches and 2 * len(numbers) > len(row)):
        fix = " If that row is its header, pass `header=True`." * bool(matches)
        raise InputError(
            f"{source} seems to have no header that names {wanted[0]!r}: row {position + 1} holds {shown}. "
            f"{_NO_HEADER}{fix}"
        )
    if matches:
        warnings.warn(f"Row {position + 1} of {source} is taken as its header: {shown}. {_NO_HEADER}", stacklevel=2)
