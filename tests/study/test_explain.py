from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import tfp_cpe as cpe
from tfp_cpe.cli.main import main
from tfp_cpe.metrics.estimate import UNMEASURED, Estimate, Statistic
from tfp_cpe.study.analysis.attribution import (
    Effect,
    examples_to_settle,
    is_vague,
    may_be_luck,
    name_cause,
    strongest,
    twins_of,
)
from tfp_cpe.study.analysis.panel import Panel
from tfp_cpe.study.fitting.result import LOSSES, FitResult
from tfp_cpe.study.options import SearchOptions
from tfp_cpe.study.search.clock import Clock
from tfp_cpe.study.search.problem import Problem
from tfp_cpe.study.search.slopes import Slopes, _in_folds
from tfp_cpe.study.search.trials import Trials
from tfp_cpe.summaries.base import Measured
from tfp_cpe.summaries.panels import JudgedCurves
from tfp_cpe.training.chains.method import ChainMethod

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

WORDS = cpe.Notice("other", text="A change")


def panel(loss, slope, test_slope=None):
    """Losses that are straight in ln λ, with a little noise of their own for each example."""
    noise = np.random.default_rng(0).normal(0, 0.01, 100)

    def fit(lam):
        slopes = {"bayes_validation": slope, "bayes_test": slope if test_slope is None else test_slope}
        return FitResult(lam, 0, 100, {n: Statistic(loss + own * np.log(lam) + noise) for n, own in slopes.items()})

    return Panel({lam: [fit(lam)] for lam in (0.5, 1.0, 2.0)})


def effect(factor, loss, slope):
    return Effect(factor, WORDS, panel(1, -0.2), panel(loss, slope))


def entry(verdict, slope, reason=None):
    return JudgedCurves(model="", curves=[], verdict=verdict, reason=reason, slope_at_one=Measured(value=slope))


@pytest.mark.parametrize(
    ("factor", "loss", "slope", "removes"),
    [
        ("prior", 0.9, -0.05, True),
        ("prior", 0.9, -0.15, False),
        ("prior", 0.98, 0.0, False),  # Luck can give 0.033 with 100 examples.
        ("prior", 1.1, 0.0, False),
        ("augmentation", 1.1, 0.0, True),
    ],
)
def test_a_change_must_take_half_of_the_slope_and_only_augmentation_may_cost(factor, loss, slope, removes):
    assert effect(factor, loss, slope).removes_effect == removes


@pytest.mark.parametrize(("loss", "cause"), [(0.3, ("likelihood", "outdone")), (0.4, ("none", "luck"))])
def test_a_change_that_gains_far_more_than_tempering_is_the_cause_though_a_slope_remains(loss, cause):
    found = strongest([effect("likelihood", loss, -0.15)])
    cold = entry("cold", -0.2)
    assert name_cause(cold, cold, Estimate(0, 0.01), found, has_run_out=False, is_luck=True) == cause


def test_validation_data_decides_and_a_failed_fit_is_no_cause():
    before = panel(1, -0.04, test_slope=-0.1)
    assert Effect("prior", WORDS, before, panel(0.9, 0, test_slope=-0.1)).removes_effect
    failed = Panel({lam: [FitResult(lam, 0, 100, dict.fromkeys(LOSSES, UNMEASURED))] for lam in before.lams})
    assert not Effect("prior", WORDS, before, failed).removes_effect


def test_a_later_change_must_be_clearly_better_to_be_the_cause():
    assert strongest([effect("prior", 0.9, 0), effect("likelihood", 0.899, 0)]).factor == "prior"
    assert strongest([effect("prior", 0.9, 0), effect("likelihood", 0.8, 0)]).factor == "likelihood"


@pytest.mark.parametrize(
    ("mfvi", "sampler", "has_run_out", "cause"),
    [
        (entry("cold", -0.2), entry("flat", 0), False, "approximation"),
        (entry("flat", 0), entry("flat", 0), False, "none"),
        (entry("cold", -0.005), entry("cold", -0.005), False, "none"),
        (entry("cold", -0.2), entry("inconclusive", 0, "not converged"), False, "unknown"),
        (entry("inconclusive", -0.2, "not converged"), entry("flat", 0), False, "none"),
        (entry("cold", -0.2), entry("cold", -0.05), False, "unknown"),
        (entry("cold", -0.2), entry("cold", -0.05), True, "approximation"),
        (entry("cold", -0.2), entry("cold", -0.15), True, "unknown"),
        (entry("cold", -0.03), entry("warm", 0.2), True, "unknown"),
    ],
)
def test_the_cause_when_no_change_removes_the_effect(mfvi, sampler, has_run_out, cause):
    share = Estimate(mfvi.slope_at_one.value - sampler.slope_at_one.value, 0.005)
    assert name_cause(mfvi, sampler, share, None, has_run_out=has_run_out, is_luck=False)[0] == cause


@pytest.mark.parametrize(("mfvi", "cause"), [(-0.035, "none"), (-0.2, "approximation")])
def test_an_effect_within_luck_has_no_cause_in_the_model(mfvi, cause):
    assert [may_be_luck(panel(1, slope)) for slope in (-0.04, -0.05)] == [True, False]
    entries, share = (entry("cold", mfvi), entry("cold", -0.03)), Estimate(mfvi + 0.03, 0.001)
    assert name_cause(*entries, share, effect("augmentation", 1, 0), has_run_out=False, is_luck=True)[0] == cause


@pytest.mark.slow
def test_it_names_a_narrow_prior_and_its_slope_is_the_closed_forms(tmp_path, capsys):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1050, 3))
    y = x @ [1.0, -2.0, 0.5] + rng.normal(size=1050)
    parts = {"train": slice(50), "validation": slice(50, 550), "test": slice(550, None)}
    options = {"prior": cpe.priors.Normal(0.1), "likelihood": cpe.likelihoods.Gaussian(1.0), "workers": 1}
    data = {name: (x[rows], y[rows]) for name, rows in parts.items()}
    explanation = cpe.explain(cpe.models.linear, **data, **options, out=tmp_path / "run")
    assert (explanation.verdict, explanation.cause) == ("cold", "prior")
    assert "The cause is the prior." in capsys.readouterr().out

    def loss(lam, scale=0.1):
        train, test = (np.column_stack([x, np.ones(1050)])[parts[name]] for name in ("train", "test"))
        covariance = np.linalg.inv(lam * train.T @ train + np.eye(4) / scale**2)
        errors, variance = (
            y[550:] - test @ covariance @ (lam * train.T @ y[:50]),
            1 + np.sum(test @ covariance * test, 1),
        )
        return np.mean(np.log(2 * np.pi * variance) + errors**2 / variance) / 2

    summary = explanation.summary
    by_mfvi, exact, wider = summary["panels"][:3]
    assert exact["slope_at_one"]["value"] == pytest.approx((loss(2) - loss(0.5)) / np.log(4), rel=1e-4)
    assert summary["share"]["value"] == pytest.approx(by_mfvi["slope_at_one"]["value"] - exact["slope_at_one"]["value"])
    assert summary["changes"][0]["gain"]["value"] == pytest.approx(loss(1) - loss(1, wider["prior_scale"]), rel=1e-4)
    lead = loss(summary["tempering"]["lam"]) - loss(1, wider["prior_scale"])
    assert summary["tempering"]["lead"]["value"] == pytest.approx(lead, abs=1e-4)

    np.savez(tmp_path / "new.npz", x=x[550:])
    assert main(["predict", str(tmp_path / "run"), "--data", str(tmp_path / "new.npz")]) == 0
    assert np.sqrt(np.mean((explanation.posterior().predict(x[550:]).mean.ravel() - y[550:]) ** 2)) < 1.2


def noisy(slope, half_width):
    measured = Measured(value=slope, low=slope - half_width, high=slope + half_width)
    return JudgedCurves(model="", curves=[], verdict="inconclusive", reason="too noisy", slope_at_one=measured)


def test_no_evidence_is_not_told_as_no_effect():
    wide, narrow = noisy(-0.016, 0.024), noisy(-0.004, 0.012)
    assert [is_vague(judged) for judged in (wide, narrow)] == [True, False]
    assert examples_to_settle(wide, 200) == 2 * 200 * (0.024 / 0.016) ** 2
    options = {"has_run_out": False, "is_luck": True}
    flat, share = entry("flat", 0), Estimate(0, 0.01)
    assert name_cause(flat, wide, share, None, **options, open_reason="few-examples") == ("unknown", "few-examples")
    assert name_cause(flat, narrow, share, None, **options) == ("none", "none-detected")


@pytest.mark.slow
@pytest.mark.parametrize(("num_train", "folds"), [(200, [5, 3]), (40, [])])
def test_the_data_is_pooled_into_folds_only_if_the_training_set_stays_of_a_size(num_train, folds):
    x = np.random.default_rng(0).normal(size=(num_train + 100, 2))
    parts = [(rows, rows.sum(axis=1)) for rows in np.split(x, [num_train, num_train + 50])]
    problem = Problem.of("explain", SearchOptions(cpe.models.linear, *parts[:2], validation=parts[2]))
    trials = Trials(problem.first_setting(problem.data, chooses_lam=True), Clock(SimpleNamespace(workers=1), 60))
    efforts = _in_folds(problem, Slopes(trials, trials.first.variant, None, None))
    assert [len(effort.trials.dataset.folds) for effort in efforts] == folds


def test_two_changes_that_are_one_for_the_network_are_both_named():
    wider = replace(effect("prior", 0.8, 0), words=cpe.Notice("wider-prior"))
    sharper = replace(effect("likelihood", 0.9, 0), words=cpe.Notice("sharper"))
    assert twins_of(wider, [wider, sharper]) == [sharper]
    assert twins_of(wider, [wider, replace(sharper, after=panel(0.9, -0.15))]) == []
    as_good, worse = effect("model size", 0.801, 0), effect("model size", 0.9, 0)
    assert [len(twins_of(wider, [wider, other])) for other in (as_good, worse)] == [1, 0]


@pytest.mark.slow
def test_chains_that_have_not_converged_get_longer_until_the_time_is_spent(monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 3))
    lengths = []

    def unmixed(method, fit, *_):
        lengths.append(method.max_steps)
        return replace(fit, trouble=cpe.Notice("not-mixed", {"least": 20}))

    monkeypatch.setattr(ChainMethod, "check_draws", unmixed)
    monkeypatch.setattr(Clock, "allows", lambda *_: max(lengths) < 2000)
    options = {"likelihood": cpe.likelihoods.Gaussian(1.0), "method": ("mclmc", {"chains": 1, "max_steps": 700})}
    found = cpe.explain(cpe.models.linear, (x, x[:, 0] + rng.normal(size=300)), **options, workers=1, verbose=False)
    assert lengths == [700] * 3 + [2100] * 3
    assert found.cause == "unknown"
    assert "Longer chains need" in found.summary["explanation"]
