import numpy as np
import pytest

from tfp_cpe.metrics import Estimate, Slopes, verdict


def judge(slope, lams=(0.5, 1, 2), **flags):
    return verdict(lams, [Slopes(Estimate(0, 0), Estimate(0, 0), slope)] * len(lams), **flags)


@pytest.mark.parametrize(
    ("slope", "label", "reason"),
    [
        (Estimate(-0.2, 0.1), "cold", None),
        (Estimate(-0.002, 0.0001), "cold", None),
        (Estimate(0.2, 0.1), "warm", None),
        (Estimate(0.001, 0.004), "flat", None),
        (Estimate(0.003, 0.004), "inconclusive", "too noisy"),
        (Estimate(-0.19, 0.1), "inconclusive", "too noisy"),
        (Estimate(-0.4, 0.1, dof=2), "inconclusive", "too noisy"),
        (Estimate(np.nan, np.nan), "inconclusive", "too noisy"),
    ],
)
def test_the_interval_decides(slope, label, reason):
    result = judge(slope)
    assert (result.label, result.reason) == (label, reason)
    assert "95% interval" in str(result)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"lams": (0.1, 1, 10)}, "grid"),
        ({"lams": (1, 2, 4)}, "grid"),
        ({"lams": (0.7, 1.1, 1.5)}, "grid"),
        ({"converged": False}, "not converged"),
        ({"collapsed": True}, "collapsed to the prior"),
    ],
)
def test_a_clear_slope_is_not_enough(options, reason):
    result = judge(Estimate(-1, 0.01), **options)
    assert (result.label, result.reason) == ("inconclusive", reason)


def test_a_computed_grid_may_miss_one_by_rounding():
    assert judge(Estimate(-1, 0.01), lams=(0.49999999999999994, 1.0000000000000002, 2.0000000000000004)).label == "cold"
