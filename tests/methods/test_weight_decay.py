"""Sweeps by the methods in which λ only weakens the weight decay."""

import keras
import numpy as np
import pytest

import tfp_cpe as cpe
from tests.problems import DATA_B, LINEAR_REFERENCE, assert_mean, linear_model, sweep_reference
from tfp_cpe.likelihoods import Gaussian
from tfp_cpe.training.descent import is_falling

pytestmark = pytest.mark.filterwarnings("ignore:Not converged")


def sweep_b(method, model=None, **options):
    defaults = {"lams": [1], "likelihood": Gaussian(1.0), "prior": cpe.priors.Normal(), "workers": 1, "num_draws": 4}
    return cpe.sweep(model or linear_model(1), DATA_B, DATA_B, method=method, **defaults | options)


@pytest.mark.slow
def test_sgd_finds_problem_bs_mode_at_each_lambda():
    study = sweep_b("sgd", linear_model(1, kernel_regularizer="l2"), lams=[1, 4])
    modes = [study.posterior(lam).predict([[1.0]]).mean.item() for lam in (1, 4)]
    assert modes == pytest.approx([0.8333, 0.9524], abs=1e-4)
    assert study.table["num_draws"].tolist() == [1, 1]
    assert study.table["cov_d_bayes_test"].isna().all()
    assert study.table["gibbs_test"].tolist() == study.table["bayes_test"].tolist()


@pytest.mark.slow
def test_another_prior_gives_its_own_mode():
    study = sweep_b("sgd", prior=cpe.priors.Laplace(1.0))
    assert study.posterior(1).predict([[1.0]]).mean.item() == pytest.approx((5 - 2**0.5) / 5, abs=1e-4)


@pytest.mark.parametrize("method", ["sgd", "swag"])
@pytest.mark.slow
def test_the_verdict_is_about_weight_decay(method, capsys):
    study = sweep_reference("orthogonal", method, lams=[0.5, 1, 2])
    printed = capsys.readouterr().out
    assert study.verdict == "cold"
    assert "Verdict: weaker weight decay helps. Weaker weight decay" in printed
    assert "There is a cold" not in printed + repr(study)
    assert study.warnings == []
    assert "weight decay" in study.plot().axes[0].get_title()


@pytest.mark.slow
def test_swa_is_near_the_mode_and_the_scale_is_swags_own():
    exact, swa, iterates = (
        sweep_reference("orthogonal", m, lams=[1]).posterior(1) for m in ("exact", "swa", "sgd-empirical")
    )
    assert_mean(iterates.predict_draws(np.eye(4)), exact.predict(np.eye(4)).mean)
    np.testing.assert_allclose(swa.predict(np.eye(4)).mean, iterates.predict(np.eye(4)).mean, rtol=1e-5)
    narrow, wide = (
        sweep_reference("orthogonal", ("swag", {"covariance_scale": scale}), lams=[1], epochs=40) for scale in (1, 4)
    )
    x = LINEAR_REFERENCE["orthogonal"]["x_test"]
    np.testing.assert_allclose(
        wide.posterior(1).predict(x).epistemic, 4 * narrow.posterior(1).predict(x).epistemic, 1e-3
    )
    assert wide.table["method"][0] == "swag:covariance_scale=4"


@pytest.mark.slow
@pytest.mark.parametrize(("method", "rate"), [("swag", 0.5), ("sgd", 0.5), ("laplace", 0)])
def test_only_the_sgd_family_trains_with_dropout(method, rate):
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dropout(0.5), keras.layers.Dense(1)])
    posterior = sweep_b(method, model, epochs=8).posterior(1)
    assert posterior._model.layers[0].rate == rate
    assert np.ptp(posterior.draw(0)(np.ones((50, 1)))) == 0


@pytest.mark.slow
def test_the_rate_falls_back_until_training_is_stable():
    study = sweep_b("sgd", likelihood=Gaussian(0.03), epochs=600)
    assert study.table["learning_rate"][0] == pytest.approx(0.05 / 64)
    assert study.posterior(1).predict([[1.0]]).mean.item() == pytest.approx(1, abs=1e-3)


@pytest.mark.slow
def test_a_given_rate_that_diverges_leaves_the_other_fits():
    study = sweep_b("sgd", lams=[0.001, 1, 2], learning_rate=0.1, epochs=300)
    assert study.table["converged"].tolist() == [False, True, True]
    assert "diverged" in study.warnings[0]
    assert sweep_b("sgd", lams=[0.001, 1], epochs=300).table["learning_rate"].nunique() == 1


@pytest.mark.parametrize(("time_constant", "expected"), [(3, False), (40, True), (1e4, True)])
def test_a_plateau_is_told_from_a_slow_descent(time_constant, expected):
    losses = 2 * np.exp(-np.arange(75) / time_constant) + np.random.default_rng(0).normal(0, 1e-4, 75)
    assert is_falling(losses) == expected


@pytest.mark.long
def test_swag_beats_the_sgd_point_under_a_wide_prior():
    model = cpe.models.small_cnn((28, 28, 1), 10)
    comparison = cpe.compare(model, **cpe.data.demo()._asdict(), methods=["sgd", "swag"], prior=cpe.priors.Normal(1.0))
    point, swag = comparison.table["nll"]
    assert swag < point
    assert comparison.warnings == []
