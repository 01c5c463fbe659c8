"""One wild cell is named, and changes neither the fit nor its scores."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import PredefinedSplit

import tfp_cpe as cpe
from tests.inputs.exported import exported, served
from tfp_cpe.inputs.standardising import robust_scale
from tfp_cpe.inputs.wild_values import wild_values

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

NOISE = 0.15
EXACT = {"method": "exact", "lams": [1], "point_fit": False, "verbose": False}
KNOWN_NOISE = EXACT | {"likelihood": cpe.likelihoods.Gaussian(NOISE)}


def table(count, seed):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(rng.normal(size=(count, 2)), columns=["a", "b"], index=np.arange(count) + 2)
    return x, 2 * x["a"] - x["b"] + NOISE * rng.normal(size=count)


def spoiled(data, column, value):
    x = data[0].copy()
    y = data[1].copy()
    if column == "y":
        y.loc[19] = value
    else:
        x.loc[19, column] = value
    return x, y


def wild_warnings(study):
    return [text for text in study.summary["notices"] if "rows are left out" in text]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("column", "value", "named"),
    [("a", 99999, "column 'a' (99999)"), ("b", -40, "column 'b' (-40)"), ("y", 999999, "target (999999)")],
)
def test_a_wild_training_cell_is_named_and_the_fit_is_right(column, value, named):
    study = cpe.sweep(cpe.models.linear, spoiled(table(600, 0), column, value), table(200, 1), **EXACT)
    (warning,) = wild_warnings(study)
    assert f"row 19, {named}" in warning
    low, high = study.posterior(1).interval(pd.DataFrame({"a": [1.0, 8.0], "b": [0.0, 0.0]}))
    error_of_a_weight = NOISE / np.sqrt(600)
    assert (low + high).ravel() / 2 == pytest.approx([2, 16], abs=4 * 8 * error_of_a_weight)
    assert (high - low)[0, 0] / 2 == pytest.approx(1.96 * NOISE, rel=4 / np.sqrt(2 * 600))


@pytest.mark.slow
@pytest.mark.parametrize("column", ["a", "y"])
def test_a_wild_test_cell_is_left_out_of_the_scores(column):
    x, y = table(200, 1)
    study = cpe.sweep(cpe.models.linear, table(600, 0), spoiled((x, y), column, 99999), **KNOWN_NOISE)
    without = cpe.sweep(cpe.models.linear, table(600, 0), (x.drop(19), y.drop(19)), **KNOWN_NOISE)
    assert "In `test`" in wild_warnings(study)[0]
    assert study.table["bayes_test"].tolist() == without.table["bayes_test"].tolist()


def test_test_data_that_has_shifted_is_scored_whole():
    x, y = table(200, 1)
    study = cpe.sweep(cpe.models.linear, table(600, 0), (x.assign(a=x["a"] + 50), y + 100), **KNOWN_NOISE)
    assert wild_warnings(study) == []


def test_arrays_keep_their_groups_and_a_splitters_rows():
    x, y = spoiled(table(200, 0), "a", 99999)
    groups = np.arange(200) // 2
    folds = PredefinedSplit(groups % 4)
    study = cpe.sweep(cpe.models.linear, (x.to_numpy(), y.to_numpy()), group=groups, folds=folds, **KNOWN_NOISE)
    assert "row 17, input 0 (99999)" in wild_warnings(study)[0]
    (row,) = study.table.itertuples()
    assert row.bayes_test == pytest.approx(np.log(NOISE * np.sqrt(2 * np.pi * np.e)), abs=4 * row.bayes_test_se)


@pytest.mark.slow
def test_a_wild_date_is_named():
    x, y = table(600, 0)
    x["day"] = pd.date_range("2020-01-01", periods=600).strftime("%Y-%m-%d")
    study = cpe.sweep(cpe.models.linear, spoiled((x, y), "day", "1900-01-01"), folds=3, **KNOWN_NOISE)
    assert "row 19, column 'day' (1900-01-01)" in wild_warnings(study)[0]


@pytest.mark.parametrize("is_table", [True, False])
def test_many_far_values_leave_the_others_their_scale(is_table, tmp_path):
    x, y = table(600, 0)
    is_coded = np.arange(600) % 25 == 0
    x.loc[is_coded, "a"] = 99999
    new = pd.DataFrame({"a": [-1.0, 1.0, 99999.0], "b": [0.0, 0.0, 0.0]})
    if not is_table:
        x = x.to_numpy()
        new = new.to_numpy(np.float32)
    study = cpe.sweep(cpe.models.linear, (x[:500], y[:500]), (x[500:], y[500:]), **KNOWN_NOISE)
    assert any("Several values lie far" in text for text in study.summary["notices"])

    posterior = study.posterior(1)
    low, high, coded = posterior.preprocessing.inputs("x", new)[:, 0]
    assert high - low == pytest.approx(2, rel=4 / np.sqrt(2 * 480))  # The bulk's sd is 1.
    assert high < coded < 20
    model = exported(posterior, tmp_path)
    served_mean = served(model, a=new["a"], b=new["b"])["mean"] if is_table else model.serve(new)["mean"]
    np.testing.assert_allclose(served_mean, posterior.predict(new).mean, rtol=1e-4, atol=1e-5)


COLUMNS = {
    "normal": lambda rng, count: rng.normal(size=count),
    "log-normal": lambda rng, count: rng.lognormal(0, 1.5, count),
    "heavy tails": lambda rng, count: rng.standard_t(3, count),
    "sparse": lambda rng, count: rng.lognormal(size=count) * (rng.random(count) < 0.1),
    "counts": lambda rng, count: rng.negative_binomial(0.3, 0.5, count).astype(float),
    "flags": lambda rng, count: (rng.random(count) < 0.3).astype(float),
}


@pytest.mark.parametrize("kind", COLUMNS)
@pytest.mark.parametrize("count", [200, 2000])
def test_a_columns_own_tail_is_not_wild_but_a_code_for_unknown_is(kind, count):
    rng = np.random.default_rng(0)
    columns = [COLUMNS[kind](rng, count) for _ in range(500)]
    assert np.mean([wild_values(column).any() for column in columns]) < 0.01
    assert np.mean([robust_scale(column).reach is not None for column in columns]) < 0.01
    assert all(wild_values(np.append(column, [999999, np.nan]))[-2] for column in columns)
