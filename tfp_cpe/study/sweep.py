"""`sweep`: fit at each λ, measure, judge, and write the run folder."""

from collections.abc import Sequence
from os import PathLike
from typing import Any

import keras
import pandas as pd

from tfp_cpe.checks import InputError, boolean, lambda_grid
from tfp_cpe.core.likelihoods import Likelihood
from tfp_cpe.core.priors import Prior
from tfp_cpe.methods.catalog import MethodChoice
from tfp_cpe.metrics.decision import find_one
from tfp_cpe.report.page import write_outputs
from tfp_cpe.report.terminal import Terminal, print_results
from tfp_cpe.study import advice, diagnosis, launch, results
from tfp_cpe.study.blueprint import Start
from tfp_cpe.study.diagnostics import with_cross_checks
from tfp_cpe.study.experiment import Experiment, Fits
from tfp_cpe.study.panel import Panel
from tfp_cpe.study.plan import Choices, Model, plan_training
from tfp_cpe.study.study import Study


def sweep(
    model: Model | Sequence[Model],
    train: Any,
    test: Any = None,
    *,
    validation: Any = None,
    folds: int | None = None,
    standardise: bool | tuple[Any, Any] | None = None,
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
    warm_start: bool = False,
    centre_prior: bool = False,
    freeze_batchnorm: bool = False,
    point_fit: bool = True,
    workers: int | None = None,
    executor: Any = None,
    out: str | PathLike[str] | None = None,
    verbose: bool = True,
) -> Study:
    """Find out whether tempering helps a model, and at which λ.

    Each fit works on a copy of the model with fresh weights, on which the prior is the only penalty. Lists for
    `model`, `prior`, `likelihood` and `augment` give a panel for each combination. `docs/sweeps.md` has the details.

    Args:
        model: A Keras model, which is left as it is. Or a function of the input shape and the number of outputs
            that makes one, such as `tfp_cpe.models.mlp`.
        train: The data to fit: a pair `(x, y)` of arrays or of a DataFrame and its targets; a batched
            `tf.data.Dataset`, which is read once; or a function that makes one, which is streamed. A third part,
            `(x, y, weights)`, gives each position of the targets a weight, such as 0 for padding.
        test: Held-out data for G, B and the verdict.
        validation: Other held-out data, on which the best λ is chosen.
        folds: Cross-validate `train` in this many folds, in place of `test` and `validation`.
        standardise: Whether to standardise the inputs, and a regression's targets, by the training data. By default
            only for a DataFrame. A pair `(mean, sd)` gives an array's own. The posteriors then do so themselves.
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
        warm_start: Start every fit from the model's own weights. It must never have seen `validation` or `test`.
        centre_prior, freeze_batchnorm: With `warm_start`: centre the prior on those weights, and keep BatchNorm fixed.
        point_fit: Also fit the model with no prior, to measure how far the posterior at λ = 1 underfits.
        workers: How many processes fit at once. By default one for each core, or one for each GPU.
        executor: Fit on a `concurrent.futures` executor or a Dask client, whose workers need no shared files.
        out: The folder for the results. The same call goes on where it stopped there, and computes only the λ and
            seeds that are new. By default a temporary one, which lasts until Python exits.
        verbose: Show progress and results. Without it, notices and warnings come as Python warnings.
    """
    lams = sorted(lambda_grid(lams))
    if test is None and folds is None:
        raise InputError("A verdict needs held-out data. Pass `test`, or `folds` to cross-validate.")
    experiment = Experiment(
        Choices.of(model, prior, likelihood, augment, Start(warm_start, centre_prior, freeze_batchnorm)),
        {"train": train, "test": test, "validation": validation},
        method,
        plan_training(epochs, batch_size, optimizer, learning_rate),
        standardise=standardise,
        folds=folds,
        seeds=seeds,
        num_draws=num_draws,
    )
    with_points = boolean("point_fit", point_fit) and experiment.method.is_bayesian and find_one(lams) is not None
    terminal = Terminal() if verbose else None
    with experiment.running("sweep", out, workers, executor, len(lams), terminal) as run:
        table, summary = _tabulate(experiment, lams, *experiment.fit(lams, with_points=with_points))
        run.write("sweep", table, summary)
        write_outputs(run)

    study = Study(run.path, custom_objects=experiment.custom_objects)
    if terminal is None:
        cautions = [text for entry in summary["panels"] for text in entry["warnings"]]
        launch.announce([text for text in cautions if not text.startswith("Note")], None)
    else:
        if out is not None:
            terminal.say(f"Wrote report.html, results.csv, summary.json, curves.png and the posteriors to {out}")
        print_results(study.summary, terminal)
    return study


def _tabulate(
    experiment: Experiment, lams: list[float], fits: list[Fits], point_losses: list[float]
) -> tuple[pd.DataFrame, dict[str, Any]]:
    panels = [with_cross_checks(Panel(own)) for own in fits]

    rows, entries, traits = [], [], (experiment.method.is_bayesian, experiment.method.closed_form)
    for index, (setting, panel) in enumerate(zip(experiment.settings, panels, strict=True)):
        rows += results.table_rows(index, setting.describe(), panel, experiment.label)
        entry = results.summary_entry(setting.describe(), panel, experiment.rows, *traits, setting.noise_source)
        entry["warnings"][:0] = results.mixed_revisions(panel, panels)
        entries.append(entry | diagnosis.underfitting(panel, entry, point_losses[index]))
    summary = experiment.provenance(lams) | {"panels": entries}
    summary |= {"contrasts": diagnosis.contrasts(entries, panels), "next": advice.next_steps(summary)}
    return pd.DataFrame(rows), summary
