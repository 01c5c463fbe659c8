"""Which candidate `fit` recommends, and whether that is fit to deploy."""

from dataclasses import replace
from types import SimpleNamespace

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from scipy import stats
from sklearn import metrics

import tfp_cpe as cpe
from tests.problems import linear_model
from tfp_cpe.cli.main import main
from tfp_cpe.inputs.examples import Examples
from tfp_cpe.inputs.preprocessing import Preprocessing
from tfp_cpe.likelihoods import Bernoulli, Categorical, Gaussian, LogNormal, Poisson
from tfp_cpe.methods.baselines.learners import Boosting, Constant, Linear
from tfp_cpe.methods.baselines.scikit_learn import ScikitLearn
from tfp_cpe.metrics.estimate import Statistic
from tfp_cpe.metrics.scoring.answers import Answers
from tfp_cpe.notices import notice
from tfp_cpe.report.answers import answer_of
from tfp_cpe.study.analysis.breakdown import by_size
from tfp_cpe.study.fitting.importance import rise_by_column
from tfp_cpe.study.fitting.result import FitResult
from tfp_cpe.study.planning.variant import Variant
from tfp_cpe.study.search.candidates import Search
from tfp_cpe.study.search.faults import faults_of
from tfp_cpe.study.search.last_fit import fit_last
from tfp_cpe.study.search.networks import LINEAR
from tfp_cpe.study.search.quick_methods import named_method
from tfp_cpe.study.search.ranking import Candidate, Tried, winner_among
from tfp_cpe.summaries.base import Measured
from tfp_cpe.summaries.runs import Chosen, SelectionSummary
from tfp_cpe.summaries.scores import ScoredOn, Scores
from tfp_cpe.training.deadline import Deadline

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 3)).astype("float32") * np.float32([1, 100, 0.01]) + 5
SIGNAL = np.sin(2 * X[:, 0]) + (X[:, 1] - 5) / 100
NOISE = RNG.normal(size=1000)


def answers(residuals, scale=1.0):
    """Those of Gaussian predictions of that `scale`, whose means vary by 3."""
    confidence = np.abs(2 * stats.norm.cdf(residuals / scale) - 1)[:, None]
    means = np.linspace(-5, 5, len(residuals))[:, None]
    return Answers(confidence, squares=residuals[:, None] ** 2, means=means, residuals=residuals[:, None])


def tried(label, loss, residuals=NOISE, seed=0):
    method = named_method("mclmc")._replace(label=label, name=label)
    losses = Statistic(loss + np.random.default_rng(seed).normal(0, 0.2, 1000))
    losses = Statistic(losses.by_example - losses.value + loss)
    result = FitResult(1.0, 0, 100, {"bayes_test": losses}, answers=answers(residuals), has_posterior=True)
    return Tried(Candidate(Variant(LINEAR, cpe.priors.FanIn(), Gaussian(1.0), method)), 1, result)


@pytest.mark.parametrize(
    ("residuals", "codes"),
    [
        (NOISE, []),
        (NOISE + 0.3, ["biased-means"]),
        (np.tile(NOISE - NOISE.mean(), 100) + 0.05, []),  # It is significant, but small.
        (NOISE[:30] - NOISE[:30].mean() + 0.3, []),
        (np.where(np.arange(1000) % 20, NOISE, 8 * np.sign(NOISE)), ["thin-tails"]),
    ],
)
def test_a_fault_must_be_both_clear_and_large(residuals, codes):
    assert [fault.code for fault in faults_of(answers(residuals))] == codes


def test_one_exploding_mean_is_a_fault_though_it_is_no_clear_bias():
    sound = answers(NOISE)
    jump = np.zeros((1000, 1))
    jump[0] = 1e9
    faults = faults_of(replace(sound, means=sound.means + jump, residuals=sound.residuals - jump))
    assert [fault.code for fault in faults] == ["wild-means"]


@pytest.mark.parametrize(("loss", "is_passed_over"), [(1.2, True), (1.3, False)])
def test_a_candidate_with_a_fault_is_passed_over_unless_the_others_are_far_behind(loss, is_passed_over):
    biased = tried("biased", 1.0, NOISE + 0.3)
    assert tried("sound", loss).beats(biased) == is_passed_over
    assert biased.beats(tried("sound", loss)) != is_passed_over


@pytest.mark.parametrize(
    ("boosting", "constant", "winner"),
    [(1.1, 1.5, "mclmc"), (0.995, 1.5, "mclmc"), (0.9, 1.5, "boosting"), (1.1, 1.005, "constant")],
)
def test_a_baseline_must_win_clearly_but_the_constant_must_be_beaten_clearly(boosting, constant, winner):
    baselines = [tried("boosting", boosting, seed=1), tried("constant", constant, seed=2)]
    assert winner_among(tried("mclmc", 1.0), baselines).candidate.variant.method.label == winner


def test_a_baseline_must_also_beat_a_posterior_that_was_not_clearly_better_than_the_holder():
    rival = tried("rival", 0.89, seed=2)
    assert winner_among(tried("mclmc", 1.0), [tried("boosting", 0.9, seed=1)], [rival]) is rival


@pytest.mark.parametrize(
    ("failing", "fitted", "kept"),
    [
        (0, ["best"], "best"),
        (1, ["best", "best,careful"], "best,careful"),
        (2, ["best", "best,careful", "second"], "second"),
        (9, ["best", "best,careful", "second", "second,careful"], "best"),
    ],
)
def test_a_failed_last_fit_is_repeated_with_care_and_then_replaced(failing, fitted, kept):
    entries = [tried("second", 1.1), tried("best", 1.0)]
    search = SimpleNamespace(
        tried=entries, completed=lambda same: same, for_refit=lambda same: same, last_baselines=list
    )
    methods = []

    def run(title, wanted, later):
        methods.append(wanted[0].variant.method)
        trouble = notice("rejected-steps" if len(methods) <= failing else "drifting")
        return [SimpleNamespace(results=[replace(entries[0].result, trouble=trouble)])]

    last = fit_last(entries[1], search, lambda _: SimpleNamespace(run=run, can_complete=lambda _: True))
    assert [method.name for method in methods] == fitted
    assert (last.candidate.variant.method.name, last.has_failed) == (kept, failing == 9)
    assert [method.method.energy_error < 5e-4 for method in methods] == ["careful" in name for name in fitted]


@pytest.mark.parametrize(
    ("learner", "likelihood", "y", "num_outputs"),
    [
        (Boosting(), Categorical(), np.digitize(SIGNAL, [-0.5, 0.5]), 3),
        (Boosting(), LogNormal(1.0), np.exp(SIGNAL), 1),
        (Linear(), Categorical(), (SIGNAL > 0).astype(int), 2),
        (Linear(), Bernoulli(), np.column_stack([SIGNAL > 0, SIGNAL > 1]).astype(int), 2),
        (Linear(), Poisson(), RNG.poisson(np.exp(SIGNAL)), 1),
        (Constant(), Categorical(), np.digitize(SIGNAL, [-0.5, 0.5]), 3),
        (Constant(), Gaussian(1.0), np.column_stack([SIGNAL, 9 - SIGNAL]), 2),
    ],
)
def test_a_baseline_that_is_deployed_predicts_what_scikit_learn_does(learner, likelihood, y, num_outputs, tmp_path):
    train = Examples(X[:80], y[:80])
    arguments = (
        linear_model(3, num_outputs),
        cpe.Target(train, cpe.priors.FanIn(), likelihood, 1.0),
        cpe.Training(),
        cpe.Run(0, 1, print, None),
    )
    with pytest.MonkeyPatch.context() as patch:
        whole_path = type(learner).path
        patch.setattr(type(learner), "path", lambda *given: whole_path(*given)[:4][-1:])
        scored = ScikitLearn(learner).fit(*arguments).posterior
        ScikitLearn(learner, is_deployed=True).fit(*arguments).posterior.save(tmp_path / "saved")
    expected = scored.evaluate({"test": Examples(X, y)}, 1, 0)["test"]
    posterior = cpe.load_posterior(tmp_path / "saved")
    np.testing.assert_allclose(posterior.log_likelihoods((X, y)), expected.log_likelihoods, atol=2e-3)
    if isinstance(learner, Boosting):
        posterior.export(tmp_path / "served")
        exported = tf.saved_model.load(str(tmp_path / "served"))
        np.testing.assert_allclose(exported.serve(X)["mean"], expected.prediction.mean, rtol=1e-4)


def test_deployed_trees_send_tied_values_the_way_that_they_were_fitted(monkeypatch):
    rng = np.random.default_rng(0)
    x = (rng.normal(size=(1000, 4)) * 37.3 * (rng.random((1000, 4)) < 0.5)).astype("float32")
    train = Examples(x, (x > 0).sum(axis=1) + 0.1 * rng.normal(size=1000))
    monkeypatch.setattr(Boosting, "path", lambda *_: [{"max_iter": 10}])
    target = cpe.Target(train, cpe.priors.FanIn(), Gaussian(1.0), 1.0)
    means = []
    for is_deployed in (False, True):
        fit = ScikitLearn(Boosting(), is_deployed).fit(
            linear_model(4), target, cpe.Training(), cpe.Run(0, 1, print, None)
        )
        means.append(fit.posterior.evaluate({"test": train}, 1, 0)["test"].prediction.mean)
    np.testing.assert_allclose(*means, atol=1e-5)


def test_the_auc_and_its_error_are_the_usual_ones():
    labels = (SIGNAL + RNG.normal(size=300) > 0.5).astype(int)
    second = stats.norm.cdf(SIGNAL).round(1)
    found = Categorical().answers(labels, np.column_stack([1 - second, second]), None, None).statistics()["auc"]
    assert found.value == pytest.approx(metrics.roc_auc_score(labels, second), abs=1e-9)
    by_delong = cpe.metrics.auroc(second[labels == 0], second[labels == 1])
    assert found.estimate().stderr == pytest.approx(by_delong.stderr, rel=0.01)


def test_coverage_by_size_shows_noise_that_grows_with_the_prediction():
    residuals = NOISE * np.where(np.arange(1000) >= 800, 3, 1)
    whole, *fifths = by_size(tried("any", 1.0, residuals).result)
    assert [band.count for band in (whole, *fifths)] == [1000] + [200] * 5
    expected = 2 * stats.norm.cdf(stats.norm.ppf([0.75, 0.975, 0.995]) / np.array([[1]] * 4 + [[3]])) - 1
    errors = np.sqrt(expected * (1 - expected) / 200)
    np.testing.assert_array_less(abs(np.array([band.coverage for band in fifths]) - expected), 4 * errors)


def test_a_column_matters_by_twice_its_share_of_the_variance():
    x = np.random.default_rng(1).normal(size=(500, 3)).astype("float32")
    weights = np.array([[2.0], [1.0], [0.0]])
    posterior = cpe.Samples.from_weights(linear_model(3), Gaussian(1.0), [[weights]])
    rises = rise_by_column(posterior, Examples(x, x @ weights), Preprocessing(), 0, Deadline())
    for rise, share in zip(rises.values(), (0.8, 0.2, 0), strict=True):
        assert rise.value == pytest.approx(2 * share, abs=4 * rise.estimate().stderr + 1e-9)


def test_the_headline_names_the_baseline_that_is_ahead():
    def scores(role, loss):
        gain = Measured(value=loss - 0.4, stderr=0.01, low=loss - 0.42, high=loss - 0.38)
        return Scores(role=role, bayes_test=Measured(value=loss), gain=gain)

    described = dict.fromkeys(("method", "model", "prior", "likelihood", "title", "posterior"), "mclmc")
    summary = SelectionSummary(
        chosen=Chosen(**described, gamma=1, has_noise_scale=False, is_augmented=False, lam=1),
        scored_on=ScoredOn(part="test", examples=178),
        scores=[scores("chosen", 0.4), scores("linear", 0.45), scores("boosting", 0.37)],
        candidates=[],
    )
    answer = answer_of(summary)
    assert "boosted trees, is ahead by 0.030" in answer.paragraphs[-1]
    assert [row[0] for row in answer.table.rows] == ["this posterior", "boosted trees", "linear model"]


class PlannedError(Exception):
    pass


def test_an_option_of_the_method_leaves_the_candidates_as_they_are(monkeypatch):
    def stop(search, first_round):
        raise PlannedError(
            [(candidate.variant.network.key, candidate.variant.likelihood.label) for candidate in first_round]
        )

    def first_round(**options):
        with pytest.raises(PlannedError) as stopped:
            cpe.fit(None, (X, np.exp(SIGNAL)), validation=(X + 1, np.exp(SIGNAL)), workers=1, verbose=False, **options)
        return stopped.value.args[0]

    monkeypatch.setattr(Search, "run", stop)
    by_default = first_round()
    assert len(by_default) == 6
    assert first_round(method=("mclmc", {"energy_error": 1e-5})) == by_default


def test_the_network_for_tables_is_not_ruled_by_one_far_value():
    model = cpe.models.tabular((2,), 1)
    near, far = keras.ops.convert_to_numpy(model(np.array([[1e3, 0], [1e9, 0]], "float32")))
    np.testing.assert_allclose(near, far, rtol=1e-4)


@pytest.mark.slow
def test_on_pure_noise_the_answer_is_the_constant(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(350, 61)), columns=[*(f"x{index}" for index in range(60)), "y"])
    table[:150].to_csv("train.csv", index=False)
    table[150:].to_csv("test.csv", index=False)
    command = "fit --data train.csv --test-data test.csv --target y --minutes 0.001 --workers 1 --out run"
    assert main(command.split()) == 0
    printed = capsys.readouterr().out
    assert "Use the constant." in printed
    assert "Predicting y from train.csv." in printed
    assert main(["predict", "run", "--data", "test.csv", "--quantile", "0.5", "0.975", "--out", "p.csv"]) == 0
    predicted = pd.read_csv("p.csv")
    np.testing.assert_allclose(predicted[["prediction", "quantile_0.5"]], table.y[:150].mean(), atol=1e-5)
    np.testing.assert_allclose(predicted["quantile_0.975"], predicted["high"])


@pytest.mark.slow
@pytest.mark.parametrize("shape", ["skewed", "jumps"])
def test_means_add_up_and_wide_intervals_hold_on_skewed_targets_and_on_jumps(shape):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3500, 2))
    y = 1000 * np.exp(0.5 * x[:, 0] + 0.4 * rng.normal(size=3500))
    if shape == "jumps":
        y = 10 + 2 * x[:, 0] + 0.1 * rng.normal(size=3500) + (rng.random(3500) < 0.1) * rng.normal(15, 3, 3500)
    result = cpe.fit(None, (x[:1500], y[:1500]), minutes=1.5, workers=1, verbose=False)
    posterior = result.posterior()
    residuals = y[1500:] - posterior.predict(x[1500:]).mean.ravel()
    assert abs(residuals.mean()) < 4 * residuals.std() * np.hypot(2000**-0.5, 1500**-0.5)
    low, high = (end.ravel() for end in posterior.interval(x[1500:], 0.999))
    assert np.sum((y[1500:] < low) | (y[1500:] > high)) <= stats.poisson.ppf(0.9999, 2)
    assert shape == "jumps" or low.min() > 0
