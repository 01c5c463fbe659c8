"""Learning a likelihood's free parameter, the targets' units, and the advice when the residuals reject a likelihood."""

import functools

import numpy as np
import pytest
from scipy import stats

import tfp_cpe as cpe
from tfp_cpe.likelihoods import Gaussian, Heteroscedastic, NegativeBinomial, Poisson, StudentT

OPTIONS = {"lams": [1], "workers": 1, "point_fit": False}
NOISES = {
    "gaussian": lambda rng, mean, x: mean + rng.normal(size=len(x)),
    "heavy": lambda rng, mean, x: mean + rng.standard_t(3, len(x)),
    "varying": lambda rng, mean, x: mean + np.exp(x[:, 2] / 2) * rng.normal(size=len(x)),
    "counts": lambda rng, mean, x: rng.poisson(np.exp(mean)),
    "dispersed": lambda rng, mean, x: rng.negative_binomial(2, 1 / (1 + 0.5 * np.exp(mean + 1))),
    "uneven": lambda rng, mean, x: mean[:, None] * [1, 100] + [0, 500] + [0.1, 30] * rng.normal(size=(len(x), 2)),
}


def data(noise, sizes=(600, 600)):
    rng = np.random.default_rng(0)
    return [(x, NOISES[noise](rng, x @ [0.5, -0.3, 0] + 0.5, x)) for x in (rng.normal(size=(n, 3)) for n in sizes)]


def advice(study):
    return [own["code"] for own in study.summary["panels"][0]["warning_codes"] if own["code"].startswith("try-")]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("noise", "expected"),
    [
        ("gaussian", []),
        ("heavy", ["try-student-t"]),
        ("varying", ["try-heteroscedastic"]),
        ("counts", ["try-counts"]),
        ("uneven", ["try-per-output"]),
    ],
)
def test_the_residuals_of_a_gaussian_say_which_likelihood_to_try(noise, expected):
    study = cpe.sweep(cpe.models.linear, *data(noise), method="exact", likelihood=Gaussian(1.0), **OPTIONS)
    assert advice(study) == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("noise", "likelihood", "expected"),
    [("dispersed", Poisson(), ["try-dispersion"]), ("varying", Heteroscedastic(), [])],
)
def test_other_likelihoods_are_judged_by_their_own_assumptions(noise, likelihood, expected):
    study = cpe.sweep(cpe.models.linear, *data(noise), method="laplace", likelihood=likelihood, **OPTIONS)
    assert advice(study) == expected


@pytest.mark.slow
def test_a_scale_for_each_output_is_learned_in_its_own_units_and_exact_treats_each_by_itself():
    (x, y), (x_test, y_test) = data("uneven")
    options = {"method": "exact", "standardise": True, **OPTIONS, "lams": [0.5, 1, 2]}
    both = cpe.sweep(cpe.models.linear, (x, y), (x_test, y_test), likelihood=Gaussian("per-output"), **options)
    scales = (posterior := both.posterior(1)).likelihood.noise_scale
    np.testing.assert_allclose(scales, [0.1, 30], rtol=4 / np.sqrt(2 * len(x)))
    each = [
        cpe.sweep(cpe.models.linear, (x, y[:, k]), (x_test, y_test[:, k]), likelihood=Gaussian(scale), **options)
        for k, scale in enumerate(scales)
    ]
    columns = ["gibbs_train", "bayes_test", "kl", "cov_d_gibbs_train", "cov_d_bayes_test"]
    np.testing.assert_allclose(both.table[columns], sum(own.table[columns] for own in each), rtol=1e-4, atol=1e-8)
    variances = np.hstack([own.posterior(1).predict(x_test[:2]).epistemic for own in each])
    np.testing.assert_allclose(posterior.predict(x_test[:2]).epistemic, variances, rtol=1e-4)
    np.testing.assert_allclose(
        posterior.predict_draws(x_test[:2], num_draws=400).var(0), variances, rtol=4 * (2 / 400) ** 0.5
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("noise", "likelihood", "truth", "density"),
    [
        ("heavy", StudentT(df=3), 1.0, lambda y, mean, value: stats.t.logpdf(y, 3, mean, value)),
        (
            "dispersed",
            NegativeBinomial(),
            0.5,
            lambda y, mean, value: stats.nbinom.logpmf(y, 1 / value, 1 / (1 + value * np.exp(mean + 1))),
        ),
    ],
)
def test_a_free_parameter_is_learned_in_a_few_fits_and_held(noise, likelihood, truth, density, tmp_path):
    (x, y), test = data(noise)
    options = OPTIONS | {"lams": [1, 8], "standardise": True, "out": tmp_path}
    study = cpe.sweep(cpe.models.linear, (x, y), test, likelihood=likelihood, **options)
    (value,) = {getattr(study.posterior(lam).likelihood, likelihood.free_parameter) for lam in (1, 8)}
    scores = np.subtract(*(density(y, x @ [0.5, -0.3, 0] + 0.5, truth * np.exp(h)) for h in (1e-4, -1e-4))) / 2e-4
    assert np.log(value / truth) == pytest.approx(0, abs=4 / np.sqrt(np.sum(scores**2)))
    assert len(list(tmp_path.glob("state/fits/noise-*"))) == 5
    assert advice(study) == []


@pytest.mark.slow
def test_a_network_that_memorises_its_rows_does_not_shrink_the_noise_scale():
    rng = np.random.default_rng(0)
    train, test = ((rng.normal(size=(80, 20)), rng.normal(size=80)) for _ in range(2))
    wide = functools.partial(cpe.models.mlp, hidden=(100,))
    row = cpe.sweep(wide, train, test, method="sgd", prior=cpe.priors.Normal(10), **OPTIONS).table.iloc[0]
    training_error = np.sqrt(2 * row["gibbs_train"] - np.log(2 * np.pi * row["noise_scale"] ** 2)) * row["noise_scale"]
    assert training_error < 0.1
    assert row["noise_scale"] > 1 - 4 / np.sqrt(2 * 80)


@pytest.mark.slow
@pytest.mark.parametrize("likelihood", [Poisson(), Heteroscedastic()])
def test_large_targets_need_no_large_weights(likelihood):
    rng = np.random.default_rng(0)
    train, test = ((rng.normal(size=(200, 2)), rng.poisson(5000, 200)) for _ in range(2))
    options = {"likelihood": likelihood, "prior": cpe.priors.Normal(0.005), "standardise": True, "method": "laplace"}
    row = cpe.sweep(cpe.models.linear, train, test, **options, **OPTIONS).table.iloc[0]
    assert row["bayes_test"] == pytest.approx(stats.norm(scale=5000**0.5).entropy(), abs=4 * row["bayes_test_se"])


@pytest.mark.slow
def test_each_likelihood_of_a_list_gets_a_network_of_its_own_width():
    likelihoods, priors = (
        [Gaussian(1.0), Heteroscedastic(), StudentT(1.0)],
        [cpe.priors.Normal(1), cpe.priors.Normal(2)],
    )
    options = {"likelihood": likelihoods, "prior": priors, "method": "sgd", "epochs": 1}
    table = cpe.sweep(cpe.models.linear, *data("varying", (40, 40)), **options, **OPTIONS).table
    assert table["num_weights"].tolist() == [4, 8, 4] * 2
    assert table["prior_scale"].tolist() == [1, 1, 1, 2, 2, 2]
