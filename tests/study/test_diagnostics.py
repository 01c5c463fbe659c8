from dataclasses import replace

import numpy as np
import pytest

from tests.problems import BLOBS, linear_model, planned
from tfp_cpe.metrics.estimate import Statistic
from tfp_cpe.study.analysis import reliability as diagnostics
from tfp_cpe.study.analysis.panel import Panel
from tfp_cpe.study.fitting.refits import at_greater_length
from tfp_cpe.study.fitting.result import FitResult


def outcome(lam, gibbs, kl=1.0, slope=-0.1, slope_error=0.0, steps=100):
    statistics = {
        "gibbs_train": Statistic(np.array([gibbs])),
        "cov_d_gibbs_train": Statistic(np.array([slope]), slope + slope_error / np.sqrt(999) * (-1) ** np.arange(1000)),
    }
    return FitResult(lam, 0, 10, statistics, kl, steps=steps, has_posterior=True)


def panel_of(*outcomes):
    return Panel({each.lam: [each] for each in outcomes})


def test_a_fit_that_another_beats_at_its_own_lambda_has_not_converged():
    panel = diagnostics.with_cross_checks(panel_of(outcome(1, 1.0, kl=2), outcome(2, 1.0, kl=3), outcome(4, 0.9, kl=4)))
    assert [panel.is_converged(lam) for lam in panel.lams] == [True, False, True]
    assert str(diagnostics.convergence_warnings(panel)[0]).startswith(
        "Not converged at λ = 2, so the curves are unreliable there. A fit"
    )


@pytest.mark.parametrize(
    ("slope", "error", "flagged"), [(-0.19, 0, False), (-0.21, 0, True), (-0.04, 0, True), (-0.3, 0.11, False)]
)
def test_slopes_disagree_beyond_a_factor_of_two_and_their_errors(slope, error, flagged):
    panel = panel_of(*(outcome(lam, -0.1 * np.log(lam), slope=slope, slope_error=error) for lam in (0.5, 1, 2)))
    assert bool(diagnostics.slope_warnings(panel)) == flagged


@pytest.mark.parametrize(("steps", "flagged"), [((1, 1, 1, 2), False), ((1, 1, 2, 2), True)])
def test_unequal_training_around_one_is_noted(steps, flagged):
    panel = panel_of(*(outcome(lam, 1.0, steps=count) for lam, count in zip((0.5, 1, 2, 4), steps, strict=True)))
    assert bool(diagnostics.length_warnings(panel)) == flagged


def test_only_a_fit_that_a_longer_one_beats_is_redone():
    fits = [outcome(1, 1.0, kl=2), outcome(2, 1.0, kl=3), outcome(4, 0.9, kl=4, steps=150)]
    (setting,) = planned(linear_model(2, 3), BLOBS, BLOBS)
    specs = [replace(setting.whole, key=f"at {fit.lam}", lam=fit.lam) for fit in fits]
    longer = at_greater_length(specs, {spec.key: fit for spec, fit in zip(specs, fits, strict=True)})
    assert {key: spec.training.min_steps for key, spec in longer.items()} == {"at 2": 150}
