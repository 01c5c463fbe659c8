"""Reading and writing a run folder. `docs/formats.md` describes its files."""

import io
import json
import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tfp_cpe.aliases import Json
from tfp_cpe.checks import InputError
from tfp_cpe.metrics.estimate import Estimate
from tfp_cpe.runs.released import code_of
from tfp_cpe.storage.atomic import write_whole
from tfp_cpe.storage.limits import DAMAGE, read_text

FORMAT_VERSION = 1

# A spreadsheet would run a cell that starts so as a formula, unless an apostrophe comes first.
_NEEDS_APOSTROPHE = re.compile(r"^(?=[=+\-@\t\r'])")
_TEXT_COLUMNS = ("model", "method")
OPENERS = {
    "sweep": "Study",
    "comparison": "Comparison",
    "tuning": "Tuning",
    "selection": "Selection",
    "explanation": "Explanation",
}


@dataclass(frozen=True)
class RunFolder:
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

    def write(self, kind: str, table: pd.DataFrame, summary: Json) -> None:
        """Write the summary last, since it marks the run as finished."""
        escaped = {name: table[name].map(as_cell) for name in _TEXT_COLUMNS}
        content = _with_nulls({"format_version": FORMAT_VERSION, "kind": kind, **summary})
        write_whole(self.path / "results.csv", table.assign(**escaped).to_csv(index=False, lineterminator="\r\n"))
        write_whole(self.path / "summary.json", json.dumps(content, indent=2, ensure_ascii=False) + "\n")

    def write_rows(self, parts: pd.DataFrame) -> None:
        """Write which part each row of the data went to."""
        escaped = {name: values.map(as_cell) for name, values in parts.items() if values.dtype.kind == "O"}
        write_whole(self.path / "rows.csv", parts.assign(**escaped).to_csv(index=False, lineterminator="\r\n"))

    def read_summary(self, kind: str | None = None) -> Json:
        try:
            summary = read_versioned(self.path / "summary.json")
        except InputError:
            raise
        except (*DAMAGE, OSError) as error:
            raise InputError(
                f"{str(self.path)!r} is not a finished run: its summary.json can't be read ({error}). {self._repair}"
            ) from None
        for entry in (summary, *summary.get("panels", ())):  # What version 0.1 didn't write.
            if entry is not summary:
                entry.setdefault("method", summary["settings"]["method"])
            if "warnings" in entry:
                entry.setdefault("warning_codes", [{"code": code_of(text)} for text in entry["warnings"]])
        if kind and (found := summary.get("kind", kind)) != kind:
            what = f"an {found}" if found[0] in "aeiou" else f"a {found}"
            raise InputError(f"{str(self.path)!r} holds {what}. Open it with `tfp_cpe.{OPENERS.get(found)}`.")
        return summary

    def read_table(self) -> pd.DataFrame:
        try:
            text = read_text(self.path / "results.csv")
            if not text.endswith("\n"):
                raise EOFError("it is cut short")
            types = dict.fromkeys((*_TEXT_COLUMNS, "version"), str)
            table, as_text = (
                pd.read_csv(io.StringIO(text), dtype=own, keep_default_na=False, na_values=[""]) for own in (types, str)
            )
            floats = table.select_dtypes(float).columns
            table[floats] = as_text[floats].astype(float)  # The parser of pandas 2 can miss the last bit.
            if "trouble" in table and "status" not in table:
                table["status"] = table["trouble"].map(code_of)
            return table.assign(**{name: table[name].str.removeprefix("'") for name in _TEXT_COLUMNS})
        except InputError:
            raise
        except (*DAMAGE, OSError) as error:
            raise InputError(f"The results.csv of {str(self.path)!r} can't be read ({error}). {self._repair}") from None

    @property
    def _repair(self) -> str:
        if (self.path / "state").is_dir():
            return "Run its command again, which keeps the finished fits and writes the rest."
        return "Pass the folder that a command such as `fit` or `sweep` wrote."


def read_versioned(path: Path) -> Json:
    """A JSON file of a run folder, unless a later release wrote it."""
    content = json.loads(read_text(path))
    if content["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{str(path)!r} has format version {content['format_version']}, and this tfp_cpe reads up to "
            f"{FORMAT_VERSION}. Upgrade tfp_cpe."
        )
    return content


def as_cell(value: Any) -> Any:
    """A value for a CSV file, in which a user's text stays text."""
    return _NEEDS_APOSTROPHE.sub("'", value) if isinstance(value, str) else value


def matching_rows(rows: Any, column: str, value: Any) -> Any:
    is_number = isinstance(value, float) and rows[column].dtype.kind == "f"
    matching = rows[np.isclose(rows[column], value, rtol=1e-6, atol=0) if is_number else rows[column] == value]
    if matching.empty:
        raise InputError(f"No fit has {column} = {value!r}. Choose from: {rows[column].unique().tolist()}.")
    return matching


def estimate_to_json(estimate: Estimate) -> dict[str, float] | None:
    """An estimate as `summary.json` holds it, with its 95% interval."""
    low, high = estimate.interval()
    entry = {"value": estimate.value, "stderr": estimate.stderr, "low": low, "high": high}
    return entry if math.isfinite(estimate.value) else None


def _with_nulls(content: Any) -> Any:
    """JSON has neither NaN nor infinity."""
    if isinstance(content, dict):
        return {key: _with_nulls(value) for key, value in content.items()}
    if isinstance(content, list | tuple):
        return [_with_nulls(value) for value in content]
    content = content.item() if isinstance(content, np.generic) else content
    return None if isinstance(content, float) and not math.isfinite(content) else content
