"""From the text of a table's cells to numbers, booleans and categories, with no guess where it is ambiguous."""

import collections
import re
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from tfp_cpe.checks import InputError, known_name

_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "?", "-", "–", "—", ".", "<na>"}
_BOOLEANS = {"true": True, "false": False}
_MARKS = {".": ",", ",": "."}  # Each decimal mark, and the mark that then groups thousands.
_GROUPED = r"[1-9]\d?\d?([GROUP '’]\d\d\d?)*[GROUP '’]\d\d\d"
_NUMBER = rf"[+-]?(?=[MARK]?\d)({_GROUPED}|\d*)([MARK]\d*)?([eE][+-]?\d+)?"
_GRAMMARS = {
    mark: re.compile(_NUMBER.replace("MARK", mark).replace("GROUP", _MARKS[mark]), re.ASCII) for mark in _MARKS
}
_PLAIN = str.maketrans("−", "-", "$€£¥")


def typed(
    path: Path,
    cells: pd.DataFrame,
    delimiter: str,
    categorical: Sequence[str],
    decimal: str | None,
    are_others_numbers: bool = False,
) -> pd.DataFrame:
    """A column is numeric if most of its cells are numbers, and then all must be. Categorical ones stay as they are."""
    readings = {
        name: {text: _readings(text) for text in set(values)}
        for name, values in cells.items()
        if name not in categorical
    }
    numeric = [
        name
        for name, own in readings.items()
        if 2 * sum(bool(own[text]) or text.lower() in _MISSING for text in cells[name]) > len(cells)
        or (are_others_numbers and not _is_boolean(cells[name]))
    ]
    evidence = {name: _evidence(cells[name], readings[name]) for name in numeric}
    of_file = list(sum(evidence.values(), collections.Counter()))
    fallback = of_file[0] if len(of_file) == 1 else None

    columns: dict[str, Any] = {}
    for name, values in cells.items():
        _check_cells(path, values, delimiter, is_categorical=name in categorical)
        if name in numeric:
            shown = [mark for mark, _ in evidence[name].most_common(1)]
            mark = known_name("decimal mark", decimal, _MARKS) if decimal else shown[0] if shown else fallback
            columns[name] = _numbers(path, values, readings[name], mark, delimiter)
        elif name not in categorical and _is_boolean(values):
            columns[name] = values.map(lambda text: _BOOLEANS[text.lower()]).astype(bool)
        else:
            columns[name] = values
    return pd.DataFrame(columns)


def _readings(text: str) -> dict[str, float]:
    """The number that the text is under each decimal mark that fits it."""
    plain = unicodedata.normalize("NFKC", text).translate(_PLAIN).strip()
    plain, divisor = plain.removesuffix("%").strip(), 100 if plain.endswith("%") else 1
    return {
        mark: float(re.sub(f"[{_MARKS[mark]} '’]", "", plain).replace(mark, ".")) / divisor
        for mark, grammar in _GRAMMARS.items()
        if grammar.fullmatch(plain)
    }


def _evidence(values: pd.Series, readings: dict[str, dict[str, float]]) -> collections.Counter[str]:
    """How many cells allow only the one decimal mark, or only the other."""
    return collections.Counter(next(iter(readings[text])) for text in values if len(readings[text]) == 1)


def _numbers(
    path: Path, values: pd.Series, readings: dict[str, dict[str, float]], mark: str | None, delimiter: str
) -> pd.Series:
    fix = "Correct it. If the column holds categories, name it in `categorical`."
    _refuse(path, values, lambda text: not readings[text], "is no number", fix)
    if mark is None:  # Then it is a point, unless the cell or the delimiter leaves room for commas.
        fix = "State the decimal mark with `decimal='.'` or `decimal=','`."

        def is_ambiguous(text: str) -> bool:
            return len(set(readings[text].values())) > 1 and ("," in text or delimiter != ",")

        _refuse(path, values, is_ambiguous, "could have decimals or thousands", fix)
        mark = "."
    _refuse(
        path, values, lambda text: mark not in readings[text], f"doesn't fit the decimal mark {mark!r}", "Correct it."
    )
    numbers = values.map(lambda text: readings[text][mark]).astype(float)
    _refuse(path, values, lambda text: not np.isfinite(readings[text][mark]), "is too large", "Correct it.")
    return numbers.astype(np.int64) if (numbers == numbers.round()).all() and numbers.abs().max() < 2**53 else numbers


def _check_cells(path: Path, values: pd.Series, delimiter: str, is_categorical: bool) -> None:
    fix = "Fill it in, remove that row, or leave the column out with `ignore`."
    _refuse(path, values, lambda text: not text, "is a missing value", fix)
    if not is_categorical:
        fix += " If it is a category, name the column in `categorical`."
        _refuse(path, values, lambda text: text.lower() in _MISSING, "is a missing value", fix)
    fix = "Check its quotes, or `ignore` it."
    _refuse(path, values, lambda text: "\n" in text and delimiter in text, "runs over several lines", fix)


def _is_boolean(values: pd.Series) -> bool:
    return all(text.lower() in _BOOLEANS or text.lower() in _MISSING for text in values.unique())


def _refuse(path: Path, values: pd.Series, is_bad: Callable[[str], bool], fault: str, fix: str) -> None:
    if bad := [text for text in values.unique() if is_bad(text)]:
        _fail(path, values[values.isin(bad)], fault, fix)


def _fail(path: Path, bad: pd.Series, fault: str, fix: str) -> NoReturn:
    more = f", as are {len(bad) - 1:,} more there" if len(bad) > 1 and fault.startswith("is") else ""
    raise InputError(
        f"{str(path)!r}, row {bad.index[0]}, column {bad.name!r}: {bad.iloc[0][:40]!r} {fault}{more}. {fix}"
    )
