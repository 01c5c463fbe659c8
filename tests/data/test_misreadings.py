"""Tables that are easy to misread, each with its right values or the message that names its ambiguity."""

import datetime
import decimal
import io

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tfp_cpe.cli.csv_output import write_csv
from tfp_cpe.data import load
from tfp_cpe.data.tables.cells import Layout
from tfp_cpe.data.tables.reading import Schema, read_inputs
from tfp_cpe.inputs.preprocessing import Preprocessing


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.csv"
        path.write_bytes(text.encode(encoding))
        return path

    return save


def read(source, **options):
    return load(source, target="y", hold_out=False, **options).train


def read_for_prediction(source, training_inputs, imputes=False):
    learned = Preprocessing.learn(training_inputs, True, (), imputes=imputes)
    return read_inputs(source, Schema.of_preprocessing(learned), Layout(), imputes)[0]


def workbook(rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize(("length", "share", "mark"), [("2.125", "0,4", "."), ("2,125", "0.4", ",")])
def test_another_column_never_turns_decimals_into_thousands(saved, delimiter, length, share, mark):
    path = saved(f'len/share/y\n"{length}"/"{share}"/1\n3/"{share}"/2\n'.replace("/", delimiter))
    message = f"column 'len': '{length}' could have decimals or thousands"
    with pytest.raises(ValueError, match=message):
        read(path)
    x, _ = read(path, decimal=mark)
    assert x.to_dict("list") == {"len": [2.125, 3], "share": [0.4, 0.4]}
    with pytest.raises(ValueError, match=message):
        read_for_prediction(path, x)


def test_a_stated_mark_is_not_overruled_by_a_stray_cell(saved):
    with pytest.raises(ValueError, match=r"'2\.5' doesn't fit the decimal mark ','"):
        read(saved("a;y\n1.234;1\n2.500;2\n2.5;3\n"), decimal=",")


def test_a_price_in_dollars_has_thousands_commas(saved):
    with pytest.warns(UserWarning, match="is read as 12500"):
        _, y = read(saved('a,y\n0.5,"$12,500"\n1.5,$900\n'))
    assert y.tolist() == [12500, 900]


def test_typed_numbers_need_no_decimal_mark(saved):
    frame = pd.DataFrame({"a": [decimal.Decimal("2.125"), 3], "share": ["0,4", "0,5"], "y": [1, 2]})
    assert read(frame)[0].to_dict("list") == {"a": [2.125, 3], "share": [0.4, 0.5]}
    path = saved("")
    workbook([["a", "share", "y"], [2.125, "0,4", 1], [3, "0,5", 2]]).save(path)
    assert read(path)[0].to_dict("list") == {"a": [2.125, 3], "share": [0.4, 0.5]}
    assert read(path, categorical="a")[0]["a"].tolist() == ["2.125", "3"]


@pytest.mark.parametrize(
    ("towns", "encoding"),
    [
        ("Łódź Kraków", "cp1250"),
        ("Łódź Kraków Gdańsk Poznań", "cp1250"),
        ("Αθήνα Πάτρα", "cp1253"),
        ("北京 上海", "gbk"),
        ("東京 大阪 さいたま", "cp932"),
        ("서울 부산 인천", "cp949"),
        ("Москва Казань", "cp1251"),
        ("Logroño Córdoba Cádiz", "cp1252"),
        ("Créteil Sète", "cp1252"),
        ("Bodø Tromsø", "cp1252"),
    ],
)
@pytest.mark.parametrize("plain_rows", [0, 30_000])
def test_a_code_page_is_read_rightly_wherever_its_letters_start(saved, towns, encoding, plain_rows):
    names = ["Bonn"] * plain_rows + np.random.default_rng(0).choice(towns.split(), 40).tolist()
    text = pd.DataFrame({"town": names, "y": np.arange(len(names)) / 8}).to_csv(index=False)
    with pytest.warns(UserWarning, match=f"which gives {names[plain_rows]!r}"):
        x, _ = read(saved(text, encoding))
    assert x["town"].tolist() == names


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32-le"])
def test_unicode_is_read_rightly_wherever_its_letters_start(saved, encoding):
    x, _ = read(saved("town,y\n" + "Bonn,1\n" * 40_000 + "Köln,2\n", encoding))
    assert x["town"].iloc[-1] == "Köln"


@pytest.mark.parametrize(
    ("text", "row"),
    [
        ("y,a,b\n1,2,3\n4,5\n6,7,8\n", 3),
        ("y;a;b\n1;2;\n\n4;5;6\n7;8", 5),
        ('Title\ny,a,b\n1,"2,0",3\n4,"5,0"\n', 4),
        ("y\ta\tb\n1\t\t3\n4\n", 3),
        ("y|a|b\n1|2\n4|5\n", 2),
        ("```\ny,a,b\n1,2,3\n```\n", 4),
        ("@relation r\n@attribute y real\n@attribute a real\n@attribute b real\n@data\n1,2,?\n4,5\n", 7),
    ],
)
def test_a_short_row_is_refused_by_its_number(saved, text, row):
    message = rf"row {row} has \d values?, but the table has 3 columns"
    with pytest.raises(ValueError, match=message):
        read(saved(text), missing="impute")
    with pytest.raises(ValueError, match=message):
        read_for_prediction(saved(text), pd.DataFrame({"a": [1, 2], "b": [3, None]}), imputes=True)


@pytest.mark.filterwarnings("ignore:.*says 'Total'")
@pytest.mark.parametrize(
    "text",
    [
        "y,note,a,\n1,x,2\n3,y,\n",
        'y,note,a\n1,"x,\n""y"",",2\n\n  \n3, "y,z",',
        "y,note,a\n1,5'3\",2\n3,6'1\",\nTotal,4\n",
    ],
)
def test_a_row_whose_last_cell_is_empty_is_whole(saved, text):
    x, y = read(saved(text), missing="impute", ignore="note")
    np.testing.assert_equal(x["a"].tolist(), [2, np.nan])
    assert y.tolist() == [1, 3]


@pytest.mark.parametrize("missing", ["refuse", "drop", "impute"])
@pytest.mark.parametrize("words", ["NA EU AS", "+ -", "NA EMEA APAC", "K Na Cl", "na eu", "++ + –", "NA NO SE DK"])
def test_a_word_among_its_like_is_a_category(saved, words, missing):
    values = words.split()
    path = saved(pd.DataFrame({"a": values, "y": values}).to_csv(index=False))
    data = load(path, path, target="y", hold_out=False, missing=missing)
    for x, y in (data.train, data.test):
        assert x["a"].tolist() == values
        assert y.tolist() == values
    for value in values:
        x = read_for_prediction(saved(f"a,b\n{value},1\n"), data.train[0], imputes=missing == "impute")
        assert x["a"].tolist() == [value]


@pytest.mark.parametrize("words", ["yes no NA", "MALE FEMALE NA", "OK NO NA", "+ - ?", "red blue -", "EU AS N/A"])
def test_a_word_unlike_the_others_is_a_gap(saved, words):
    *classes, gap = words.split()
    path = saved(pd.DataFrame({"a": words.split(), "y": words.split()}).to_csv(index=False))
    with pytest.warns(UserWarning, match="missing value|left out") as caught:
        x, y = read(path, missing="impute")
    assert y.tolist() == classes
    assert f"{gap!r} is taken for a missing value" in str(caught[0].message)
    with pytest.raises(ValueError, match=r"row 4, column 'a': .* is a missing value"):
        read_for_prediction(path, x)


@pytest.mark.parametrize("cells", [("$5", "¥6"), ("5%", "6"), ("5 €", "₹6"), ("$5", "6%"), ("＄5", "￥6")])
def test_a_column_of_mixed_units_is_refused(saved, cells):
    with pytest.raises(ValueError, match=f"row 4, column 'a': '{cells[1]}' stands in a column that mixes"):
        read(saved(f"a,y\n{cells[0]},1\n{cells[0]},2\n{cells[1]},3\n"))


@pytest.mark.parametrize(("before", "now"), [("$5", "5 €"), ("5%", "5"), ("5", "5%"), ("5%", "$5")])
def test_another_unit_than_in_training_is_refused(saved, before, now):
    train = saved(f"a,y\n{before},1\n0,2\n")
    later = saved(f"a,y\n{now},1\n")
    with pytest.raises(ValueError, match=r"'a' was in .* for training"):
        load(train, later, target="y", hold_out=False)
    with pytest.raises(ValueError, match=r"'a' was in .* for training"):
        read_for_prediction(later, read(train)[0])


def test_zeros_gaps_and_amounts_need_no_sign(saved):
    x, _ = read(saved("fee,rate,y\n₹5,5%,1\n6,0,2\n"))
    assert x.to_dict("list") == {"fee": [5, 6], "rate": [0.05, 0]}
    later = read_for_prediction(saved("fee,rate\n7,0\n8,\n"), x, imputes=True)
    np.testing.assert_equal(later.to_dict("list"), {"fee": [7, 8], "rate": [0, np.nan]})


def test_a_workbooks_currency_formats_are_units(tmp_path):
    book = workbook([["a", "y"], [5, 1], [6, 2]])
    book.active["A2"].number_format = "#,##0.00 [$€-407]"
    book.save(tmp_path / "a.xlsx")
    assert read(tmp_path / "a.xlsx")[0].attrs["units"] == {"a": "€"}
    book.active["A3"].number_format = '"$"#,##0'
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(ValueError, match=r"mixes \$ and €"):
        read(tmp_path / "a.xlsx")


def kept_cells(path):
    kept = read_inputs(path, Schema(["a"]), Layout(), False, ["k"])[1]
    stream = io.BytesIO()
    write_csv(kept, stream)
    return pd.read_csv(io.BytesIO(stream.getvalue()), dtype=str, keep_default_na=False)["k"].tolist()


def test_kept_text_is_as_written_unless_it_is_a_formula(saved):
    harmless = ["-1.5", "+3", "-1.234,50", "-5%", "-1e-3", "007", "NA", "-", "'t Zandt"]
    formulas = ["=1+1", "-1+A1", "+SUM(A1)", "@A1", "-2-3"]
    path = saved(pd.DataFrame({"a": 1, "k": harmless + formulas}).to_csv(index=False))
    assert kept_cells(path) == harmless + [f"'{formula}" for formula in formulas]


def test_kept_cells_of_a_workbook_are_as_written(tmp_path):
    values = [1.234, -1.5, 123456789012, datetime.datetime(2024, 1, 2), 7]
    book = workbook([["a", "k"], *([1, value] for value in values)])
    book.active["B6"].number_format = "000"
    book.save(tmp_path / "a.xlsx")
    assert kept_cells(tmp_path / "a.xlsx") == ["1.234", "-1.5", "123456789012", "2024-01-02", "007"]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (np.float32([1.234, -1.5]), ["1.234", "-1.5"]),
        ([123456789012.0, 2.0], ["123456789012", "2"]),
        ([decimal.Decimal("1.234")], ["1.234"]),
        (pd.to_datetime(["2024-01-02"]), ["2024-01-02"]),
    ],
)
def test_kept_cells_of_a_parquet_file_are_as_written(tmp_path, values, expected):
    pd.DataFrame({"k": values, "a": 1}).to_parquet(tmp_path / "a.parquet")
    assert kept_cells(tmp_path / "a.parquet") == expected


def test_a_parquet_category_of_numbers_is_a_category(tmp_path):
    pd.DataFrame({"zone": pd.Categorical([10, None, 30]), "y": [1, 2, 3]}).to_parquet(tmp_path / "pandas.parquet")
    zones = pa.array([10, None, 30]).dictionary_encode()
    pq.write_table(pa.table({"zone": zones, "y": [1, 2, 3]}), tmp_path / "arrow.parquet")
    for name in ("pandas.parquet", "arrow.parquet"):
        assert read(tmp_path / name, missing="impute")[0]["zone"].fillna("").tolist() == ["10", "", "30"]


@pytest.mark.parametrize(
    ("declared", "cell", "expected"),
    [
        ("date yyyyMMdd", "20220304", "2022-03-04"),
        ('DATE "dd/MM/yy HH:mm" % local', "'04/03/22 13:05'", "2022-03-04 13:05"),
        ("date \"yyyy-MM-dd'T'HH\"", "2022-03-04T13", "2022-03-04 13:00"),
        ("date 'yyyy'", "2022", "2022-01-01"),
        ("date", "2022-03-04T13:05:00", "2022-03-04 13:05"),
    ],
)
def test_arff_declares_dates_and_strings(saved, declared, cell, expected):
    head = f"@relation r\n@attribute day {declared}\n@attribute code string\n@attribute y real\n@data\n"
    x, _ = read(saved(f"{head}{cell},007,1\n?,12,2\n"), missing="impute")
    assert x["day"].tolist() == [pd.Timestamp(expected), pd.NaT]
    assert x["code"].tolist() == ["007", "12"]
    with pytest.raises(ValueError, match="row 6, column 'day': 'soon' doesn't fit the declared format"):
        read(saved(f"{head}soon,1,1\n"))


def test_merged_cells_are_filled_below_the_header(tmp_path):
    header = [["y"], ["region", "size", None, "y"], [None, "a", "b"]]
    book = workbook([*header, ["north", 1, 2, 5], [None, 3, None, None], ["south", 4, 5, 6], ["Total", None, 9, 16]])
    for merged in ("A1:D1", "A2:A3", "B2:C2", "D2:D3", "A4:A5", "B5:C5", "D4:D5", "A7:B7"):
        book.active.merge_cells(merged)
    book.save(tmp_path / "a.xlsx")
    with pytest.warns(UserWarning, match="says 'Total'"):
        x, y = read(tmp_path / "a.xlsx")
    assert x.to_dict("list") == {"region": ["north", "north", "south"], "a": [1, 3, 4], "b": [2, 3, 5]}
    assert y.tolist() == [5, 5, 6]


def test_a_wrong_sheet_is_refused_unless_it_is_meant_for_the_training_file(tmp_path, saved):
    book = workbook([["a", "y"], [1, 2]])
    book.save(tmp_path / "a.xlsx")
    text = saved("a,y\n3,4\n")
    with pytest.raises(ValueError, match="Unknown sheet 'Sales'"):
        read(tmp_path / "a.xlsx", sheet="Sales")
    with pytest.raises(ValueError, match="is no workbook"):
        read(text, sheet="Sales")
    assert load(tmp_path / "a.xlsx", text, target="y", hold_out=False, sheet="sheet").test[1].tolist() == [4]
