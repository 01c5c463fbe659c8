import gzip

import numpy as np
import pandas as pd
import pytest

from tfp_cpe.data import load
from tfp_cpe.data.splits import assign_folds, hold_out

CLEAN = "size,colour,ripe,price\n1.5,red,true,1200.25\n-2,café,false,3\n0.125,red,true,40\n"
EXPECTED = {"size": [1.5, -2, 0.125], "colour": ["red", "café", "red"], "ripe": [True, False, True]}
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def read(tmp_path, content, **options):
    (path := tmp_path / "fruit.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return load(path, **{"target": "price", "hold_out": False} | options).train


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        GERMAN,
        GERMAN.replace("1200", "1.200").replace("-2", "−2"),
        "sep=;\r\n" + GERMAN.replace("\n", "\r\n").replace("1200", "1\u00a0200"),
        CLEAN.replace("1200.25", '"$1,200.25"').replace("true", "TRUE"),
        CLEAN.replace("1.5", "150%").replace("-2", "-200 %").replace("0.125", "12.5%"),
        CLEAN.replace("-2", "(2.0)"),
        CLEAN.replace("-2", "2.0-"),
        CLEAN.replace("red", "red\0\0"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.encode("utf-16-le"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r").encode("cp1252"),
        CLEAN.replace("é", "e\u0301"),
        gzip.compress(CLEAN.encode(), mtime=0),
        "Price,,,\nExported 2024, by us\n\n" + CLEAN.replace("\n", ",\n,,,,\n\n"),
        CLEAN.replace(",", " , ").replace("price", "PRICE"),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, content):
    x, y = read(tmp_path, content)
    assert x.to_dict("list") == EXPECTED
    assert y.tolist() == [1200.25, 3, 40]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("-2", ""), "row 3, column 'size': '' is a missing value"),
        ("Title\n\n" + CLEAN.replace("café", "N/A"), "row 5, column 'colour': 'N/A' is a missing value"),
        (CLEAN.replace("-2", "2O"), "row 3, column 'size': '2O' is no number"),
        (CLEAN.replace("-2", '"2,5"'), "row 3, column 'size': '2,5' doesn't fit the decimal mark"),
        ("a;price\n1.234;1\n2;3\n", "row 2, column 'a': '1.234' could have decimals or thousands"),
        ("a\tprice\n1.234\t1\n2\t3\n", "could have decimals or thousands"),
        ('a,price\n"1,234",1\n2,3\n', "could have decimals or thousands"),
        (CLEAN.replace("café", "red,ish"), "row 3 has 5 values"),
        ('price,a\n1,x\n2,"y\n3,z\n', "runs over several lines"),
        (CLEAN.replace("price", "prize"), "Unknown column 'price'. Did you mean 'prize'"),
        (CLEAN.replace("ripe", "Size"), "more than one column named"),
        ("size,price\n", "no rows below its header"),
        ("\n", "is empty"),
        ("", "is empty"),
        (b"PK\x03\x04", "Save its table as CSV"),
    ],
)
def test_a_fault_is_named_with_its_row_and_column(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, content)


def test_options_settle_what_the_file_leaves_open(tmp_path):
    content = "a;zip;note;price\n1.234;01;;1\n2;NA;x;3\n"
    for decimal, first in ((".", 1.234), (",", 1234)):
        x, _ = read(tmp_path, content, decimal=decimal, categorical=["ZIP"], ignore="note")
        assert x.to_dict("list") == {"a": [first, 2], "zip": ["01", "NA"]}


def test_the_index_that_pandas_writes_is_left_out(tmp_path):
    with pytest.warns(UserWarning, match="only numbers the rows"):
        x, _ = read(tmp_path, pd.DataFrame({"a": np.arange(12) / 2, "price": 1}).to_csv())
    assert list(x) == ["a"]


def test_splits_and_folds_are_stratified():
    y = np.repeat(["common", "rare", "scarce"], [170, 20, 10])
    rest, held = hold_out((np.arange(200), y), 40)
    assert np.unique(held[1], return_counts=True)[1].tolist() == [34, 4, 2]
    assert sorted([*rest[0], *held[0]]) == list(range(200))
    assert pd.crosstab(assign_folds(y, 5), y).to_numpy().tolist() == [[34, 4, 2]] * 5


def test_a_row_that_holds_the_targets_name_is_no_header(tmp_path):
    with pytest.warns(UserWarning, match="only numbers the rows"):
        x, y = read(
            tmp_path, pd.DataFrame({"a": np.arange(12) / 2, "spam": ["ham", "spam"] * 6}).to_csv(), target="spam"
        )
    assert (list(x), len(y)) == (["a"], 12)


def test_any_rank_can_be_held_out_and_a_cut_keeps_every_class(tmp_path):
    assert set(hold_out((np.arange(200), np.arange(200.0)), 40)[1][1] % 5) == {0, 1, 2, 3, 4}
    _, y = read(tmp_path, "a,price\n" + "1,x\n" * 6 + "1,y\n" * 6, train_size=4)
    assert sorted(y) == ["x", "x", "y", "y"]


GAPS = "size,colour,ripe,price\n1.5,red,true,1\nNA,,false,2\n3,green,?,3\n4,N/A,true,\n"


def test_one_message_counts_the_gaps_of_every_column(tmp_path):
    with pytest.raises(
        ValueError, match=r"3 of its 4 rows: 1 in 'size', 2 in 'colour', 1 in 'ripe', 1 in 'price'.*missing="
    ):
        read(tmp_path, GAPS)


@pytest.mark.parametrize(("missing", "rows"), [("drop", [2]), ("impute", [2, 3, 4])])
def test_gaps_are_dropped_or_kept_in_every_file_but_never_in_the_target(tmp_path, missing, rows):
    expected = {"size": [1.5, np.nan, 3], "colour": ["red", np.nan, "green"], "ripe": [1, 0, np.nan]}
    (path := tmp_path / "fruit.csv").write_text(GAPS)
    with pytest.warns(UserWarning, match=f"{4 - len(rows)} of the 4 rows"):
        data = load(path, path, target="price", hold_out=False, missing=missing)
    for x, y in (data.train, data.test):
        assert (x.index.tolist(), y.tolist()) == (rows, [1, 2, 3][: len(rows)])
        np.testing.assert_equal(x.to_dict("list"), {name: own[: len(rows)] for name, own in expected.items()})


def test_a_decimal_mark_from_another_column_is_pointed_out(tmp_path):
    with pytest.warns(UserWarning, match="'km' doesn't show its decimal mark.*'101.440' is read as 101.44"):
        read(tmp_path, "km;price\n101.440;1.6\n99.120;2.0\n")


def test_a_power_is_no_number(tmp_path):
    with pytest.raises(ValueError, match="'10²' is no number"):
        read(tmp_path, CLEAN.replace("-2", "10²"))


def test_an_index_with_gaps_is_left_out(tmp_path):
    with pytest.warns(UserWarning, match="only numbers the rows"):
        x, _ = read(
            tmp_path, pd.DataFrame({"Unnamed: 0": np.arange(12) ** 2, "a": 0.5, "price": 1}).to_csv(index=False)
        )
    assert list(x) == ["a"]
