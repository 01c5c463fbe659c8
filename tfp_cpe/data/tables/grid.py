"""Splitting delimited text into a grid: columns of text, with a cell for every row."""

import io
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tfp_cpe.checks import InputError
from tfp_cpe.data.tables.cells import is_filled
from tfp_cpe.storage.limits import check_cells


@dataclass(frozen=True)
class Dialect:
    """How a file sets its cells apart.

    Attributes:
        delimiter: A space stands for any run of spaces and tabs.
        quote: The sign that encloses a cell with delimiters or line ends in it.
        escape: The sign that makes the next character an ordinary one, if there is such a sign.
    """

    delimiter: str
    quote: str = '"'
    escape: str | None = None


def split_cells(source: str, text: str, dialect: Dialect, width: int) -> list[pa.Array]:
    """Return every row's cells, as at least `width` columns of text without stray spaces. Short rows are padded."""
    content = text.encode()
    width = max(width, 1)
    num_lines = int(np.count_nonzero(np.frombuffer(content, np.uint8) == ord("\n")))
    check_cells(source, num_lines * width)
    try:
        return _parsed(content, dialect, width)
    except pd.errors.ParserError as error:
        reason = str(error).strip()
    # Few files get here, so only they pay for a pass that measures the rows.
    greatest_width = int(row_widths(source, text, dialect).max())
    if greatest_width <= width:
        raise InputError(f"{source} can't be read as a table ({reason}). Save it again as CSV.")
    return split_cells(source, text, dialect, greatest_width)


def row_widths(source: str, text: str, dialect: Dialect) -> NDArray[np.intp]:
    """Return the number of cells in each row, and refuse a quote that is never closed.

    pandas pads short rows and stops at long ones, so this counts the delimiters outside quotes.
    """
    characters = np.frombuffer(_without_quoted_text(text, dialect), np.uint8)
    line_ends = np.flatnonzero(characters == ord("\n"))
    if characters[-1] != ord("\n"):
        raise InputError(
            f"{source}, row {len(line_ends)} opens a quote that runs over several lines, to the end. Close it."
        )
    delimiters = np.flatnonzero(characters == ord(dialect.delimiter))
    return np.diff(np.searchsorted(delimiters, line_ends)) + 1


def refuse_uneven_rows(
    source: str, grid: Sequence[pa.Array], start: int, width: int, delimiter: str, *, allows_empty_cells: bool
) -> None:
    """Refuse rows from `start` on with more than `width` values. Where a gap must be written out, refuse fewer too."""
    if len(grid) <= width and allows_empty_cells:
        return
    counts = np.zeros(len(grid[0]) - start, int)
    for count, column in enumerate(grid, 1):
        counts[is_filled(column[start:])] = count
    is_uneven = counts > width
    if not allows_empty_cells:
        is_uneven |= (counts > 0) & (counts < width)
    if not is_uneven.any():
        return
    first = int(is_uneven.argmax())
    fix = "Write NA or ? for a missing value."
    if counts[first] > width:
        fix = f"Put quotes around values that hold a {delimiter!r}."
    raise InputError(
        f"{source}, row {start + first + 1} has {counts[first]} values, but the table has {width} columns. {fix}"
    )


def _parsed(content: bytes, dialect: Dialect, width: int) -> list[pa.Array]:
    table = pd.read_csv(
        io.BytesIO(content),
        sep=r"\s+" if dialect.delimiter == " " else dialect.delimiter,
        quotechar=dialect.quote,
        escapechar=dialect.escape,
        names=range(width),
        dtype=pd.ArrowDtype(pa.string()),
        na_filter=False,
        skipinitialspace=True,
        skip_blank_lines=False,
        low_memory=False,
    )
    columns = pa.Table.from_pandas(table, preserve_index=False, nthreads=1).columns
    return [pc.utf8_trim_whitespace(column).combine_chunks() for column in columns]


def _without_quoted_text(text: str, dialect: Dialect) -> pa.Buffer:
    """The text with an x for each quoted cell, and a line end on both sides of every row.

    A quote that is never closed takes the last line end with it.
    """
    if dialect.escape is not None:
        text = re.sub(f"(?s){re.escape(dialect.escape)}.", "x", text)
    lines = pa.array([f"\n{text}\n"], pa.large_string())
    if dialect.delimiter == " ":
        lines = pc.replace_substring_regex(lines, r"[ \t]*\n[ \t]*", "\n")
        lines = pc.replace_substring_regex(lines, r"[ \t]+", " ")
    # As in pandas, a quote opens only at the start of a cell, and is doubled within one.
    quote = dialect.quote
    quoted_cell = rf"([\n{dialect.delimiter}]) *{quote}(?:[^{quote}]|{quote}{quote})*{quote}?"
    return pc.replace_substring_regex(lines, quoted_cell, r"\1x")[0].as_buffer()
