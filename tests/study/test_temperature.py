"""Sweeps in Wenzel's T, and grids that extend themselves."""

import numpy as np
import pytest
import tensorflow as tf
from scipy import integrate, stats

import tfp_cpe as cpe
from tests.problems import LINEAR_REFERENCE, linear_model, sweep_reference
from tfp_cpe.priors.tempered import Tempered

PROBLEM = LINEAR_REFERENCE["orthogonal"]
X, Y, X_TEST, Y_TEST = (np.array(PROBLEM[name]) for name in ("x", "y", "x_test", "y_test"))
NOISE = PROBLEM["noise_scale"] ** 2


def closed_form(temperature, noise=NOISE):
    """Ĝ and B. The mean is that at T = 1, and the covariance is T times that at T = 1."""
    covariance = np.linalg.inv(X.T @ X / noise + np.eye(4) / PROBLEM["prior_scale"] ** 2)
    mean = covariance @ X.T @ Y / noise
    on_train, on_test = (temperature * np.einsum("ni,ij,nj->n", x, covariance, x) for x in (X, X_TEST))
    gibbs = np.mean(on_train / noise / 2 - stats.norm.logpdf(Y, X @ mean, noise**0.5))
    return gibbs, -stats.norm.logpdf(Y_TEST, X_TEST @ mean, np.sqrt(noise + on_test)).mean()


def sweep_in_t(method="exact", temperatures=(0.5, 1, 2), **options):
    return sweep_reference("orthogonal", method, lams=None, temperatures=temperatures, **options)


def test_exact_has_the_closed_form_and_its_slopes_in_t():
    temperatures = [0.999, 1, 1.001, 2.997, 3, 3.003]
    table = sweep_in_t(temperatures=temperatures).table.sort_values("temperature")
    np.testing.assert_allclose(table["temperature"], temperatures)
    np.testing.assert_allclose(table[["gibbs_train", "bayes_test"]], list(map(closed_form, temperatures)), rtol=1e-6)
    slopes = [np.subtract(closed_form(own + 1e-5), closed_form(own - 1e-5)) / 2e-5 for own in (1, 3)]
    np.testing.assert_allclose(table[["d_gibbs_train", "d_bayes_test"]].iloc[[1, 4]], slopes, rtol=1e-3)
    assert table["cov_d_bayes_test"].isna().all()


@pytest.mark.parametrize(
    ("noise_scale", "verdict", "words"), [(3, "cold", "lowering T below 1"), (0.15, "warm", "raising T above 1")]
)
def test_the_verdict_the_figure_and_the_page_speak_of_t(noise_scale, verdict, words, tmp_path):
    options = {"likelihood": cpe.likelihoods.Gaussian(noise_scale), "prior": cpe.priors.Normal(5), "out": tmp_path}
    study = sweep_in_t(validation=(X_TEST, Y_TEST), **options)
    (panel,) = study.summary["panels"]
    assert (study.verdict, study.best_temperature) == (verdict, 0.5 if verdict == "cold" else 2)
    assert (panel["slope_at_one"]["value"] > 0) == (verdict == "cold")
    assert words in repr(study)
    assert f"the best T, {study.best_temperature:g}, is at the end" in " ".join(study.warnings)
    assert "λ" not in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert study.plot().axes[1].get_xlabel().startswith("temperature")
    spreads = [study.posterior(temperature=own).predict(X_TEST).epistemic for own in (0.5, 2)]
    np.testing.assert_allclose(spreads[1], 4 * spreads[0])
    with pytest.raises(cpe.InputError, match="`kind` is 'sweep', not 'sweep in T'"):
        sweep_reference("orthogonal", "exact", validation=(X_TEST, Y_TEST), **options)


@pytest.mark.parametrize(
    "method", ["mfvi", "laplace", *(pytest.param(m, marks=pytest.mark.slow) for m in ("hmc", "sgld"))]
)
def test_other_methods_have_that_closed_form(method):
    row = sweep_in_t(method, [0.25], num_draws=200).table.iloc[0]
    gibbs, _ = closed_form(0.25)
    covariance = 0.25 * np.linalg.inv(X.T @ X / NOISE + np.eye(4) / PROBLEM["prior_scale"] ** 2)
    mean = 4 * covariance @ X.T @ Y / NOISE
    weights = np.random.default_rng(0).multivariate_normal(mean, covariance, 4000)
    error = np.std(np.mean((weights @ X.T - Y) ** 2, axis=1) / NOISE / 2) / np.sqrt(row.get("ess", 200))
    assert row["gibbs_train"] == pytest.approx(gibbs, abs=4 * error)
    assert abs(closed_form(1)[0] - gibbs) > 8 * error


def test_any_prior_is_tempered_as_its_density_to_the_power_of_one_over_t():
    mean, log_scale = tf.constant([0.4], "float64"), tf.constant([-1.0], "float64")
    noise = lambda: stats.norm.ppf((np.arange(20_000)[:, None] + 0.5) / 20_000)  # noqa: E731
    tempered, expected = Tempered(cpe.priors.Laplace(1.0), 3).for_weight(None), cpe.priors.Laplace(3.0)
    for name, arguments in {
        "kl_from_gaussian": (mean, log_scale, noise),
        "penalty": (mean,),
        "penalty_gradient": (mean, 2),
    }.items():
        np.testing.assert_allclose(getattr(tempered, name)(*arguments), getattr(expected, name)(*arguments), rtol=1e-4)
    area = integrate.quad(lambda w: stats.t.pdf(w, 3, scale=3**-0.5) ** 0.5, -np.inf, np.inf)[0]
    assert Tempered(cpe.priors.StudentT(), 2)._log_normaliser == pytest.approx(np.log(area))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "swag"}, "no temperature moves"),
        ({"lams": [1]}, "either λ or T"),
        ({"temperatures": [1, 1]}, "Each T may appear only once"),
        ({"prior": cpe.priors.StudentT(), "temperatures": [4]}, "no distribution any more"),
        ({"extend": True}, "Pass `validation="),
    ],
)
def test_what_has_no_meaning_is_refused_before_training(options, message):
    with pytest.raises(cpe.InputError, match=message):
        cpe.sweep(linear_model(4), (X, Y), (X_TEST, Y_TEST), **{"temperatures": [1, 2]} | options)


def test_the_grid_grows_until_the_validation_loss_has_turned_and_only_on_request(tmp_path):
    options = {"validation": (X_TEST, Y_TEST), "prior": cpe.priors.Normal(0.05), "lams": [0.5, 1, 2], "out": tmp_path}
    short = sweep_reference("orthogonal", "exact", **options)
    assert short.best_lam == 2
    assert "tfp_cpe.sweep(..., extend=True)" in [step["command"] for step in short.summary["next"]]
    grown = sweep_reference("orthogonal", "exact", extend=True, **options)
    whole = sweep_reference("orthogonal", "exact", **options | {"lams": 2.0 ** np.arange(-1, 14), "out": None})
    lams, losses = grown.summary["settings"]["lams"], whole.table.set_index("lam")["bayes_validation"]
    assert lams == list(losses.index[: len(lams)])
    assert losses[grown.best_lam] < losses.min() + 0.004 < losses[lams[-3] / 2]
    assert not any("extend" in step["command"] for step in grown.summary["next"])


@pytest.mark.slow
def test_a_sweep_resumes_from_the_grid_that_it_reported(tmp_path):
    first = sweep_in_t(temperatures=[1 / 3, 1, 3], out=tmp_path)
    table, grid = first.table, first.summary["settings"]["temperatures"]
    again = sweep_in_t(temperatures=grid, out=tmp_path)
    assert again.table["bayes_test"].equals(table["bayes_test"])
    assert again.posterior(temperature=1 / 3).predict(X).total == pytest.approx(
        again.posterior(temperature=grid[0]).predict(X).total
    )


@pytest.mark.parametrize("temperature", [1e-4, 0.01, 3.0])
def test_a_tempered_laplace_prior_is_a_laplace_prior_of_t_times_the_scale(temperature):
    tempered, equal = Tempered(cpe.priors.Laplace(0.5), temperature), cpe.priors.Laplace(0.5 * temperature)
    gaussian = tf.constant([0.2 * temperature], "float64"), tf.constant([np.log(temperature)], "float64")
    kls = [float(own.kl_from_gaussian(*gaussian, lambda: tf.ones((1, 1), "float64"))) for own in (tempered, equal)]
    assert kls[0] == pytest.approx(kls[1], abs=1e-3)
    assert tempered.standard_deviation == pytest.approx(equal.standard_deviation, rel=0.01)
    assert tempered.narrowest_scale == pytest.approx(equal.narrowest_scale, rel=0.01)


def test_a_fine_grid_is_not_taken_for_a_level_curve():
    options = {"validation": (X_TEST, Y_TEST), "prior": cpe.priors.Normal(0.05)}
    codes = sweep_reference("orthogonal", "exact", lams=[0.9999, 1], **options).summary["panels"][0]["warning_codes"]
    assert "best-at-edge" in [own["code"] for own in codes]
