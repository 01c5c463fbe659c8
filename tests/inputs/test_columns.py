"""New data is read by what training learned, in `predict` and in a SavedModel."""

import warnings

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfp_cpe as cpe
from tests.inputs.exported import assert_same, exact_study, exported, served
from tfp_cpe.inputs.columns import Column
from tfp_cpe.inputs.preprocessing import Preprocessing

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SPELLINGS = {
    "New York": ["new york", "New  York", "New\xa0York", " NEW\tYORK\u200b", "\uff2eew York"],
    "Gießen": ["GIESSEN"],
    "Łódź": ["ŁÓDŹ", "Ło\u0301dz\u0301"],
    "20095": ["20095.0", "20095.00"],
    "01067": ["1067", "1067.0"],
    "1.10": ["1.10"],
    "1.1": ["1.1"],
}
DAYS = pd.Series(pd.date_range("2021-01-01", periods=700), name="day")


@pytest.mark.slow
def test_every_spelling_of_a_category_gives_its_prediction(tmp_path):
    places = np.arange(700) % len(SPELLINGS)
    x = pd.DataFrame({"town": np.array(list(SPELLINGS))[places]})
    posterior = exact_study(x, places + np.random.default_rng(0).normal(0, 0.1, 700)).posterior(1)
    texts = [text for variants in SPELLINGS.values() for text in variants]
    expected = [place for place, variants in enumerate(SPELLINGS.values()) for _ in variants]
    with warnings.catch_warnings(action="error", category=UserWarning):
        prediction = posterior.predict(pd.DataFrame({"town": texts}))
        as_numbers = posterior.predict(pd.DataFrame({"town": [20095.0, 1067.0]}))
    assert prediction.mean.ravel() == pytest.approx(expected, abs=4 * 0.1 / np.sqrt(80))
    assert as_numbers.mean.ravel() == pytest.approx([3, 4], abs=4 * 0.1 / np.sqrt(80))
    texts += ["Newark", "東京", "1.100", "N/A", "\xa0", ""]
    model = exported(posterior, tmp_path)
    assert_same(served(model, town=texts), posterior.predict(pd.DataFrame({"town": texts})))
    assert_same(served(model, town=[""]), posterior.predict(pd.DataFrame({"town": [""]})))


def test_spellings_in_the_training_data_are_one_category():
    values = pd.Series(["New York", "new  york", "New York", 7, 7.0, 7], name="town")
    assert Column.learn(values, True, False).categories == ["7", "New York"]


def test_a_stored_column_keeps_the_spellings_that_it_told_apart():
    encoded = Column("grade", categories=["A", "a"]).encode("x", pd.Series(["a", "A"]))
    assert encoded.tolist() == [[False, True], [True, False]]


@pytest.mark.parametrize(("zone", "is_text"), [("Asia/Tokyo", False), ("Asia/Tokyo", True), ("Europe/Berlin", True)])
def test_an_instant_gives_one_prediction_in_any_zone(zone, is_text, tmp_path):
    rng = np.random.default_rng(0)
    times = pd.Timestamp("2022-01-01", tz=zone) + pd.to_timedelta(rng.integers(0, 24 * 700, 1000), "h")
    y = 10 * np.cos(2 * np.pi * (times.hour.to_numpy() - 12) / 24) + rng.normal(0, 0.1, 1000)
    posterior = exact_study(pd.DataFrame({"at": times.astype(str) if is_text else times}), y).posterior(1)
    noons = pd.DatetimeIndex(["2023-03-25 12:00", "2023-03-26 12:00", "2024-07-01 12:00"], tz=zone)
    utc = noons.tz_convert("UTC")
    forms = [
        noons,
        utc,
        noons.tz_localize(None),
        utc.strftime("%Y-%m-%dT%H:%M:%SZ"),
        utc.strftime("%d %b %Y %H:%M UTC"),
    ]
    for form in [*forms, noons.tz_convert("America/St_Johns").strftime("%Y-%m-%d %H:%M %z")]:
        prediction = posterior.predict(pd.DataFrame({"at": form}))
        assert (np.abs(prediction.mean - 10) < 4 * np.sqrt(prediction.epistemic)).all()
    assert_same(served(exported(posterior, tmp_path), at=[noon.timestamp() for noon in noons]), prediction)


def test_a_zone_that_cannot_be_converted_gets_a_message():
    zoned = Column.learn(DAYS.dt.tz_localize("Asia/Tokyo"), True, False)
    with pytest.raises(ValueError, match="has an unclear time zone"):
        zoned.encode("x", pd.Series(["2022-03-04 10:00 IST"]))
    with pytest.warns(UserWarning, match="a time zone that the training data doesn't name"):
        Column.learn(DAYS, True, False).encode("x", pd.Series(["2022-03-04 10:00Z"]))


def test_times_of_several_places_count_by_their_own_clocks():
    clocks = DAYS.dt.strftime("%Y-%m-%d 09:00")
    written = clocks + np.where(np.arange(700) % 2, "+09:00", "-05:00")
    column = Column.learn(written, True, False)
    np.testing.assert_array_equal(column.encode("x", written), Column.learn(clocks, True, False).encode("x", clocks))


FORMS = [
    "%Y%m%d",
    "%d. %m. %Y",
    "%d%b%Y",
    "%d%b%y:00:00:00",
    "%Y. %m. %d.",
    "%Y年%m月%d日",
    "%Y-%b-%d",
    "%Y%m%dT000000",
]


@pytest.mark.parametrize("form", [*FORMS, int, float])
def test_a_form_of_dates_is_read_in_training_and_alone_in_new_data(form):
    written = DAYS.dt.strftime(form) if form in FORMS else DAYS.dt.strftime("%Y%m%d").astype(form)
    column = Column.learn(DAYS, True, False)
    expected = column.encode("x", DAYS)
    np.testing.assert_array_equal(Column.learn(written, True, False).encode("x", written), expected)
    np.testing.assert_array_equal(column.encode("x", written[427:428]), expected[427:428])  # 4 March 2022


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d %b %Y"])
def test_a_date_that_may_start_with_its_year_is_refused(form):
    with pytest.raises(ValueError, match="could start or end with its year: '22-03-04'"):
        Column.learn(DAYS.dt.strftime(form), True, False).encode("x", pd.Series(["22-03-04"]))


def test_a_short_year_is_read_in_the_training_order():
    column = Column.learn(DAYS.dt.strftime("%d-%m-%y"), True, False)
    expected = column.encode("x", pd.Series(["2024-03-22"]))
    np.testing.assert_array_equal(column.encode("x", pd.Series(["22-03-24"])), expected)


def test_a_saved_model_takes_dates_as_the_numbers_that_they_were(tmp_path):
    x = pd.DataFrame({"day": DAYS.dt.strftime("%Y%m%d").astype(int)})
    posterior = exact_study(x, np.sin(2 * np.pi * np.arange(700) / 7)).posterior(1)
    results = served(exported(posterior, tmp_path), day=[20220331.0, pd.Timestamp("2022-03-31").timestamp()])
    assert_same(results, posterior.predict(pd.DataFrame({"day": ["2022-03-31"] * 2})))


@pytest.mark.slow
@pytest.mark.parametrize("is_table", [False, True])
def test_a_saved_model_keeps_the_digits_of_large_numbers(is_table, tmp_path):
    seconds = np.random.default_rng(0).uniform(0, 300, 200)
    x = (1.7e9 + seconds)[:, None]
    given = pd.DataFrame(x, columns=["at"]) if is_table else x
    posterior = exact_study(given, seconds / 100, missing="refuse").posterior(1)
    model = exported(posterior, tmp_path)
    assert_same(model.serve({"at": x[:, 0]} if is_table else x), posterior.predict(given))
    named = {"at": tf.constant(x[:, 0])} if is_table else {"inputs": tf.constant(x)}
    assert_same(model.signatures["serving_default"](**named), posterior.predict(given))


def test_a_saved_model_of_years_still_takes_float32(tmp_path):
    x = np.random.default_rng(0).integers(2000, 2020, (200, 1)).astype(np.float32)
    posterior = exact_study(x, x[:, 0] / 10 - 200, missing="refuse").posterior(1)
    model = exported(posterior, tmp_path)
    assert_same(model.serve(x), posterior.predict(x))
    assert_same(model.signatures["serving_default"](inputs=tf.constant(x)), posterior.predict(x))


@pytest.mark.parametrize("missing", ["refuse", "impute"])
def test_nearly_empty_columns_are_left_out_with_a_notice(missing):
    a = np.random.default_rng(0).normal(size=200)
    table = pd.DataFrame({"a": a, "note": ["call back"] + [None] * 199, "blank": np.nan})
    study = exact_study(table, 2 * a, missing=missing)
    assert any(text.endswith("are left out: note, blank.") for text in study.summary["notices"])
    assert study.posterior(1).predict(pd.DataFrame({"a": [1.0]})).mean.item() == pytest.approx(
        2, abs=0.04 / np.sqrt(1.6)
    )


def test_a_rare_category_is_kept():
    table = pd.DataFrame({"pool": ["good"] * 2 + [None] * 798})
    assert Preprocessing.learn(table, True, (), imputes=True).inputs("x", table).sum(axis=0).tolist() == [2, 798]


@pytest.mark.parametrize("missing", ["refuse", "drop", "impute"])
def test_nearly_empty_columns_cost_a_file_no_rows(missing, tmp_path):
    a = np.random.default_rng(0).normal(size=200)
    table = pd.DataFrame({"a": a, "note": ["call back"] + [None] * 199, "blank": np.nan, "y": 2 * a})
    table.to_csv(tmp_path / "a.csv", index=False)
    with pytest.warns(UserWarning, match="are left out: 'note', 'blank'"):
        x, _ = cpe.data.load(tmp_path / "a.csv", target="y", missing=missing, hold_out=False).train
    assert x.shape == (200, 1)


@pytest.mark.parametrize("way", ["dtype", "load"])
def test_many_categories_are_used_if_they_are_declared(way):
    rng = np.random.default_rng(0)
    shops = rng.permutation(np.repeat(np.arange(1200), 8))
    table = pd.DataFrame({"shop": shops, "y": rng.normal(size=1200)[shops] + rng.normal(size=len(shops))})
    if way == "load":
        x, _ = cpe.data.load(table, target="y", categorical="shop").train
    else:
        x = table[["shop"]].astype("category")
    learned = Preprocessing.learn(x, True, ())
    assert len(learned.columns[0].categories) == x["shop"].nunique() > 1000
    places = learned.inputs("x", pd.DataFrame({"shop": [17, 1100]})).argmax(axis=1)
    assert [learned.columns[0].categories[place] for place in places] == ["17", "1100"]
    with pytest.raises(ValueError, match="name it in `categorical`"):
        Preprocessing.learn(pd.DataFrame({"shop": shops.astype(str)}), True, ())
