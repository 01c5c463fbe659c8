import numpy as np
import pandas as pd
import pytest

import tfp_cpe as cpe
from tests.problems import assert_same_results, linear_model

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 2))
Y = (2000 + 250 * X[:, 0] + 150 * RNG.normal(size=60)).astype(np.float16)
HUGE, HIDDEN = np.where(np.arange(60)[:, None] == 7, 1e39, X), np.ma.masked_greater(X, 2)


def sweep(x, y, **options):
    defaults = {"method": "exact", "lams": [1], "standardise": True, "verbose": False}
    return cpe.sweep(linear_model(2), (x[:40], y[:40]), (x[40:], y[40:]), **defaults | options)


@pytest.mark.slow
@pytest.mark.usefixtures("rough_noise_scale")
@pytest.mark.filterwarnings("ignore::UserWarning", "error::RuntimeWarning")
@pytest.mark.parametrize("standardise", [True, False])
def test_half_precision_targets_give_what_single_precision_does(standardise):
    assert_same_results(*(sweep(X, Y.astype(dtype), standardise=standardise) for dtype in (np.float16, np.float32)))


@pytest.fixture(scope="module")
def posteriors():
    options = {"likelihood": cpe.likelihoods.Gaussian(150.0), "point_fit": False, "verbose": True}
    return [
        sweep(X, Y, standardise=False, **options).posterior(1),
        sweep(X, Y, **options).posterior(1),
        sweep(pd.DataFrame(X), Y, **options).posterior(1),
    ]


def test_a_number_beyond_float32_is_refused_by_its_example(posteriors):
    for posterior, x in zip(posteriors, (HUGE, HUGE, pd.DataFrame(HUGE)), strict=True):
        with pytest.raises(ValueError, match=r"(?i)example 7.*too large"):
            posterior.predict(x)
    with pytest.raises(ValueError, match=r"targets of `train` have 1e\+39 in example 7"):
        sweep(X, HUGE[:, 0], standardise=False)


def test_a_masked_array_is_refused_wherever_it_comes(posteriors):
    for call in (
        lambda: posteriors[0].predict(HIDDEN),
        lambda: posteriors[1].predict(HIDDEN),
        lambda: posteriors[0].predict(list(HIDDEN)),
        lambda: posteriors[0].log_likelihoods((X, HIDDEN.sum(axis=1) * np.ma.masked_greater(X[:, 0], 1))),
        lambda: sweep(np.ma.masked_greater(X, 1), Y),
        lambda: cpe.metrics.rmse(X, HIDDEN),
        lambda: cpe.metrics.gibbs_loss(HIDDEN),
        lambda: cpe.metrics.accuracy([0.2, 0.9], np.ma.array([0, 1], mask=[0, 1])),
    ):
        with pytest.raises(ValueError, match="masked array"):
            call()
    np.testing.assert_array_equal(posteriors[0].predict(np.ma.array(X)).mean, posteriors[0].predict(X).mean)


def test_complex_numbers_are_refused(posteriors):
    with pytest.raises(ValueError, match="complex"):
        posteriors[0].predict(X + 1j)
