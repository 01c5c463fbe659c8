"""Splits that keep groups whole or go forward in time, their standard errors, and dates as inputs."""

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from scipy import stats
from sklearn import model_selection

import tfp_cpe as cpe
from tfp_cpe.cli.main import main
from tfp_cpe.data.folds import plan_folds
from tfp_cpe.data.row_keys import RowKeys
from tfp_cpe.inputs.columns import Column
from tfp_cpe.inputs.dates import as_seconds
from tfp_cpe.metrics.estimate import Statistic

RNG = np.random.default_rng(0)
PATIENT = RNG.permutation(np.repeat(np.arange(50), 6))
DAY = pd.Timestamp("2020-01-01") + pd.to_timedelta(RNG.integers(0, 1500, 300), "D")
TABLE = pd.DataFrame({"patient": PATIENT, "day": DAY.strftime("%d/%m/%Y"), "a": RNG.normal(size=300)})
UNGROUPED = TABLE.drop(columns="patient")
Y = TABLE["a"] + 2 * RNG.normal(size=50)[PATIENT] + 0.1 * RNG.normal(size=300)
EXACT = {"method": "exact", "likelihood": cpe.likelihoods.Gaussian(2.0), "lams": [0.5, 1, 2], "point_fit": False}
SWEEP = "sweep --data a.csv --model linear --method exact --lambda 1 --no-point-fit --out run"


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def codes(study):
    return [own["code"] for own in study.summary["notice_codes"]]


def test_the_error_over_equal_clusters_is_that_of_their_means():
    terms = RNG.normal(size=(12, 1)) + RNG.normal(size=(12, 5))
    estimate = Statistic(terms.ravel(), clusters=np.repeat(np.arange(12), 5)).estimate()
    assert (estimate.stderr, estimate.dof) == pytest.approx((stats.sem(terms.mean(axis=1)), 11))


def test_intervals_cover_the_mean_even_when_a_few_clusters_are_large():
    clusters, rng = np.repeat(np.arange(12), [60, 30, *[3] * 10]), np.random.default_rng(1)
    intervals = [Statistic(rng.normal(size=12)[clusters], clusters=clusters).estimate().interval() for _ in range(400)]
    assert np.mean([low < 0 < high for low, high in intervals]) > 0.95 - 3 * np.sqrt(0.95 * 0.05 / 400)


def test_groups_stay_whole_are_no_input_and_are_the_unit_of_the_errors():
    data = cpe.data.load(TABLE.assign(y=Y), target="y", group="Patient", ignore="day")
    patients = [set(x["patient"]) for x, _ in data]
    assert (list(map(len, patients)), len(set.union(*patients))) == ([32, 8, 10], 50)

    study = cpe.sweep(cpe.models.linear, data.train, data.test, validation=data.validation, out="run", **EXACT)
    assert [column.name for column in study.posterior(1).preprocessing.columns] == ["a"]
    mean, total = (getattr(study.posterior(1).predict(data.test[0]), name).ravel() for name in ("mean", "total"))
    losses = pd.Series(-stats.norm.logpdf(data.test[1], mean, np.sqrt(total)), data.test[0]["patient"])
    assert study.table["bayes_test_se"][1] == pytest.approx(stats.sem(losses.groupby(level=0).mean()), rel=1e-3)

    rows = pd.read_csv("run/rows.csv")
    assert (rows["row"].tolist(), rows["group"].tolist()) == (list(range(300)), PATIENT.tolist())
    assert set(rows.loc[rows["part"] == "test", "row"]) == set(data.test[0].index)


def test_the_latest_rows_test_and_equal_times_stay_together():
    data = cpe.data.load(TABLE.assign(y=Y), target="y", time="day")
    train, validation, test = (DAY[x.index] for x, _ in data)
    assert train.max() < validation.min() <= validation.max() < test.min()
    assert abs(len(test) - 60) <= 2


@pytest.mark.parametrize("validates", [False, True])
@pytest.mark.parametrize("folds", [4, model_selection.GroupKFold(4)])
def test_folds_by_group_test_every_group_once(folds, validates):
    planned = plan_folds(folds, TABLE, Y.to_numpy(), RowKeys(PATIENT.astype(str)), validates)
    assert sorted(np.concatenate([fold["test"] for fold in planned])) == list(range(300))
    assert [sum(len(set(PATIENT[rows])) for rows in fold.values()) for fold in planned] == [50] * 4
    assert len(planned[0]) == 2 + validates


@pytest.mark.parametrize("folds", [4, model_selection.TimeSeriesSplit(4)])
def test_folds_by_time_only_look_back(folds):
    planned = plan_folds(folds, TABLE, Y.to_numpy(), RowKeys(times=np.arange(300.0)), validates=True)
    assert (len(planned), planned[-1]["test"].max()) == (4, 299)
    for fold in planned:
        assert fold["train"].max() < fold["validation"].min() <= fold["validation"].max() < fold["test"].min()


@pytest.mark.slow
def test_the_loss_of_folds_by_time_is_that_of_the_rows_that_were_tested():
    x, options = TABLE[["a"]].to_numpy(), EXACT | {"lams": [1]}
    study = cpe.sweep(cpe.models.linear, (x, Y), folds=3, time=DAY, out="run", **options)
    rows, losses = pd.read_csv("run/rows.csv"), []
    for fold in ("fold_1", "fold_2", "fold_3"):
        train, test = ((x[rows[fold] == part], Y[rows[fold] == part]) for part in ("train", "test"))
        assert DAY[train[1].index].max() < DAY[test[1].index].min()
        alone = cpe.sweep(cpe.models.linear, train, test, **options).table.iloc[0]
        losses.append([alone["bayes_test"], len(test[1]), alone["gibbs_train"], len(train[1])])
    bayes, tested, gibbs, trained = np.transpose(losses)
    assert study.table["bayes_test"][0] == pytest.approx(np.average(bayes, weights=tested))
    assert study.table["gibbs_train"][0] == pytest.approx(np.average(gibbs, weights=trained))
    with pytest.raises(ValueError, match="`folds` is 3, not '3 by a group, a time"):
        cpe.sweep(cpe.models.linear, (x, Y), folds=3, out="run", **options)


def test_a_leak_between_given_parts_is_refused():
    parts = (TABLE[:200], Y[:200]), (TABLE[200:], Y[200:])
    with pytest.raises(ValueError, match="Split the data by group"):
        cpe.sweep(cpe.models.linear, *parts, group="patient", **EXACT)
    with pytest.raises(ValueError, match="Split the data by time"):
        cpe.sweep(cpe.models.linear, *parts, time="day", **EXACT)


@pytest.mark.parametrize("rows", [slice(150, None), slice(50)])
def test_held_out_examples_that_are_training_examples_are_refused(rows):
    with pytest.raises(ValueError, match="of the test examples are training examples too"):
        cpe.sweep(cpe.models.linear, (UNGROUPED[:200], Y[:200]), (UNGROUPED[rows], Y[rows]), **EXACT)


def test_a_splitter_of_groups_is_refused_without_any():
    with pytest.raises(ValueError, match="pass `group`"):
        cpe.sweep(cpe.models.linear, (UNGROUPED, Y), folds=model_selection.GroupKFold(3), **EXACT)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": model_selection.ShuffleSplit(5, random_state=0)}, "more than once"),
        ({"folds": 4, "group": PATIENT % 3}, "3 groups are too few for 4 folds"),
        ({"folds": 4, "group": PATIENT[:9]}, "one value for each of the 300 examples"),
        ({"folds": 4, "group": "patiant"}, "Did you mean 'patient'"),
        ({"folds": 4, "time": np.arange(300) % 2}, "too few examples or times"),
        ({"folds": 4, "time": ["soon"] * 300}, "is no date or number"),
    ],
)
def test_what_cannot_be_split_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        cpe.sweep(cpe.models.linear, (TABLE, Y), **options, **EXACT)


def test_the_order_of_day_and_month_is_never_guessed():
    firsts = pd.Series([f"01/{month:02}/{year}" for year in (2020, 2021) for month in range(1, 13)], name="d")
    for texts in (
        firsts,
        pd.Series(["13/01/2020", "01/13/2020"]),
        pd.Series(DAY.strftime("%y/%m/%d")),
        pd.Series(DAY.strftime("%y/%m/01")),
    ):
        with pytest.raises(ValueError, match="doesn't show the order of day, month and year"):
            as_seconds(texts)
    learned = Column.learn(TABLE["day"], True, False)
    assert learned.cycles == ["week", "year"]
    np.testing.assert_array_equal(learned.encode("x", firsts[1:2]), learned.encode("x", pd.Series(["2020-02-01"])))


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("05-Jan-70", "1970-01-05"),
        ("Jan 5, 24 3:05 PM", "2024-01-05 15:05"),
        ("2024-01-05T10:00:00-08:00", "2024-01-05 10:00"),
        ("5 January 2024 10:00 GMT+0200", "2024-01-05 10:00"),
        ("31/01/15", "2015-01-31"),
    ],
)
def test_a_date_is_read_by_its_local_clock_and_one_rule_for_centuries(text, meant):
    assert as_seconds(pd.Series([text]))[0].tolist() == [pd.Timestamp(meant).timestamp()]


@pytest.mark.parametrize(
    "times", [pd.date_range("2024-03-01", periods=300, freq="h").strftime("%d/%m/%Y %H:%M"), np.arange(300) // 60]
)
def test_times_may_be_few_or_show_their_order_only_at_the_end(times):
    data = cpe.data.load(pd.DataFrame({0: times, 1: TABLE["a"], 2: Y}), target=2, time=0)
    study = cpe.sweep(cpe.models.linear, data.train, data.test, validation=data.validation, **EXACT)
    assert (data.test[0].index.min(), "split-by-time" in codes(study)) == (240, True)


def test_a_file_with_no_header_may_lack_its_target():
    pd.DataFrame({"y": 3 * TABLE["a"], "a": TABLE["a"], "b": Y, "c": PATIENT}).to_csv(
        "a.csv", index=False, header=False
    )
    assert main(f"{SWEEP} --no-header --target 1 --group 4 --noise-scale 0.01".split()) == 0
    for name, row in {"whole": [0, 1, 5, 7], "untargeted": [1, 5, 7], "inputs": [1, 5]}.items():
        pd.DataFrame([row]).to_csv("new.csv", index=False, header=False)
        assert main(f"predict run --data new.csv --no-header --out {name}.csv".split()) == 0
        assert pd.read_csv(f"{name}.csv")["prediction"][0] == pytest.approx(3, abs=0.01)


@pytest.mark.slow
def test_a_season_is_learned_from_the_time_and_is_exported():
    season = lambda days: np.sin(2 * np.pi * np.asarray(days.dayofyear) / 365.25)  # noqa: E731
    TABLE.assign(y=season(DAY)).to_csv("a.csv", index=False)
    assert main(f"{SWEEP} --target y --time day --ignore patient --noise-scale 0.01".split()) == 0
    later = pd.date_range("2030-01-01", periods=12, freq="MS")
    pd.DataFrame({"day": later, "a": 0}).to_excel("new.xlsx", index=False)
    assert main(["predict", "run", "--data", "new.xlsx", "--out", "out.csv"]) == 0
    np.testing.assert_allclose(pd.read_csv("out.csv")["prediction"], season(later), atol=0.02)

    cpe.Study("run").posterior().export("served")
    inputs = {"day": tf.constant([day.timestamp() for day in later], tf.float64), "a": tf.zeros(12, tf.float64)}
    np.testing.assert_allclose(tf.saved_model.load("served").serve(inputs)["mean"][:, 0], season(later), atol=0.02)


def test_several_targets_keep_their_names_and_their_own_noise():
    noise = RNG.normal(size=(2, 300))
    TABLE[["a"]].assign(u=TABLE["a"] + 0.1 * noise[0], v=5000 + 100 * noise[1]).to_csv(
        "a.csv", index=False, header=False
    )
    assert main(f"{SWEEP} --no-header --target 2 3".split()) == 0
    pd.DataFrame([1.0]).to_csv("new.csv", index=False, header=False)
    assert main(["predict", "run", "--data", "new.csv", "--no-header", "--out", "out.csv"]) == 0
    row = pd.read_csv("out.csv").iloc[0]
    for name, mean, sd in [("2", 1, 0.1), ("3", 5000, 100)]:
        assert abs(row[f"prediction_{name}"] - mean) < 4 * row[f"epistemic_sd_{name}"]
        assert row[f"aleatoric_sd_{name}"] == pytest.approx(sd, rel=4 / np.sqrt(2 * 192))
