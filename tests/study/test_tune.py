import math

import numpy as np
import pytest

import tfp_cpe as cpe
from tests.problems import linear_model
from tfp_cpe.study.analysis.bracketing import first_lams, next_lam

BOUNDS = (1 / 16, 256)


def search(loss, bounds=BOUNDS, **options):
    losses = {lam: loss(lam) for lam in first_lams(bounds)}
    while lam := next_lam(losses, bounds, 0.01, **options):
        assert lam not in losses
        assert bounds[0] <= lam <= bounds[1]
        losses[lam] = loss(lam)
    return losses


@pytest.mark.parametrize("best", np.geomspace(0.07, 240, 15))
@pytest.mark.parametrize("shape", [lambda r: 0.1 * math.log(r) ** 2, lambda r: 0.1 * (r**0.5 + r**-0.5 - 2)])
def test_the_search_comes_within_its_tolerance_in_few_fits(shape, best):
    losses = search(lambda lam: shape(lam / best))
    assert min(losses.values()) < 0.01
    assert len(losses) <= 7


def test_the_search_passes_a_collapsed_plateau_and_avoids_divergence():
    plateau = search(lambda lam: 2.3 if lam < 20 else 1 + 0.1 * math.log(lam / 64) ** 2, collapsed=[1, 4, 16])
    assert min(plateau.values()) == 1
    cliff = search(lambda lam: math.inf if lam > 10 else 1 / lam)
    assert min(cliff, key=cliff.get) == 8
    assert list(search(lambda lam: lam, bounds=(8, 64))) == [8, 32, 16]


def tuned(noise_scale, **options):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2030, 20))
    y = x @ rng.normal(size=20) + rng.normal(size=2030)
    options |= {"method": "exact", "likelihood": cpe.likelihoods.Gaussian(noise_scale)}
    data = (linear_model(20), (x[:30], y[:30]))
    return cpe.tune(*data, (x[30:], y[30:]), **options), data, (x[30:], y[30:]), options


def test_tune_finds_the_optimum_inside_its_interval_and_keeps_that_posterior():
    tuning, data, validation, options = tuned(0.5)
    grid = cpe.sweep(*data, validation, validation=validation, lams=np.geomspace(1 / 16, 1, 9), **options)
    assert tuning.optimum == "clear"
    assert tuning.interval[0] < grid.best_lam < tuning.interval[1]
    assert tuning.table["bayes_validation"].min() < grid.table["bayes_validation"].min() + 0.01
    assert "bayes_test" not in tuning.table
    opened = cpe.Tuning(tuning.path)
    np.testing.assert_array_equal(
        opened.posterior().predict(data[1]).total, tuning.posterior(tuning.best_lam).predict(data[1]).total
    )
    assert "95% interval" in opened._repr_html_()


def test_tune_says_when_the_optimum_is_at_a_bound_or_flat():
    with pytest.warns(UserWarning, match="Widen the bounds"):
        at_bound, *_ = tuned(0.5, bounds=(1, 16), verbose=False)
    assert (at_bound.optimum, at_bound.best_lam, at_bound.interval) == ("at a bound", 1, (1, 2))
    flat, *_ = tuned(3.0, bounds=(1e4, 1e8))
    assert flat.optimum == "flat"
    assert "The optimum is flat" in repr(flat)
