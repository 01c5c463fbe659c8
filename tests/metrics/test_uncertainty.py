"""The measures of uncertainty against scikit-learn, TFP and SciPy, and their errors against repeated samples."""

import numpy as np
import pytest
import tensorflow_probability as tfp
from scipy import special, stats
from sklearn import calibration
from sklearn import metrics as sk

from tfp_cpe import metrics

RNG = np.random.default_rng(0)
DRAWS = special.softmax(2 * RNG.normal(size=(1, 500, 4)) + RNG.normal(size=(6, 500, 4)), axis=-1)
P = DRAWS.mean(axis=0)
LABELS = (RNG.random((500, 1)) > DRAWS[0].cumsum(axis=1)).sum(axis=1)
CORRECT = P.argmax(axis=1) == LABELS
INSIDE, OUTSIDE = RNG.normal(size=400).round(1), RNG.normal(1.5, size=300).round(1)  # Rounded, for ties.
IS_OUTSIDE, SCORES = np.repeat([0, 1], [400, 300]), np.concatenate([INSIDE, OUTSIDE])


@pytest.mark.parametrize(("binning", "strategy"), [("width", "uniform"), ("mass", "quantile")])
def test_reliability_and_ece(binning, strategy):
    accuracy, confidence = calibration.calibration_curve(CORRECT, P.max(axis=1), n_bins=10, strategy=strategy)
    curve = metrics.reliability_curve(P, LABELS, 10, binning=binning)
    np.testing.assert_allclose([curve.x[~np.isnan(curve.x)], curve.y[~np.isnan(curve.y)]], [confidence, accuracy])
    counts = np.histogram(P.max(axis=1), np.linspace(0, 1, 11))[0] if binning == "width" else np.full(10, 50)
    expected = np.average(np.abs(accuracy - confidence), weights=counts[counts > 0])
    assert metrics.ece(P, LABELS, 10, binning=binning).value == pytest.approx(expected)


def test_equal_confidences_share_a_bin():
    p, labels = np.full(100, 0.7), np.arange(100) < 70
    assert metrics.ece(p, labels, binning="mass").value == pytest.approx(0)


def test_brier_score():
    assert metrics.brier_score(P, LABELS).value == pytest.approx(np.mean(tfp.stats.brier_score(LABELS, np.log(P))) + 1)
    assert metrics.brier_score(P[:, 0], LABELS == 0).value == pytest.approx(
        2 * sk.brier_score_loss(LABELS == 0, P[:, 0])
    )


def test_entropy_and_mutual_information():
    np.testing.assert_allclose(metrics.predictive_entropy(P), stats.entropy(P, axis=1))
    np.testing.assert_allclose(metrics.mutual_information(DRAWS), stats.entropy(DRAWS, P[None], axis=2).mean(axis=0))
    assert metrics.mutual_information([[[1.0]], [[0.0]]]) == pytest.approx([np.log(2)])


def test_accuracy_by_and_below_entropy():
    entropy = stats.entropy(P, axis=1)
    binned = stats.binned_statistic(entropy, [entropy, CORRECT], bins=5, range=(0, np.log(4))).statistic
    curve = metrics.accuracy_by_entropy(P, LABELS, 5)
    np.testing.assert_allclose([curve.x, curve.y], binned)
    below = metrics.accuracy_below_entropy(P, LABELS)
    assert np.isnan(below.y[0])
    assert below.y[[25, 50]] == pytest.approx([CORRECT[entropy <= np.log(4) / 2].mean(), CORRECT.mean()])


def test_detection():
    assert metrics.auroc(INSIDE, OUTSIDE).value == pytest.approx(sk.roc_auc_score(IS_OUTSIDE, SCORES))
    passed_outside, passed_inside, _ = sk.roc_curve(1 - IS_OUTSIDE, -SCORES, drop_intermediate=False)
    assert metrics.fpr95(INSIDE, OUTSIDE).value == pytest.approx(passed_outside[np.argmax(passed_inside >= 0.95)])
    alarms, hits, _ = sk.roc_curve(IS_OUTSIDE, SCORES, drop_intermediate=False)
    curve = metrics.roc_curve(INSIDE, OUTSIDE)
    assert curve.y == pytest.approx([hits[alarms <= share + 1e-12].max() for share in curve.x])
    curve = metrics.detection_accuracy(INSIDE, OUTSIDE)
    assert curve.y == pytest.approx([sk.balanced_accuracy_score(IS_OUTSIDE, limit < SCORES) for limit in curve.x])


def test_curves_by_draws():
    log_p = np.log(DRAWS[:, np.arange(500), LABELS])
    nll, accuracy = metrics.nll_by_draws(log_p), metrics.accuracy_by_draws(DRAWS, LABELS)
    assert nll.x.tolist() == accuracy.x.tolist() == [1, 2, 4, 6]
    pairs = np.mean([sk.log_loss(LABELS, DRAWS[[k, k + 3]].mean(axis=0)) for k in range(3)])
    assert nll.y[[0, 1, 3]] == pytest.approx([metrics.gibbs_loss(log_p).value, pairs, sk.log_loss(LABELS, P)])
    assert accuracy.y[[0, 3]] == pytest.approx([(DRAWS.argmax(axis=2) == LABELS).mean(), CORRECT.mean()])


def test_regression():
    y = np.random.default_rng(1).normal(size=500)
    assert metrics.rmse(P[:, :1], y).value == pytest.approx(sk.root_mean_squared_error(y, P[:, 0]))
    assert metrics.coverage(np.zeros((1, 500, 1)), y, 0.5, 0.9).value == np.mean(np.abs(y) < 0.5 * stats.norm.ppf(0.95))
    # The central half of this mixture runs from one mode to the other. A Gaussian's would end at ±6.8.
    assert metrics.coverage([[-10, -10], [10, 10]], [9.9, 10.1], 1.0, level=0.5).value == 0.5
    curve = metrics.coverage_curve(np.zeros((1, 500)), y, 1.0)
    assert (np.abs(curve.y - curve.x) < 4.5 * np.sqrt(curve.x * (1 - curve.x) / 500)).all()


@pytest.mark.parametrize("measure", [metrics.auroc, metrics.fpr95, metrics.rmse])
def test_errors_match_the_spread_over_samples(measure):
    rng = np.random.default_rng(2)
    estimates = [measure(rng.normal(size=1000), rng.normal(1.5, size=1000)) for _ in range(400)]
    ratio = np.std([e.value for e in estimates]) / np.sqrt(np.mean([e.stderr**2 for e in estimates]))
    assert ratio == pytest.approx(1, abs=4.5 / np.sqrt(2 * 400))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: metrics.ece(P, LABELS, binning="equal"), "Choose from: width, mass"),
        (lambda: metrics.accuracy(P, P), "one-hot"),
        (lambda: metrics.mutual_information(P), "predict_draws"),
        (lambda: metrics.predictive_entropy(np.log(P)), "softmax"),
        (lambda: metrics.auroc(P, OUTSIDE), "one finite score"),
        (lambda: metrics.fpr95(INSIDE, [1, np.nan]), "one finite score"),
        (lambda: metrics.rmse(P, LABELS), "one finite prediction"),
        (lambda: metrics.coverage(P[:, 0], LABELS, 1.0), "all draws"),
        (lambda: metrics.coverage(P.T, LABELS, 1.0, level=95), "below 1"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
