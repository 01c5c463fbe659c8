import pickle

import keras
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import model_selection, pipeline, preprocessing
from sklearn.utils.estimator_checks import check_estimator

import tfp_cpe as cpe
from tfp_cpe.cli.main import main
from tfp_cpe.data.tables.identifiers import find_identifiers
from tfp_cpe.estimators import BayesianClassifier, BayesianRegressor
from tfp_cpe.likelihoods.inference import are_continuous, are_low_counts
from tfp_cpe.study.fitting.job import Job
from tfp_cpe.study.options import SearchOptions
from tfp_cpe.study.search.holding_out import absorbing, divisible_data, with_part
from tfp_cpe.study.summarising.scores import score_warnings
from tfp_cpe.summaries.base import Measured
from tfp_cpe.summaries.scores import Scores

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

RNG = np.random.default_rng(0)
X = RNG.normal(size=(700, 3))
Y = X @ [1.0, -2.0, 0.5] + RNG.normal(size=700)
EXACT = {"likelihood": cpe.likelihoods.Gaussian(1.0), "method": "exact", "workers": 1}
QUICK_CHAIN = {"model": cpe.models.linear, "method": ("mclmc", {"chains": 1, "max_steps": 600}), "minutes": 1e-3}


def test_the_winner_is_refitted_on_all_but_the_test_data_and_more_time_goes_on_from_there(tmp_path, monkeypatch):
    def run(minutes):
        model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])  # Keras names it anew each time.
        options = {"prior": cpe.priors.Normal(0.02), "standardise": False, "out": tmp_path, "verbose": False}
        return cpe.fit(model, (X[:300], Y[:300]), validation=(X[300:], Y[300:]), minutes=minutes, **options, **EXACT)

    short = run(1e-6)
    assert short.table["lam"].tolist() == [1, 1, 1]
    assert set(short.table["prior"]) == {"Normal(scale=0.02)"}
    assert "out-of-time" in [own["code"] for own in short.summary["warning_codes"]]

    ran, original = [], Job.run
    monkeypatch.setattr(Job, "run", lambda job, *args: ran.append(job.spec.lam) or original(job, *args))
    result = run(15)
    lam = result.summary["chosen"]["lam"]
    assert lam == 64
    assert 1 not in ran
    design = np.column_stack([X, np.ones(700)])
    mean = np.linalg.solve(lam * design.T @ design + np.eye(4) / 0.02**2, lam * design.T @ Y)
    np.testing.assert_allclose(cpe.Selection(tmp_path).posterior().predict(X).mean.ravel(), design @ mean, atol=1e-4)


@pytest.mark.slow
def test_a_table_goes_from_its_file_to_predictions_and_the_test_rows_choose_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame({"id": range(1, 701), "a": X[:, 0], "b": X[:, 1], "y": Y})
    table.loc[::9, "b"] = np.nan
    table[:600].to_csv("train.csv", index=False)
    command = "fit --data train.csv --target y --model linear --minutes 0.001 --workers 1 --test-data test.csv --out"
    table[600:].to_csv("test.csv", index=False)
    assert main([*command.split(), "first"]) == 0
    printed, result = capsys.readouterr(), cpe.Selection("first")
    assert "left out: id." in printed.out
    assert "are imputed" in printed.out
    assert printed.out.index("Plan:") < printed.out.index("Round 1")
    assert "tfp-cpe predict first" in printed.out
    assert (printed.err.count("warning"), result.warnings) == (0, [])

    chosen, *_, constant = result.summary["scores"]
    expected = -stats.norm.logpdf(Y[600:], Y[:600].mean(), Y[:600].std()).mean()
    assert constant["bayes_test"]["value"] == pytest.approx(expected, abs=0.02)
    assert constant["gain"]["value"] == pytest.approx(expected - chosen["bayes_test"]["value"], abs=0.02)
    assert constant["gain"]["low"] > 0

    assert main(["predict", "first", "--data", "test.csv", "--keep", "id", "--out", "p.csv"]) == 0
    errors = pd.read_csv("p.csv")["prediction"] - Y[600:]
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(chosen["rmse"]["value"], rel=1e-4)
    assert main(["export", "first", "--out", "served"]) == main(["report", "first"]) == 0
    assert (tmp_path / "served" / "saved_model.pb").exists()

    table[600:].assign(y=0.5).to_csv("test.csv", index=False)
    assert main([*command.split(), "first"]) == 2
    assert "holds other examples" in capsys.readouterr().err


@pytest.mark.long
def test_it_finds_a_curve_whose_noise_varies():
    x = RNG.uniform(-2, 2, (1500, 1))
    mean, noise = np.sin(2 * x[:, 0]), 0.05 + 0.15 * (x[:, 0] + 2)
    y = RNG.normal(mean, noise)
    result = cpe.fit(None, (x[:1000], y[:1000]), (x[1000:], y[1000:]), verbose=False)
    chosen, linear, *_ = result.summary["scores"]
    assert not result.summary["chosen"]["has_noise_scale"]
    assert chosen["bayes_test"]["value"] < -stats.norm.logpdf(y, mean, noise)[1000:].mean() + 0.05
    assert linear["gain"]["low"] > 0


@pytest.mark.parametrize(
    ("gain", "high", "is_behind"), [(-0.1, -0.05, True), (-0.005, -0.002, False), (-0.1, 0.1, False)]
)
def test_only_a_baseline_whose_lead_is_clear_and_matters_gets_a_warning(gain, high, is_behind):
    found = score_warnings([Scores(role="chosen"), Scores(role="plain", gain=Measured(value=gain, high=high))])
    assert [own.code for own in found] == ["behind-baseline"] * is_behind


@pytest.mark.slow
def test_only_the_users_own_prior_is_called_too_wide(monkeypatch):
    def is_warned(**prior):
        result = cpe.fit(cpe.models.linear, (X, Y), minutes=1e-6, verbose=False, **prior, **EXACT)
        return "times as large as the data calls for" in " ".join(result.summary["notices"])

    monkeypatch.setattr("tfp_cpe.study.search.problem.FanIn", lambda **_: cpe.priors.Normal(1000))
    assert (is_warned(), is_warned(prior=cpe.priors.Normal(1000))) == (False, True)


def test_only_ids_and_free_text_are_left_out():
    rows = np.arange(100)
    kept = {
        "year": 1900 + rows,
        "area": rows**3 + 5,
        "town": ["Ayr", "Bath"] * 50,
        "day": pd.date_range("2020-01-01", periods=100).astype(str),
        "typo": [*RNG.normal(size=99), "?"],
        "patient": [f"p{row}" for row in rows],
    }
    dropped = {"n": rows + 1, "PassengerId": 3 * rows + 7, "name": [f"Ann {row}" for row in rows]}
    assert find_identifiers(pd.DataFrame(kept | dropped), spared=["patient"]).columns == list(dropped)


def test_counts_and_ties_are_told_from_measurements():
    counts, ages = RNG.negative_binomial(1, 0.3, 500), RNG.integers(18, 90, 500)
    assert [are_low_counts(own) for own in (counts, ages, np.abs(Y))] == [True, False, False]
    assert [are_continuous(own) for own in (counts, ages, np.maximum(Y, 0), Y)] == [False, True, False, True]


@pytest.mark.parametrize("role", ["group", "time"])
def test_parts_keep_their_inputs_targets_and_keys_together(role):
    keys = np.arange(700) // 10
    given = divisible_data(SearchOptions(None, ([X, keys[:, None]], keys), **{role: keys}))
    divided = with_part(with_part(given, "test"), "validation")
    for data in (divided, absorbing(divided, "validation")):
        parts = data.parts.by_name()
        for name, ((_, copy), y) in parts.items():
            assert copy.ravel().tolist() == y.tolist() == getattr(data, role)[name].tolist()
        assert sum(len(set(y)) for _, y in parts.values()) == 70
    assert (divided.parts.test[1].min() > divided.parts.train[1].max()) == (role == "time")


@pytest.mark.slow
def test_the_regressor_works_in_a_pipeline_and_survives_pickling():
    model = pipeline.make_pipeline(
        preprocessing.StandardScaler(), BayesianRegressor(cpe.models.linear, minutes=1e-6, **EXACT)
    )
    found = model_selection.cross_validate(model, np.vstack([X, -X]), np.r_[Y, -Y], cv=2, return_estimator=True)
    assert found["test_score"].min() > 0.8
    model = pickle.loads(pickle.dumps(found["estimator"][0]))
    mean, sd = model.predict(X, return_std=True)
    low, high = model[-1].predict_interval(model[0].transform(X), level=0.9).T
    np.testing.assert_allclose([low, high], stats.norm.interval(0.9, mean, sd), atol=1e-3)


@pytest.mark.slow
def test_the_classifier_takes_text_and_gaps():
    table = pd.DataFrame({"a": X[:, 0], "side": np.where(X[:, 1] > 0, "up", "down")})
    table.loc[::7, "a"] = np.nan
    labels = np.where(X[:, 1] > 0, "yes", "no")
    model = BayesianClassifier(**QUICK_CHAIN, workers=1).fit(table, labels)
    assert model.classes_.tolist() == ["no", "yes"]
    assert (model.predict(table) == labels).all()
    np.testing.assert_allclose(model.predict_proba(table).sum(axis=1), 1)


@pytest.mark.long
@pytest.mark.parametrize(
    "estimator",
    [BayesianRegressor(cpe.models.linear, minutes=1e-6, **EXACT), BayesianClassifier(**QUICK_CHAIN, workers=1)],
    ids=["regressor", "classifier"],
)
def test_the_estimators_pass_scikit_learns_checks(estimator):
    check_estimator(estimator, on_skip=None)
