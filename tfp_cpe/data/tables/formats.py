"""Which reader a table needs. That goes by its content, since programs save CSV under the name .xls."""

import gzip
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from tfp_cpe.checks import InputError
from tfp_cpe.data.tables.arff import is_arff, read_arff
from tfp_cpe.data.tables.cells import Cells, Layout
from tfp_cpe.data.tables.decoding import decoded
from tfp_cpe.data.tables.delimited import read_delimited
from tfp_cpe.data.tables.frames import read_frame, read_parquet
from tfp_cpe.data.tables.totals import without_totals
from tfp_cpe.storage.limits import MAX_TABLE_BYTES, read_unzipped

Table: TypeAlias = Path | pd.DataFrame

_TEXT_SUFFIXES = ".csv", ".tsv", ".tab", ".txt", ".dat", ".data", ".arff"
_SUFFIXES = *_TEXT_SUFFIXES, ".parquet", ".pq", ".xls", ".xlsx", ".xlsm", ".ods"

# The bytes that each binary format starts with.
_OLD_WORKBOOK = b"\xd0\xcf\x11\xe0"
_ZIP = b"PK\x03\x04"
_PARQUET = b"PAR1\x15"


def is_table(path: Path) -> bool:
    """Return whether a file's name is that of a table, which may be gzipped."""
    return path.name.lower().removesuffix(".gz").endswith(_SUFFIXES)


def read_cells(table: Table, wanted: Sequence[str], layout: Layout, *, requires_sheet: bool) -> Cells:
    """Return the cells of the table that has the `wanted` columns.

    Args:
        requires_sheet: Whether a sheet that the `layout` names must be in this table, and can't be meant for another.
    """
    required_sheet = layout.sheet if requires_sheet else None
    if isinstance(table, pd.DataFrame):
        _refuse_sheet("The DataFrame", required_sheet)
        return read_frame("The DataFrame", table, wanted)
    source = repr(str(table))
    try:
        content = read_unzipped(table, MAX_TABLE_BYTES)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise InputError(f"{source} is cut short or damaged. Compress it again.") from None
    if content.startswith(_OLD_WORKBOOK):
        raise InputError(f"{source} is an old .xls workbook, or one with a password. Save its table as CSV or .xlsx.")
    if content.startswith(_ZIP):
        from tfp_cpe.data.tables.workbook import read_workbook  # Late, since openpyxl is slow to import.

        return without_totals(read_workbook(source, content, wanted, layout, requires_sheet))
    _refuse_sheet(source, required_sheet)
    if content.startswith(_PARQUET):
        return read_parquet(source, content, wanted)
    text = decoded(source, content, layout.encoding)
    if is_arff(text):
        return read_arff(source, text)
    return read_delimited(source, text, wanted, layout)


def _refuse_sheet(source: str, sheet: str | None) -> None:
    if sheet is not None:
        raise InputError(f"{source} is no workbook, so it has no sheet {sheet!r}. Leave `sheet` out.")
