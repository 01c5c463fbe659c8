"""Reading and writing a run folder. `docs/formats.md` describes its files."""

import contextlib
import io
import json
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tfp_cpe.aliases import Json
from tfp_cpe.checks import InputError
from tfp_cpe.runs.released import code_of, migrate_summary
from tfp_cpe.storage.atomic import write_whole
from tfp_cpe.storage.limits import DAMAGE, read_text
from tfp_cpe.summaries.base import Phrase
from tfp_cpe.summaries.runs import AnySummary, Summary, summary_from_json

FORMAT_VERSION = 1

# A spreadsheet would run a cell that starts so as a formula, unless an apostrophe comes first.
_NEEDS_APOSTROPHE = re.compile(r"^(?=[=+\-@\t\r'])")
_TEXT_COLUMNS = ("model", "method")


@dataclass(frozen=True)
class RunFolder:
    """The folder of one run, whether it exists yet or not."""

    path: Path

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    def create(self) -> None:
        """Make the folder. One that holds any file is refused, so nothing is ever overwritten."""
        if self.path.is_file() or any(entry.is_file() for entry in self.path.rglob("*")):
            raise InputError(f"{str(self.path)!r} is already in use. Choose a new folder, or delete that one.")
        try:
            (self.path / "posteriors").mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Can't make the folder {str(self.path)!r}: {error.strerror}. Choose another.") from None

    def write(self, table: pd.DataFrame, summary: Summary, phrase: Phrase = str) -> None:
        """Write the results. The summary comes last, since it marks the run as finished."""
        _write_csv(self.path / "results.csv", table, _TEXT_COLUMNS)
        content = _with_nulls({"format_version": FORMAT_VERSION, **summary.to_json(phrase)})
        write_whole(self.path / "summary.json", json.dumps(content, indent=2, ensure_ascii=False) + "\n")

    def write_rows(self, parts: pd.DataFrame) -> None:
        """Write which part each row of the data went to."""
        texts = [name for name, values in parts.items() if values.dtype.kind == "O"]
        _write_csv(self.path / "rows.csv", parts, texts)

    def read_summary(self) -> AnySummary:
        with self._reading_summary():
            return summary_from_json(self.read_summary_json())

    def read_summary_json(self) -> Json:
        """Return the content of `summary.json` as plain data, which is how users get it."""
        with self._reading_summary():
            content = read_versioned(self.path / "summary.json")
            migrate_summary(content)
        return content

    def read_table(self) -> pd.DataFrame:
        try:
            return _parse_results(read_text(self.path / "results.csv"))
        except InputError:
            raise
        except (*DAMAGE, OSError) as error:
            raise InputError(f"The results.csv of {str(self.path)!r} can't be read ({error}). {self._repair}") from None

    @contextlib.contextmanager
    def _reading_summary(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except (*DAMAGE, AttributeError, OSError) as error:
            cause = " ".join(str(error).split())
            raise InputError(
                f"{str(self.path)!r} is not a finished run: its summary.json can't be read ({cause:.300}). "
                f"{self._repair}"
            ) from None

    @property
    def _repair(self) -> str:
        if (self.path / "state").is_dir():
            return "Run its command again, which keeps the finished fits and writes the rest."
        return "Pass the folder that a command such as `fit` or `sweep` wrote."


def read_versioned(path: Path) -> Json:
    """Return the content of a JSON file of a run folder, unless a later release wrote it."""
    content = json.loads(read_text(path))
    version = content["format_version"]
    if version > FORMAT_VERSION:
        raise InputError(
            f"{str(path)!r} has format version {version}, and this tfp_cpe reads up to {FORMAT_VERSION}. Upgrade "
            "tfp_cpe."
        )
    return content


def as_cell(value: Any) -> Any:
    """Return a value for a CSV file, in which a user's text stays text."""
    return _NEEDS_APOSTROPHE.sub("'", value) if isinstance(value, str) else value


def matching_rows(rows: pd.DataFrame, column: str, value: Any) -> pd.DataFrame:
    """Return the rows of a results table that have that value, of which there must be some."""
    if isinstance(value, float) and rows[column].dtype.kind == "f":
        matching = rows[np.isclose(rows[column], value, rtol=1e-6, atol=0)]
    else:
        matching = rows[rows[column] == value]
    if matching.empty:
        raise InputError(f"No fit has {column} = {value!r}. Choose from: {rows[column].unique().tolist()}.")
    return matching


def _write_csv(path: Path, table: pd.DataFrame, text_columns: Iterable[str]) -> None:
    escaped = table.assign(**{name: table[name].map(as_cell) for name in text_columns})
    write_whole(path, escaped.to_csv(index=False, lineterminator="\r\n"))


def _parse_results(text: str) -> pd.DataFrame:
    if not text.endswith("\n"):
        raise EOFError("it is cut short")

    def parsed(dtype: Any) -> pd.DataFrame:
        return pd.read_csv(io.StringIO(text), dtype=dtype, keep_default_na=False, na_values=[""])

    table = parsed(dict.fromkeys((*_TEXT_COLUMNS, "version"), str))
    floats = table.select_dtypes(float).columns
    table[floats] = parsed(str)[floats].astype(float)  # The parser of pandas 2 can miss the last bit.
    if "trouble" in table and "status" not in table:
        table = table.assign(status=table.trouble.map(code_of))
    return table.assign(**{name: table[name].str.removeprefix("'") for name in _TEXT_COLUMNS})


def _with_nulls(content: Any) -> Any:
    """Plain data in Python's own types, with None for NaN and infinity, which JSON lacks."""
    if isinstance(content, dict):
        return {key: _with_nulls(value) for key, value in content.items()}
    if isinstance(content, list | tuple):
        return [_with_nulls(value) for value in content]
    if isinstance(content, np.generic):
        content = content.item()
    if isinstance(content, float) and not math.isfinite(content):
        return None
    return content
