import shlex

import numpy as np
import pytest

import tfp_cpe as cpe
from tests.problems import LINEAR_REFERENCE, linear_model, planned, sweep_reference
from tfp_cpe.cli.arguments import build_parser
from tfp_cpe.cli.invocation import CommandLine
from tfp_cpe.report.frontend import Frontend
from tfp_cpe.runs.folder import RunFolder
from tfp_cpe.study.summarising.next_steps import next_steps


@pytest.fixture(scope="module")
def study():
    priors, noises = [cpe.priors.Normal(3), cpe.priors.Normal(0.3)], [cpe.likelihoods.Gaussian(s) for s in (1, 2)]
    return sweep_reference("orthogonal", "exact", prior=priors, likelihood=noises)


@pytest.mark.slow
def test_the_gap_is_measured_from_least_squares_and_only_a_cold_posterior_underfits(study):
    x, y = (np.array(LINEAR_REFERENCE["orthogonal"][name]) for name in "xy")
    squares = np.linalg.lstsq(x, y, rcond=None)[1].item() / len(y)
    assert "cold" in study.verdict
    assert set(study.verdict) != {"cold"}
    for panel in study.summary["panels"]:
        lowest = (np.log(2 * np.pi * panel["noise_scale"] ** 2) + squares / panel["noise_scale"] ** 2) / 2
        assert panel["gap"]["value"] == pytest.approx(panel["curves"][1]["gibbs_train"]["value"] - lowest, abs=1e-6)
        assert ("underfits" in panel["diagnosis"]) == (panel["verdict"] == "cold")


@pytest.mark.slow
def test_a_trained_point_fit_finds_that_gap_too(study):
    panel = sweep_reference("orthogonal", "mfvi", lams=[1], point_fit=True).summary["panels"][0]
    assert panel["point_loss"] == pytest.approx(study.summary["panels"][0]["point_loss"], abs=0.01)


def test_panels_that_differ_in_one_thing_are_contrasted(study):
    found = {tuple(entry["panels"]): entry for entry in study.summary["contrasts"]}
    assert set(found) <= {(2, 0), (3, 1), (1, 0), (3, 2)}
    assert (found[2, 0]["change"], found[2, 0]["effect"]) == ("A wider prior", "shrinks")
    assert found[1, 0]["change"] == "A sharper likelihood"
    slopes = [panel["slope_at_one"]["value"] for panel in study.summary["panels"]]
    assert found[2, 0]["slope_change"]["value"] == pytest.approx(slopes[0] - slopes[2])
    assert study.summary["next"] == []


def test_one_setting_suggests_the_next_command(study):
    judged = RunFolder(study.path).read_summary().panels[2]
    data = np.eye(4), np.arange(4.0)
    options = {"prior": cpe.priors.Normal(0.3), "likelihood": cpe.likelihoods.Gaussian(1)}
    (setting,) = planned(linear_model(4), data, data, **options)

    def commands(frontend):
        steps = next_steps(judged, setting, frontend, was_extended=True, is_scaling_ours=True)
        return [step.command for step in steps]

    assert "Normal(scale=0.3), tfp_cpe.priors.Normal(scale=0.9)" in commands(Frontend(verbose=False))[0]
    words = shlex.split("sweep --data 'my file.csv' --prior-scale 0.3 --lambda 0.5 1 2 --out=here --seeds 2")
    assert commands(CommandLine(words, build_parser().parse_args(words).parser)) == [
        "tfp-cpe sweep --data 'my file.csv' --lambda 0.5 1 2 --seeds 2 --prior-scale 0.3 0.9",
        "tfp-cpe tune --data 'my file.csv' --prior-scale 0.3 --seeds 2",
    ]
