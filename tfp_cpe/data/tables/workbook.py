"""Excel's .xlsx files."""

import collections
import decimal
import functools
import io
import itertools
import re
import unicodedata
import warnings
import zipfile
from collections.abc import Iterator, Sequence

import openpyxl
import pyarrow as pa
from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.worksheet.cell_range import CellRange
from openpyxl.worksheet.worksheet import Worksheet

from tfp_cpe.checks import InputError, known_name
from tfp_cpe.data.tables.cells import Cells, Declaration, Layout
from tfp_cpe.data.tables.frames import as_text
from tfp_cpe.data.tables.header import ROWS_BEFORE_HEADER, below_header, best_header
from tfp_cpe.data.tables.merged_cells import fill_merged_cells, merged_ranges
from tfp_cpe.names import folded
from tfp_cpe.storage.limits import DAMAGE, MAX_TABLE_BYTES, check_cells, check_size


def read_workbook(source: str, content: bytes, wanted: Sequence[str], layout: Layout, requires_sheet: bool) -> Cells:
    """Return the values that Excel last showed, to their full precision. Formulas are not computed."""
    try:
        archive = zipfile.ZipFile(io.BytesIO(content))
        unpacked = sum(member.file_size for member in archive.infolist())
        check_size(f"{source}, unpacked,", unpacked, MAX_TABLE_BYTES)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # They are about styles and extensions, which hold no values.
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True, keep_links=False)
            sheet = _chosen_sheet(source, book.worksheets, wanted, layout, requires_sheet)
            writer = _CellWriter(layout.decimal or ".")
            rows = list(_rows(source, sheet, writer))
            ranges = merged_ranges(archive.read(sheet._worksheet_path))
    except InputError:
        raise
    except (*DAMAGE, OSError, SyntaxError):
        raise InputError(f"{source} is an archive, or a damaged workbook. Save its table as CSV or .xlsx.") from None
    if layout.sheet is not None and folded(layout.sheet) != folded(sheet.title):
        warnings.warn(f"{source} has no sheet {layout.sheet!r}. Its only one, {sheet.title!r}, is read.", stacklevel=2)
    grid = _grid(rows, ranges, wanted, layout)
    if len(book.worksheets) > 1:
        source += f" (sheet {sheet.title!r})"
    return below_header(source, grid, wanted, layout.header, writer.declarations())


class _CellWriter:
    """Writes a sheet's cells as text, and notes what that text doesn't show of each column's numbers."""

    def __init__(self, decimal_mark: str) -> None:
        self._decimal_mark = decimal_mark
        self._columns_with_fractions: set[int] = set()
        self._currencies: dict[int, set[str]] = collections.defaultdict(set)

    def text(self, cell: ReadOnlyCell, column: int) -> str:
        """Return the text of a cell in the `column` of that index."""
        value = cell.value
        if isinstance(value, bool) or not isinstance(value, int | float):
            return as_text(value)
        number_format = cell.number_format
        self._currencies[column].update(_currencies_in(number_format))
        text = _as_percentage(value) if _is_percentage(number_format) else as_text(value)
        if "." in text:
            self._columns_with_fractions.add(column)
        elif not number_format.strip("0") and value >= 0:  # Such a format gives a code its leading zeros.
            text = text.zfill(len(number_format))
        return text.replace(".", self._decimal_mark)

    def declarations(self) -> dict[int, Declaration]:
        """Return what it has noted, by the index of each column that had numbers."""
        declarations = {}
        for column, currencies in self._currencies.items():
            mark = self._decimal_mark if column in self._columns_with_fractions else None
            declarations[column] = Declaration(mark, frozenset(currencies))
        return declarations


def _is_percentage(number_format: str) -> bool:
    without_labels = number_format.replace('"%"', "").replace("\\%", "")  # A quoted sign is only a label.
    return "%" in without_labels


def _as_percentage(share: float) -> str:
    percent = decimal.Decimal(repr(share)).scaleb(2) + 0  # Adding 0 turns 5E+1 into 50.
    return f"{as_text(percent)}%"


@functools.lru_cache(maxsize=256)
def _currencies_in(number_format: str) -> frozenset[str]:
    # The $ of [$€-407] only opens a locale, and a sign after _ only sets a width.
    shown = re.sub(r"\[\$|_.", "", unicodedata.normalize("NFKC", number_format))
    return frozenset(sign for sign in shown if unicodedata.category(sign) == "Sc")


def _chosen_sheet(
    source: str, sheets: Sequence[Worksheet], wanted: Sequence[str], layout: Layout, requires_sheet: bool
) -> Worksheet:
    """The sheet that was named, or else the one visible sheet that has the `wanted` columns."""
    if len(sheets) == 1 and (layout.sheet is None or not requires_sheet):
        return sheets[0]
    if layout.sheet is not None:
        return _named_sheet(sheets, layout.sheet)
    merits = {}
    for sheet in sheets:
        top = list(itertools.islice(_rows(source, sheet, _CellWriter(".")), ROWS_BEFORE_HEADER))
        if any(map(any, top)):
            num_matches = 0 if layout.header is False else best_header(top, wanted).num_matches
            is_visible = sheet.sheet_state == "visible"
            merits[sheet] = (num_matches, is_visible)
    if not merits:
        return sheets[0]
    greatest = max(merits.values())
    best = [sheet for sheet, merit in merits.items() if merit == greatest]
    if len(best) > 1:
        raise InputError(f"{source} has the sheets {[sheet.title for sheet in best]}. Pick one with `sheet`.")
    return best[0]


def _named_sheet(sheets: Sequence[Worksheet], name: str) -> Worksheet:
    for sheet in sheets:
        if folded(sheet.title) == folded(name):
            return sheet
    titles = [sheet.title for sheet in sheets]
    return sheets[titles.index(known_name("sheet", name, titles))]


def _rows(source: str, sheet: Worksheet, writer: _CellWriter) -> Iterator[list[str]]:
    """Each row's texts, up to its last filled cell."""
    sheet.reset_dimensions()  # Some programs state them wrongly.
    width = 1
    for num_rows, cells in enumerate(sheet.iter_rows(), 1):
        row = [writer.text(cell, column) for column, cell in enumerate(cells)]
        while row and not row[-1]:
            row.pop()
        if row:
            width = max(width, len(row))
            check_cells(source, num_rows * width)
        yield row


def _grid(rows: list[list[str]], ranges: Sequence[CellRange], wanted: Sequence[str], layout: Layout) -> list[pa.Array]:
    """The `rows` as columns of text, with the merged `ranges` filled. It pads the rows in place."""
    while rows and not rows[-1]:
        rows.pop()
    width = max(map(len, rows), default=0)
    for row in rows:
        row.extend(itertools.repeat("", width - len(row)))
    if ranges:
        fill_merged_cells(rows, ranges, wanted, layout.header)
    return [pa.array(column, pa.string()) for column in zip(*rows, strict=True)]
