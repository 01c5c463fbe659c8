"""The examples of every release's docs still run, word for word. Only their data and their training are smaller."""

import shlex
from dataclasses import replace
from pathlib import Path

import pytest
from matplotlib import pyplot

import tfp_cpe as cpe
from tests.interface import outputs, stand_ins
from tests.interface.examples import released_examples
from tfp_cpe.cli import main as entry_point
from tfp_cpe.cli.arguments import build_parser
from tfp_cpe.runs.folder import RunFolder
from tfp_cpe.study import placement
from tfp_cpe.study.fitting.job import Job
from tfp_cpe.study.search.trials import Clock

EXAMPLES = {example.name: example for example in released_examples()}

SLOW = {
    "0.1.0/README-sh-1",
    "0.1.0/guide-sh-1",
    "0.2.0/README-python-1",
    "0.2.0/README-python-2",
    "0.2.0/README-sh-1",
    "0.2.0/README-sh-2",
    "0.2.0/api-python-1",
    "0.2.0/explain-sh-1",
    "0.2.0/extending-python-1",
    "0.2.0/guide-python-1",
    "0.2.0/guide-sh-1",
    "0.2.0/guide-sh-3",
    "0.2.0/layers-python-1",
    "0.2.0/methods-python-1",
    "0.2.0/priors-likelihoods-sh-1",
    "0.2.0/running-python-1",
    "0.2.0/sampling-python-1",
    "0.2.0/swag-laplace-python-1",
    "0.2.0/sweeps-python-1",
    "0.2.0/sweeps-sh-2",
    "0.2.0/tables-sh-1",
    "0.3.0/README-python-1",
    "0.3.0/README-sh-1",
    "0.3.0/extending-python-1",
    "0.3.0/index-python-1",
    "0.3.0/index-sh-1",
    "0.3.0/index-sh-2",
    "0.3.0/methods-python-1",
    "0.3.0/pretrained-python-1",
}

# Commands that are only parsed, by a piece of their text, with the reason.
ONLY_PARSED = {
    "--scheduler tcp://HOST": "It needs a cluster, and downloads CIFAR-10.",
    "--scale paper --dry-run": "It times a ResNet.",
    "check": "It takes minutes, and a test marked `long` runs it.",
}

# Commands that load their data, build their models and check their settings, and are ended before their first fit.
ONLY_PLANNED = {
    "reproduce cpe-fig4": "Its 2,000 training sets take most of a minute, and the recipes' tests run it.",
    "reproduce cpe-fig5": "A sampler tunes itself on a CNN for 10 seconds a fit, however short its chain.",
    "--method sgld": "The same.",
    "--method mfvi sgld": "The same, on images.",
    "reproduce cpe-fig11": "It traces five large CNNs.",
    "reproduce swag-ood": "It traces a ResNet for each method and seed.",
    "--seeds 3 --method sgd swa": "It takes a CNN's curvature for each seed. Other examples compare these methods.",
    "--draws 32 --method sgd swa": "The same.",
    "--target price --method mclmc": "It traces a sampler 14 times. Another example runs this method.",
    "explain --data homes.csv": "It traces a sampler 14 times. Other examples run `explain`.",
}

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # Such short fits have not converged.


class FirstFitError(Exception):
    """Ends a command that has come as far as its first fit."""


@pytest.fixture(autouse=True)
def _short_training(monkeypatch, tmp_path):
    """A command's fits run in this process, for two epochs and four draws, and a search has no time for a second round.

    An example's own `model.fit` runs in full.
    """
    run = Job.run

    def run_briefly(job, *arguments):
        if not job.spec.method.closed_form:
            training = replace(job.spec.training, epochs=2)
            job = Job([replace(spec, training=training, num_draws=4) for spec in job.specs])
        return run(job, *arguments)

    monkeypatch.setattr(Job, "run", run_briefly)
    monkeypatch.setattr(placement, "affordable_workers", lambda *arguments, **options: 1)
    monkeypatch.setattr(Clock, "allows", lambda clock, seconds: False)
    monkeypatch.chdir(tmp_path)
    yield
    pyplot.close("all")


def run_example(example, monkeypatch):
    stand_ins.shrink_demo(monkeypatch, example)
    stand_ins.write_files_for(example)
    if "hf://" in example.blocks[0]:
        stand_ins.install_hub(monkeypatch)
    if example.language == "python":
        if "dask_jobqueue" in example.blocks[0]:
            stand_ins.install_cluster(monkeypatch)
        namespace = {"__name__": "__main__", **stand_ins.variables_for(example)}
        for block in example.blocks:
            exec(compile(block, example.name, "exec"), namespace)
    for words in example.commands:
        run_command([word for word in words if word != "..."])  # The dots stand for further methods.

    for state in Path().rglob("state"):
        if RunFolder(state.parent).report.exists():
            assert outputs.missing_from_run(state.parent) == []
    if "--out predictions.csv" in example.blocks[0]:
        assert outputs.missing_from_predictions("predictions.csv") == []


def run_command(words):
    def stop(job, *arguments):
        raise FirstFitError

    text = shlex.join(words)
    build_parser().parse_args(words)
    if any(piece in text for piece in ONLY_PARSED):
        return
    if any(piece in text for piece in ONLY_PLANNED):
        with pytest.MonkeyPatch.context() as patch, pytest.raises(FirstFitError):  # noqa: PT012
            patch.setattr(Job, "run", stop)
            entry_point.main(words)
    else:
        assert entry_point.main(words) == 0, text


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=pytest.mark.slow) if name in SLOW else name for name in EXAMPLES]
)
def test_a_released_example_runs(name, monkeypatch):
    run_example(EXAMPLES[name], monkeypatch)


def test_every_exception_is_still_needed():
    commands = [shlex.join(words) for example in EXAMPLES.values() for words in example.commands]
    assert [piece for piece in ONLY_PARSED | ONLY_PLANNED if not any(piece in text for text in commands)] == []
    assert {*SLOW, *stand_ins.DEMO_SIZES} <= EXAMPLES.keys()


def test_a_removed_name_fails_its_example(monkeypatch):
    monkeypatch.delattr(cpe.metrics, "reliability_curve")
    with pytest.raises(AttributeError, match="reliability_curve"):
        run_example(EXAMPLES["0.2.0/metrics-python-1"], monkeypatch)


def test_a_removed_argument_fails_its_example(monkeypatch):
    monkeypatch.setattr(cpe.metrics, "ece", lambda probabilities, labels: 0.0)
    with pytest.raises(TypeError, match="binning"):
        run_example(EXAMPLES["0.2.0/metrics-python-1"], monkeypatch)


def test_a_removed_attribute_fails_its_example(monkeypatch):
    monkeypatch.delattr(cpe.Study, "best_temperature")
    with pytest.raises(AssertionError, match="the attribute best_temperature"):
        run_example(EXAMPLES["0.2.0/deploying-sh-1"], monkeypatch)


def test_a_removed_column_fails_its_example(monkeypatch):
    write = RunFolder.write

    def write_without_it(run, table, *rest):
        write(run, table.drop(columns="free_energy"), *rest)

    monkeypatch.setattr(RunFolder, "write", write_without_it)
    with pytest.raises(AssertionError, match="the column free_energy"):
        run_example(EXAMPLES["0.2.0/deploying-sh-1"], monkeypatch)


def test_a_removed_flag_fails_its_example(monkeypatch):
    def parser_without_it():
        parser = build_parser()
        del parser.parse_args(["diagnose", "file"]).parser._option_string_actions["--out"]
        return parser

    monkeypatch.setattr(entry_point, "build_parser", parser_without_it)
    with pytest.raises(AssertionError, match="diagnose"):
        run_example(EXAMPLES["0.2.0/sweeps-sh-1"], monkeypatch)
