import math

import numpy as np
import pytest
from scipy import stats

from tfp_cpe import metrics
from tfp_cpe.metrics.estimate import Statistic, pool
from tfp_cpe.metrics.losses import bayes_statistic, gibbs_statistic


def test_gibbs_and_bayes_are_means_and_not_confused():
    log_p = np.log([[0.9] * 5, [0.1] * 5])
    assert metrics.bayes_loss(log_p).value == pytest.approx(0.693147, abs=1e-6)
    assert metrics.gibbs_loss(log_p).value == pytest.approx(1.203973, abs=1e-6)


def test_tiny_probabilities_stay_exact():
    log_p = np.array([[-10_000], [-10_001]], "float32")
    assert metrics.bayes_loss(log_p).value == pytest.approx(10_000 - math.log((1 + math.exp(-1)) / 2), abs=1e-9)


@pytest.mark.filterwarnings("error")
def test_an_impossible_example_makes_only_the_gibbs_loss_infinite():
    log_p = [[-np.inf, 0.0], [0.0, 0.0], [0.0, 0.0]]
    assert metrics.gibbs_loss(log_p).value == math.inf
    assert metrics.bayes_loss(log_p).value == pytest.approx(-math.log(2 / 3) / 2)


def test_one_draw_has_the_usual_error_over_examples():
    log_p = -np.random.default_rng(0).exponential(size=(1, 50))
    estimate = metrics.bayes_loss(log_p)
    assert estimate.value == pytest.approx(metrics.gibbs_loss(log_p).value)
    assert estimate.interval() == pytest.approx(stats.t.interval(0.95, 49, -log_p.mean(), stats.sem(log_p[0])))


@pytest.mark.parametrize("statistic", [gibbs_statistic, bayes_statistic])
def test_the_jackknife_equals_leaving_each_draw_out(statistic):
    log_p = np.random.default_rng(0).normal(size=(6, 9)) * 100  # One draw dominates each example.
    expected = [statistic(np.delete(log_p, k, axis=0)).value for k in range(6)]
    assert statistic(log_p).without_draw == pytest.approx(expected)


@pytest.mark.parametrize(("draws", "examples"), [(30, 2000), (400, 30)])
@pytest.mark.parametrize(("loss", "truth"), [(metrics.gibbs_loss, 2.0), (metrics.bayes_loss, 2 - 0.4**2 / 2)])
def test_intervals_cover_whether_draws_or_examples_are_scarce(loss, truth, draws, examples):
    rng, trials, covered = np.random.default_rng(0), 300, 0
    for _ in range(trials):
        low, high = loss(-2 + 0.4 * rng.normal(size=(draws, 1)) + 0.4 * rng.normal(size=examples)).interval()
        covered += low < truth < high
    assert abs(covered / trials - 0.95) < 3 * math.sqrt(0.95 * 0.05 / trials)


def test_the_error_of_b_includes_its_bias_from_few_draws():
    estimate = metrics.bayes_loss(np.random.default_rng(0).normal(size=(8, 50_000)))
    bias = estimate.value + 0.5
    assert bias > 0.05
    assert bias < 2 * estimate.stderr


def test_seeds_get_students_t():
    estimate = pool([Statistic(np.full(10, value)) for value in (1.0, 2.0, 4.0)])
    assert estimate.interval() == pytest.approx(stats.t.interval(0.95, 2, 7 / 3, stats.sem([1, 2, 4])))


def test_a_level_in_percent_is_refused():
    with pytest.raises(ValueError, match="below 1"):
        metrics.Estimate(0, 1).interval(95)


def test_an_estimate_prints_the_digits_that_count():
    assert str(metrics.Estimate(0.61234, 0.0171)) == "0.612 ± 0.017"


@pytest.mark.parametrize(
    ("values", "message"),
    [([-1.0, -2.0], r"\[draws, examples\]"), (np.empty((0, 3)), "empty"), ([[0.0, np.nan]], r"nan at index \[0, 1\]")],
)
def test_bad_arrays_are_refused(values, message):
    with pytest.raises(ValueError, match=message):
        metrics.gibbs_loss(values)
