import math

import numpy as np
import pytest
from scipy import stats

from tfp_cpe import metrics
from tfp_cpe.metrics.covariance import bayes_slope_statistic, gibbs_slope_statistic


def problem_b(lam, noise):
    """Log-likelihoods of y = wx + N(0, 1) on (1, 1) and (2, 2), and on the test point (1, 1)."""
    precision = 1 + 5 * lam
    w = (5 * lam / precision + noise / math.sqrt(precision))[..., None]
    return stats.norm.logpdf([1, 2], w * [1, 2]), stats.norm.logpdf([1], w)


@pytest.fixture
def random_arrays():
    rng = np.random.default_rng(0)
    shared = rng.normal(size=(7, 1))
    return shared + rng.normal(size=(7, 5)), 30 * (shared + rng.normal(size=(7, 4)))


def test_covariance_slopes_are_per_example():
    train, test = problem_b(1, np.random.default_rng(0).normal(size=200_000))
    for statistic, expected in [
        (gibbs_slope_statistic(train, train), -0.231481),
        (gibbs_slope_statistic(train, test), -0.092593),
        (bayes_slope_statistic(train, test), -0.077948),
    ]:
        assert abs(statistic.value - expected) < 4 * statistic.monte_carlo_error < 0.05 * abs(expected)


def test_covariance_slopes_equal_their_definitions(random_arrays):
    train, test = random_arrays
    slopes, fit = metrics.covariance_slopes(train, test), train.sum(axis=1)
    assert slopes.gibbs_train.value == pytest.approx(-fit.var(ddof=1) / 5)
    assert slopes.gibbs_test.value == pytest.approx(np.cov(fit, -test.mean(axis=1))[0, 1])
    assert slopes.bayes_test.value == pytest.approx(-np.mean([np.cov(fit, p)[0, 1] / p.mean() for p in np.exp(test).T]))


@pytest.mark.parametrize("form", [metrics.bayes_slope_by_update, metrics.bayes_slope_by_score])
def test_the_three_forms_of_the_bayes_slope_are_equal(random_arrays, form):
    train, test = random_arrays
    expected = metrics.covariance_slopes(train, test).bayes_test
    assert form(train - 500, test - 10_000).value == pytest.approx(expected.value, rel=1e-9)
    assert form(train, test).stderr == pytest.approx(expected.stderr)


@pytest.mark.parametrize("statistic", [gibbs_slope_statistic, bayes_slope_statistic])
def test_the_jackknife_equals_leaving_each_draw_out(random_arrays, statistic):
    expected = [statistic(*(np.delete(array, k, axis=0) for array in random_arrays)).value for k in range(7)]
    assert statistic(*random_arrays).without_draw == pytest.approx(expected)


def test_a_point_estimate_has_no_covariance_slopes():
    slopes = metrics.covariance_slopes([[-1.0, -2.0]], [[-1.0]])
    assert all(math.isnan(slope.value) for slope in vars(slopes).values())


def test_refit_slopes_match_the_derivative_of_an_exact_posterior():
    noise = stats.norm.ppf((np.arange(20_000) + 0.5) / 20_000)
    lams = [1.01, 0.99, 1]
    above, below, middle = metrics.refit_slopes(lams, *zip(*(problem_b(lam, noise) for lam in lams), strict=True))
    assert middle.gibbs_train.value == pytest.approx(-0.231481, rel=1e-3)
    assert middle.bayes_test.value == pytest.approx(-0.077948, rel=1e-3)
    assert math.isnan(above.bayes_test.value)
    assert math.isnan(below.gibbs_train.stderr)


def test_refit_slopes_are_exact_for_a_parabola_on_an_uneven_grid():
    lams = [1, 2, 16]
    arrays = [np.full((1, 3), -(math.log(lam) ** 2)) for lam in lams]
    assert metrics.refit_slopes(lams, arrays, arrays)[1].gibbs_test.value == pytest.approx(math.log(2))


def test_refit_errors_are_paired():
    rng = np.random.default_rng(0)
    shared = rng.normal(size=(20, 1)) + rng.normal(size=100)
    arrays = [shared + 0.1 * math.log(lam) for lam in (0.5, 1, 2)]
    slope = metrics.refit_slopes([0.5, 1, 2], arrays, arrays)[1].bayes_test
    assert slope.value == pytest.approx(-0.1)
    assert slope.stderr < 1e-9 < 0.1 < metrics.bayes_loss(arrays[1]).stderr


@pytest.mark.slow
def test_refit_intervals_cover_training_noise_with_three_seeds():
    rng, trials, covered = np.random.default_rng(0), 400, 0
    for _ in range(trials):
        arrays = [0.1 * math.log(lam) + rng.normal(size=(3, 1, 1)) + np.zeros((4, 5)) for lam in (0.5, 1, 2)]
        low, high = metrics.refit_slopes([0.5, 1, 2], arrays, arrays)[1].bayes_test.interval()
        covered += low < -0.1 < high
    assert abs(covered / trials - 0.95) < 3 * math.sqrt(0.95 * 0.05 / trials)


@pytest.mark.parametrize(
    ("lams", "shapes", "message"),
    [
        ([1, 2], [(3, 4)], "for each λ"),
        ([1, 2], [(3, 4), (3, 5)], "paired"),
        ([1, 1], [(3, 4)] * 2, "only once"),
        ([0, 1], [(3, 4)] * 2, "above 0"),
    ],
)
def test_refit_slopes_refuse_what_cannot_be_paired(lams, shapes, message):
    arrays = [np.zeros(shape) for shape in shapes]
    with pytest.raises(ValueError, match=message):
        metrics.refit_slopes(lams, arrays, arrays)


def test_covariance_slopes_need_the_same_draws():
    with pytest.raises(ValueError, match="same draws"):
        metrics.covariance_slopes(np.zeros((3, 4)), np.zeros((4, 4)))
