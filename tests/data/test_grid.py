"""Rows that pandas stops at: wider ones than it was told of, and those that open a quote for good."""

import pytest

from tfp_cpe.checks import InputError
from tfp_cpe.data.tables.grid import Dialect, row_widths, split_cells

CSV = Dialect(",")
SPACES = Dialect(" ")
ARFF = Dialect(",", quote="'", escape="\\")


@pytest.mark.parametrize(
    ("dialect", "text", "widths"),
    [
        (CSV, "a,b\n\n1,2,,", [2, 1, 4]),
        (CSV, 'a,b\n"x,\ny", "say ""a,b""",3', [2, 3]),
        (CSV, 'a,b\n5" nail,6" nail', [2, 2]),
        (SPACES, ' a  b \n1\t"x y"  3', [2, 3]),
        (ARFF, "a,b\n'it\\'s, so',x\\,y,3", [2, 3]),
    ],
)
def test_only_delimiters_outside_quotes_count(dialect, text, widths):
    assert row_widths("It", text, dialect).tolist() == widths
    assert len(split_cells("It", text, dialect, width=2)) == max(widths)


@pytest.mark.parametrize(
    ("dialect", "text", "row"),
    [
        (CSV, '"a,b\n1,2\n', 1),
        (CSV, 'a,b\n"x\ny",1\n\n2,"z""\n3,4', 4),
        (CSV, 'a,b\n1,2,3\n"4,5\n' + "6,7\n" * 50_000, 3),
        (SPACES, 'a b\n1\t"2\n3 4\n', 2),
        (ARFF, "a,b\n1,'x\\'\n", 2),
    ],
    ids=["header", "doubled quote", "after a wide row", "spaces", "escaped quote"],
)
def test_a_quote_that_is_never_closed_is_refused_by_its_row(dialect, text, row):
    with pytest.raises(InputError, match=f"row {row} opens a quote"):
        split_cells("It", text, dialect, width=2)
