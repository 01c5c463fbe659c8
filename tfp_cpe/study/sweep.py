"""`sweep`: fit at each λ, measure, judge, and write the run folder."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from typing import Any

import keras
import pandas as pd

from tfp_cpe.checks import lambda_grid, whole_number
from tfp_cpe.core.likelihoods import Likelihood
from tfp_cpe.core.priors import Prior
from tfp_cpe.methods.catalog import MethodChoice, choose_method
from tfp_cpe.metrics.covariance import MIN_DRAWS
from tfp_cpe.report.curves import save_curves
from tfp_cpe.report.progress import Progress
from tfp_cpe.report.terminal import Terminal, print_results
from tfp_cpe.study import launch, noise_scale, results
from tfp_cpe.study.diagnostics import with_cross_checks
from tfp_cpe.study.job import Job, Outcome, run_job
from tfp_cpe.study.panel import Panel
from tfp_cpe.study.plan import plan_seeds, plan_settings, plan_training
from tfp_cpe.study.second_round import refit_beaten
from tfp_cpe.study.study import Study
from tfp_cpe.study.workers import Workers


def sweep(
    model: keras.Model | Sequence[keras.Model],
    train: Any,
    test: Any,
    *,
    validation: Any = None,
    lams: Sequence[float] = (0.5, 1, 2, 4, 8, 16),
    method: MethodChoice = "mfvi",
    prior: Prior | Sequence[Prior] | None = None,
    likelihood: Likelihood | Sequence[Likelihood] | None = None,
    augment: str | Sequence[str] = "none",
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
    `model`, `prior`, `likelihood` and `augment` give a panel for each combination. `docs/sweeps.md` has the details.

    Args:
        model: A Sequential or functional Keras model. It is left as it is.
        train: The data to fit: a pair `(x, y)`, or a batched `tf.data.Dataset`, which is read once.
        test: Held-out data for G, B and the verdict.
        validation: Other held-out data, on which the best λ is chosen.
        lams: The powers of the likelihood. A verdict needs 1, and a neighbour within a factor of 2 on each side.
        method: A name, such as `mfvi`, `cyclical-sgld`, `swag` or `laplace-kfac`, or a pair of a name and its options,
            such as `("swag", {"covariance_scale": 0.5})`. `docs/methods.md` lists them.
        prior: One of `tfp_cpe.priors`. N(0, 1) by default.
        likelihood: One of `tfp_cpe.likelihoods`. By default it follows from the targets.
        augment: For images: `none`, `standard` (crop and flip), `crop` (for digits) or `shuffle` (fabricated).
            Ĝ is then measured on augmented data.
        seeds: A count or a list. With one seed, the errors leave out training noise.
        num_draws: How many draws from each posterior measure its losses.
        epochs: A fixed length of training. By default the method chooses: MFVI runs until F has settled.
        batch_size: 100 by default.
        optimizer: In place of the method's own. A Keras optimizer or its name, or for SGLD a `tfp_cpe.SGLD`,
            whose `num_data`, `lam`, `prior` and `seed` the sweep sets.
        learning_rate: The peak rate, or a schedule to follow. By default the method chooses.
        workers: How many processes fit at once. By default one for each core, or 1 where there is a GPU.
        out: A new or empty folder for the results. By default a temporary one, which lasts until Python exits.
        verbose: Show progress and results. Without it, notices and warnings come as Python warnings.
    """
    lams, seeds = sorted(lambda_grid(lams)), plan_seeds(seeds)
    label, inference = choose_method(method)
    num_draws = whole_number("num_draws", num_draws, MIN_DRAWS)
    training = plan_training(epochs, batch_size, optimizer, learning_rate)
    data = launch.gather_data(model, [inference], train, test, validation)
    settings, notices = plan_settings(model, prior, likelihood, augment, inference, training, data)
    workers = 1 if workers is None and inference.closed_form else workers
    workers = launch.count_workers(workers, data, len(settings) * len(lams) * len(seeds))
    run = launch.create_folder(out)

    terminal = Terminal() if verbose else None
    launch.announce(notices, terminal)
    with Workers(workers) as pool:

        def run_jobs(title: str, jobs: list[Job]) -> list[Outcome]:
            names = [f"λ = {job.lam:g}, seed {job.seed}" for job in jobs]
            return pool.map(run_job, jobs, Progress(None if inference.closed_form else terminal, title, names))

        template = Job(inference, settings[0], 1.0, seeds[0], data, training, num_draws)
        settings, estimated = noise_scale.with_noise_scales(
            settings, template, lambda jobs: run_jobs("Noise scale", jobs)
        )
        launch.announce(estimated, terminal)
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
        rows += results.table_rows(index, setting, panel, label)
        entries.append(results.summary_entry(setting, panel, inference))
    chosen = {"method": label, "lams": lams, "seeds": seeds, "num_draws": draws, "workers": workers}
    summary = launch.provenance(chosen, data, training) | {"notices": notices + estimated, "panels": entries}
    run.write("sweep", pd.DataFrame(rows), summary)
    save_curves(run)

    custom_objects = {name: item for s in settings for name, item in s.blueprint.custom_objects.items()}
    study = Study(run.path, custom_objects=custom_objects)
    if terminal is None:
        launch.announce([text for entry in entries for text in entry["warnings"] if not text.startswith("Note")], None)
    else:
        if out is not None:
            terminal.say(f"Wrote results.csv, summary.json, curves.png and the posteriors to {out}")
        print_results(study.summary, terminal)
    return study
