"""From the text of a table's cells to numbers, booleans and categories, with no guess where it is ambiguous."""

import collections
import re
import unicodedata
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from tfp_cpe.checks import InputError, known_name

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
    """A column is numeric if most of its filled cells are numbers, and then all must be. Gaps come and stay as NaN."""
    filled = {name: values.dropna() for name, values in cells.items()}
    readings = {
        name: {text: _readings(text) for text in set(values)}
        for name, values in filled.items()
        if name not in categorical
    }
    numeric = [
        name
        for name, own in readings.items()
        if 2 * sum(bool(own[text]) for text in filled[name]) > len(filled[name])
        or (are_others_numbers and not _is_boolean(filled[name]))
    ]
    evidence = {name: _evidence(filled[name], readings[name]) for name in numeric}
    of_file = list(sum(evidence.values(), collections.Counter()))
    fallback = of_file[0] if len(of_file) == 1 else None

    columns: dict[str, Any] = {}
    for name, values in filled.items():
        fix = "Check its quotes, or `ignore` it."
        _refuse(path, values, lambda text: "\n" in text and delimiter in text, "runs over several lines", fix)
        if name in numeric:
            shown = [mark for mark, _ in evidence[name].most_common(1)]
            mark = known_name("decimal mark", decimal, _MARKS) if decimal else shown[0] if shown else fallback
            if not (decimal or shown) and mark:
                _point_out_borrowed_mark(values, readings[name], mark, delimiter)
            columns[name] = _numbers(path, values, readings[name], mark, delimiter)
        elif name not in categorical and _is_boolean(values):
            columns[name] = values.map(lambda text: _BOOLEANS[text.lower()]).astype(
                float if len(values) < len(cells) else bool
            )
        else:
            columns[name] = values
    return pd.DataFrame(columns, index=cells.index)


def _readings(text: str) -> dict[str, float]:
    """The number that the text is under each decimal mark that fits it."""
    if any(unicodedata.category(sign) == "No" for sign in text if not sign.isascii()):  # Folding makes 10² into 102.
        return {}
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


def _is_ambiguous(text: str, readings: dict[str, float], delimiter: str) -> bool:
    return len(set(readings.values())) > 1 and ("," in text or delimiter != ",")


def _point_out_borrowed_mark(
    values: pd.Series, readings: dict[str, dict[str, float]], mark: str, delimiter: str
) -> None:
    if text := next((own for own in values.unique() if _is_ambiguous(own, readings[own], delimiter)), None):
        warnings.warn(
            f"The column {values.name!r} doesn't show its decimal mark. It is taken to be {mark!r}, as in other "
            f"columns, so {text!r} is read as {readings[text][mark]:.12g}. To be sure, state it with `decimal`.",
            stacklevel=2,
        )


def _numbers(
    path: Path, values: pd.Series, readings: dict[str, dict[str, float]], mark: str | None, delimiter: str
) -> pd.Series:
    fix = "Correct it. If the column holds categories, name it in `categorical`."
    _refuse(path, values, lambda text: not readings[text], "is no number", fix)
    if mark is None:  # Then it is a point, unless the cell or the delimiter leaves room for commas.
        fix = "State the decimal mark with `decimal='.'` or `decimal=','`."
        _refuse(
            path,
            values,
            lambda text: _is_ambiguous(text, readings[text], delimiter),
            "could have decimals or thousands",
            fix,
        )
        mark = "."
    _refuse(
        path, values, lambda text: mark not in readings[text], f"doesn't fit the decimal mark {mark!r}", "Correct it."
    )
    numbers = values.map(lambda text: readings[text][mark]).astype(float)
    _refuse(path, values, lambda text: not np.isfinite(readings[text][mark]), "is too large", "Correct it.")
    return numbers.astype(np.int64) if (numbers == numbers.round()).all() and numbers.abs().max() < 2**53 else numbers


def _is_boolean(values: pd.Series) -> bool:
    return all(text.lower() in _BOOLEANS for text in values.unique())


def _refuse(path: Path, values: pd.Series, is_bad: Callable[[str], bool], fault: str, fix: str) -> None:
    if bad := [text for text in values.unique() if is_bad(text)]:
        _fail(path, values[values.isin(bad)], fault, fix)


def _fail(path: Path, bad: pd.Series, fault: str, fix: str) -> NoReturn:
    more = f", as are {len(bad) - 1:,} more there" if len(bad) > 1 and fault.startswith("is") else ""
    raise InputError(
        f"{str(path)!r}, row {bad.index[0]}, column {bad.name!r}: {bad.iloc[0][:40]!r} {fault}{more}. {fix}"
    )
