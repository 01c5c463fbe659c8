"""ARFF's dates, whose format is declared in the letters of Java's SimpleDateFormat."""

import re

import pandas as pd
import pyarrow as pa

from tfp_cpe.data.tables.cells import Cells

_FIELD = re.compile(r"'([^']*)'|([A-Za-z])\2*|.")
_DIRECTIVES = {
    "y": "%Y",
    "yy": "%y",
    "M": "%m",
    "MMM": "%b",
    "MMMM": "%B",
    "d": "%d",
    "D": "%j",
    "E": "%a",
    "EEEE": "%A",
    "H": "%H",
    "h": "%I",
    "a": "%p",
    "m": "%M",
    "s": "%S",
    "S": "%f",
}
_ZONE = r":\d\d(?:\.\d+)? ?(?:Z|[+-]\d\d:?\d?\d?)$"


def declared_dates(cells: Cells, name: str, pattern: str) -> pa.Array:
    """Return a column of text as times, by its `pattern`, or by ISO 8601 if that is empty.

    Times with a zone, and patterns with rare letters, stay text, which is then read as in any other file.
    """
    texts = cells.columns[name].to_pandas()
    form = _as_strptime(pattern) if pattern else "ISO8601"
    if form is None or texts.str.contains(_ZONE).any():
        return cells.columns[name]
    is_gap = texts.isin(["", "?"])
    times = pd.to_datetime(texts.mask(is_gap), format=form, errors="coerce")
    fault = f"doesn't fit the declared format {pattern or 'yyyy-MM-dd'!r}"
    cells.refuse(name, (times.isna() & ~is_gap).to_numpy(), fault, "Correct it, or its @attribute line.")
    return pa.array(times, from_pandas=True)


def _as_strptime(pattern: str) -> str | None:
    """The pattern in the directives of `strptime`, or None if it has a letter that those lack."""
    parts = []
    for field in _FIELD.finditer(pattern):
        written = field[0]
        quoted, letter = field.groups()
        if letter is None:
            literal = written if quoted is None else quoted
            parts.append(literal.replace("%", "%%"))
        elif letter in _DIRECTIVES:
            parts.append(_DIRECTIVES.get(written, _DIRECTIVES[letter]))
        else:
            return None
    return "".join(parts)
