"""The flags that choose a likelihood, a learned prior, a sweep in T and a grid that grows."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tfp_cpe as cpe
from tfp_cpe.cli.main import main

LINE = "sweep --data line.csv --target y --model linear --method exact --workers 1 --out run"
COUNTS = "sweep --data counts.csv --target y --model linear --lambda 1 --draws 4 --workers 1 --no-point-fit --out run"


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.normal(size=300)})
    table.assign(y=3 * table["a"] + rng.normal(size=300)).to_csv("line.csv", index=False)
    table.assign(y=rng.poisson(np.exp(table["a"]))).to_csv("counts.csv", index=False)


@pytest.mark.slow
def test_a_sweep_in_temperature_is_reported_and_predicted_from_in_temperature(capsys):
    assert main(f"{LINE} --temperature 0.5 1 2 --noise-scale 1".split()) == 0
    assert "dB/dT at T = 1" in " ".join(capsys.readouterr().out.split())
    assert "dB/dT at T = 1" in Path("run/report.html").read_text(encoding="utf-8")

    spreads = []
    for temperature in (0.5, 2):
        assert main(f"predict run --data line.csv --temperature {temperature} --out {temperature}.csv".split()) == 0
        assert f"at T = {temperature}" in capsys.readouterr().err
        spreads.append(pd.read_csv(f"{temperature}.csv")["epistemic_sd"])
    np.testing.assert_allclose(spreads[1], 2 * spreads[0], rtol=1e-3)  # The covariance is proportional to T.


@pytest.mark.slow
def test_a_grid_grows_until_it_has_undone_too_narrow_a_prior(capsys):
    command = f"{LINE} --lambda 0.5 1 2 --noise-scale 1 --prior-scale 0.005"
    assert main(command.split()) == 0
    assert "--extend" in capsys.readouterr().out
    assert main([*command.split(), "--extend"]) == 0
    assert cpe.Study("run").best_lam > 16

    assert main(["predict", "run", "--data", "line.csv", "--temperature", "1"]) == 2
    assert "--temperature" in capsys.readouterr().err


def test_a_learned_prior_says_that_it_used_the_data(capsys):
    assert main(f"{LINE} --lambda 1 --noise-scale 1 --prior learned".split()) == 0
    assert "uses the data for the prior" in " ".join(capsys.readouterr().out.split())


@pytest.mark.slow
def test_each_likelihood_gets_a_panel_and_counts_get_whole_intervals():
    assert (
        main(f"{COUNTS} --method sgd --epochs 20 --likelihood poisson negative-binomial --dispersion 0.5".split()) == 0
    )
    assert cpe.Study("run").table["likelihood"].tolist() == ["Poisson", "NegativeBinomial(dispersion=0.5)"]
    assert main(["predict", "run", "--data", "counts.csv", "--panel", "1", "--out", "new.csv"]) == 0
    ends = pd.read_csv("new.csv")[["low", "high"]].to_numpy()
    assert ends.min() == 0
    np.testing.assert_array_equal(ends, ends.round())


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--likelihood poisson --noise-scale 1", "None of these likelihoods has"),
        ("--likelihood poisson --gamma 2", "are for regression"),
        ("--likelihood poisson --method exact", "Gaussian"),
        ("--likelihood poisson --method temperature-scaling", "logits or a noise scale"),
    ],
)
def test_a_choice_that_cannot_work_is_refused_before_training(flags, message, capsys):
    assert main(f"{COUNTS} {flags}".split()) == 2
    assert message in " ".join(capsys.readouterr().err.split())
    assert not list(Path().glob("run/posteriors/*"))
