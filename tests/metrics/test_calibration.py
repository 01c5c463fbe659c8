import numpy as np
import pytest

from tfp_cpe import metrics

PROBABILITIES = np.array([[0.9, 0.1], [0.9, 0.1], [0.35, 0.65], [0.35, 0.65]])
LABELS = np.array([0, 1, 1, 1])


@pytest.mark.parametrize("labels", [LABELS, LABELS[:, None], np.eye(2)[LABELS]])
@pytest.mark.parametrize("probabilities", [PROBABILITIES, PROBABILITIES[:, 1], PROBABILITIES[:, 1:]])
def test_values_by_hand(probabilities, labels):
    assert metrics.accuracy(probabilities, labels).value == 0.75
    assert metrics.accuracy(probabilities, labels).stderr == pytest.approx(0.25)
    assert metrics.ece(probabilities, labels).value == pytest.approx((0.4 + 0.35) / 2)


def test_ece_agrees_with_tfp():
    import tensorflow_probability as tfp

    rng = np.random.default_rng(0)
    probabilities, labels = rng.dirichlet([0.5] * 4, size=500), rng.integers(4, size=500)
    expected = tfp.stats.expected_calibration_error(15, np.log(probabilities).astype("float32"), labels.astype("int32"))
    assert metrics.ece(probabilities, labels).value == pytest.approx(float(expected), abs=1e-5)


@pytest.mark.parametrize(
    ("probabilities", "labels", "message"),
    [(PROBABILITIES * 3, LABELS, "softmax"), (PROBABILITIES, LABELS + 1, "0 to 1"), (PROBABILITIES, [0], "4 class")],
)
def test_bad_input_is_refused(probabilities, labels, message):
    with pytest.raises(ValueError, match=message):
        metrics.accuracy(probabilities, labels)
