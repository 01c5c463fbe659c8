"""Choosing λ from short branches of one trunk."""

from types import SimpleNamespace

import keras
import numpy as np
import pytest

import tfp_cpe as cpe
from tests.problems import planned
from tfp_cpe.metrics.estimate import Statistic
from tfp_cpe.notices import notice
from tfp_cpe.study.analysis.panel import Panel
from tfp_cpe.study.fitting.result import FitResult
from tfp_cpe.study.learning.trunks import can_branch
from tfp_cpe.study.tune import _with_whole_fits

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

RNG = np.random.default_rng(0)
X = RNG.normal(size=(1400, 100)).astype("float32")
Y = (X[:, :5].sum(axis=1) + RNG.logistic(size=1400) > 0).astype(int)
PARTS = {"train": (X[:1000], Y[:1000]), "validation": (X[1000:1200], Y[1000:1200]), "test": (X[1200:], Y[1200:])}


def network(width=101):
    return keras.Sequential([keras.Input((100,)), keras.layers.Dense(width, "relu"), keras.layers.Dense(2)])


def panel(losses, troubles):
    fits = {}
    for lam, loss in losses.items():
        statistics = {"bayes_validation": Statistic(np.array([loss]))}
        trouble = notice(troubles[lam]) if lam in troubles else None
        fits[lam] = [FitResult(lam, 0, 100, statistics, has_posterior=True, trouble=trouble)]
    return Panel(fits)


@pytest.mark.parametrize(
    ("width", "options", "does_branch"),
    [(101, {}, True), (8, {}, False), (101, {"epochs": 20}, False), (101, {"method": "swag"}, False)],
)
def test_only_long_fits_of_large_networks_by_mfvi_branch(width, options, does_branch):
    (setting,) = planned(network(width), **PARTS, **options)
    assert can_branch(setting) == does_branch


@pytest.mark.parametrize(
    ("at_16", "troubles", "whole_lams", "best"),
    [(0.315, {}, [1, 16], 16), (0.4, {}, [1, 4, 16], 4), (0.3, {16: "unsettled"}, [1, 4, 16], 4)],
)
def test_the_next_branch_gets_a_whole_fit_if_the_winners_disappoints(at_16, troubles, whole_lams, best, monkeypatch):
    def fit_grids(grids, *_):
        return [panel({lam: {1: 0.5, 4: 0.31, 16: at_16}[lam] for lam in grids[0].lams}, troubles)]

    monkeypatch.setitem(_with_whole_fits.__globals__, "fit_grids", fit_grids)
    losses = {1: 0.5, 4: 0.31, 16: 0.3, 64: 0.35}
    setting = SimpleNamespace(whole=SimpleNamespace(parts=SimpleNamespace(test=None)))
    found = _with_whole_fits(panel(losses, dict.fromkeys(losses, "branch")), setting, None, 0.01)
    assert [fit.lam for fit in found.results if not fit.is_branch] == whole_lams
    assert found.best_lam() == best


@pytest.mark.slow
def test_the_winner_of_the_branches_is_the_fit_that_a_sweep_gives_and_as_good_as_its_best(tmp_path, fitted):
    options = {**PARTS, "epochs": 120, "num_draws": 32, "workers": 1, "verbose": False}
    tuning = cpe.tune(network(), **options, out=tmp_path)
    table = tuning.table.set_index("lam")
    branches = table[table["status"] == "branch"]
    assert (branches["steps"] < table["steps"].max() / 4).all()
    assert branches["bayes_test"].isna().all()
    assert not any("Not converged" in warning and "branch" in warning for warning in tuning.warnings)

    swept = cpe.sweep(network(), **options, lams=table.index.tolist(), point_fit=False).table.set_index("lam")
    assert table["bayes_test"][tuning.best_lam] == pytest.approx(swept["bayes_test"][tuning.best_lam], rel=1e-4)
    assert swept["bayes_validation"][tuning.best_lam] < swept["bayes_validation"].min() + 0.01

    fitted.clear()
    assert cpe.tune(network(), **options, out=tmp_path).best_lam == tuning.best_lam
    assert fitted == []
