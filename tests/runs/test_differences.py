"""A folder that was made with other settings names each argument, and the value with which the run goes on."""

import numpy as np
import pandas as pd
import pytest

import tfp_cpe as cpe
from tfp_cpe.cli.main import main
from tfp_cpe.runs.differences import differences
from tfp_cpe.study import experiment

RNG = np.random.default_rng(0)
X = RNG.normal(5, 2, size=(40, 2))
Y = X @ [1.0, -0.5] + RNG.normal(size=40)


@pytest.fixture(autouse=True)
def _without_figures(monkeypatch):
    monkeypatch.setattr(experiment, "write_outputs", lambda run: None)


def sweep(out, x=X, **changes):
    options = {"prior": cpe.priors.Normal(1.0), "num_draws": 32, "standardise": False} | changes
    fixed = {"method": "exact", "lams": [1], "likelihood": cpe.likelihoods.Gaussian(1.0), "point_fit": False}
    return cpe.sweep(cpe.models.linear, (x[:20], Y[:20]), (x[20:], Y[20:]), out=out, **fixed, **options)


def refusal(out, **options):
    with pytest.raises(cpe.InputError, match="different run") as caught:
        sweep(out, **options)
    return str(caught.value).partition("different run: ")[2].partition(". Use the folder's")[0].split("; ")


@pytest.mark.slow
@pytest.mark.parametrize("x", [X, pd.DataFrame(X, columns=["a", "b"])], ids=["array", "table"])
def test_three_changed_settings_are_all_named_and_nothing_else(x, tmp_path):
    sweep(tmp_path, x)
    draws, prior, scaling = refusal(tmp_path, x=x, prior=cpe.priors.Normal(2.0), num_draws=8, standardise=True)
    assert draws == "`num_draws` is 8, but the folder has `num_draws=32`"
    assert prior == "`prior` is Normal(scale=2.0), but the folder has Normal(scale=1.0)"
    assert scaling.endswith("pass `standardise=False`")


def test_another_scaling_is_named_with_the_folders_numbers(tmp_path):
    sweep(tmp_path, standardise=(5.0, 2.0))
    assert refusal(tmp_path) == ["the folder's inputs are standardised and these are not, so turn `standardise` on"]
    expected = "`standardise` gives input 0 the centre 4 and the spread 3, but the folder has 5 and 2"
    assert refusal(tmp_path, standardise=(4.0, 3.0))[0] == expected


def test_draws_that_are_left_open_are_named_in_words():
    assert differences({"num_draws": 32}, {"num_draws": None}) == [
        "`num_draws` is unset, but the folder has `num_draws=32`"
    ]
    assert differences({"num_draws": None}, {"num_draws": 8}) == ["`num_draws` is 8, but the folder has it unset"]


def test_the_command_line_names_flags_with_which_the_run_goes_on(tmp_path, capsys):
    np.savez(tmp_path / "line.npz", x=X, y=Y)
    command = ["sweep", "--data", str(tmp_path / "line.npz"), "--out", str(tmp_path / "run")]
    command += ["--model", "linear", "--method", "exact", "--noise-scale", "1", "--lambda", "1"]
    as_stored = ["--prior", "normal", "--draws", "32", "--no-standardise"]
    assert main([*command, *as_stored]) == 0
    assert main([*command, "--prior", "fan-in", "--draws", "8", "--standardise"]) == 2
    message = capsys.readouterr().err
    assert "the folder has `--draws 32`" in message
    assert "`--prior` is FanIn(" in message
    assert "the folder has Normal(scale=1.0)" in message
    assert "pass `--no-standardise`" in message
    assert main([*command, *as_stored]) == 0


def test_a_search_is_not_refused_for_draws_that_its_user_cannot_set():
    assert differences({"kind": "selection", "num_draws": 32}, {"kind": "selection", "num_draws": None}) == []
