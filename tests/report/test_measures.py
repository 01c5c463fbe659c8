import numpy as np
import pytest
from matplotlib.figure import Figure

import tfp_cpe as cpe
from tfp_cpe import metrics
from tfp_cpe.metrics.curve import Curve, mean_curve

P, LABELS = np.array([[0.9, 0.1], [0.6, 0.4], [0.3, 0.7]]), [0, 1, 1]


def drawn(results):
    axes = cpe.plot(results, Figure().add_subplot())
    axes.figure.draw_without_rendering()
    return axes


def test_a_curve_is_drawn_with_its_labels_as_text():
    axes = drawn({r"$\nosuch$": metrics.reliability_curve(P, LABELS), "_b": metrics.reliability_curve(P, [0, 0, 0])})
    np.testing.assert_allclose(axes.lines[1].get_xydata(), [[0.6, 0], [0.7, 1], [0.9, 1]])
    assert (axes.get_xlabel(), len(axes.get_legend().texts)) == ("confidence", 2)


def test_estimates_and_scores_are_drawn():
    estimate = metrics.brier_score(P, LABELS)
    assert tuple(drawn({"a": estimate}).lines[0].get_xdata()) == estimate.interval()
    assert drawn(metrics.predictive_entropy(P)).patches[0].get_data().values.sum() == pytest.approx(1)


@pytest.mark.parametrize("results", [{}, P, {"a": metrics.accuracy(P, LABELS), "b": P[0]}, "text"])
def test_what_cannot_be_drawn_is_refused(results):
    with pytest.raises(ValueError, match="must be a Curve"):
        drawn(results)


def test_a_mean_curve_skips_empty_bins_and_adds_the_spread_of_seeds():
    x, error = np.arange(3.0), np.full(3, 3.0)
    mean = mean_curve([Curve("c", x, np.array(y), error) for y in ([0, 1, np.nan], [8, np.nan, np.nan])])
    np.testing.assert_allclose([mean.y, mean.stderr], [[4, 1, np.nan], [5, 3, np.nan]])
