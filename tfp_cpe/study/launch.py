"""What `sweep`, `tune` and `compare` all do around their fits: gather data, pick workers, make a folder, speak."""

import atexit
import platform
import shutil
import tempfile
import warnings
from collections.abc import Iterable
from importlib import metadata
from os import PathLike
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from tfp_cpe import __version__
from tfp_cpe.checks import InputError, whole_number
from tfp_cpe.core.examples import Examples
from tfp_cpe.core.method import Method, Training
from tfp_cpe.layers.conversion import DATA_USED_TWICE
from tfp_cpe.report.terminal import Terminal
from tfp_cpe.runs.folder import RunFolder
from tfp_cpe.study.blueprint import scales_its_inputs
from tfp_cpe.study.intake import Intake, take_in
from tfp_cpe.study.invocation import command_line
from tfp_cpe.study.plan import Choices
from tfp_cpe.study.workers import affordable_workers

_WARM = (
    "Every fit starts from the given weights. The results hold only if that model has never seen the validation and "
    "test data, and took its inputs in this form."
)


def gather_data(
    choices: Choices, methods: Iterable[Method], parts: dict[str, Any], standardise: Any, folds: int | None = None
) -> tuple[Intake, list[str]]:
    """The data, and notices about it."""
    start = choices.start
    if parts["validation"] is None and any(method.needs_validation for method in methods):
        raise InputError("`tune_scale` chooses on validation data. Pass `validation`.")
    if parts["validation"] is None and start.warm_start:
        raise InputError("`warm_start` needs `validation` and `test` data that the trained model has never seen.")
    if standardise is None and (start.warm_start or any(map(scales_its_inputs, choices.models))):
        standardise = False  # Such a model expects its inputs as they are.
    intake = take_in(parts, choices.models, choices.likelihoods, standardise, folds)
    if start.warm_start and any(column.categories for column in intake.whole.preprocessing.columns):
        raise InputError("How the trained model expects text columns is unknown. Encode them as you did for it.")
    own = [_WARM] * start.warm_start + [DATA_USED_TWICE] * start.centre_prior
    return intake, intake.notices + own


def count_workers(workers: int | None, data: dict[str, Examples], num_jobs: int) -> int:
    if workers is None:
        data_bytes = sum(array.nbytes for part in data.values() for array in keras.tree.flatten(part.at_hand.x))
        workers = 1 if tf.config.get_visible_devices("GPU") else affordable_workers(data_bytes)
    return min(whole_number("workers", workers), num_jobs)


def create_folder(out: str | PathLike[str] | None) -> RunFolder:
    if out is None:
        out = tempfile.mkdtemp(prefix="tfp-cpe-")
        atexit.register(shutil.rmtree, out, ignore_errors=True)
    run = RunFolder(Path(out).expanduser().absolute())
    run.create()
    return run


def announce(notices: list[str], terminal: Terminal | None, stacklevel: int = 3) -> None:
    for notice in notices:
        if terminal is None:
            warnings.warn(notice, stacklevel=stacklevel)
        else:
            terminal.say(notice)


def provenance(chosen: dict[str, Any], data: dict[str, Examples], training: Training) -> dict[str, Any]:
    """The `settings` and `versions` of a summary."""
    rate = training.learning_rate
    settings = chosen | {
        "examples": {name: len(part) for name, part in data.items()},
        "epochs": training.epochs,
        "batch_size": training.batch_size,
        "optimizer": training.optimizer and {"class": training.optimizer[0].__name__, **training.optimizer[1]},
        "learning_rate": rate if isinstance(rate, float | None) else type(rate).__name__,
    }
    versions = {"tfp_cpe": __version__, "python": platform.python_version(), "tensorflow": tf.__version__}
    versions |= {name: metadata.version(name) for name in ("keras", "tensorflow-probability", "numpy")}
    return {"command": command_line(), "settings": settings, "versions": versions}
