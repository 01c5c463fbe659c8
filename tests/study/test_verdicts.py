"""What a sweep says, beside what it measures."""

import numpy as np
import pandas as pd
import pytest

import tfp_cpe as cpe
from tests.problems import linear_model
from tfp_cpe.cli.main import main
from tfp_cpe.likelihoods import Gaussian
from tfp_cpe.methods.sgld.method import Langevin
from tfp_cpe.methods.sgld.sampler import LangevinSampler
from tfp_cpe.metrics import Estimate, Slopes
from tfp_cpe.metrics.losses import gibbs_statistic
from tfp_cpe.metrics.outliers import rise_by_rare_draws, ruling_examples
from tfp_cpe.study.analysis.breakdown import is_imbalanced
from tfp_cpe.study.fitting.job import Job

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def problem(count, seed=0):
    """Well specified, with targets of sd 2."""
    rng = np.random.default_rng(seed)
    return (x := rng.normal(size=(count, 3))), x.sum(axis=1) + rng.normal(size=count)


def with_wild(data, row, value=99.0):
    return data[0], np.where(np.arange(len(data[1])) == row, value, data[1])


def sweep(train, test=None, **options):
    return cpe.sweep(
        linear_model(3), train, test, **{"method": "exact", "lams": [0.5, 1, 2], "verbose": False} | options
    )


@pytest.mark.parametrize(
    ("slope", "error", "label", "words"),
    [
        (-0.001, 0.0002, "cold", "is negligible: doubling it lowers B, but only by about 0.00069 nats"),
        (0.001, 0.0002, "warm", "is negligible: halving it lowers B, but only by about 0.00069 nats"),
        (-0.009, 0.002, "cold", "by about 0.0062 nats per example for a doubling of λ, which may be negligible"),
        (-0.2, 0.01, "cold", "improves the predictions, by about 0.14 nats per example for a doubling of λ ("),
        (0.0, 0.001, "flat", "moves B by at most 0.0014 nats"),
    ],
)
def test_a_verdict_keeps_its_rule_and_its_words_give_the_size(slope, error, label, words):
    verdict = cpe.metrics.verdict([0.5, 1, 2], [Slopes(*[Estimate(slope, error)] * 3)] * 3)
    assert verdict.label == label
    assert words in str(verdict)


@pytest.mark.slow
def test_a_negligible_effect_is_not_called_underfitting(capsys):
    study = sweep(problem(400), problem(100_000, 1), likelihood=Gaussian(2.0), verbose=True)
    (panel,), printed = study.summary["panels"], capsys.readouterr().out
    assert (study.verdict, panel["is_negligible"], study.summary["next"]) == ("cold", True, [])
    assert panel["effect"]["value"] == pytest.approx(-np.log(2) * panel["slope_at_one"]["value"])
    assert "Verdict: cold, but negligibly" in printed
    assert "underfit" not in printed + study._repr_html_()


def test_the_error_of_weights_from_few_rows_is_not_taken_for_noise_that_varies():
    rng = np.random.default_rng(0)
    y = (x := rng.normal(size=(2030, 30)) / 2) @ rng.normal(size=30) + rng.normal(size=2030)
    options = {"method": "exact", "lams": [1], "likelihood": Gaussian(1.0), "verbose": False}
    options["prior"] = cpe.priors.Normal()
    assert cpe.sweep(linear_model(30), (x[:30], y[:30]), (x[30:], y[30:]), **options).warnings == []


@pytest.mark.slow
def test_a_wild_training_row_is_named_and_a_heavy_tailed_likelihood_advised():
    assert sweep(problem(200), problem(200, 1)).summary["panels"][0]["outliers"] == []
    study = sweep(with_wild(problem(200), 17, 20), problem(200, 1))
    (warning,) = (text for text in study.warnings if not text.startswith("Note"))
    assert warning.startswith("Row 17 (target 20) of `train`")
    assert "heavy-tailed likelihood" in warning
    assert "underfits" not in study.diagnosis


@pytest.mark.slow
def test_wild_rows_go_by_a_tables_own_index_in_any_part_and_command():
    x, y = with_wild(with_wild(problem(200, 1), 3, 18), 150, -15)
    wild = pd.DataFrame(x, index=np.arange(200) + 1000), y
    clean = pd.DataFrame(problem(200)[0]), problem(200)[1]
    options = {"likelihood": Gaussian(1.0), "verbose": False}
    results = {
        "test": sweep(clean, wild, **options),
        "train": sweep(wild, folds=4, **options),
        "validation": cpe.tune(cpe.models.linear, clean, wild, method="exact", **options),
    }
    for part, result in [
        *results.items(),
        ("test", cpe.compare(cpe.models.linear, clean, wild, methods=["exact"], baselines=False, **options)),
    ]:
        assert sum(f"Rows 1003 (target 18), 1150 (target -15) of `{part}`" in text for text in result.warnings) == 1


@pytest.mark.slow
@pytest.mark.parametrize("count", [10, 30, 200, 5000])
def test_rows_are_seldom_named_where_the_model_is_right(count):
    rng = np.random.default_rng(0)
    squares, surprises = rng.normal(size=(500, count)) ** 2 / 2, rng.exponential(size=(500, count))
    alarms = [len(ruling_examples(own, 1)[0]) > 0 for own in squares]
    alarms += [len(ruling_examples(own, None)[0]) > 0 for own in surprises]
    assert np.mean(alarms) < 0.005


def test_one_wild_target_among_many_outputs_is_found():
    losses = np.random.default_rng(0).chisquare(20, 200) / 2
    assert not len(ruling_examples(losses, 20)[0])
    assert ruling_examples(losses + 450 * (np.arange(200) == 7), 20)[0].tolist() == [7]


@pytest.mark.parametrize(("count", "rare"), [(10, [3]), (32, [0, 9, 20])])
def test_the_rise_by_rare_draws_is_the_loss_with_them_less_that_without(count, rare):
    log_p = -np.random.default_rng(0).exponential(0.1, size=(count, 500))
    assert rise_by_rare_draws(gibbs_statistic(log_p)) == 0
    log_p[rare] -= 5
    rise = np.delete(log_p, rare, axis=0).mean() - log_p.mean()
    assert rise_by_rare_draws(gibbs_statistic(log_p)) == pytest.approx(rise)
    assert rise_by_rare_draws(gibbs_statistic(log_p / 1000)) == 0


@pytest.mark.slow
@pytest.mark.parametrize("count", [10, 32, 1000])
def test_draws_are_seldom_called_rare_under_a_gaussian_posterior_of_one_weight(count):
    log_ps = -(np.random.default_rng(0).normal(size=(500, count, 1)) ** 2)
    assert np.mean([rise_by_rare_draws(gibbs_statistic(log_p)) > 0 for log_p in log_ps]) < 0.005


def test_a_rare_draw_is_blamed_and_not_the_rows_on_which_it_fails(tmp_path):
    rng, files = np.random.default_rng(0), [tmp_path / f"{lam}.npz" for lam in (0.5, 1, 2)]
    for lam, file in zip((0.5, 1, 2), files, strict=True):
        train, test = -rng.exponential(0.1 / lam, size=(2, 10, 500))
        train[0, :20] -= 5000 * (lam == 1)
        np.savez(file, train=train, test=test, lam=lam)
    main(["diagnose", *map(str, files), "--out", str(tmp_path / "run")])
    (warning,) = (text for text in cpe.Study(tmp_path / "run").warnings if text.startswith(("A few draws", "Row")))
    assert warning.startswith("A few draws rule the losses at λ = 1:")
    assert "by up to 20 nats" in warning


@pytest.mark.slow
def test_a_folds_noise_scale_owes_nothing_to_its_test_rows(monkeypatch):
    def scales(x, y):
        found, run = {}, Job.run

        def recording(job, *arguments):
            if job.key.startswith("panel0") and job.spec.parts.test is not None:
                found[job.key] = job.spec.likelihood.noise_scale, job.spec.parts.test.y
            return run(job, *arguments)

        with monkeypatch.context() as patch:
            patch.setattr(Job, "run", recording)
            sweep((x, y), folds=4, lams=[1])
        return list(found.values())

    x, y = problem(80)
    # The largest target stays the largest, so the folds stay as they are.
    pairs = list(zip(scales(x, y), scales(*with_wild((x, y), y.argmax())), strict=True))
    (clean, wild), *_ = ((before[0], after[0]) for before, after in pairs if 99 in after[1])
    assert clean == wild
    assert max(after[0] for _, after in pairs) > 5 * clean


def test_a_checkpoint_of_another_revision_is_not_resumed(tmp_path, monkeypatch):
    def interrupted(job, *arguments, run=Job.run):
        run(job, *arguments)
        raise KeyboardInterrupt

    options = {"method": "sgld", "lams": [1], "likelihood": Gaussian(1.0), "epochs": 8, "learning_rate": 0.01}
    with monkeypatch.context() as patch:
        patch.setattr(Job, "run", interrupted)
        with pytest.raises(KeyboardInterrupt):
            sweep(problem(20), problem(20, 1), out=tmp_path, point_fit=False, **options)
    first_steps, move = [], LangevinSampler.move
    monkeypatch.setattr(LangevinSampler, "move", lambda *given: first_steps.append(given[1]) or move(*given))
    monkeypatch.setattr(Langevin, "revision", Langevin.revision + 1)
    assert list(tmp_path.glob("state/checkpoints-*/*/*/*/latest"))
    sweep(problem(20), problem(20, 1), out=tmp_path, point_fit=False, **options)
    assert first_steps[:1] == [0]


def test_classes_are_imbalanced_only_beyond_chance():
    labels = np.asarray(cpe.data.demo().test[1])
    counts = [np.bincount(part) for part in np.split(labels, len(labels) // 200)]
    assert any(own.max() >= 1.5 * own.min() for own in counts)
    assert not any(map(is_imbalanced, counts))
    assert is_imbalanced(np.array([150, 50]))
    assert not is_imbalanced(np.array([5500, 4500]))
