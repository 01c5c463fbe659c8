"""What `sweep` and `compare` both do around their fits: gather data, pick workers, make a folder, speak."""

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
from tfp_cpe.core.examples import Examples, as_examples
from tfp_cpe.core.method import Method, Training
from tfp_cpe.report.terminal import Terminal
from tfp_cpe.runs.folder import RunFolder
from tfp_cpe.study.workers import affordable_workers


def gather_data(model: Any, methods: Iterable[Method], train: Any, test: Any, validation: Any) -> dict[str, Examples]:
    if validation is None and any(method.needs_validation for method in methods):
        raise InputError("`tune_scale` chooses on validation data. Pass `validation`.")
    parts = {"train": train, "test": test} | ({} if validation is None else {"validation": validation})
    first = model[0] if model and isinstance(model, list | tuple) else model
    return {name: as_examples(name, part, first) for name, part in parts.items()}


def count_workers(workers: int | None, data: dict[str, Examples], num_jobs: int) -> int:
    if workers is None:
        data_bytes = sum(array.nbytes for part in data.values() for array in keras.tree.flatten(part.x))
        workers = 1 if tf.config.get_visible_devices("GPU") else affordable_workers(data_bytes)
    return min(whole_number("workers", workers), num_jobs)


def create_folder(out: str | PathLike[str] | None) -> RunFolder:
    if out is None:
        out = tempfile.mkdtemp(prefix="tfp-cpe-")
        atexit.register(shutil.rmtree, out, ignore_errors=True)
    run = RunFolder(Path(out).expanduser().absolute())
    run.create()
    return run


def announce(notices: list[str], terminal: Terminal | None) -> None:
    for notice in notices:
        if terminal is None:
            warnings.warn(notice, stacklevel=3)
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
    return {"settings": settings, "versions": versions}
