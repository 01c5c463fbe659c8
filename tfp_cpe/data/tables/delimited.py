"""Text whose values are separated by commas, semicolons, tabs, bars or spaces."""

import collections
import contextlib
import csv
import io
import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from tfp_cpe.checks import InputError
from tfp_cpe.data.tables.cells import Cells, Layout, is_filled
from tfp_cpe.data.tables.grid import Dialect, refuse_uneven_rows, row_widths, split_cells
from tfp_cpe.data.tables.header import ROWS_BEFORE_HEADER, Header, Row, below_header, best_header, is_number
from tfp_cpe.data.tables.totals import without_totals

_DELIMITERS = ",;\t| "
_RAREST_IN_TEXT_FIRST = "\t;|, "
_SAMPLE_CHARACTERS = 2**20


@dataclass(frozen=True)
class _Sample:
    """The first rows of a file under one delimiter, and the likeliest header among them."""

    delimiter: str
    rows: Sequence[Row]
    header: Header


def read_delimited(source: str, text: str, wanted: Sequence[str], layout: Layout) -> Cells:
    """Return the cells of delimited text.

    The delimiter is the one under which a row names the `wanted` columns, or else one that all rows share.
    """
    if not text or text.isspace():
        raise InputError(f"{source} is empty. Check that it was saved whole.")
    sample = _likeliest_sample(_head(text), wanted, layout)
    delimiter = sample.delimiter
    rows = sample.rows
    has_header = layout.header is not False
    header_position = sample.header.position if has_header else 0
    start = header_position + 1 if has_header else 0
    width = len(rows[header_position]) if has_header and rows else _usual_width(rows)
    if has_header and delimiter == " ":
        text, width = _with_header_aligned(text, rows, header_position)

    grid = split_cells(source, text, Dialect(delimiter), max(map(len, rows), default=1))
    refuse_uneven_rows(source, grid, start, width, delimiter, allows_empty_cells=delimiter != " ")
    cells = without_totals(below_header(source, grid, wanted, layout.header))
    # If no row names a wanted column, that is the fault to report.
    is_understood = not has_header or sample.header.num_matches > 0
    if delimiter != " " and is_understood:
        _refuse_short_rows(cells, text, delimiter, [column[header_position:] for column in grid[:width]])
    return replace(cells, delimiter=delimiter, has_quotes=True)


def _head(text: str) -> str:
    line_end = text.find("\n", _SAMPLE_CHARACTERS)
    return text if line_end < 0 else text[: line_end + 1]


def _likeliest_sample(head: str, wanted: Sequence[str], layout: Layout) -> _Sample:
    samples = {}
    for delimiter in _DELIMITERS:
        rows = _first_rows(head, delimiter)
        is_prose = delimiter == " " and not _is_steady(rows)
        if not is_prose:
            samples[delimiter] = _Sample(delimiter, rows, best_header(rows, wanted))
    shared = _shared_delimiter(samples, has_decimal_commas=layout.decimal == "," and '"' not in head)
    if layout.header is False:
        return samples[shared or ";"]
    best = max(samples.values(), key=_merit)
    if shared and not best.header.num_matches:
        return samples[shared]
    return best


def _merit(sample: _Sample) -> tuple[int, bool, int, int]:
    """Greater for a better header. Spaces count as the delimiter only if they match more of the wanted names."""
    header = sample.header
    return header.num_matches, sample.delimiter != " ", header.width, -header.position


def _first_rows(text: str, delimiter: str) -> list[Row]:
    """The first rows, by `csv`, since pandas can't give rows of unknown and uneven lengths."""
    lines: Iterable[str] = io.StringIO(text)
    if delimiter == " ":
        lines = (line.replace("\t", " ").strip(" \n") for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows: list[Row] = []
    with contextlib.suppress(csv.Error):  # A cell that is too long for `csv` ends the sample.
        for row in itertools.islice(reader, ROWS_BEFORE_HEADER):
            rows.append([cell.strip() for cell in row])
    return rows


def _shared_delimiter(samples: Mapping[str, _Sample], has_decimal_commas: bool) -> str | None:
    """A delimiter that most rows have: by preference one that sets a number apart, and then the rarest in text."""
    steady = []
    for delimiter in _RAREST_IN_TEXT_FIRST:
        is_decimal_mark = delimiter == "," and has_decimal_commas
        if not is_decimal_mark and delimiter in samples and _is_steady(samples[delimiter].rows):
            steady.append(delimiter)
    for delimiter in steady:
        if _sets_numbers_apart(samples[delimiter].rows):
            return delimiter
    return steady[0] if steady else None


def _sets_numbers_apart(rows: Sequence[Row]) -> bool:
    """Whether the last row of the usual width has a number in a cell of its own, and no cell with a run of numbers."""
    width = _usual_width(rows)
    last_row = next(row for row in reversed(rows) if len(row) == width)
    for cell in last_row:
        words = cell.split()
        if len(words) > 2 and all(map(is_number, words)):
            return False
    return any(map(is_number, last_row))


def _usual_width(rows: Sequence[Row]) -> int:
    counts = collections.Counter(len(row) for row in rows if any(row))
    return max(counts, key=lambda width: (counts[width], width), default=0)


def _is_steady(rows: Sequence[Row]) -> bool:
    """Whether at least half of the filled rows have the same number of cells, and more than one."""
    width = _usual_width(rows)
    filled = [row for row in rows if any(row)]
    return width > 1 and 2 * sum(len(row) == width for row in filled) >= len(filled)


def _with_header_aligned(text: str, rows: Sequence[Row], position: int) -> tuple[str, int]:
    """The text with one name for each column, and its width. NumPy adds a # to a header, and R leaves a name out."""
    lines = text.split("\n", position + 1)
    header_width = len(rows[position])
    body_width = _usual_width(rows[position + 1 :])
    if rows[position][0] == "#" and header_width == body_width + 1:
        lines[position] = lines[position].replace("#", "", 1)
        return "\n".join(lines), body_width
    if header_width == body_width - 1 and lines[position].startswith('"'):
        lines[position] = f'"" {lines[position]}'
        return "\n".join(lines), body_width
    return text, header_width


def _refuse_short_rows(cells: Cells, text: str, delimiter: str, columns: Sequence[pa.Array]) -> None:
    """Refuse a row with too few values, since nothing tells which it lacks, or whether the file was cut off there.

    Args:
        columns: The grid from the header down, in which short rows are padded.
    """
    width = len(columns)
    while width > 1 and not is_filled(columns[width - 1]).any():  # Some lines may end with a needless delimiter.
        width -= 1
    if is_filled(columns[width - 1]).all():
        return
    counts = row_widths(cells.source, text, Dialect(delimiter))[np.asarray(cells.rows) - 1]
    short = np.flatnonzero(counts < width)
    if not short.size:
        return
    first = short[0]
    fix = f"Complete it, with a {delimiter!r} for each gap too, or remove it."
    if first == len(counts) - 1:
        fix += " Check that the file was saved whole."
    if short.size > 1:
        fix += f" In all, {short.size:,} rows are short."
    first_column = next(iter(cells.columns.values()))
    start = first_column[first].as_py()[:40]
    values = "1 value" if counts[first] == 1 else f"{counts[first]} values"
    raise InputError(
        f"{cells.source}, row {cells.rows[first]} has {values}, but the table has {width} columns. That row starts "
        f"with {start!r}. {fix}"
    )
