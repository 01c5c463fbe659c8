"""Missing values, IDs and far inputs, from a file to its predictions."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfp_cpe as cpe
from tfp_cpe.cli.main import main
from tfp_cpe.inputs.preprocessing import Preprocessing

SWEEP = "sweep --target y --ignore id --model linear --method exact --noise-scale 0.1 --lambda 1 --workers 1 --out run"


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    """y is 2a, plus 1 for the kind v. A missing a is worth 7, and a missing kind 3."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    a = pd.Series(rng.uniform(size=400)).mask(rng.random(400) < 0.2)
    kind = pd.Series(rng.choice(["u", "v", "NA"], 400))
    y = (2 * a).fillna(7) + kind.map({"u": 0, "v": 1, "NA": 3})
    pd.DataFrame({"id": [f"p{i}" for i in range(400)], "a": a, "kind": kind, "y": y}).to_csv("gaps.csv", index=False)
    Path("new.csv").write_text("ID,a,kind,prediction\n007,0.5,u,x\n=1+1,,v,y\n9,0.25,NA,z\n10,NA,,\n")


def test_imputing_is_learned_saved_and_exported_and_ids_are_kept():
    assert main(f"{SWEEP} --data gaps.csv --missing impute".split()) == 0
    assert main(["predict", "run", "--data", "new.csv", "--keep", "id", "prediction", "--out", "out.csv"]) == 0
    table = pd.read_csv("out.csv", dtype={"ID": str})
    assert list(table)[:4] == ["example", "ID", "input prediction", "prediction"]
    assert table["ID"].tolist() == ["007", "'=1+1", "9", "10"]
    np.testing.assert_allclose(table["prediction"], [1, 8, 3.5, 10], atol=0.01)

    cpe.Study("run").posterior().export("served")
    inputs = {"a": tf.constant([0.5, np.nan, 0.25, np.nan], tf.float64), "kind": tf.constant(["u", "v", "NA", ""])}
    served = tf.saved_model.load("served").serve(inputs)
    assert (np.abs(served["mean"][:, 0] - table["prediction"]) < 4 * table["epistemic_sd"] / np.sqrt(32)).all()


@pytest.mark.parametrize("name", ["p.xlsx", "p.PARQUET", "p.csv.gz", "p.tsv"])
def test_predictions_are_not_written_under_the_name_of_another_format(capsys, name):
    assert main(["predict", "run", "--data", "new.csv", "--out", name]) == 2
    assert "Give `--out` a name such as 'p.csv'" in capsys.readouterr().err
    assert not Path(name).exists()


@pytest.mark.parametrize("name", ["`out`", "the `test` score", "it's `missing='drop'`", "one ` only"])
def test_a_message_gives_a_columns_name_as_it_is(capsys, name):
    Path("named.csv").write_text(f"id,{name},y\n1,,2\n2,3,4\n")
    assert main(f"{SWEEP} --data named.csv".split()) == 2
    message = capsys.readouterr().err
    assert f"column {name!r}: '' is a missing value" in message
    assert "Pass `--missing drop`" in message
    assert main(f"{SWEEP} --data named.csv --categorical absent".split()) == 2
    assert f"Choose from: id, {name}, y." in capsys.readouterr().err


def test_the_median_comes_from_the_training_part_and_only_columns_with_gaps_get_an_indicator():
    learned = Preprocessing.learn(pd.DataFrame({"a": [1, 2, 9, None], "b": [0, 0, 1, 5]}), False, (), imputes=True)
    encoded = learned.inputs("test", pd.DataFrame({"a": [None, 100], "b": [7, None]}))
    assert encoded.tolist() == [[2, 1, 7], [100, 0, 0.5]]


def test_without_imputing_gaps_are_refused_with_a_fix_that_the_command_has(capsys):
    assert main(f"{SWEEP} --data gaps.csv".split()) == 2
    assert "`--missing impute`" in capsys.readouterr().err
    assert main(f"{SWEEP} --data gaps.csv --missing drop".split()) == 0
    capsys.readouterr()
    assert main(["predict", "run", "--data", "new.csv"]) == 2
    assert "2 in 'a', 2 in 'kind'. Fill them in" in capsys.readouterr().err

    Path("percent.csv").write_text("a,kind\n51%,u\n50%,u\n")
    assert main(["predict", "run", "--data", "percent.csv"]) == 2
    assert "'a' was in plain numbers for training, but is in %" in capsys.readouterr().err

    Path("cut.csv").write_text("a,kind\n0.5,u\n0.2")
    assert main(["predict", "run", "--data", "cut.csv"]) == 2
    assert "row 3 has 1 value, but the table has 2 columns" in capsys.readouterr().err

    Path("far.csv").write_text("a,kind\n0.51,u\n50,u\n")
    assert main(["predict", "run", "--data", "far.csv"]) == 0
    assert "Row 3, column 'a': 50 is far outside the training data's" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="Other systems refuse such a name.")
def test_a_run_finishes_into_a_closed_pipe_and_from_a_file_whose_name_is_not_utf_8():
    name = Path("gaps.csv").rename(os.fsdecode(b"caf\xe9.csv"))
    command = [sys.executable, "-m", "tfp_cpe", *SWEEP.split(), "--data", name, "--missing", "drop"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.close()
    assert process.returncode == 0
    assert "caf" in Path("run/report.html").read_text(encoding="utf-8")
    assert main(list(map(str, command[3:]))) == 0
