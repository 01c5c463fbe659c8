import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import tfp_cpe as cpe
from tfp_cpe.cli import arguments, shared_flags, values
from tfp_cpe.cli.main import main
from tfp_cpe.data.augmentation import AUGMENTATIONS
from tfp_cpe.methods.catalog import METHODS


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x = np.random.default_rng(0).normal(size=(100, 2))
    np.savez("line.npz", x=x, y=x.sum(axis=1) + np.random.default_rng(1).normal(size=100))
    np.savez("prices.npz", x=x, y=np.arange(100) % 7 * 10)
    np.savez("words.npz", x=x, y=["cat", "dog"] * 50)
    np.savez("holes.npz", x=x, y=np.where(x[:, 0] > 0, np.nan, 1))


@pytest.mark.slow
def test_the_demo_cut_to_two_epochs_is_inconclusive_and_free_of_log_noise():
    command = [sys.executable, "-m", "tfp_cpe", "demo", "--epochs", "2", "--draws", "3"]
    result = subprocess.run(command, capture_output=True, encoding="utf-8")
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.splitlines()[-1].startswith("Verdict: inconclusive. The fits around λ = 1 have not converged")
    study = cpe.Study("runs/demo")
    assert study.table["lam"].tolist() == [0.5, 1, 2, 4, 8, 16]
    assert study.table[["model", "prior_scale", "steps"]].drop_duplicates().to_numpy().tolist() == [
        ["small-cnn", 0.1, 80]
    ]
    assert study.warnings[0].startswith("Not converged at λ = 0.5, 1, 2, 4, 8, 16")


@pytest.mark.slow
def test_the_demos_fits_around_one_are_cold(capsys):
    flags = "--data demo --prior-scale 0.1 --epochs 30 --lambda 0.5 1 2 --draws 8 --no-point-fit --workers 1"
    assert main(["sweep", *flags.split()]) == 0
    assert "Verdict: cold under MFVI." in capsys.readouterr().out
    assert cpe.Study("runs/sweep").table["gibbs_train"].is_monotonic_decreasing


@pytest.mark.slow
def test_compare_is_free_of_log_noise():
    methods = "swag swag-hessian laplace laplace-kfac laplace:last_layer=true laplace-kfac:last_layer=true"
    flags = f"--data line.npz --model mlp --noise-scale 1 --epochs 2 --draws 3 --workers 1 --method {methods}"
    result = subprocess.run([sys.executable, "-m", "tfp_cpe", "compare", *flags.split()], capture_output=True)
    assert (result.returncode, result.stderr) == (0, b"")


@pytest.mark.slow
@pytest.mark.usefixtures("rough_noise_scale")
def test_a_sweep_from_a_file_gets_a_new_folder_each_time(capsys):
    command = "sweep --data line.npz --model linear --method exact --lambda 0.5 1 2 --prior-scale 0.1 1"
    assert [main(command.split()), main([*command.split(), "--noise-scale", "1", "2"])] == [0, 0]
    assert "Model: linear. Examples: 64 train, 16 validation, 20 test." in capsys.readouterr().out
    assert [len(cpe.Study(path).verdict) for path in ("runs/sweep", "runs/sweep-2")] == [2, 4]


def test_compare_detects_classes_that_were_left_out(capsys):
    labels = np.arange(300) % 3
    np.savez("blobs.npz", x=4 * np.eye(3)[labels] + np.random.default_rng(0).normal(size=(300, 3)), y=labels)
    flags = "--ood-classes 1 --method sgd laplace:last-layer=true --epochs 20 --draws 4 --no-baselines --workers 1"
    assert main(f"compare --data blobs.npz --model linear {flags}".split()) == 0
    printed = capsys.readouterr().out
    assert "Categorical over 2 classes" in printed
    assert "laplace:last_layer=true" in printed
    assert (cpe.Comparison("runs/compare").table["auroc"] > 0.8).all()

    np.savez("new.npz", x=4 * np.eye(3)[[2, 0]])
    predict = ["predict", "runs/compare", "--method", "sgd", "--data", "new.npz"]
    assert main(predict) == 0
    predicted = pd.read_csv(io.StringIO(capsys.readouterr().out))
    assert (predicted["prediction"].tolist(), list(predicted.filter(like="p("))) == ([2, 0], ["p(0)", "p(2)"])
    assert main([*predict, "--lambda", "2"]) == 2
    assert "Leave out --lambda" in capsys.readouterr().err


def test_a_repeated_flag_adds_to_its_values():
    flags = "sweep --data a.csv --ignore id --ignore date --prior-scale 0.1 --prior-scale 3"
    parsed = arguments.build_parser().parse_args(flags.split())
    assert (parsed.ignore, parsed.prior_scale, parsed.augment) == (["id", "date"], [0.1, 3], ["none"])


def test_compare_reads_outside_inputs_without_targets():
    np.savez("far.npz", x=10 * np.random.default_rng(0).normal(size=(30, 2)))
    flags = "--model linear --method exact --noise-scale 1 --ood-data far.npz --no-baselines --workers 1"
    assert main(f"compare --data line.npz {flags}".split()) == 0
    assert cpe.Comparison("runs/compare").table["auroc"][0] > 0.9


def test_the_help_lists_what_the_library_has():
    assert set(METHODS) == set(values.METHODS)
    assert AUGMENTATIONS == shared_flags.AUGMENTATIONS
    assert {name.replace("-", "_") for name in shared_flags.MODELS} == set(cpe.models.__all__) - {"pretrained"}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--lambda 1 -2", "--lambda: expected a finite number above 0, but got '-2'"),
        ("--lambda nan", "but got 'nan'"),
        ("--lambda 1 1", "only once"),
        ("--model small_cnn", "Did you mean 'small-cnn'"),
        ("--method vi", "Choose from: mfvi"),
        ("--method swag:rank", "expected OPTION=VALUE"),
        ("--method swag:rank=1", "`rank` must be an integer of at least 2"),
        ("--data mnst", "Unknown data set 'mnst'"),
        ("--data prices.npz", "could be classes or amounts"),
        ("--data words.npz --task regression", "the targets hold text"),
        ("--data holes.npz", "is missing: nan"),
        ("--model small-cnn", "needs images"),
        ("--gamma 2", "Those are no classes"),
        ("--gamma 2 --task regression", "--gamma is for classification"),
        ("--target y", "has no columns to name"),
        ("--warm-start", "has never seen"),
        ("--centre-prior", "Set `--warm-start` too"),
        ("--folds 2", "at least 3"),
        ("--model none.keras", "There is no file"),
        ("--model absent:make", "can't be imported"),
        ("--train-size 1000", "there are 64 training examples"),
        ("--seeds 0", "at least 1"),
        ("--out line.npz", "already in use"),
        ("--out line.npz/run", "Can't make the folder"),
    ],
)
def test_bad_input_gets_one_line(flags, message, capsys):
    assert main(f"sweep --data line.npz --model linear {flags}".split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
