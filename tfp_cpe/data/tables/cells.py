"""A table's cells, between the reader of its format and the typing of its columns."""

import collections
import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tfp_cpe.checks import InputError, known_name
from tfp_cpe.names import folded


@dataclass(frozen=True)
class Layout:
    """What the user has said of how a file is written. See `load`."""

    header: bool | None = None
    sheet: str | None = None
    encoding: str | None = None
    decimal: str | None = None


@dataclass(frozen=True)
class Declaration:
    """What a format with types says of the numbers in a column that is held as text.

    Attributes:
        decimal_mark: The mark with which its typed numbers were written down, if it has any.
        currencies: The signs that a workbook shows beside them.
    """

    decimal_mark: str | None = None
    currencies: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Cells:
    """Named columns of Arrow's text, or of numbers, booleans or times where the format has types.

    Attributes:
        source: What messages call the table.
        rows: What the user calls each row: its number in a spreadsheet, or its label in a DataFrame.
        delimiter: Where it is a comma, 1.234 is a fraction unless other cells say otherwise.
        has_quotes: Whether quotes enclose its cells, so that a stray one could have swallowed rows.
        nominal: The columns that the format declares to be categories.
        repeated: The folded names that several columns have. That matters only if one of them is used.
        declarations: What the format says of some columns' numbers.
    """

    source: str
    columns: Mapping[str, pa.Array]
    rows: pd.Index
    delimiter: str = ","
    has_quotes: bool = False
    nominal: frozenset[str] = frozenset()
    repeated: frozenset[str] = frozenset()
    declarations: Mapping[str, Declaration] = field(default_factory=dict)

    @classmethod
    def of(cls, source: str, names: Sequence[str], columns: Sequence[pa.Array], rows: pd.Index) -> Self:
        """Return the `columns` under their `names`, which may repeat. A table without `rows` is refused."""
        if not len(rows):
            raise InputError(f"{source} has no rows below its header. Check that it was saved whole.")
        counts = collections.Counter(map(folded, names))
        repeated = frozenset(name for name, count in counts.items() if count > 1)
        return cls(source, dict(zip(names, columns, strict=True)), rows, repeated=repeated)

    def name_of(self, name: str) -> str:
        """Return the table's spelling of a column's name, and refuse a name that it lacks."""
        return self._spellings.get(folded(name)) or known_name("column", name, list(self.columns))

    def declaration(self, name: str) -> Declaration:
        """Return what the format says of a column's numbers, which may be nothing."""
        return self.declarations.get(name, Declaration())

    def select(self, names: Iterable[str]) -> Self:
        """Return some columns, under the names by which they are asked for."""
        spellings = {name: self.name_of(name) for name in names}
        for spelling in spellings.values():
            if folded(spelling) in self.repeated:
                raise InputError(f"{self.source} has more than one column named {spelling!r}. Rename one.")
        return replace(
            self,
            columns={name: self.columns[spelling] for name, spelling in spellings.items()},
            nominal=frozenset(name for name, spelling in spellings.items() if spelling in self.nominal),
            declarations={name: self.declaration(spelling) for name, spelling in spellings.items()},
        )

    def where(self, keep: NDArray[np.bool_]) -> Self:
        """Return the rows to `keep`."""
        if keep.all():
            return self
        mask = pa.array(keep)
        columns = {name: column.filter(mask) for name, column in self.columns.items()}
        return replace(self, columns=columns, rows=self.rows[keep])

    def refuse(self, name: str, is_bad: NDArray[np.bool_], fault: str, fix: str) -> None:
        """Refuse the first cell of a column that `is_bad`, if there is one, by its `fault` and the `fix`."""
        bad = np.flatnonzero(is_bad)
        if not bad.size:
            return
        if len(bad) > 1 and fault.startswith("is"):
            fault += f", as are {len(bad) - 1:,} more there"
        raise InputError(f"{self.place(name, bad[0])} {fault}. {fix}")

    def place(self, name: str, position: int) -> str:
        """Return a cell's file, row, column and value, for a message."""
        value = self.columns[name][position].as_py()
        shown = "" if value is None else str(value)[:40]
        return f"{self.source}, row {self.rows[position]}, column {name!r}: {shown!r}"

    @functools.cached_property
    def _spellings(self) -> dict[str, str]:
        return {folded(name): name for name in self.columns}


def is_text(column: pa.Array) -> bool:
    """Return whether a `column` holds strings."""
    return bool(pa.types.is_string(column.type))


def as_mask(flags: pa.Array) -> NDArray[np.bool_]:
    """Return Arrow's booleans as NumPy's, with False for a null."""
    return np.asarray(flags.fill_null(False) if flags.null_count else flags)


def is_filled(texts: pa.Array) -> NDArray[np.bool_]:
    """Return which `texts` are not empty."""
    return np.asarray(pc.binary_length(texts)) > 0
