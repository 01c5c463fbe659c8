"""Weka's ARFF files, in which OpenML publishes its tables. SciPy's reader takes neither strings nor accents."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from tfp_cpe.checks import InputError
from tfp_cpe.data.tables.arff_dates import declared_dates
from tfp_cpe.data.tables.cells import Cells, as_mask, is_filled
from tfp_cpe.data.tables.delimited import refuse_uneven_rows, split_cells

_ATTRIBUTE = re.compile(r"""^[ \t]*@attribute\s+(?:'(.+?)'|"(.+?)"|([^\s{]+))\s*(\S.*)""", re.I | re.M)
_DATE = re.compile(r"""date\b\s*(['"]?)(?P<pattern>.*)\1$""", re.I)
_COMMENT = re.compile(r"""('(?:\\.|[^'\\\n])*'|"(?:\\.|[^"\\\n])*")|%.*""")


def is_arff(text: str) -> bool:
    return bool(re.match(r"(?:\s|%.*+)*+@relation\s", text, re.I))


def read_arff(source: str, text: str) -> Cells:
    """Its rows are numbered by their lines."""
    head, *rest = re.split(r"(?im)^[ \t]*@data\b.*\n?", text, maxsplit=1)
    kinds = [("".join(found[:3]), found[3]) for found in _ATTRIBUTE.findall(head)]
    if not (rest and kinds):
        raise InputError(f"{source} lacks its @attribute lines or its @data. Check that it was saved whole.")
    body = "\n" * (head.count("\n") + 1) + _COMMENT.sub(r"\1", rest[0]).replace("\t", " ")
    if re.search(r"(?m)^[ \t]*\{", body):
        raise InputError(f"{source} is a sparse ARFF file. Save it as a dense one, or as CSV.")
    quote = opening[1] if (opening := re.search(r"""(?m)(?:^|,)[ \t]*(['"])""", body)) else "'"
    delimiter = "," if "," in body else " "
    grid = split_cells(source, body, delimiter, len(kinds), quotechar=quote, escapechar="\\")
    refuse_uneven_rows(source, grid, 0, len(kinds), delimiter, allows_empty_cells=False)
    in_use = np.any([is_filled(column) for column in grid], axis=0)
    names = [name for name, _ in kinds]
    rows = pd.RangeIndex(1, len(in_use) * in_use.any() + 1)
    nominal = frozenset(name for name, kind in kinds if kind.lower().startswith(("{", "string")))
    cells = Cells.of(source, names, grid[: len(names)], rows, nominal=nominal).where(in_use)
    for name, column in cells.columns.items():
        is_quoted = as_mask(pc.match_substring_regex(column, '^".*"$' if quote == "'" else "^'.*'$"))
        cells.refuse(name, is_quoted, "has other quotes than the cells before it", "Use one kind.")
    columns = dict(cells.columns)
    for name, kind in kinds:
        declared = _DATE.match(_COMMENT.sub(r"\1", kind).strip())
        if declared:
            columns[name] = declared_dates(cells, name, declared["pattern"].replace("\\'", "'"))
    return replace(cells, columns=columns)
