"""A workbook's merged cells, of which only the first holds the value that the user sees in all."""

import re
from collections.abc import Sequence

from openpyxl.worksheet.cell_range import CellRange

from tfp_cpe.data.tables.header import ROWS_BEFORE_HEADER, best_header

_MERGED = re.compile(rb"""<(?:\w+:)?mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)["']""")


def merged_ranges(sheet_xml: bytes) -> list[CellRange]:
    """Return a sheet's merged cells, which openpyxl doesn't list when it streams the rows."""
    return [CellRange(reference.decode()) for reference in _MERGED.findall(sheet_xml)]


def fill_merged_cells(
    rows: list[list[str]], ranges: Sequence[CellRange], wanted: Sequence[str], has_header: bool | None
) -> None:
    """Repeat, in place, each merged value in all its cells below the header. The `rows` must be equally long."""
    header_row = 0  # Rows and columns count from 1 in a range.
    if has_header is not False:
        header_row = best_header(rows[:ROWS_BEFORE_HEADER], wanted).position + 1
    width = len(rows[0]) if rows else 0
    used_columns = [index + 1 for index in range(width) if any(row[index] for row in rows)]
    for merged in ranges:
        covered = rows[merged.min_row - 1 : merged.max_row]
        first = merged.min_col - 1
        if not covered or first >= width or not covered[0][first]:
            continue
        value = covered[0][first]
        is_note = merged.min_col <= used_columns[0] and merged.max_col >= used_columns[-1]
        if merged.min_row <= header_row <= merged.max_row:
            # In a header of several rows, the last one names the columns.
            covered[0][first] = ""
            covered[-1][first] = value
        elif merged.min_row > header_row and not is_note:
            for row in filter(any, covered):
                for index in range(first, min(merged.max_col, width)):
                    row[index] = value
