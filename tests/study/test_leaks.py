"""No split leaks by default: copies and subjects stay together, and counters are left out."""

import numpy as np
import pandas as pd
import pytest

import tfp_cpe as cpe
from tests.problems import linear_model
from tfp_cpe.cli.main import main
from tfp_cpe.data.repeats import copies_in
from tfp_cpe.data.tables.identifiers import find_identifiers
from tfp_cpe.estimators import BayesianRegressor
from tfp_cpe.runs.folder import RunFolder

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
RNG = np.random.default_rng(0)
EXACT = {"method": "exact", "likelihood": cpe.likelihoods.Gaussian(1.0), "workers": 1, "verbose": False}


def noise(rows, columns=3, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(rng.normal(size=(rows, columns))).add_prefix("x").assign(y=rng.normal(size=rows))


def repeated(table, times):
    return pd.concat([table] * times, ignore_index=True)


def with_copies():
    """So many inputs that a linear model can learn the training rows by heart."""
    return repeated(noise(150, 120), 4).assign(id=range(600))


def with_patients(names=lambda number: f"P{number}", column="patient"):
    table = repeated(noise(150, 120).assign(**{column: [names(number) for number in range(150)]}), 3)
    inputs = table.filter(like="x").columns
    table[inputs] += 0.01 * np.random.default_rng(1).normal(size=(450, len(inputs)))
    return table


def with_counter():
    return noise(600).sort_values("y").assign(listing=range(1001, 1601)).reset_index(drop=True)


PLANTED = {
    "copies": with_copies,
    "named patients": with_patients,
    "numbered subjects": lambda: with_patients(lambda number: 500 + number, "proband"),
    "counter": with_counter,
}


def assert_no_better_than_the_constant(loss, stderr):
    """The targets are N(0, 1) whatever the inputs, so nothing can truly beat that distribution's entropy."""
    assert loss > np.log(2 * np.pi * np.e) / 2 - 3 * stderr


@pytest.mark.slow
@pytest.mark.parametrize("planted", PLANTED)
@pytest.mark.parametrize("splitter", ["load", "folds"])
def test_a_sweep_on_noise_does_not_beat_the_constant(planted, splitter):
    table = PLANTED[planted]()
    data = {"train": (table.drop(columns="y"), table["y"]), "folds": 5}
    if splitter == "load":
        data = cpe.data.load(table, target="y")._asdict()
    options = EXACT | {"likelihood": cpe.likelihoods.Gaussian(0.5), "prior": cpe.priors.Normal()}
    (row,) = cpe.sweep(cpe.models.linear, **data, lams=[1], **options).table.to_dict("records")
    assert_no_better_than_the_constant(row["bayes_test"], row["bayes_test_se"])
    assert row["rmse"] > 0.8


@pytest.mark.slow
@pytest.mark.parametrize("command", ["tune", "compare", "fit", "explain"])
def test_nor_does_any_command(command, tmp_path):
    table = repeated(with_patients().iloc[:, 60:], 2).sort_values("y").assign(listing=range(1001, 1901))
    table.to_csv(tmp_path / "noise.csv", index=False)
    words = [command, "--data", str(tmp_path / "noise.csv"), "--target", "y", "--model", "linear", "--method", "exact"]
    budget = ["--minutes", "0.001"] if command in ("fit", "explain") else []
    baselines = ["--baselines"] if command == "tune" else []
    assert main([*words, *budget, *baselines, "--workers", "1", "--out", str(tmp_path / "run")]) == 0
    summary = RunFolder(tmp_path / "run").read_summary_json()
    scores = summary.get("scores") or summary["baselines"]
    assert {entry["role"] for entry in scores} == {"chosen", "linear", "boosting", "plain", "constant"}
    constant = scores[-1]["bayes_test"]["value"]
    assert all(entry["bayes_test"]["value"] > constant - entry["bayes_test"]["stderr"] for entry in scores)
    assert {"identifiers", "subjects", "copies"} <= {notice["code"] for notice in summary["notice_codes"]}


@pytest.mark.slow
def test_coin_flips_that_each_appear_four_times_are_predicted_half_the_time():
    x, y = np.tile(RNG.normal(size=(150, 8)), (4, 1)), np.tile(RNG.integers(2, size=150), 4)
    study = cpe.sweep(cpe.models.mlp, (x, y), folds=3, lams=[100], method="sgd", epochs=200, workers=1, verbose=False)
    (row,) = study.table.to_dict("records")
    assert row["gibbs_train"] < 0.1
    assert row["accuracy"] == pytest.approx(0.5, abs=3 * row["accuracy_se"])
    assert row["accuracy_se"] == pytest.approx(0.5 / np.sqrt(150), rel=0.05)


def test_an_estimator_leaves_a_counter_out():
    table = with_counter()
    options = {name: EXACT[name] for name in ("method", "likelihood", "workers")}
    for x in (table.drop(columns="y"), table.drop(columns="y").to_numpy()):
        with pytest.warns(UserWarning, match="are left out"):
            estimator = BayesianRegressor(cpe.models.linear, minutes=1e-6, **options).fit(x, table["y"])
        assert np.sqrt(np.mean((estimator.predict(x) - table["y"]) ** 2)) == pytest.approx(1, abs=3 / np.sqrt(1200))


COUNTERS = {
    "from anywhere": np.arange(1001, 1201),
    "in steps": np.arange(0, 2000, 10),
    "with gaps": np.sort(RNG.choice(400, 200, replace=False)),
    "shuffled": RNG.permutation(200),
    "as floats": np.arange(200.0),
}
MEASUREMENTS = {
    "age": RNG.integers(18, 90, 200),
    "income": RNG.choice(10**6, 200, replace=False),
    "hour": np.arange(200) % 24,
    "grid": np.linspace(0, 1, 200),
    "town": RNG.choice([f"town {number}" for number in range(30)], 200),
    "customer": pd.Categorical([f"C{number % 100}" for number in range(200)]),
}


def test_counters_are_found_in_any_form_and_measurements_are_not():
    found = find_identifiers(pd.DataFrame(COUNTERS | MEASUREMENTS))
    assert (found.of_rows, found.of_subjects) == (tuple(COUNTERS), None)


@pytest.mark.parametrize("name", ["patient", "Subject_No", "storeId", "user_id"])
def test_a_column_that_is_named_for_subjects_is_the_group_however_many_rows_each_has(name):
    table = noise(600).assign(**{name: RNG.integers(40, size=600)})
    parts = cpe.data.load(table, target="y")
    assert sum(part[0][name].nunique() for part in parts) == 40


@pytest.mark.slow
def test_a_column_that_is_declared_a_category_stays_an_input():
    table = with_patients()[["x0", "patient", "y"]].assign(patient=[f"P{row % 30}" for row in range(450)])
    study = cpe.sweep(cpe.models.linear, **cpe.data.load(table, target="y", categorical="patient")._asdict(), **EXACT)
    assert [column.name for column in study.posterior().preprocessing.columns] == ["x0", "patient"]


def test_given_parts_that_share_subjects_are_refused():
    table = with_patients()
    parts = [(part.drop(columns="y"), part["y"]) for part in (table[:300], table[300:])]
    with pytest.raises(cpe.InputError, match="'patient' identifies subjects, and 'P0' is in both"):
        cpe.sweep(cpe.models.linear, *parts, **EXACT)


def test_a_model_that_was_built_for_a_counter_is_told_why_it_has_an_input_too_many():
    data = cpe.data.load(with_counter(), target="y")
    with pytest.raises(cpe.InputError, match=r"\['listing'\].* Build it for the other 3"):
        cpe.sweep(linear_model(4), **data._asdict(), **EXACT)


@pytest.mark.parametrize("is_noisy", [True, False])
@pytest.mark.parametrize("levels", [(2, 3), (4, 5, 3), (2,) * 8])
def test_a_few_honest_categories_lose_no_rows_and_no_columns(levels, is_noisy):
    codes = np.column_stack([RNG.integers(count, size=600) for count in levels])
    table = pd.DataFrame(codes).add_prefix("c").map("level {}".format)
    y = (codes.sum(axis=1) + is_noisy * RNG.integers(2, size=600)) % 2
    assert copies_in(table, y) is None
    parts = cpe.data.load(table.assign(y=y), target="y")
    assert [len(part[1]) for part in parts] == [384, 96, 120]
    assert find_identifiers(parts.train[0]).columns == []


@pytest.mark.parametrize("shape", [(12,), (4, 4, 1)])
def test_copies_are_found_among_binary_features_and_among_images(shape):
    x, y = RNG.integers(2, size=(150, *shape)), RNG.integers(2, size=150)
    codes = copies_in(np.concatenate([x, x[:100]]), np.concatenate([y, y[:100]]))
    np.testing.assert_array_equal(codes[150:], codes[:100])
    assert copies_in(x, y) is None


@pytest.mark.slow
def test_tickets_that_are_mostly_numbers_are_left_out_and_a_slip_among_amounts_is_refused(tmp_path):
    tickets = [f"PC {17000 + row}" if row % 4 == 0 else str(350000 + row * row) for row in range(200)]
    noise(200).assign(ticket=tickets).to_csv(tmp_path / "tickets.csv", index=False)
    study = cpe.sweep(cpe.models.linear, **cpe.data.load(tmp_path / "tickets.csv", target="y")._asdict(), **EXACT)
    assert [column.name for column in study.posterior().preprocessing.columns] == ["x0", "x1", "x2"]
    noise(200).assign(amount=["PC 1", *tickets[1::4] * 4][:200]).to_csv(tmp_path / "slip.csv", index=False)
    with pytest.raises(cpe.InputError, match="'PC 1' is no number"):
        cpe.data.load(tmp_path / "slip.csv", target="y")
