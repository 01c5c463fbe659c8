"""What `sweep` and `compare` have by sharing one pipeline."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats

import tfp_cpe as cpe
from tests.problems import BLOBS, LINEAR_REFERENCE, linear_model, sweep_reference
from tfp_cpe.cli.arguments import build_parser
from tfp_cpe.cli.invocation import CommandLine
from tfp_cpe.cli.main import main
from tfp_cpe.data.splits import assign_folds
from tfp_cpe.notices import _templates
from tfp_cpe.runs import released

PROBLEM = LINEAR_REFERENCE["correlated"]
FIXED = {
    "prior": cpe.priors.Normal(PROBLEM["prior_scale"]),
    "likelihood": cpe.likelihoods.Gaussian(PROBLEM["noise_scale"]),
}
SHORT = {"lams": [0.5, 1, 2], "epochs": 20, "num_draws": 8, "point_fit": False}


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    return sweep_reference("correlated", ["exact", "laplace"], out=tmp_path_factory.mktemp("both"), **SHORT)


@pytest.mark.slow
def test_each_method_has_the_panel_that_it_has_alone(both):
    for method in ("exact", "laplace"):
        alone, rows = sweep_reference("correlated", method, **SHORT).table, both.table.query("method == @method")
        columns = ["lam", "gibbs_train", "bayes_test", "bayes_test_se", "rmse"]
        pd.testing.assert_frame_equal(rows[columns].reset_index(drop=True), alone[columns])
    assert isinstance(both.posterior(1, method="laplace"), cpe.LaplaceGaussian)


def test_two_methods_are_contrasted_in_pairs_and_overlaid(both):
    (contrast,), slopes = both.summary["contrasts"], [panel["slope_at_one"] for panel in both.summary["panels"]]
    first, second = contrast["panels"]
    assert contrast["slope_change"]["value"] == pytest.approx(slopes[second]["value"] - slopes[first]["value"])
    assert contrast["slope_change"]["stderr"] < np.hypot(*(slope["stderr"] for slope in slopes))
    assert (both.path / "overlay.png").exists()


def test_a_study_draws_on_the_callers_axes(both):
    mine, other = Figure().subplots(1, 2)
    assert both.plot(mine) is mine.figure
    drawn = [np.asarray(line.get_ydata(), float) for line in mine.lines]
    for _, rows in both.table.groupby("panel"):
        assert any(len(y) == 3 and np.allclose(y, rows["bayes_test"]) for y in drawn)
    assert not other.lines


def test_a_sweep_scores_a_regression_as_its_closed_form_does(both):
    row, x, y = (
        both.table.query("method == 'exact' and lam == 1").iloc[0],
        PROBLEM["x_test"],
        np.array(PROBLEM["y_test"]),
    )
    train, noise = np.array(PROBLEM["x"]), PROBLEM["noise_scale"] ** 2
    covariance = np.linalg.inv(train.T @ train / noise + np.eye(4) / PROBLEM["prior_scale"] ** 2)
    errors = y - x @ covariance @ train.T @ PROBLEM["y"] / noise
    sd = np.sqrt(noise + np.einsum("ni,ij,nj->n", x, covariance, x))
    assert row["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-5)
    assert row["coverage"] == pytest.approx(np.mean(abs(errors) < stats.norm.ppf(0.975) * sd))


def test_compare_tests_each_example_on_a_fit_to_the_other_folds():
    x, y, noise = np.array(PROBLEM["x_test"]), np.array(PROBLEM["y_test"]), PROBLEM["noise_scale"] ** 2
    fold, losses = assign_folds(y, 3), np.zeros(len(y))
    for held in (fold == index for index in range(3)):
        covariance = np.linalg.inv(x[~held].T @ x[~held] / noise + np.eye(4) / PROBLEM["prior_scale"] ** 2)
        sd = np.sqrt(noise + np.einsum("ni,ij,nj->n", x[held], covariance, x[held]))
        losses[held] = -stats.norm.logpdf(y[held], x[held] @ covariance @ x[~held].T @ y[~held] / noise, sd)
    row = cpe.compare(linear_model(4), (x, y), methods=["exact"], baselines=False, folds=3, **FIXED).table.iloc[0]
    assert [row["nll"], row["nll_se"]] == pytest.approx([losses.mean(), stats.sem(losses)], rel=1e-5)


def test_other_outside_data_in_any_fold_is_another_run(tmp_path):
    def run(last):
        data, ood = (PROBLEM["x_test"], PROBLEM["y_test"]), np.r_[np.ones((5, 4)), np.full((1, 4), last)]
        cpe.compare(linear_model(4), data, methods=["exact"], baselines=False, folds=3, ood=ood, out=tmp_path, **FIXED)

    run(2.0)
    with pytest.raises(cpe.InputError, match="holds other examples"):
        run(3.0)


@pytest.mark.slow
def test_compare_trains_with_the_given_optimizer():
    data, options = (cpe.models.linear, BLOBS, BLOBS), {"epochs": 3, "num_draws": 3, "workers": 1}
    usual = cpe.compare(*data, methods=["mfvi"], baselines=False, **options).table["nll"][0]
    other = cpe.compare(*data, methods=["mfvi"], baselines=False, optimizer="adam", **options).table["nll"][0]
    swept = cpe.sweep(*data, lams=[1], optimizer="adam", point_fit=False, **options).table["bayes_test"][0]
    assert other == pytest.approx(swept) != usual


def test_a_message_names_the_argument_in_python_and_the_flag_in_the_shell(tmp_path, capsys):
    np.savez(tmp_path / "blobs.npz", x_train=BLOBS[0], y_train=BLOBS[1], x_test=BLOBS[0] + 1, y_test=BLOBS[1])
    with pytest.raises(cpe.InputError, match=r"`centre_prior` refers .* Set `warm_start`"):
        cpe.sweep(cpe.models.linear, BLOBS, BLOBS, centre_prior=True)
    assert main(f"sweep --data {tmp_path}/blobs.npz --model linear --centre-prior --out {tmp_path}/run".split()) == 2
    assert "Set `--warm-start` too" in capsys.readouterr().err
    shell = CommandLine(words := ["sweep", "--data", "demo", "--model", "mlp"], build_parser().parse_args(words).parser)
    assert shell.phrase("`test` is empty. Pass `test=(x, y)`.") == "the test data is empty. Pass `--test-data`."


def test_a_released_folder_gets_codes(tmp_path):
    study = cpe.Study(shutil.copytree(Path(__file__).parents[1] / "formats/version1/sweep", tmp_path / "run"))
    assert ((study.table["status"] == "converged") == study.table["converged"]).all()
    assert "other" not in set(study.table["status"])
    assert [len(panel["warning_codes"]) for panel in study.summary["panels"]] == [len(study.warnings)]
    assert set(released._STATUSES.values()) <= set(_templates())
