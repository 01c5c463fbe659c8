"""What `sweep`, `tune` and `compare` all do around their fits: gather data, pick workers, speak."""

import platform
import warnings
from collections.abc import Iterable
from importlib import metadata
from typing import Any

import keras
import tensorflow as tf

from tfp_cpe import __version__
from tfp_cpe.checks import InputError, whole_number
from tfp_cpe.core.examples import Examples
from tfp_cpe.core.method import Method, Training
from tfp_cpe.layers.conversion import DATA_USED_TWICE
from tfp_cpe.report.terminal import Terminal
from tfp_cpe.study.intake import Intake, take_in
from tfp_cpe.study.invocation import command_line
from tfp_cpe.study.plan import Choices
from tfp_cpe.study.pools.local import LocalPool, affordable_workers, worker_environments
from tfp_cpe.study.pools.remote import RemotePool, check_executor
from tfp_cpe.study.pools.task import Pool
from tfp_cpe.study.preparation import scales_its_inputs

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


def choose_pool(
    workers: int | None, executor: Any, data: dict[str, Examples], num_jobs: int
) -> tuple[Pool, int | None]:
    """Where the fits will run, and how many at once, unless an executor decides that."""
    if tf.distribute.has_strategy():
        raise InputError("Fits run side by side, one on each device. Call this outside of the strategy's scope.")
    if executor is not None:
        check_executor(executor)
        if workers is not None:
            raise InputError("The executor or the Dask scheduler brings its own workers. Leave `workers` out.")
        return RemotePool(executor, shared=Examples), None
    visible = tf.config.get_visible_devices("GPU")
    gpus = [index for index, gpu in enumerate(tf.config.list_physical_devices("GPU")) if gpu in visible]
    if workers is None:
        data_bytes = sum(array.nbytes for part in data.values() for array in keras.tree.flatten(part.at_hand.x))
        workers = len(gpus) or affordable_workers(data_bytes)
    count = min(whole_number("workers", workers), num_jobs)
    return LocalPool(worker_environments(count, gpus)) if count > 1 else Pool(), count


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
