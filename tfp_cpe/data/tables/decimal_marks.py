"""Whether a column's points and commas set off decimals or thousands."""

import functools
import warnings
from collections.abc import Mapping

import numpy as np

from tfp_cpe.checks import known_name
from tfp_cpe.data.tables.cells import Cells
from tfp_cpe.data.tables.numerals import MARKS, Numerals


class DecimalMarks:
    """Finds the decimal mark of each numeric column of a table.

    A table's columns may come from different programs. So other columns can confirm that the mark in 2.125 sets off
    decimals, but they don't turn it into 2125.

    A column that has only numbers such as 2.125 is read by the first of these rules that fits, or else refused:
    by the mark that the user gave, unless its cells mostly rule that out; as fractions, if commas separate the values
    and no column has decimal commas; as fractions with a warning, if the other columns show the same mark and no other;
    and $2,125 as 2125 with a warning, if they show only points.
    """

    def __init__(self, cells: Cells, numeric: Mapping[str, Numerals], stated: str | None) -> None:
        self._cells = cells
        self._numeric = numeric
        self._stated = known_name("decimal mark", stated, MARKS) if stated else None

    def of(self, name: str) -> str:
        """Return a column's decimal mark, and refuse a column that leaves it open."""
        numerals = self._numeric[name]
        declared = self._cells.declaration(name).decimal_mark
        if declared:
            return declared
        if self._stated:
            return self._stated_or_evident(numerals, self._stated)
        if numerals.is_standard and self._points_are_expected:
            return "."
        if numerals.evidence:
            return max(numerals.evidence, key=lambda mark: numerals.evidence[mark])
        if numerals.has_no_marks or not numerals.is_ambiguous.any():
            return "."
        return self._from_context(name)

    @staticmethod
    def _stated_or_evident(numerals: Numerals, stated: str) -> str:
        """The stated mark settles what is open. A column whose cells mostly rule it out keeps the other one."""
        other = MARKS[stated]
        evidence = numerals.evidence
        if evidence[other] and not evidence[stated] and evidence[other] > numerals.is_ambiguous.sum():
            return other
        return stated

    def _from_context(self, name: str) -> str:
        """The mark of a column in which every number that has one could be read in both ways."""
        numerals = self._numeric[name]
        written = {mark for mark in MARKS if numerals.has(mark).any()}
        if written == {"."} and self._points_are_expected:
            return "."
        mark = self._confirmed_mark(numerals, written)
        if mark is None:
            fix = "State the decimal mark with `decimal='.'` or `decimal=','`."
            self._cells.refuse(name, numerals.is_ambiguous, "could have decimals or thousands", fix)
            return "."
        row = np.flatnonzero(numerals.is_ambiguous)[0]
        warnings.warn(
            f"The column {name!r} doesn't show its decimal mark. It is taken to be {mark!r}, as in other columns, so "
            f"{self._cells.columns[name][row].as_py()!r} is read as {numerals.under(mark)[row]:.12g}. To be sure, "
            "state it with `decimal`.",
            stacklevel=2,
        )
        return mark

    def _confirmed_mark(self, numerals: Numerals, written: set[str]) -> str | None:
        """The decimal mark of the other columns, if it confirms how to read the marks that are `written` here."""
        if len(written) != 1 or len(self._marks_in_table) != 1:
            return None
        (mark,) = self._marks_in_table
        # Nobody writes $12,500 for twelve and a half.
        is_price_in_thousands = mark == "." and bool(numerals.units & {"$", "£", "¥"})
        if written == {mark} or is_price_in_thousands:
            return mark
        return None

    @functools.cached_property
    def _points_are_expected(self) -> bool:
        """Whether commas separate the values, and no column has decimal commas."""
        unusual = (numerals for numerals in self._numeric.values() if not numerals.is_standard)
        return self._cells.delimiter == "," and not any("," in numerals.evidence for numerals in unusual)

    @functools.cached_property
    def _marks_in_table(self) -> set[str]:
        return {mark for numerals in self._numeric.values() for mark in numerals.evidence}
