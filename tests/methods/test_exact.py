import keras
import numpy as np
import pytest
from scipy import stats

import tfp_cpe as cpe
from tests.problems import DATA_B, LINEAR_REFERENCE, assert_mean, linear_model, sweep_reference
from tfp_cpe.likelihoods import Gaussian
from tfp_cpe.metrics.covariance import bayes_slope_statistic, gibbs_slope_statistic
from tfp_cpe.metrics.losses import bayes_statistic, gibbs_statistic

LOSSES = ["gibbs_train", "gibbs_test", "bayes_test"]


@pytest.mark.slow
@pytest.mark.parametrize("name", LINEAR_REFERENCE)
def test_losses_and_slopes_equal_the_reference(name):
    study = sweep_reference(name, "exact", num_draws=1000)
    for (_, row), expected in zip(study.table.iterrows(), LINEAR_REFERENCE[name]["exact"], strict=True):
        for loss in LOSSES:
            assert row[loss] == pytest.approx(expected[loss], abs=2e-6)
            assert row[f"cov_d_{loss}"] == pytest.approx(expected[f"d_{loss}"], abs=2e-6)
            if row["lam"] == 1:
                assert row[f"d_{loss}"] == pytest.approx(expected[f"d_{loss}"], rel=0.25)
    assert study.warnings == []


def test_problem_b():
    study = cpe.sweep(
        linear_model(1),
        DATA_B,
        ([[1]], [1]),
        lams=[1, 4],
        method="exact",
        likelihood=Gaussian(1),
        prior=cpe.priors.Normal(),
    )
    row = study.table.iloc[0]
    found = row[["gibbs_train", "cov_d_gibbs_train", "bayes_test", "cov_d_bayes_test"]].tolist()
    assert found == pytest.approx([1.161994, -0.231481, 1.007919, -0.077948], abs=1e-6)
    assert row["kl"] == pytest.approx((1 / 6 + (5 / 6) ** 2 - 1 + np.log(6)) / 2)
    for lam, mean, variance in [(1, 0.8333, 0.16667), (4, 0.9524, 0.04762)]:
        weight = study.posterior(lam).distribution()
        assert (weight.mean().numpy().item(), weight.variance().numpy().item()) == pytest.approx(
            (mean, variance), abs=5e-5
        )


@pytest.fixture(scope="module")
def two_outputs():
    """Correlated inputs, a bias and two outputs, behind a Flatten."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(30, 2)) @ [[1, 0.9], [0, 0.4]] + 1
    y = x @ rng.normal(size=(2, 2)) + 2 + rng.normal(size=(30, 2))
    train, test = (x[:10], y[:10]), (x[10:], y[10:])
    options = {"lams": [1], "method": "exact", "likelihood": Gaussian(0.8), "prior": cpe.priors.Normal(2)}
    return cpe.sweep(cpe.models.linear((2,), 2), train, test, **options), train, test


def test_the_free_energy_is_the_negative_log_evidence(two_outputs):
    study, (x, y), _ = two_outputs
    evidence = stats.multivariate_normal(cov=4 * (x @ x.T + 1) + 0.64 * np.eye(10)).logpdf(y.T).sum()
    assert study.table["free_energy"][0] == pytest.approx(-evidence / 10, rel=1e-6)


@pytest.mark.slow
def test_the_closed_forms_agree_with_draws(two_outputs):
    study, train, test = two_outputs
    posterior, row = study.posterior(1), study.table.iloc[0]
    on_train, on_test = posterior.log_likelihoods(train, test, num_draws=4000)
    sampled = {
        "gibbs_train": gibbs_statistic(on_train),
        "bayes_test": bayes_statistic(on_test),
        "cov_d_gibbs_test": gibbs_slope_statistic(on_train, on_test),
        "cov_d_bayes_test": bayes_slope_statistic(on_train, on_test),
    }
    for name, statistic in sampled.items():
        assert abs(statistic.value - row[name]) < 4 * statistic.monte_carlo_error, name

    prediction = posterior.predict(test[0][:3])
    deviations = np.array([posterior.draw(k)(test[0][:3]) for k in range(1000)]) - prediction.mean
    assert_mean(deviations, 0)
    assert_mean(deviations**2, prediction.epistemic)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (lambda: cpe.models.mlp((1,), 1), {}, "linear model"),
        (lambda: linear_model(1, activation="relu"), {}, "linear model"),
        (lambda: linear_model(1), {"prior": cpe.priors.Laplace()}, "Normal prior"),
        (lambda: linear_model(1, 3), {"likelihood": cpe.likelihoods.Categorical()}, "Gaussian likelihood"),
        (lambda: keras.Model(x := keras.Input((1,)), 2 * keras.layers.Dense(1)(x)), {}, "linear model"),
    ],
)
def test_other_problems_are_refused(model, options, message):
    with pytest.raises(ValueError, match=message):
        cpe.sweep(model(), DATA_B, DATA_B, method="exact", **{"likelihood": Gaussian(1), **options})
