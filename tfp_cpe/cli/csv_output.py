"""A table of predictions as CSV, written by Arrow, which is ten times as fast as pandas."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from tfp_cpe.checks import InputError
from tfp_cpe.runs.folder import as_cell

_DIGITS = 8
# A spreadsheet runs none of these: a number with a sign, a sign by itself, and text after an apostrophe.
_HARMLESS = re.compile(r"[+-][$€£¥]?(?:[\d.,][\d.,'’ \u00a0\u202f]*(?:[eE][+-]?\d+)?[%$€£¥]?)?|'.*", re.DOTALL)
_OTHER_FORMATS = {
    *(".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".numbers", ".tsv", ".tab", ".arff", ".json", ".jsonl", ".ndjson"),
    *(".parquet", ".pq", ".feather", ".arrow", ".orc", ".npz", ".npy", ".pkl", ".pickle", ".h5", ".hdf5", ".mat"),
    *(".html", ".htm", ".xml", ".yaml", ".md", ".pdf", ".db", ".sqlite", ".dta", ".sav", ".rds"),
    *(".gz", ".bz2", ".xz", ".zst", ".zip", ".tar"),
}


def refuse_other_formats(path: Path) -> None:
    """Refuse a name that promises another format than CSV, since programs would fail to open the file."""
    if path.suffix.lower() in _OTHER_FORMATS:
        name = path.name.partition(".")[0] + ".csv"
        raise InputError(
            f"Predictions are written as CSV, and not as {path.suffix}. Give `out` a name such as {name!r}, which "
            "spreadsheets open too."
        )


def as_csv_cell(value: Any) -> str:
    """A value as it is written, but with an apostrophe before what a spreadsheet would take for a formula."""
    if isinstance(value, str) and _HARMLESS.fullmatch(value):
        return value
    return str(as_cell(value))


def write_csv(columns: Mapping[str, Any], stream: IO[bytes]) -> None:
    """Numbers have 8 significant digits, and no text can be taken for a formula."""
    arrays = [_column(values) for values in columns.values()]
    needs_quotes = any(_needs_quotes(array) for array in arrays)
    header = pd.DataFrame(columns=list(columns)).to_csv(index=False, lineterminator="\n")
    stream.write(header.encode())
    options = csv.WriteOptions(include_header=False, quoting_style="needed" if needs_quotes else "none")
    csv.write_csv(pa.table(arrays, list(columns)), stream, options)


def _needs_quotes(array: pa.Array) -> bool:
    if not pa.types.is_string(array.type):
        return False
    return bool(pc.any(pc.match_substring_regex(array, '[",\r\n]')).as_py())


def _column(values: Any) -> pa.Array:
    values = np.asarray(values)
    if values.dtype.kind in "iu":
        return pa.array(values)
    if values.dtype.kind == "f":
        return pa.array(_rounded(values.astype(np.float64)), from_pandas=True)
    codes, distinct = pd.factorize(pd.Series(values))
    # A file's name need not be valid Unicode.
    texts = [as_csv_cell(value).encode(errors="replace") for value in distinct.tolist()]
    codes = np.where(codes < 0, len(texts), codes)  # A missing value is the empty text at the end.
    return pa.array([*texts, ""], pa.string()).take(codes)


@np.errstate(all="ignore")
def _rounded(values: Any) -> Any:
    powers = np.nan_to_num(_DIGITS - 1 - np.floor(np.log10(np.abs(values))), posinf=0, neginf=0)
    factors = 10.0 ** np.clip(powers, 0, 300)
    return np.round(values * factors) / factors
