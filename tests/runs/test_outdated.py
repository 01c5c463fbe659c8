"""A resumed folder does again what another revision of a method made, and keeps the old files."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest

import tfp_cpe as cpe
from tests.problems import assert_same_results, linear_model
from tfp_cpe.methods.exact.method import Exact
from tfp_cpe.runs.folder import RunFolder
from tfp_cpe.runs.state import RunState, claim
from tfp_cpe.study import experiment
from tfp_cpe.study.fitting.job import Job
from tfp_cpe.study.fitting.stored import OutdatedError, stored_results

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 2))
Y = X @ [1.0, -0.5] + 0.3 * RNG.normal(size=60)
TRAIN = (X[:30], Y[:30])
TEST = (X[30:], Y[30:])
SETTINGS = {
    "prior": cpe.priors.Normal(1.0),
    "likelihood": cpe.likelihoods.Gaussian(0.5),
    "num_draws": 32,
    "standardise": False,
    "workers": 1,
}


pytestmark = pytest.mark.usefixtures("without_report", "rough_noise_scale")


def revise_exact(monkeypatch):
    """Raise the revision of `exact`, which now sees other targets and so gives other fits."""
    run = Job.run

    def on_other_targets(job, *arguments):
        if isinstance(job.spec.method, Exact):
            parts = job.spec.parts
            parts = replace(parts, train=replace(parts.train, y=1.5 * parts.train.y))
            job = Job([replace(job.spec, parts=parts)])
        return run(job, *arguments)

    monkeypatch.setattr(Exact, "revision", Exact.revision + 1)
    monkeypatch.setattr(Job, "run", on_other_targets)


def sweep(out, **options):
    options = SETTINGS | {"method": "exact", "lams": [1, 2], "point_fit": False} | options
    return cpe.sweep(linear_model(2), TRAIN, TEST, out=out, **options)


def predictions(study):
    return [study.posterior(lam).predict(X).mean for lam in study.table["lam"]]


def refit_notices(result):
    return [entry for entry in result.summary["notice_codes"] if entry["code"] == "outdated-fits"]


@pytest.mark.slow
@pytest.mark.parametrize("has_links", [True, False])
def test_old_fits_are_done_again_and_the_old_run_still_opens_whole(has_links, tmp_path, monkeypatch, fitted):
    def refuse_a_link(target, source):
        raise OSError("This file system has no links.")

    if not has_links:
        monkeypatch.setattr(Path, "hardlink_to", refuse_a_link)
    old = sweep(tmp_path, lams=[1, 2, 4])
    old_predictions = predictions(old)
    revise_exact(monkeypatch)

    with pytest.warns(UserWarning, match="An older revision of the method made 2 of the fits"):
        resumed = sweep(tmp_path, lams=[1, 2, 8], verbose=False)
    assert resumed.table["revision"].tolist() == [Exact.revision] * 3
    assert refit_notices(resumed) == [{"code": "outdated-fits", "count": 2, "folder": str(tmp_path / "outdated/1")}]
    assert_same_results(resumed, sweep(None, lams=[1, 2, 8]))
    assert not np.allclose(predictions(resumed)[0], old_predictions[0])

    kept = cpe.Study(tmp_path / "outdated/1")
    assert kept.table.equals(old.table)
    np.testing.assert_array_equal(predictions(kept), old_predictions)

    fitted.clear()
    assert refit_notices(sweep(tmp_path, lams=[1, 2, 8])) == []
    assert fitted == []


@pytest.mark.slow
def test_an_old_fit_that_is_asked_for_later_is_done_again_too(tmp_path, monkeypatch):
    sweep(tmp_path, lams=[1, 2])
    revise_exact(monkeypatch)
    between = sweep(tmp_path, lams=[1])
    assert_same_results(sweep(tmp_path, lams=[1, 2]), sweep(None, lams=[1, 2]))
    assert cpe.Study(tmp_path / "outdated/2").table.equals(between.table)


@pytest.mark.slow
@pytest.mark.parametrize(
    "learned",
    [{"likelihood": cpe.likelihoods.Gaussian()}, {"prior": cpe.priors.Learned()}],
    ids=["noise", "prior"],
)
def test_what_an_old_revision_learned_is_learned_again(learned, tmp_path, monkeypatch):
    old = sweep(tmp_path, **learned)
    revise_exact(monkeypatch)
    resumed = sweep(tmp_path, **learned)
    columns = ["noise_scale", "prior_scale"]
    assert not resumed.table[columns].equals(old.table[columns])
    assert_same_results(resumed, sweep(None, **learned))
    assert [path.name for path in (tmp_path / "outdated").iterdir()] == ["1"]


@dataclass(frozen=True)
class Fixed(cpe.Method):
    """Takes no time, and gives the fresh weights as its one draw."""

    is_bayesian = False

    def fit(self, model, target, training, run):
        return cpe.Fit(cpe.Samples.from_weights(model, target.likelihood, [model.get_weights()]))


def compare(out, methods, **options):
    return cpe.compare(linear_model(2), TRAIN, TEST, methods=methods, baselines=False, out=out, **SETTINGS | options)


@pytest.mark.slow
def test_another_methods_fit_stays_unless_it_took_the_old_noise_scale(tmp_path, monkeypatch, fitted):
    methods = ["exact", Fixed()]
    estimated = {"likelihood": cpe.likelihoods.Gaussian()}
    compare(tmp_path / "given", methods)
    compare(tmp_path / "estimated", methods, **estimated)
    revise_exact(monkeypatch)

    fitted.clear()
    compare(tmp_path / "given", methods)
    assert fitted == ["method0-seed0"]
    assert_same_results(compare(tmp_path / "estimated", methods, **estimated), compare(None, methods, **estimated))


@pytest.mark.slow
def test_a_refit_that_is_interrupted_after_the_noise_scale_still_reaches_every_fit(tmp_path, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    methods = ["exact", Fixed()]
    estimated = {"likelihood": cpe.likelihoods.Gaussian()}
    old = compare(tmp_path, methods, **estimated)
    revise_exact(monkeypatch)
    with monkeypatch.context() as patch:
        patch.setattr(experiment, "with_prior_scales", interrupt)
        with pytest.raises(KeyboardInterrupt):
            compare(tmp_path, methods, **estimated)
    with pytest.raises(cpe.InputError, match="not a finished run"):
        cpe.Comparison(tmp_path)
    assert_same_results(compare(tmp_path, methods, **estimated), compare(None, methods, **estimated))
    assert [path.name for path in (tmp_path / "outdated").iterdir()] == ["1"]
    assert cpe.Comparison(tmp_path / "outdated/1").table.equals(old.table)


@dataclass(frozen=True)
class Pair(cpe.Method):
    """Joins two members, and has a revision of its own."""

    is_bayesian = False

    @property
    def member_methods(self):
        return [Fixed(), Fixed()]

    def fit(self, model, target, training, run):
        return cpe.Fit(run.members[0].posterior.merge(run.members[1].posterior))


def test_old_members_are_fitted_and_joined_again(tmp_path, monkeypatch, fitted):
    compare(tmp_path, [Pair()])
    monkeypatch.setattr(Fixed, "revision", Fixed.revision + 1)
    fitted.clear()
    compare(tmp_path, [Pair()])
    assert fitted == ["method0-seed0-member0", "method0-seed0-member1", "method0-seed0"]


def test_a_checkpoint_is_dropped_when_its_fit_gets_another_basis(tmp_path):
    with claim(RunFolder(tmp_path), {}, None) as state:
        state.begin("fit", "first")
        checkpoint = state.checkpoints / "fit" / "training"
        checkpoint.mkdir(parents=True)
        state.begin("fit", "first")
        assert checkpoint.exists()
        state.begin("fit", "second")
        assert not checkpoint.exists()


def test_a_fit_with_a_fixed_number_of_draws_is_outdated_once_that_is_left_open(tmp_path, monkeypatch):
    jobs = []
    run = Job.run

    def recorded(job, *arguments):
        jobs.append(job)
        return run(job, *arguments)

    monkeypatch.setattr(Job, "run", recorded)
    compare(tmp_path, [Fixed()])
    state = RunState(RunFolder(tmp_path), "unused")
    assert list(stored_results(jobs[0], state)) == ["method0-seed0"]
    with pytest.raises(OutdatedError):
        stored_results(Job([replace(jobs[0].spec, num_draws=None)]), state)


@pytest.mark.slow
def test_another_versions_results_are_kept_if_the_new_ones_leave_out_its_fits(tmp_path, monkeypatch):
    sweep(tmp_path, lams=[1, 2, 4])
    sweep(tmp_path, lams=[1])
    monkeypatch.setattr(experiment, "__version__", "99.0")
    old = sweep(tmp_path, lams=[1, 2])
    assert not (tmp_path / "outdated").exists()
    monkeypatch.setattr(experiment, "__version__", "100.0")
    sweep(tmp_path, lams=[1, 8])
    assert cpe.Study(tmp_path / "outdated/1").table.equals(old.table)
