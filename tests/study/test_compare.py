import keras
import numpy as np
import pytest

import tfp_cpe as cpe
from tests.problems import LINEAR_REFERENCE, linear_model
from tfp_cpe import metrics
from tfp_cpe.training.descent import DescentMethod

RNG = np.random.default_rng(0)
LABELS = np.arange(240) % 3
X = (2 * np.eye(3)[LABELS] + RNG.normal(size=(240, 3))).astype("float32")
TRAIN, TEST, OOD = (X[:120], LABELS[:120]), (X[120:], LABELS[120:]), 0.1 * X[:50]
METHODS = ["swag", "swa", "sgd-empirical", "laplace", ("laplace-kfac", {"tune_scale": True, "linearised": False})]


def compare(model=None, train=TRAIN, test=TEST, **options):
    defaults = {"methods": ["sgd"], "epochs": 10, "num_draws": 8, "baselines": False, "workers": 1}
    return cpe.compare(model or linear_model(3, 3), train, test, **defaults | options)


@pytest.fixture(scope="module")
def comparison():
    runs = []
    with pytest.MonkeyPatch.context() as patch:
        descend = DescentMethod.descend
        patch.setattr(DescentMethod, "descend", lambda *arguments: runs.append(1) or descend(*arguments))
        result = compare(methods=METHODS, validation=TEST, ood=OOD, seeds=2, epochs=20)
    assert len(runs) == 4  # For each seed, one for the SWAG family and one for Laplace.
    return result


@pytest.mark.slow
def test_the_table_holds_what_the_saved_posteriors_score(comparison):
    assert len(comparison.table) == 10
    for _, row in comparison.table[comparison.table["seed"] == 1].iterrows():
        posterior, draws = comparison.posterior(row["method"], seed=1), {"num_draws": 8, "seed": 1}
        inside, outside = (posterior.predict(x, **draws) for x in (TEST[0], OOD))
        expected = {
            "nll": metrics.bayes_loss(posterior.log_likelihoods(TEST, **draws)),
            "accuracy": metrics.accuracy(inside.mean, TEST[1]),
            "ece": metrics.ece(inside.mean, TEST[1]),
            "auroc": metrics.auroc(*(metrics.predictive_entropy(p.mean) for p in (inside, outside))),
        }
        assert row[list(expected)].tolist() == pytest.approx([estimate.value for estimate in expected.values()])


@pytest.mark.slow
def test_sharing_a_run_changes_no_result(comparison):
    alone = compare(methods=["swag"], seeds=[1], epochs=20)
    assert alone.table["nll"][0] == comparison.table.query("method == 'swag' and seed == 1")["nll"].item()


def test_the_summary_has_means_and_sds_over_seeds(comparison):
    nll = comparison.table.query("method == 'swa'")["nll"]
    assert f"{nll.mean():.3f} ± {nll.std():.3f}" in repr(cpe.Comparison(comparison.path)).splitlines()[2]
    assert {path.name for path in comparison.path.glob("*.png")} == {"scores.png", "curves.png", "uncertainty.png"}
    assert len(comparison.plot().axes) == 7
    with pytest.raises(ValueError, match=r"tfp_cpe\.Comparison"):
        cpe.Study(comparison.path)


@pytest.mark.slow
@pytest.mark.usefixtures("rough_noise_scale")
def test_regression_shares_an_estimated_noise_scale():
    problem = LINEAR_REFERENCE["orthogonal"]
    data = (problem["x"], problem["y"]), (problem["x_test"], problem["y_test"])
    options = {"ood": 5 * np.array(problem["x_test"]), "num_draws": 200, "epochs": 200}
    table = compare(linear_model(4), *data, methods=["exact", "sgd"], **options).table
    assert table["noise_scale"].nunique() == 1
    assert table["rmse"][1] == pytest.approx(table["rmse"][0], abs=0.02)
    assert table["auroc"][0] > 0.95
    assert table["auroc"][1] == 0.5  # A point is equally sure everywhere.
    assert table["coverage"][0] >= table["coverage"][1]


@pytest.mark.slow
def test_several_binary_labels_in_worker_processes():
    train, test = ((x, (x > 1).astype(int)) for x, _ in (TRAIN, TEST))
    table = compare(None, train, test, methods=["sgd", "mfvi"], ood=OOD, workers=2, epochs=50).table
    assert table["likelihood"].tolist() == ["Bernoulli"] * 2
    assert (table["accuracy"] > 0.6).all()


def test_a_method_that_diverges_is_named_and_has_no_scores():
    with pytest.warns(UserWarning, match="sgd is unreliable for seed 0. Training diverged"):
        result = compare(learning_rate=1e9, likelihood=cpe.likelihoods.Categorical(), verbose=False)
    assert not result.table["converged"].any()
    with pytest.raises(ValueError, match="left no posterior"):
        result.posterior("sgd")


def test_notices_say_which_methods_they_hold_for():
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dropout(0.1), keras.layers.Dense(3)])
    notices = compare(model, methods=["sgd", "laplace"], epochs=1).summary["notices"]
    assert [notice.endswith("(For laplace.)") for notice in notices] == [False, True]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": "swag"}, "must list"),
        ({"methods": ["swag", "swag"]}, "only once"),
        ({"methods": [("exact", {"rank": 2})]}, "has no options"),
        ({"methods": [("swa", {"covariance_scale": 2})]}, "Choose from: start, swa_rate"),
        ({"methods": [("swag", {"start": 160})]}, "below 1"),
        ({"ood": np.ones((5, 2))}, "can't take the inputs of `ood`"),
        ({"prior": [cpe.priors.Normal()]}, "one prior"),
    ],
)
def test_bad_input_is_refused_before_any_folder_is_made(options, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        compare(out=tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()
