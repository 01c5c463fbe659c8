import contextlib
import errno
import json
import shutil

import filelock
import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfp_cpe as cpe
from tests.problems import BLOBS, assert_same_results, linear_model, planned, sweep_reference
from tfp_cpe.cli.main import main
from tfp_cpe.runs import state
from tfp_cpe.runs.differences import differences
from tfp_cpe.runs.folder import RunFolder
from tfp_cpe.study.fitting.job import Job
from tfp_cpe.study.planning.identity import identify
from tfp_cpe.training.chains.runner import ChainRunner
from tfp_cpe.training.checkpoint import Checkpoint

pytestmark = pytest.mark.usefixtures("without_report")


def exact(out, **options):
    return sweep_reference("orthogonal", "exact", out=out, **{"lams": [1, 2], "point_fit": False} | options)


@pytest.mark.parametrize(("method", "stop_at"), [("mfvi", 9), pytest.param("swag", 64, marks=pytest.mark.slow)])
def test_a_fit_goes_on_from_its_checkpoint_exactly(method, stop_at, tmp_path, monkeypatch):
    def run(out):
        hidden = [keras.layers.Dense(4), keras.layers.BatchNormalization(), keras.layers.Dropout(0.2)]
        model = keras.Sequential([keras.Input((2,)), *hidden, keras.layers.Dense(3)], name="net")
        options = {"lams": [2], "epochs": 25, "batch_size": 25, "num_draws": 12, "workers": 1}
        return cpe.sweep(model, BLOBS, BLOBS, method=method, out=out, **options)

    def save(*arguments, save=Checkpoint._save):
        save(*arguments)
        if saves.append(None) or len(saves) == stop_at:
            raise KeyboardInterrupt

    saves, undisturbed = [], run(None)
    monkeypatch.setenv("TFP_CPE_CHECKPOINT_SECONDS", "0")
    monkeypatch.setattr(Checkpoint, "_save", save)
    with pytest.raises(KeyboardInterrupt, match="The same command goes on"):
        run(tmp_path / "first")
    resumed = run(shutil.move(tmp_path / "first", tmp_path / "moved"))
    assert_same_results(resumed, undisturbed)
    assert len(saves) == {"mfvi": 75, "swag": 75}[method]  # No block was trained twice.
    assert not list(resumed.path.glob("state/checkpoints*"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "options", "stop_at"),
    [
        ("cyclical-sgld", {"epochs": 25, "batch_size": 25}, [7, 50]),
        pytest.param("sgld", {"epochs": 25, "batch_size": 25, "learning_rate": 0.01}, [4, 20], marks=pytest.mark.slow),
        pytest.param("mclmc", {"epochs": 900}, [2, 20], marks=pytest.mark.slow),
        pytest.param("hmc", {"epochs": 90}, [1, 20], marks=pytest.mark.slow),
    ],
)
def test_chains_go_on_from_their_checkpoint_exactly(method, options, stop_at, tmp_path, monkeypatch):
    def run(out):
        noisy = [keras.layers.BatchNormalization(), keras.layers.GaussianNoise(0.1)] * ("sgld" in method)
        model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2), *noisy, keras.layers.Dense(3)], name="net")
        own = {"lams": [2], "num_draws": 12, "workers": 1, "method": (method, {"chains": 2})}
        return cpe.sweep(model, BLOBS, BLOBS, out=out, **own | options)

    def save(runner, chain, save=ChainRunner._save):
        save(runner, chain)
        if saves.append(sum(own.steps for own in runner._chains)) or len(saves) in stop_at:
            raise KeyboardInterrupt

    saves, undisturbed = [], run(None)
    monkeypatch.setenv("TFP_CPE_CHECKPOINT_SECONDS", "0")
    monkeypatch.setattr(ChainRunner, "_save", save)
    for _ in stop_at:
        with pytest.raises(KeyboardInterrupt):
            run(tmp_path)
    assert_same_results(run(tmp_path), undisturbed)
    assert (np.diff(saves) > 0).all()  # No step was taken twice.


@pytest.mark.slow
def test_new_lambdas_and_seeds_are_all_that_is_computed(tmp_path, fitted):
    exact(tmp_path)
    grown = exact(tmp_path, lams=[0.5, 1, 2], seeds=2)
    assert sorted(fitted) == [f"panel0-lambda{lam}-seed{seed}" for lam in (0.5, 1.0, 2.0) for seed in (0, 1)]
    assert_same_results(grown, exact(None, lams=[0.5, 1, 2], seeds=2))


@pytest.mark.slow
@pytest.mark.usefixtures("rough_noise_scale")
def test_tune_and_compare_with_an_estimated_noise_repeat_no_fit(tmp_path, fitted):
    x = np.random.default_rng(0).normal(size=(40, 2))
    train, test = (x[:20], x[:20, 0] + x[20:, 0]), (x[20:], x[20:, 0] + x[:20, 1])

    def run():
        tuning = cpe.tune(linear_model(2), train, test, method="exact", bounds=(0.5, 2), out=tmp_path / "tuning")
        options = {"methods": ["exact"], "baselines": False, "out": tmp_path / "comparison"}
        return tuning, cpe.compare(linear_model(2), train, test, **options)

    first, count = run(), len(fitted)
    for again, before in zip(run(), first, strict=True):
        assert_same_results(again, before)
    assert len(fitted) == count
    with pytest.raises(ValueError, match="`kind` is 'sweep', not 'tuning'"):
        exact(tmp_path / "tuning")


class Factor(keras.layers.Layer):
    factor = 1.0

    def call(self, x):
        return self.factor * x


@pytest.mark.slow
def test_each_change_is_refused_by_name(tmp_path, monkeypatch):
    x, y = np.random.default_rng(0).normal(size=(10, 2)), np.arange(10) / 3

    def run(scale=1.0, train=(x, y), mean=0.0, **options):
        layers = [keras.layers.Normalization(), Factor(), keras.layers.Dense(1, **options)]
        model = keras.Sequential([keras.Input((2,)), *layers])
        model.layers[0].adapt(x + mean)
        fixed = {"method": "exact", "lams": [2], "likelihood": cpe.likelihoods.Gaussian(1), "out": tmp_path}
        return cpe.sweep(model, train, (x + 1, y), prior=cpe.priors.Normal(scale), standardise=False, **fixed)

    written = run().table
    for change, message in [
        ({"scale": 2}, r"`prior` is Normal\(scale=2.0\), but the folder has Normal\(scale=1.0\)"),
        ({"train": (x, y + (y == 1))}, "`data.train` holds other examples. Use"),
        ({"train": (x[::-1], y[::-1])}, "`data.train` holds its examples in another order"),
        ({"kernel_initializer": "ones"}, "kernel_initializer.class_name` is 'Ones'"),
        ({"mean": 1.0}, "starts from other weights"),
    ]:
        with pytest.raises(ValueError, match=message):
            run(**change)
    pd.testing.assert_series_equal(run().table["seconds"], written["seconds"])
    monkeypatch.setattr(Factor, "factor", 2.0)
    with pytest.raises(ValueError, match="computes another function"):
        run()


@pytest.mark.slow
def test_a_rebuilt_model_is_the_same_and_an_edited_one_is_not():
    def identity(dtype="float32", low=-5.0, causal=False, rate=0.1):
        class Schedule(keras.optimizers.schedules.LearningRateSchedule):
            def __call__(self, step):
                return rate

        inputs = keras.Input((2,))
        x = keras.layers.Reshape((2, 1))(keras.layers.Lambda(lambda v: keras.ops.clip(v, low, 5))(inputs))
        x = keras.layers.MultiHeadAttention(1, 2)(x, x, **({"use_causal_mask": True} if causal else {}))
        model = keras.Model(inputs, keras.layers.Dense(3, dtype=dtype)(keras.layers.Flatten()(x)))
        settings = planned(model, BLOBS, BLOBS, method="sgd", learning_rate=Schedule())
        return json.loads(json.dumps(identify("sweep", settings)))

    first = identity()
    assert differences(first, identity()) == []
    edits = {"dtype": "mixed_float16", "low": -4.0, "causal": True, "rate": 0.2}
    for (name, value), word in zip(edits.items(), ["dtype", "constants", "causal", "learning_rate"], strict=True):
        assert word in differences(first, identity(**{name: value}))[0]


def test_a_run_that_replaces_an_empty_one_shares_no_checkpoints_with_it(tmp_path):
    def start(prior):
        with contextlib.suppress(KeyboardInterrupt), state.claim(RunFolder(tmp_path), {"prior": prior}, None) as own:
            raise KeyboardInterrupt
        return own.checkpoints

    first = start(1)
    (tmp_path / ".draft.partial").touch()
    second = start(2)
    (second / "fit" / "training").mkdir(parents=True)
    assert first != second == start(2)
    assert (tmp_path / ".draft.partial").exists()


def test_a_folder_that_only_looks_like_ours_is_left_alone(tmp_path):
    (tmp_path / "state").mkdir()
    (tmp_path / "state" / "run.json").write_text('{"format_version": 1}')
    with pytest.raises(ValueError, match="already in use"):
        exact(tmp_path)
    assert [path.name for path in tmp_path.rglob("*")] == ["state", "run.json"]


def test_two_runs_cannot_share_a_folder(tmp_path):
    with state.claim(RunFolder(tmp_path), {}, None), pytest.raises(ValueError, match="Another run is writing"):
        exact(tmp_path)
    assert (tmp_path / "state" / "tfp-cpe.lock").exists()
    assert len(exact(tmp_path).table) == 2


def test_a_file_system_without_locks_gets_a_warning(tmp_path, monkeypatch):
    def refuse(lock):
        raise OSError(errno.ENOSYS, "no locks")

    monkeypatch.setattr(filelock.FileLock, "acquire", refuse)
    with pytest.warns(UserWarning, match="has no locks"):
        exact(tmp_path)


def test_only_what_is_damaged_is_done_again(tmp_path, fitted, capsys):
    whole = exact(tmp_path, lams=[1, 2, 4])
    names = ["state/run.json", "state/fits/panel0-lambda1.0-seed0.fit", whole.table["posterior"][1], "results.csv"]
    for path in (tmp_path / name for name in names):
        path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(ValueError, match="Run its command again"):
        cpe.Study(tmp_path)
    assert_same_results(exact(tmp_path, lams=[1, 2, 4]), whole)
    assert sorted(fitted[3:]) == ["panel0-lambda1.0-seed0", "panel0-lambda2.0-seed0"]
    assert capsys.readouterr().out.count("so its fit is done again") == 2


def test_a_damaged_checkpoint_restarts_its_fit(tmp_path):
    (tmp_path / "latest").write_bytes(b"PK")
    (model := linear_model(1)).compile("sgd")
    with pytest.warns(UserWarning, match="starts again"):
        assert Checkpoint(tmp_path, model, []).restore(num_epochs=5) == 0


def test_a_newer_folder_is_not_resumed(tmp_path):
    exact(tmp_path)
    (tmp_path / "state" / "run.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(ValueError, match="Upgrade"):
        exact(tmp_path)


@pytest.mark.parametrize(
    ("fault", "status", "message", "finished"),
    [
        (KeyboardInterrupt(), 130, "The same command goes on", 1),
        (OSError(errno.ENOSPC, "No space left on device"), 1, "is full. Free some space", 1),
        (MemoryError(), 3, "1 of the fits failed", 2),
        (tf.errors.ResourceExhaustedError(None, None, "OOM"), 3, "1 of the fits failed", 2),
    ],
)
def test_the_same_command_finishes_after_a_fault(fault, status, message, finished, tmp_path, monkeypatch, capsys):
    def save(job, *rest, save=Job.save):
        if job.spec.lam == 2:
            raise fault
        save(job, *rest)

    monkeypatch.chdir(tmp_path)
    np.savez("line.npz", x=BLOBS[0], y=BLOBS[0].sum(axis=1))
    flags = "--data line.npz --model linear --method exact --noise-scale 1 --lambda 0.5 2 4"
    command = ["sweep", *flags.split()]
    with monkeypatch.context() as patch:
        patch.setattr(Job, "save", save)
        assert main(command) == status
    assert message in capsys.readouterr().err
    if status == 3:
        assert "out of memory" in cpe.Study("runs/sweep").table["trouble"][1]
    assert main([*command, "--workers", "1"]) == 0
    assert f"{finished} of 3 are in the folder already" in capsys.readouterr().out
    assert cpe.Study("runs/sweep").table["posterior"].notna().all()
