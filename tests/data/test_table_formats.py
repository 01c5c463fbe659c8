"""One table with text, dates and gaps, in every format and in the ways that people and spreadsheets save it."""

import csv
import datetime
import io
import itertools
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from PIL import Image

from tfp_cpe.data import load
from tfp_cpe.inputs.preprocessing import Preprocessing

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "town": pd.Series(RNG.choice(["Köln", "São Paulo", "Cork; IE", "a, b"], 30), dtype=object).mask(
            lambda s: s.index == 3
        ),
        "sold": pd.Series(pd.date_range("2021-01-05", periods=30, freq="37D")).mask(lambda s: s.index == 7),
        "km": pd.Series(RNG.uniform(1, 999, 30).round(3)).mask(lambda s: s.index % 9 == 1),
        "rate": RNG.uniform(size=30).round(3),
        "new": RNG.random(30) < 0.5,
        "price": RNG.uniform(1000, 90_000, 30).round(2),
    }
)
pytestmark = pytest.mark.filterwarnings("ignore:.*(is read as|doesn't show its decimal|says 'Total')")


def read(source, **options):
    return load(source, **{"target": "price", "hold_out": False} | options).train


def assert_is_the_table(source, **options):
    """As the model sees it."""
    x, y = read(source, missing="impute", **options)
    clean = TABLE.drop(columns="price")
    expected = (learned := Preprocessing.learn(clean, True, (), imputes=True)).inputs("x", clean)
    assert [column.is_date for column in learned.columns] == [False, True, False, False, False]
    np.testing.assert_allclose(Preprocessing.learn(x, True, (), imputes=True).inputs("x", x), expected, atol=1e-6)
    np.testing.assert_allclose(learned.inputs("x", x), expected, atol=1e-6)
    assert y.tolist() == TABLE["price"].tolist()


def as_written(dates, mark, gap):
    forms = {"sold": f"{{:{dates}}}", "km": "{:.3f}", "rate": "{:.1%}", "price": "{:,.2f} €"}
    swap = str.maketrans(".,", ",.") if mark == "," else {}

    def cell(name, value):
        text = gap if pd.isna(value) else forms.get(name, "{}").format(value)
        return text.translate(swap) if name in ("km", "rate", "price") else text

    return [list(TABLE), *([cell(*pair) for pair in row.items()] for _, row in TABLE.iterrows())]


DATES = ["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%d/%m/%y", "%d-%b-%y", "%B %d, %Y", "%Y/%m/%d 00:00", "%m/%d/%y 12:00 AM"]
WAYS = zip(
    DATES * 3,
    itertools.cycle(".,,"),
    itertools.cycle(["", "NA", "#N/A", "?", "-"]),
    itertools.cycle(",;\t|;,,"),
    itertools.cycle(["utf-8", "cp1252", "utf-8-sig", "utf-16", "cp1252", "utf-16-be", "utf-32", "utf-8", "cp1252"]),
)


@pytest.mark.parametrize(("dates", "mark", "gap", "delimiter", "encoding"), list(WAYS))
def test_text_reads_the_same_however_it_was_saved(tmp_path, dates, mark, gap, delimiter, encoding):
    rows = [["Sales, by price"], [], *as_written(dates, mark, gap), [], ["Total", "", "", "", "", "12"]]
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows(rows)
    (path := tmp_path / "sales.csv").write_bytes(text.getvalue().encode(encoding))
    assert_is_the_table(path)


def workbook(path, rows, corner=(1, 1), others=()):
    book = openpyxl.Workbook()
    for title, own in [*others, ("Sales", rows)]:
        sheet = book.create_sheet(title)
        for (r, row), c in itertools.product(enumerate(own), range(max(map(len, own)))):
            sheet.cell(corner[0] + r, corner[1] + c, row[c] if c < len(row) and not pd.isna(row[c]) else None)
    book.save(path)
    return book


TYPED = [list(TABLE), *TABLE.astype(object).to_numpy().tolist()]
AS_TEXT = as_written(DATES[1], ".", "NA")
# Every other row is text, but for its rate, since a column can't mix percentages and plain numbers.
MIXED = [[*AS_TEXT[index][:3], row[3], *AS_TEXT[index][4:]] if index % 2 else row for index, row in enumerate(TYPED)]


@pytest.mark.parametrize("rows", [TYPED, as_written(DATES[2], ".", "#N/A"), as_written(DATES[1], ",", ""), MIXED])
@pytest.mark.parametrize("corner", [(1, 1), (4, 3)])
def test_a_workbook_reads_the_same_with_typed_cells_or_text(tmp_path, rows, corner):
    workbook(path := tmp_path / "sales.xlsx", rows, corner, [("Notes", [["All in euros"]])])
    assert_is_the_table(path)


def test_a_workbooks_percent_format_is_a_unit_and_its_numbers_keep_their_point(tmp_path):
    book = workbook(path := tmp_path / "sales.xlsx", [["rate", "price"], [0.513, 1.234], [0.07, "2,5"]])
    for row in (2, 3):
        book["Sales"].cell(row, 1).number_format = "0%"
    book.save(path)
    with pytest.raises(ValueError, match="doesn't fit the decimal mark"):
        read(path)
    x, y = read(path, decimal=",")
    assert (x["rate"].round(12).tolist(), x.attrs["units"], y.tolist()) == ([0.513, 0.07], {"rate": "%"}, [1.234, 2.5])


def test_of_several_fitting_sheets_one_must_be_named(tmp_path):
    workbook(path := tmp_path / "sales.xlsx", TYPED, others=[("Old", TYPED[:3])])
    with pytest.raises(ValueError, match=r"has the sheets \['Old', 'Sales'\]. Pick one with `sheet`"):
        read(path)
    with pytest.raises(ValueError, match="Did you mean 'Sales'"):
        read(path, sheet="Sale")
    assert_is_the_table(path, sheet="sales")


@pytest.mark.parametrize("frame", [TABLE, TABLE.convert_dtypes(), TABLE.astype({"town": "category"})])
def test_a_dataframe_and_its_parquet_file_read_the_same(tmp_path, frame):
    frame.to_parquet(path := tmp_path / "sales.parquet")
    assert_is_the_table(path)
    assert_is_the_table(frame.set_axis([0] * 30))
    with pytest.raises(ValueError, match="The DataFrame, row 1, column 'km': '' is a missing value"):
        read(frame)


def test_arff_declares_its_categories(tmp_path):
    (path := tmp_path / "a.arff").write_text(
        "% A comment\n@RELATION r\n@attribute 'the size' REAL\n@attribute zone {1, 2, NA}\n@attribute note string\n"
        "@attribute price numeric\n\n@DATA\n1.234, 1, 'l\\'été, 5%', 3\n% Another\n?,NA,b,4\n",
        encoding="utf-8",
    )
    x, y = read(path, missing="impute")
    np.testing.assert_equal(
        x.to_dict("list"), {"the size": [1.234, np.nan], "zone": ["1", "NA"], "note": ["l'été, 5%", "b"]}
    )
    assert y.to_dict() == {9: 3, 11: 4}


NUMBERS = RNG.normal(size=(60, 4)).round(2)


@pytest.mark.parametrize("row", [0, 1, 30])
@pytest.mark.parametrize(("delimiter", "mark"), [(",", "."), ("   ", "."), ("\t", "."), (";", ","), (" \t", ".")])
def test_a_table_with_no_header_says_so_and_then_keeps_every_row(tmp_path, row, delimiter, mark):
    numbers = NUMBERS.copy()
    numbers[row] = 4, 0.5, 1.5, -2
    lines = (delimiter.join(f"{value:g}".replace(".", mark) for value in own) for own in numbers)
    (path := tmp_path / "a.data").write_text("".join(f" {line} \n" for line in lines))
    for target in ("4", "price"):
        with pytest.raises(ValueError, match="pass `header=False`"):
            read(path, target=target)
    x, y = read(path, target=4, header=False)
    np.testing.assert_array_equal(np.column_stack([x[["1", "2", "3"]], y]), numbers)


def test_spaces_separate_values_and_years_can_be_names(tmp_path):
    (path := tmp_path / "a.txt").write_text('town    2019  2020\n"New York" 1.5  2\n\n  Rome 3 4\n')
    with pytest.warns(UserWarning, match="Row 1 .* is taken as its header"):
        x, y = read(path, target="2020")
    assert (x.to_dict("list"), y.to_dict()) == ({"town": ["New York", "Rome"], "2019": [1.5, 3]}, {2: 2, 4: 4})


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("a,town,price\n1,Москва,2\n2,Казань,3\n3,Москва,4\n", "cp1251"),
        ("Größe;town;price\n1;thé;5,20 €\n2;Müller;7,10 €\n", "cp1252"),
        ("town,fee,price\nÅre,£75,1\nUmeå,£8,2\n", "cp1252"),
        ("a,town,price\n−1,Łódź,2\n2,≥5,3\n", "utf-8"),
    ],
)
def test_the_encoding_is_detected(tmp_path, text, encoding):
    (path := tmp_path / "a.csv").write_bytes(text.encode(encoding))
    (clean := tmp_path / "b.csv").write_bytes(text.encode("utf-16"))
    pd.testing.assert_frame_equal(read(path)[0], read(clean, encoding="utf-16")[0])


def test_a_guessed_code_page_is_shown_and_can_be_overruled(tmp_path):
    (path := tmp_path / "a.csv").write_bytes("town,price\nŁódź,2\nGdańsk,3\n".encode("cp852"))
    with pytest.warns(UserWarning, match="If that is garbled, name its `encoding`"):
        read(path)
    assert read(path, encoding="cp852")[0]["town"].tolist() == ["Łódź", "Gdańsk"]
    for name, message in [("utf-8", "is not in utf-8"), ("klingon", "Unknown `encoding`")]:
        with pytest.raises(ValueError, match=message):
            read(path, encoding=name)


@pytest.mark.parametrize(
    ("text", "options", "first"),
    [
        ("Room 12\t3.5\t40\nRoom 7\t1\t2\n", {"header": False, "target": 3}, ["Room 12", 3.5, 40]),
        ("1,5;2,5\n2,75;3,5\n", {"header": False, "target": 2}, [1.5, 2.5]),
        (
            '18.0  8  307.0\t"ford pinto"\n15.0  4  350.0\t"vw"\n',
            {"header": False, "target": 1},
            [8, 307, "ford pinto", 18],
        ),
        ("# price a b\n1 2 3\n4 5 6\n", {}, [2, 3, 1]),
        ('"a" "price"\n"x" 2 3\n"y" 5 6\n', {}, ["x", 2, 3]),
        ("@relation r\n@attribute a {'x y'}\n@attribute price real\n@data\n\t'x y',\t1 % first\n", {}, ["x y", 1]),
    ],
)
def test_the_columns_are_told_apart(tmp_path, text, options, first):
    (path := tmp_path / "a.txt").write_text(text)
    x, y = read(path, **options)
    assert [*x.iloc[0], y.iloc[0]] == first


def test_rows_that_would_shift_or_vanish_are_pointed_out(tmp_path):
    (path := tmp_path / "a.txt").write_text("price a b\n1 2 3\n4   6\n7 8 9\n")
    with pytest.raises(ValueError, match=r"row 3 has 2 values.*Write NA"):
        read(path, missing="impute")
    path.write_text('n,a,price\n"ab,1,2\nc,3,4\n"d,5,6\ne,7,8\n')
    with pytest.warns(UserWarning, match="seems to have swallowed rows"):
        read(path, ignore="n")


def test_a_dataframes_own_types_are_encoded_as_they_were_learned():
    frame = pd.DataFrame({"code": [1.0, 2.0] * 2, "flag": [True, False] * 2, "wait": pd.to_timedelta(range(4), "h")})
    frame["day"] = pd.Series([datetime.date(2024, 1, day) for day in range(1, 5)], dtype="date32[pyarrow]")
    frame["rare"] = pd.arrays.SparseArray([0, 0, 1, 0])
    x, _ = read(frame.assign(price=range(4)), categorical=["code", "flag"])
    learned = Preprocessing.learn(x, True, ())
    np.testing.assert_array_equal(learned.inputs("x", frame), learned.inputs("x", x))


def test_faults_in_ignored_columns_do_no_harm(tmp_path):
    (path := tmp_path / "a.csv").write_text(f"note,a,Note,price\n{'x' * 200_000},1,,2\n,3,y,4\n")
    assert read(path, ignore="note")[0].to_dict("list") == {"a": [1, 3]}


def test_what_is_past_a_limit_is_refused_before_it_is_read(tmp_path, monkeypatch):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1048576"] = "price", 1
    book.save(tmp_path / "a.xlsx")
    (tmp_path / "a.csv").write_text("a,price" + "," * 20_000 + "\n1,2" * 20_000)
    TABLE.to_parquet(tmp_path / "a.parquet")
    for name in ("a.xlsx", "a.csv", "a.parquet"):
        if name == "a.parquet":
            monkeypatch.setattr("tfp_cpe.storage.limits.MAX_CELLS", 179)
        with pytest.raises(ValueError, match="cells, counting empty ones, and the limit is"):
            read(tmp_path / name)
    for name in "ab":
        (tmp_path / "images" / name).mkdir(parents=True)
        Image.new("L", (4, 4)).save(tmp_path / "images" / name / "1.png")
    monkeypatch.setattr("tfp_cpe.data.class_folders.MAX_PIXELS", 31)
    with pytest.raises(ValueError, match="32 pixels, and the limit is 31"):
        load(tmp_path / "images")


def test_a_damaged_file_is_named_as_such(tmp_path):
    TABLE.to_parquet(path := tmp_path / "a.parquet")
    path.write_bytes(path.read_bytes()[:-20])
    with zipfile.ZipFile(archive := tmp_path / "a.xlsx", "w") as file:
        file.writestr("a.csv", "a,price")
    for source, message in [(path, "damaged Parquet"), (archive, "an archive"), (np.ones(3), "Received a ndarray")]:
        with pytest.raises(ValueError, match=message):
            read(source)


def test_a_time_of_day_survives_a_workbook(tmp_path):
    workbook(path := tmp_path / "a.xlsx", [["at", "price"], [datetime.datetime(2024, 1, 2, 13, 5), 1]])
    assert read(path)[0]["at"].tolist() == ["2024-01-02 13:05:00"]
