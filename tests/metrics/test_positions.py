import numpy as np
import pytest

from tfp_cpe import metrics

RNG = np.random.default_rng(0)
P, WEIGHTS = RNG.dirichlet([1, 1, 1], (40, 5)), RNG.integers(3, size=(40, 5))
LABELS = np.where(WEIGHTS > 0, RNG.integers(3, size=(40, 5)), -100)


def repeated(values):
    return np.repeat(values.reshape(200, *values.shape[2:]), WEIGHTS.ravel(), axis=0)


@pytest.mark.parametrize(
    ("probabilities", "labels"),
    [
        (np.broadcast_to([0.3, 0.7], (4, 5, 5, 2)), np.ones((4, 5, 5))),
        (np.broadcast_to([0.3, 0.7], (4, 5, 5, 2)), np.broadcast_to([0, 1], (4, 5, 5, 2))),
        (np.full((4, 5, 5, 1), 0.7), np.ones((4, 5, 5))),
        (np.full((4, 5, 5), 0.7), np.ones((4, 5, 5))),
        (np.full((4, 3), 0.7), np.ones((4, 3))),
    ],
)
def test_pixels_and_independent_labels_are_scored_one_by_one(probabilities, labels):
    assert metrics.ece(probabilities, labels).value == pytest.approx(0.3)
    assert metrics.accuracy(probabilities, labels).value == 1
    assert metrics.brier_score(probabilities, labels).value == pytest.approx(0.18)
    assert metrics.accuracy_by_draws([probabilities] * 2, labels).y.tolist() == [1, 1]


@pytest.mark.parametrize("measure", [metrics.accuracy, metrics.ece, metrics.brier_score])
def test_a_weight_counts_as_that_many_copies(measure):
    assert measure(P, LABELS, weights=WEIGHTS).value == pytest.approx(measure(repeated(P), repeated(LABELS)).value)


@pytest.mark.parametrize(
    "draw", [metrics.reliability_curve, metrics.accuracy_by_entropy, metrics.accuracy_below_entropy]
)
def test_it_does_in_the_curves_too(draw):
    weighted, flat = draw(P, LABELS, weights=WEIGHTS), draw(repeated(P), repeated(LABELS))
    np.testing.assert_allclose([weighted.x, weighted.y], [flat.x, flat.y])


def test_it_does_in_regression():
    means, y = RNG.normal(size=(3, 40, 5)), np.where(WEIGHTS > 0, RNG.normal(size=(40, 5)), np.nan)
    flat = np.array([repeated(draw) for draw in means])
    assert metrics.rmse(means[0], y, weights=WEIGHTS).value == pytest.approx(metrics.rmse(flat[0], repeated(y)).value)
    curves = metrics.coverage_curve(means, y, 0.5, weights=WEIGHTS), metrics.coverage_curve(flat, repeated(y), 0.5)
    np.testing.assert_allclose(curves[0].y, curves[1].y)


def test_positions_that_repeat_their_example_leave_the_errors_as_they_are():
    p, labels = P[:, 0], LABELS[:, 0].clip(0)
    copies = np.repeat(p[:, None], 50, axis=1), np.repeat(labels[:, None], 50, axis=1)
    assert metrics.accuracy(*copies).stderr == pytest.approx(metrics.accuracy(p, labels).stderr)
    np.testing.assert_allclose(metrics.reliability_curve(*copies).stderr, metrics.reliability_curve(p, labels).stderr)


def test_the_error_of_a_mean_over_sequences_of_any_length_is_its_spread_over_data_sets():
    def estimate():
        skill, lengths = RNG.uniform(size=(100, 1)), RNG.integers(1, 21, (100, 1))
        found = metrics.accuracy(
            np.full((100, 20), 0.9), RNG.uniform(size=(100, 20)) < skill, weights=np.arange(20) < lengths
        )
        return found.value, found.stderr

    values, errors = np.array([estimate() for _ in range(1000)]).T
    assert abs(errors.mean() / values.std() - 1) < 4.5 / np.sqrt(2 * 1000)


def test_each_position_has_its_entropy():
    np.testing.assert_allclose(metrics.predictive_entropy(P), -(P * np.log(P)).sum(axis=-1))
    assert metrics.mutual_information([P, P[::-1]]).shape == (40, 5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: metrics.accuracy(P, LABELS), "Give padding the weight 0"),
        (lambda: metrics.accuracy(P, LABELS, weights=WEIGHTS.T), r"weights have the shape \(5, 40\)"),
        (lambda: metrics.accuracy(P, LABELS, weights=0 * WEIGHTS), "at least one must be above 0"),
        (lambda: metrics.accuracy([[0.5, 0.5]], [[1, 1]]), r"probabilities\[..., None\]"),
        (lambda: metrics.accuracy([[0.9, 0.6]], [[1, 0]]), "sum to 1"),
        (lambda: metrics.predictive_entropy(np.full((4, 3), 0.7)), r"probabilities\[..., None\]"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_fix(call, message):
    with pytest.raises(ValueError, match=message):
        call()
