"""CSV and TSV files, as people and spreadsheets save them."""

import codecs
import collections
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
from tfp_cpe.data.gaps import ADVICE, usable_rows, with_gaps_marked
from tfp_cpe.names import folded
from tfp_cpe.storage.limits import MAX_TABLE_BYTES, read_unzipped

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
    missing: str = "refuse"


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
    categorical = [_column_named(name, cells) for name in options.categorical]
    cells = with_gaps_marked(path, cells, categorical, ADVICE if options.missing == "refuse" else None)
    table = typed(path, usable_rows(path, cells, target, options.missing), delimiter, categorical, options.decimal)
    return table.drop(columns=target), table[target]


def read_table_like(path: Path, x: pd.DataFrame, y: pd.Series, options: TableOptions) -> tuple[pd.DataFrame, pd.Series]:
    """The features and the target of a table that goes with the training data `x` and `y`."""
    cells, delimiter = _read_named(path, [*x, y.name])
    texts, is_refused = text_columns(x.assign(**{y.name: y})), options.missing == "refuse"
    literal = texts if is_refused else [_column_named(name, cells) for name in options.categorical]
    cells = usable_rows(
        path, with_gaps_marked(path, cells, literal, ADVICE if is_refused else None), y.name, options.missing
    )
    table = typed(path, cells, delimiter, texts, options.decimal, are_others_numbers=True)
    return table.drop(columns=y.name), table[y.name]


def read_columns(
    path: Path, names: Sequence[str], categorical: Sequence[str], decimal: str | None, allows_gaps: bool
) -> pd.DataFrame:
    """The columns that another table had, under its names. All but the `categorical` ones must be numbers."""
    cells, delimiter = _read_named(path, names)
    refusal = (
        None
        if allows_gaps
        else "Fill them in, or remove those rows. Only a model that was trained to impute takes gaps."
    )
    cells = with_gaps_marked(path, cells, categorical, refusal)
    return typed(path, cells, delimiter, categorical, decimal, are_others_numbers=True)


def read_as_text(path: Path, names: Sequence[str], beside: Sequence[str]) -> pd.DataFrame:
    """Some columns as they are written, from the rows that `read_columns` gives for the columns `beside` them."""
    cells, _ = _read_cells(path, [*beside, *names])
    return cells[list(dict.fromkeys(_column_named(name, cells) for name in names))]


def text_columns(table: pd.DataFrame) -> list[str]:
    return [name for name, values in table.items() if values.dtype.kind not in "biuf"]


def _read_named(path: Path, names: Sequence[str]) -> tuple[pd.DataFrame, str]:
    cells, delimiter = _read_cells(path, names)
    return cells[[_column_named(name, cells) for name in names]].set_axis(list(names), axis=1), delimiter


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
    counts = collections.Counter(map(folded, names))
    if repeated := [name for name in names if counts[folded(name)] > 1]:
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
    try:
        content = read_unzipped(path, MAX_TABLE_BYTES)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise InputError(f"{str(path)!r} is cut short or damaged. Compress it again.") from None
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{str(path)!r} is a spreadsheet or an archive. Save its table as CSV.")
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
    return bool((steps > 0).all() if folded(values.name).startswith("unnamed") else (steps == 1).all())


def _without_row_numbers(cells: pd.DataFrame, name: str) -> pd.DataFrame:
    """Drop columns that only number the rows. In a sorted file they would give the target away."""
    if folded(name).startswith("unnamed"):
        warnings.warn(f"The column {name!r} only numbers the rows, and is left out.", stacklevel=2)
        return cells.drop(columns=name)
    warnings.warn(f"The column {name!r} counts the rows. If it is an ID, leave it out with `ignore`.", stacklevel=2)
    return cells
