"""CSV and TSV files, as people and spreadsheets save them."""

import codecs
import csv
import gzip
import io
import itertools
import re
import unicodedata
import warnings
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from tfp_cpe.checks import InputError, known_name
from tfp_cpe.data.cells import typed
from tfp_cpe.names import folded

_SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".xls", ".xlsx", ".ods")
_DELIMITERS = ",;\t|"
_ROWS_BEFORE_HEADER = 100
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\x1a"))
_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


@dataclass(frozen=True)
class TableOptions:
    """See `load`."""

    target: str | None = None
    ignore: Sequence[str] = ()
    categorical: Sequence[str] = ()
    decimal: str | None = None


def is_table(path: Path) -> bool:
    return path.name.lower().removesuffix(".gz").endswith(_SUFFIXES)


def read_training_table(path: Path, options: TableOptions) -> tuple[pd.DataFrame, pd.Series]:
    """The features and the target."""
    if options.target is None:
        raise InputError(f"Which column of {str(path)!r} is to be predicted? Name it with `target`.")
    cells, delimiter = _read_cells(path, [options.target])
    target = _column_named(options.target, cells)
    cells = cells.drop(
        columns=[_column_named(name, cells) for name in options.ignore if folded(name) != folded(target)]
    )
    for name in [name for name in cells if name != target]:
        if _is_row_number(cells[name]):
            cells = _without_row_numbers(cells, name)
    if cells.shape[1] < 2:
        raise InputError(f"{str(path)!r} has no column to predict {target!r} from. Add one, or ignore fewer.")
    table = typed(path, cells, delimiter, [_column_named(name, cells) for name in options.categorical], options.decimal)
    return table.drop(columns=target), table[target]


def read_columns(path: Path, names: Sequence[str], categorical: Sequence[str], decimal: str | None) -> pd.DataFrame:
    """The columns that another table had, under its names. All but the `categorical` ones must be numbers."""
    cells, delimiter = _read_cells(path, names)
    cells = cells[[_column_named(name, cells) for name in names]].set_axis(list(names), axis=1)
    return typed(path, cells, delimiter, categorical, decimal, are_others_numbers=True)


def _read_cells(path: Path, wanted: Sequence[str]) -> tuple[pd.DataFrame, str]:
    """The text of the cells below the first row that names the `wanted` columns, by their rows in a spreadsheet."""
    text = _decoded(path)
    delimiter, start, header = _find_header(path, text, wanted)
    rows = {number: row for number, row in _rows(path, text, delimiter) if number > start and any(row)}
    if not rows:
        raise InputError(f"{str(path)!r} has no rows below its header. Check that it was saved whole.")
    for number, row in rows.items():
        if any(row[len(header) :]):
            raise InputError(
                f"{str(path)!r}, row {number} has {len(row)} values, but the header has {len(header)}. Put quotes "
                f"around values that hold a {delimiter!r}."
            )
    padded = [(row + [""] * len(header))[: len(header)] for row in rows.values()]
    cells = pd.DataFrame(padded, index=list(rows), dtype=object)
    kept = [index for index, name in enumerate(header) if name or cells[index].any()]
    names = [header[index] or f"unnamed {index + 1}" for index in kept]
    if repeated := [name for name in names if [*map(folded, names)].count(folded(name)) > 1]:
        raise InputError(f"{str(path)!r} has more than one column named {repeated[0]!r}. Rename one.")
    return cells[kept].set_axis(names, axis=1), delimiter


def _find_header(path: Path, text: str, wanted: Sequence[str]) -> tuple[str, int, list[str]]:
    """The delimiter, the row's number and its cells. A title that names a column too ends sooner."""
    rows = [
        (delimiter, number, row)
        for delimiter in _DELIMITERS
        for number, row in itertools.islice(_rows(path, text[: 2**20], delimiter), _ROWS_BEFORE_HEADER)
    ]

    def merit(candidate: tuple[str, int, list[str]]) -> tuple[int, int, int]:
        _, number, row = candidate
        if named := len({*map(folded, wanted)} & {*map(folded, row)}):
            return named, max(index for index, cell in enumerate(row) if cell), -number
        return 0, sum(bool(re.search(r"[^\W\d]", cell)) for cell in row), -number

    if not any(any(row) for _, _, row in rows):
        raise InputError(f"{str(path)!r} is empty. Check that it was saved whole.")
    return max(rows, key=merit)


def _rows(path: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    try:
        for number, row in enumerate(reader, 1):
            yield number, [cell.strip() for cell in row]
    except csv.Error as error:
        raise InputError(
            f"{str(path)!r} can't be read near line {reader.line_num}: {error}. Check its quotes."
        ) from None


def _decoded(path: Path) -> str:
    content = path.read_bytes()
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{str(path)!r} is a spreadsheet or an archive. Save its table as CSV.")
    try:
        content = gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content
    except (OSError, EOFError, zlib.error):
        raise InputError(f"{str(path)!r} is cut short or damaged. Compress it again.") from None
    encodings = [encoding for bom, encoding in _BOMS if content.startswith(bom)][:1]
    if not encodings and 8 * (head := content[:1000]).count(0) > len(head):
        encodings = ["utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"]
    for encoding in encodings or ["utf-8", "cp1252", "latin-1"]:
        try:
            return unicodedata.normalize("NFC", content.decode(encoding).translate(_INVISIBLE))
        except UnicodeError:
            continue
    raise InputError(f"{str(path)!r} is no text, or is cut short. Save it as CSV in UTF-8.")


def _column_named(name: str, cells: pd.DataFrame) -> str:
    found = [column for column in cells if folded(column) == folded(name)]
    return found[0] if found else known_name("column", name, list(cells))


def _is_row_number(values: pd.Series) -> bool:
    if len(values) < 10 or not all(value.isdecimal() and len(value) < 18 for value in values):
        return False
    steps = np.diff(np.sort(values.to_numpy().astype(np.int64)))
    return bool((steps > 0).all() if str(values.name).startswith("unnamed ") else (steps == 1).all())


def _without_row_numbers(cells: pd.DataFrame, name: str) -> pd.DataFrame:
    """Drop columns that only number the rows. In a sorted file they would give the target away."""
    if folded(name).startswith("unnamed"):
        warnings.warn(f"The column {name!r} only numbers the rows, and is left out.", stacklevel=2)
        return cells.drop(columns=name)
    warnings.warn(f"The column {name!r} counts the rows. If it is an ID, leave it out with `ignore`.", stacklevel=2)
    return cells
