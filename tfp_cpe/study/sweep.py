"""`sweep`: fit at each λ, measure, judge, and write the run folder."""

import atexit
import platform
import shutil
import tempfile
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib import metadata
from os import PathLike
from pathlib import Path
from typing import Any

import keras
import pandas as pd
import tensorflow as tf

from tfp_cpe import __version__
from tfp_cpe._lazy import random_state_kept
from tfp_cpe.checks import known_name, lambda_grid, whole_number
from tfp_cpe.core.examples import Examples, as_examples
from tfp_cpe.core.likelihoods import Likelihood
from tfp_cpe.core.method import Training
from tfp_cpe.core.priors import Prior
from tfp_cpe.methods.catalog import METHODS
from tfp_cpe.metrics.covariance import MIN_DRAWS
from tfp_cpe.report.curves import save_curves
from tfp_cpe.report.progress import Progress
from tfp_cpe.report.terminal import Terminal, print_results
from tfp_cpe.runs.folder import RunFolder
from tfp_cpe.study import noise_scale, results
from tfp_cpe.study.diagnostics import with_cross_checks
from tfp_cpe.study.job import Job, Outcome, run_job
from tfp_cpe.study.panel import Panel
from tfp_cpe.study.plan import Setting, plan_seeds, plan_settings, plan_training
from tfp_cpe.study.second_round import refit_beaten
from tfp_cpe.study.study import Study
from tfp_cpe.study.workers import Workers, affordable_workers


def sweep(
    model: keras.Model | Sequence[keras.Model],
    train: Any,
    test: Any,
    *,
    validation: Any = None,
    lams: Sequence[float] = (0.5, 1, 2, 4, 8, 16),
    method: str = "mfvi",
    prior: Prior | Sequence[Prior] | None = None,
    likelihood: Likelihood | Sequence[Likelihood] | None = None,
    seeds: int | Sequence[int] = 1,
    num_draws: int = 32,
    epochs: int | None = None,
    batch_size: int | None = None,
    optimizer: keras.optimizers.Optimizer | str | None = None,
    learning_rate: float | keras.optimizers.schedules.LearningRateSchedule | None = None,
    workers: int | None = None,
    out: str | PathLike[str] | None = None,
    verbose: bool = True,
) -> Study:
    """Find out whether tempering helps a model, and at which λ.

    Each fit works on a copy of the model with fresh weights, on which the prior is the only penalty. Lists for
    `model`, `prior` and `likelihood` give a panel for each combination. `docs/sweeps.md` has the details.

    Args:
        model: A Sequential or functional Keras model. It is left as it is.
        train: The data to fit: a pair `(x, y)`, or a batched `tf.data.Dataset`, which is read once.
        test: Held-out data for G, B and the verdict.
        validation: Other held-out data, on which the best λ is chosen.
        lams: The powers of the likelihood. A verdict needs 1, and a neighbour within a factor of 2 on each side.
        method: `mfvi`, `sgld`, `cyclical-sgld`, `hmc` for small models, or `exact` for linear regression.
        prior: One of `tfp_cpe.priors`. N(0, 1) by default.
        likelihood: One of `tfp_cpe.likelihoods`. By default it follows from the targets.
        seeds: A count or a list. With one seed, the errors leave out training noise.
        num_draws: How many draws from each posterior measure its losses.
        epochs: A fixed length of training. By default the method chooses: MFVI runs until F has settled.
        batch_size: 100 by default.
        optimizer: In place of the method's own. For MFVI, a Keras optimizer or its name. For SGLD, a `tfp_cpe.SGLD`,
            whose `num_data`, `lam`, `prior` and `seed` the sweep sets.
        learning_rate: The peak rate, or a schedule to follow. By default the method chooses.
        workers: How many processes fit at once. By default one for each core, or 1 where there is a GPU.
        out: A new or empty folder for the results. By default a temporary one, which lasts until Python exits.
        verbose: Show progress and results. Without it, notices and warnings come as Python warnings.
    """
    lams, seeds = sorted(lambda_grid(lams)), plan_seeds(seeds)
    inference = METHODS[known_name("method", method, METHODS)]
    num_draws = whole_number("num_draws", num_draws, MIN_DRAWS)
    training = plan_training(epochs, batch_size, optimizer, learning_rate)
    parts = {"train": train, "test": test} | ({} if validation is None else {"validation": validation})
    data = {
        name: as_examples(name, part, model[0] if model and isinstance(model, list | tuple) else model)
        for name, part in parts.items()
    }
    with random_state_kept():
        settings, notices = plan_settings(model, prior, likelihood, inference, training, data)
    if any(map(noise_scale.lacks_noise_scale, settings)):
        noise_scale.check_estimable(data["train"])
    if workers is None:
        workers = 1 if inference.closed_form else _default_workers(data)
    workers = min(whole_number("workers", workers), len(settings) * len(lams) * len(seeds))
    run = _create_folder(out)

    terminal = Terminal() if verbose else None
    _announce(notices, terminal)
    with Workers(workers) as pool:

        def run_jobs(title: str, jobs: list[Job]) -> list[Outcome]:
            names = [f"λ = {job.lam:g}, seed {job.seed}" for job in jobs]
            return pool.map(run_job, jobs, Progress(None if inference.closed_form else terminal, title, names))

        template = Job(inference, settings[0], 1.0, seeds[0], data, training, num_draws)
        settings, estimated = _with_noise_scales(settings, template, lambda jobs: run_jobs("Noise scale", jobs))
        _announce(estimated, terminal)
        jobs = [
            replace(template, setting=setting, lam=lam, seed=seed, path=run.path / run.posterior_name(i, lam, seed))
            for i, setting in enumerate(settings)
            for lam in lams
            for seed in seeds
        ]
        outcomes = iter(refit_beaten(jobs, run_jobs("Fits", jobs), lambda jobs: run_jobs("Longer fits", jobs)))
    panels = [with_cross_checks(Panel({lam: [next(outcomes) for _ in seeds] for lam in lams})) for _ in settings]

    draws = None if inference.closed_form else num_draws
    rows, entries = [], []
    for index, (setting, panel) in enumerate(zip(settings, panels, strict=True)):
        rows += results.table_rows(index, setting, panel, method, draws)
        entries.append(results.summary_entry(setting, panel, inference.closed_form))
    chosen: dict[str, Any] = {"method": method, "lams": lams, "seeds": seeds, "num_draws": draws, "workers": workers}
    chosen |= {"examples": {name: len(part) for name, part in data.items()}, **_describe(training)}
    summary = {"settings": chosen, "versions": _versions(), "notices": notices + estimated, "panels": entries}
    run.write(pd.DataFrame(rows), summary)
    save_curves(run)

    custom_objects = {name: item for s in settings for name, item in s.blueprint.custom_objects.items()}
    study = Study(run.path, custom_objects=custom_objects)
    if terminal is None:
        _announce([text for entry in entries for text in entry["warnings"] if not text.startswith("Note")], None)
    else:
        if out is not None:
            terminal.say(f"Wrote results.csv, summary.json, curves.png and the posteriors to {out}")
        print_results(study.summary, terminal)
    return study


def _with_noise_scales(
    settings: list[Setting], template: Job, run: Callable[[list[Job]], list[Outcome]]
) -> tuple[list[Setting], list[str]]:
    """Estimate each model's missing noise scale once, under its widest prior, which underfits least."""
    found: dict[str, Setting] = {}
    for setting in sorted(filter(noise_scale.lacks_noise_scale, settings), key=lambda s: -s.prior.scale):
        if setting.model not in found:
            found[setting.model] = noise_scale.estimate_noise_scale(replace(template, setting=setting), run)
    notices = [
        f"{model}: The noise scale is estimated as {setting.likelihood.noise_scale:.3g} from out-of-fold residuals on "
        "the training data, and is the same at every λ."
        for model, setting in found.items()
    ]
    return [
        replace(found[s.model], prior=s.prior) if noise_scale.lacks_noise_scale(s) else s for s in settings
    ], notices


def _default_workers(data: dict[str, Examples]) -> int:
    if tf.config.get_visible_devices("GPU"):
        return 1
    return affordable_workers(sum(array.nbytes for part in data.values() for array in keras.tree.flatten(part.x)))


def _create_folder(out: str | PathLike[str] | None) -> RunFolder:
    if out is None:
        out = tempfile.mkdtemp(prefix="tfp-cpe-")
        atexit.register(shutil.rmtree, out, ignore_errors=True)
    run = RunFolder(Path(out).expanduser().absolute())
    run.create()
    return run


def _announce(notices: list[str], terminal: Terminal | None) -> None:
    for notice in notices:
        if terminal is None:
            warnings.warn(notice, stacklevel=3)
        else:
            terminal.say(notice)


def _describe(training: Training) -> dict[str, Any]:
    rate = training.learning_rate
    return {
        "epochs": training.epochs,
        "batch_size": training.batch_size,
        "optimizer": training.optimizer and {"class": training.optimizer[0].__name__, **training.optimizer[1]},
        "learning_rate": rate if isinstance(rate, float | None) else type(rate).__name__,
    }


def _versions() -> dict[str, str]:
    versions = {"tfp_cpe": __version__, "python": platform.python_version(), "tensorflow": tf.__version__}
    return versions | {name: metadata.version(name) for name in ("keras", "tensorflow-probability", "numpy")}
