"""Text whose values are separated by commas, semicolons, tabs, bars or spaces."""

import collections
import contextlib
import csv
import io
import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tfp_cpe.checks import InputError
from tfp_cpe.data.tables.cells import Cells, Layout, is_filled
from tfp_cpe.data.tables.header import ROWS_BEFORE_HEADER, Row, below_header, best_header, is_number
from tfp_cpe.data.tables.totals import without_totals
from tfp_cpe.storage.limits import check_cells

_DELIMITERS = ",;\t|"
_SAMPLE_CHARACTERS = 2**20


def read_delimited(source: str, text: str, wanted: Sequence[str], layout: Layout) -> Cells:
    """The delimiter is the one under which a row names the `wanted` columns, or else one that all rows share."""
    if not text or text.isspace():
        raise InputError(f"{source} is empty. Check that it was saved whole.")
    head = text[: text.find("\n", _SAMPLE_CHARACTERS) + 1 or None]
    samples = {delimiter: _first_rows(head, delimiter) for delimiter in f"{_DELIMITERS} "}
    shared = _shared_delimiter(samples, has_decimal_commas=layout.decimal == "," and '"' not in head)
    merits = {own: best_header(samples[own], wanted) for own in _DELIMITERS + " " * _is_steady(samples[" "])}
    delimiter = max(merits, key=lambda own: (merits[own][0], own != " ", *merits[own][1:]))
    if layout.header is False or (shared and not merits[delimiter][0]):
        delimiter = shared or ";"
    rows = samples[delimiter]
    start = 0 if layout.header is False else 1 - merits.get(delimiter, (0, 0, 0))[2]
    width = len(rows[start - 1]) if start and rows else _usual_width(rows)
    if delimiter == " " and start:
        text, width = _with_header_aligned(text, rows, start - 1)
    grid = split_cells(source, text, delimiter, max(map(len, rows), default=1))
    refuse_uneven_rows(source, grid, start, width, delimiter, allows_empty_cells=delimiter != " ")
    cells = without_totals(below_header(source, grid, wanted, layout.header))
    # If no row names a wanted column, that is the fault to report.
    is_understood = layout.header is False or (delimiter in merits and merits[delimiter][0] > 0)
    if delimiter != " " and is_understood:
        _refuse_short_rows(cells, text, delimiter, [column[max(start - 1, 0) :] for column in grid[:width]])
    return replace(cells, delimiter=delimiter, has_quotes=True)


def split_cells(source: str, text: str, delimiter: str, width: int, **dialect: Any) -> list[pa.Array]:
    """Every row's cells, as at least `width` columns of text without stray spaces. Short rows are padded."""
    content = text.encode()
    width = max(width, 1)
    check_cells(source, int(np.count_nonzero(np.frombuffer(content, np.uint8) == ord("\n"))) * width)
    try:
        table = pd.read_csv(
            io.BytesIO(content),
            sep=r"\s+" if delimiter == " " else delimiter,
            names=range(width),
            dtype=pd.ArrowDtype(pa.string()),
            **{"na_filter": False, "skipinitialspace": True, "skip_blank_lines": False, "low_memory": False} | dialect,
        )
    except pd.errors.ParserError as error:
        longer = re.search(r"saw (\d+)", str(error))
        if longer:
            return split_cells(source, text, delimiter, max(int(longer[1]), 2 * width), **dialect)
        opened = re.search(r"starting at row (\d+)", str(error))
        if opened:
            raise InputError(
                f"{source}, row {int(opened[1]) + 1} opens a quote that runs over several lines, to the end. Close it."
            ) from None
        raise InputError(f"{source} can't be read as a table ({str(error).strip()}). Save it again as CSV.") from None
    columns = pa.Table.from_pandas(table, preserve_index=False, nthreads=1).columns
    return [pc.utf8_trim_whitespace(column).combine_chunks() for column in columns]


def refuse_uneven_rows(
    source: str, grid: Sequence[pa.Array], start: int, width: int, delimiter: str, *, allows_empty_cells: bool
) -> None:
    """Refuse rows with too many values. Where a gap must be written out, refuse too few as well."""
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


def _refuse_short_rows(cells: Cells, text: str, delimiter: str, columns: Sequence[pa.Array]) -> None:
    """Nothing tells which of its values a short row lacks, or whether the file was cut off there.

    Args:
        columns: The grid from the header down, in which short rows are padded.
    """
    width = len(columns)
    while width > 1 and not is_filled(columns[width - 1]).any():  # Some lines may end with a needless delimiter.
        width -= 1
    if is_filled(columns[width - 1]).all():
        return
    counts = _values_in_each_row(text, delimiter)[np.asarray(cells.rows) - 1]
    short = np.flatnonzero(counts < width)
    if not short.size:
        return
    first = short[0]
    fix = f"Complete it, with a {delimiter!r} for each gap too, or remove it."
    if first == len(counts) - 1:
        fix += " Check that the file was saved whole."
    if short.size > 1:
        fix += f" In all, {short.size:,} rows are short."
    start = next(iter(cells.columns.values()))[first].as_py()[:40]
    values = "1 value" if counts[first] == 1 else f"{counts[first]} values"
    raise InputError(
        f"{cells.source}, row {cells.rows[first]} has {values}, but the table has {width} columns. That row starts "
        f"with {start!r}. {fix}"
    )


def _values_in_each_row(text: str, delimiter: str) -> NDArray[np.intp]:
    """pandas doesn't tell an empty cell from an absent one, so this counts the delimiters outside quotes."""
    # As in pandas, a quote opens only at the start of a cell. The first line is given a line end to follow.
    quoted_cell = rf'([\n{delimiter}]) *"(?:[^"]|"")*"'
    lines = pa.array([f"\n{text}\n"], pa.large_string())
    bare = pc.replace_substring_regex(lines, quoted_cell, r"\1")[0].as_buffer()
    characters = np.frombuffer(bare, np.uint8)
    delimiters = np.flatnonzero(characters == ord(delimiter))
    line_ends = np.flatnonzero(characters == ord("\n"))
    return np.diff(np.searchsorted(delimiters, line_ends)) + 1


def _with_header_aligned(text: str, rows: Sequence[Row], position: int) -> tuple[str, int]:
    """The text and its width. NumPy starts a header with a #, and R gives its row names none."""
    lines = text.split("\n", position + 1)
    width = len(rows[position])
    if rows[position][0] == "#" and width == _usual_width(rows[position + 1 :]) + 1:
        lines[position] = lines[position].replace("#", "", 1)
        width = width - 1
    elif width == _usual_width(rows[position + 1 :]) - 1 and lines[position].startswith('"'):
        lines[position] = f'"" {lines[position]}'
        width = width + 1
    return "\n".join(lines), width


def _first_rows(text: str, delimiter: str) -> list[Row]:
    """pandas can't give rows of unknown and uneven lengths. A cell too long for `csv` ends the sample."""
    lines = (line.replace("\t", " ").strip(" \n") if delimiter == " " else line for line in io.StringIO(text))
    rows: list[Row] = []
    with contextlib.suppress(csv.Error):
        for row in itertools.islice(csv.reader(lines, delimiter=delimiter, skipinitialspace=True), ROWS_BEFORE_HEADER):
            rows.append([cell.strip() for cell in row])
    return rows


def _usual_width(rows: Sequence[Row]) -> int:
    widths = collections.Counter(len(row) for row in rows if any(row))
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _is_steady(rows: Sequence[Row]) -> bool:
    """Whether at least half of the rows have the same several cells."""
    width = _usual_width(rows)
    filled = list(filter(any, rows))
    return width > 1 and 2 * sum(len(row) == width for row in filled) >= len(filled)


def _shared_delimiter(samples: Mapping[str, Sequence[Row]], has_decimal_commas: bool) -> str | None:
    """The rarest in text of those that most rows have, and by preference one that sets a number free."""
    steady = [own for own in "\t;|, " if _is_steady(samples[own]) and not (own == "," and has_decimal_commas)]

    def gives_numbers(delimiter: str) -> bool:
        row = next(own for own in reversed(samples[delimiter]) if len(own) == _usual_width(samples[delimiter]))
        holds_several = any(len(parts := cell.split()) > 2 and all(map(is_number, parts)) for cell in row)
        return any(map(is_number, row)) and not holds_several

    return next(itertools.chain(filter(gives_numbers, steady), steady), None)
