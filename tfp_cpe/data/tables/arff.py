"""Weka's ARFF files, in which OpenML publishes its tables. SciPy's reader takes neither strings nor accents."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from tfp_cpe.checks import InputError
from tfp_cpe.data.tables.arff_dates import declared_dates
from tfp_cpe.data.tables.cells import Cells, as_mask, is_filled
from tfp_cpe.data.tables.grid import Dialect, refuse_uneven_rows, split_cells

_ATTRIBUTE = re.compile(r"""^[ \t]*@attribute\s+(?:'(.+?)'|"(.+?)"|([^\s{]+))\s*(\S.*)""", re.I | re.M)
_DATE = re.compile(r"""date\b\s*(['"]?)(.*)\1$""", re.I)
_COMMENT = re.compile(r"""('(?:\\.|[^'\\\n])*'|"(?:\\.|[^"\\\n])*")|%.*""")


@dataclass(frozen=True)
class _Attribute:
    """A column's name and its type, as an @attribute line declares them."""

    name: str
    kind: str

    @property
    def is_nominal(self) -> bool:
        return self.kind.lower().startswith(("{", "string"))

    @property
    def date_pattern(self) -> str | None:
        """The pattern of a column of dates, which may be empty. None for any other type."""
        declared = _DATE.match(_without_comments(self.kind).strip())
        if declared is None:
            return None
        return declared[2].replace("\\'", "'")


def is_arff(text: str) -> bool:
    """Return whether the `text` starts as an ARFF file does."""
    return bool(re.match(r"(?:\s|%.*+)*+@relation\s", text, re.I))


def read_arff(source: str, text: str) -> Cells:
    """Return the cells of an ARFF file, whose rows are numbered by their lines."""
    head, *data = re.split(r"(?im)^[ \t]*@data\b.*\n?", text, maxsplit=1)
    attributes = _attributes(head)
    if not data or not attributes:
        raise InputError(f"{source} lacks its @attribute lines or its @data. Check that it was saved whole.")
    blank_head = "\n" * (head.count("\n") + 1)  # It keeps the numbers of the lines.
    body = blank_head + _without_comments(data[0]).replace("\t", " ")
    if re.search(r"(?m)^[ \t]*\{", body):
        raise InputError(f"{source} is a sparse ARFF file. Save it as a dense one, or as CSV.")
    dialect = _dialect(body)
    cells = _cells(source, body, dialect, attributes)
    _refuse_other_quotes(cells, dialect.quote)
    return _with_dates(cells, attributes)


def _attributes(head: str) -> list[_Attribute]:
    return [
        _Attribute(in_single_quotes or in_double_quotes or bare, kind)
        for in_single_quotes, in_double_quotes, bare, kind in _ATTRIBUTE.findall(head)
    ]


def _without_comments(text: str) -> str:
    return _COMMENT.sub(r"\1", text)


def _dialect(body: str) -> Dialect:
    first_quote = re.search(r"""(?m)(?:^|,)[ \t]*(['"])""", body)
    quote = first_quote[1] if first_quote else "'"
    delimiter = "," if "," in body else " "
    return Dialect(delimiter, quote, escape="\\")


def _cells(source: str, body: str, dialect: Dialect, attributes: Sequence[_Attribute]) -> Cells:
    width = len(attributes)
    grid = split_cells(source, body, dialect, width)
    refuse_uneven_rows(source, grid, 0, width, dialect.delimiter, allows_empty_cells=False)
    is_in_use = np.any([is_filled(column) for column in grid], axis=0)
    num_lines = len(is_in_use) if is_in_use.any() else 0
    names = [attribute.name for attribute in attributes]
    nominal = frozenset(attribute.name for attribute in attributes if attribute.is_nominal)
    cells = Cells.of(source, names, grid[:width], pd.RangeIndex(1, num_lines + 1))
    return replace(cells, nominal=nominal).where(is_in_use)


def _refuse_other_quotes(cells: Cells, quote: str) -> None:
    in_other_quotes = '^".*"$' if quote == "'" else "^'.*'$"
    for name, column in cells.columns.items():
        is_quoted = as_mask(pc.match_substring_regex(column, in_other_quotes))
        cells.refuse(name, is_quoted, "has other quotes than the cells before it", "Use one kind.")


def _with_dates(cells: Cells, attributes: Sequence[_Attribute]) -> Cells:
    columns = dict(cells.columns)
    for attribute in attributes:
        pattern = attribute.date_pattern
        if pattern is not None:
            columns[attribute.name] = declared_dates(cells, attribute.name, pattern)
    return replace(cells, columns=columns)
