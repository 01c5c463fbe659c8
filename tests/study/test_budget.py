"""Keeping to a time budget. Time is simulated: each step of a fit takes a fixed time."""

import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import tfp_cpe as cpe
from tests.problems import linear_model
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.methods.baselines.learners import Boosting
from tfp_cpe.methods.baselines.scikit_learn import ScikitLearn, _Estimators
from tfp_cpe.methods.mclmc.method import MCLMC
from tfp_cpe.methods.mclmc.sampler import MicrocanonicalSampler
from tfp_cpe.methods.mfvi.schedule import HoldThenAnneal
from tfp_cpe.runs.folder import RunFolder
from tfp_cpe.runs.state import RunState
from tfp_cpe.study.fitting.refits import with_more_time
from tfp_cpe.study.planning.spec import FitSpec
from tfp_cpe.study.search.clock import Clock
from tfp_cpe.study.search.cost import Cost
from tfp_cpe.training.deadline import Deadline

RNG = np.random.default_rng(0)
X = RNG.normal(size=(600, 3)).astype("float32")
Y = X @ np.float32([1, -2, 0.5]) + 0.01 * RNG.normal(size=600).astype("float32")
TARGET = cpe.Target(Examples(X, Y), cpe.priors.Normal(), cpe.likelihoods.Gaussian(1.0), 1.0)


@pytest.fixture
def now(clock_of_deadlines):
    simulated = SimpleNamespace(seconds=0.0)
    clock_of_deadlines.perf_counter = lambda: simulated.seconds
    return simulated


def run_within(seconds):
    return cpe.Run(0, 8, lambda _: None, None, deadline=Deadline(seconds))


def clock_with(seconds_left):
    clock = Clock(SimpleNamespace(workers=1, rounds=[]), 0)
    return replace(clock, budget=clock.used + seconds_left)


@pytest.mark.parametrize(("seconds_left", "limit"), [(20, 0), (30, 12), (100, 47), (706, 400), (1006, 600)])
def test_cheap_fits_stay_whole_and_the_costly_ones_share_what_is_left(seconds_left, limit):
    rounds = [[Cost(1, 4), Cost(10, 500, scoring=1)], [Cost(10, 300, scoring=1)]]
    assert clock_with(seconds_left).limit(rounds) == pytest.approx(limit)


@pytest.mark.parametrize(("seconds", "steps"), [(math.inf, 2000), (1.25, 1200), (0, 500)])
def test_mfvi_anneals_to_the_end_in_time_but_no_sooner_than_is_sound(seconds, steps, now):
    run = run_within(seconds)
    schedule = HoldThenAnneal(0.03, cpe.Training(), 6, TARGET, run)
    model = SimpleNamespace(optimizer=SimpleNamespace(learning_rate=0.03), stop_training=False)
    schedule.set_model(model)
    for block in range(40):
        schedule.on_epoch_begin(block)
        now.seconds += 0.001 * schedule.block_steps
        schedule.on_epoch_end(block, {"loss": 1.0, "kl": 1 - 0.5**block})
        if model.stop_training:
            break
    assert (schedule.steps_taken, run.deadline.has_cut) == (steps, steps < 2000)
    assert model.optimizer.learning_rate <= 0.003


def test_chains_end_in_time_with_all_their_draws(now, monkeypatch):
    def slow_move(sampler, first_step, steps, move=MicrocanonicalSampler.move):
        now.seconds += 0.001 * steps
        return move(sampler, first_step, steps)

    monkeypatch.setattr(MicrocanonicalSampler, "move", slow_move)
    run = run_within(6)
    fit = MCLMC(chains=2, max_steps=5000).fit(linear_model(3), TARGET, cpe.Training(), run)
    assert 5.5 < now.seconds <= 6
    assert (len(fit.posterior), run.deadline.has_cut) == (16, True)


def test_boosting_stops_where_its_last_fit_still_ends_in_time(now, monkeypatch):
    def slow_fit(estimators, setting, fit=_Estimators.fit):
        now.seconds += 0.1 * (setting["max_iter"] - getattr(estimators, "trees", 0))
        estimators.trees = setting["max_iter"]
        fit(estimators, setting)

    monkeypatch.setattr(_Estimators, "fit", slow_fit)
    run = run_within(12)
    ScikitLearn(Boosting()).fit(linear_model(3), TARGET, cpe.Training(), run)
    assert 6 < now.seconds <= 12
    assert run.deadline.has_cut


@pytest.mark.parametrize(("cut_after", "is_refitted"), [(None, False), (50.0, False), (20.0, True), (0.0, True)])
def test_only_a_fit_that_was_cut_is_done_again_and_only_with_much_more_time(cut_after, is_refitted):
    fields = dict.fromkeys(("template", "num_weights", "prior", "likelihood", "method", "parts", "preprocessing"))
    spec = FitSpec(**fields, training=cpe.Training(), max_seconds=60)
    assert bool(with_more_time([spec], {spec.key: SimpleNamespace(cut_after=cut_after)})) == is_refitted


def test_a_resumed_run_keeps_the_speed_that_it_first_measured(tmp_path):
    def speed(token, measured):
        return RunState(RunFolder(tmp_path), token).remembered("speed", lambda: {"arithmetic": measured})

    assert [speed("a", 1), speed("a", 2), speed("b", 3)] == [{"arithmetic": value} for value in (1, 1, 3)]


@pytest.mark.slow
@pytest.mark.parametrize(("minutes", "is_told"), [(1e-6, True), (15, False)])
def test_a_budget_that_even_the_shortest_fits_exceed_is_named_before_any_fit(minutes, is_told, capsys, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("tfp_cpe.study.search.candidates.Search.run", stop)
    with pytest.raises(KeyboardInterrupt):
        cpe.fit(cpe.models.linear, (X, Y), likelihood=TARGET.likelihood, method="exact", minutes=minutes, verbose=True)
    assert ("more than the budget" in capsys.readouterr().out) == is_told
