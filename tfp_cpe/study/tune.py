"""`tune`: the λ that predicts best, without a grid."""

import math
from collections.abc import Sequence
from os import PathLike
from typing import Any

import keras
import pandas as pd

from tfp_cpe.checks import InputError, lambda_grid, positive_number
from tfp_cpe.core.likelihoods import Likelihood
from tfp_cpe.core.priors import Prior
from tfp_cpe.methods.catalog import MethodChoice
from tfp_cpe.report.page import write_outputs
from tfp_cpe.report.terminal import Terminal, print_results
from tfp_cpe.study import bracketing, diagnostics, launch, results
from tfp_cpe.study.blueprint import Start
from tfp_cpe.study.experiment import Experiment, Fits
from tfp_cpe.study.optimum import describe_optimum
from tfp_cpe.study.panel import Panel
from tfp_cpe.study.plan import Choices, Model, plan_training
from tfp_cpe.study.study import Tuning


def tune(
    model: Model,
    train: Any,
    validation: Any = None,
    *,
    test: Any = None,
    folds: int | None = None,
    standardise: bool | tuple[Any, Any] | None = None,
    bounds: tuple[float, float] = (1 / 16, 256),
    tolerance: float = 0.01,
    method: MethodChoice = "mfvi",
    prior: Prior | None = None,
    likelihood: Likelihood | None = None,
    augment: str = "none",
    seeds: int | Sequence[int] = 1,
    num_draws: int = 32,
    epochs: int | None = None,
    batch_size: int | None = None,
    optimizer: keras.optimizers.Optimizer | str | None = None,
    learning_rate: float | keras.optimizers.schedules.LearningRateSchedule | None = None,
    warm_start: bool = False,
    centre_prior: bool = False,
    freeze_batchnorm: bool = False,
    workers: int | None = None,
    executor: Any = None,
    out: str | PathLike[str] | None = None,
    verbose: bool = True,
) -> Tuning:
    """Find the λ with the lowest Bayes loss on validation data, by a bracketing search in ln λ.

    Args:
        validation: Held-out data to choose on. `folds` cross-validates `train` instead.
        test: Other held-out data, which is only reported.
        bounds: The lowest and the highest λ to try.
        tolerance: In nats. The search ends when another fit promises less than this.

    The other arguments are those of `sweep`, with one value each.
    """
    if any(isinstance(value, list | tuple) for value in (model, prior, likelihood, augment)):
        raise InputError("`tune` takes one model, one prior, one likelihood and one `augment`. Call it once for each.")
    if validation is None and folds is None:
        raise InputError("λ is chosen on held-out data. Pass `validation`, or `folds` to cross-validate.")
    if len(ends := lambda_grid(bounds)) != 2 or ends[0] > ends[1]:
        raise InputError(f"`bounds` must be the lowest and the highest λ, such as (0.1, 100). Received: {bounds!r}.")
    bounds, tolerance = (ends[0], ends[1]), positive_number("tolerance", tolerance)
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
    if test is None and folds is None:
        experiment.notices.append("With no test data, every held-out figure is from the data that chose λ.")
    lams = bracketing.first_lams(bounds)
    terminal = Terminal() if verbose else None
    fits: Fits = {}
    with experiment.running("tuning", out, workers, executor, len(lams), terminal) as run:
        while lams:
            fits |= experiment.fit(lams)[0][0]
            panel = Panel(dict(sorted(fits.items())))
            losses = {lam: panel.mean("bayes_validation", lam).value for lam in fits}
            losses = {lam: math.inf if math.isnan(loss) else loss for lam, loss in losses.items()}
            collapsed = [lam for lam in fits if diagnostics.is_collapsed(panel, lam)]
            lams = list(filter(None, [bracketing.next_lam(losses, bounds, tolerance, collapsed)]))
        table, summary = _tabulate(experiment, panel, bounds, tolerance, has_test=test is not None or folds is not None)
        run.write("tuning", table, summary)
        write_outputs(run)

    tuning = Tuning(run.path, custom_objects=experiment.custom_objects)
    if terminal is None:
        (entry,) = summary["panels"]
        launch.announce(entry["warnings"] + [entry["explanation"]] * (entry["optimum"] == "at a bound"), None)
    else:
        if out is not None:
            terminal.say(f"Wrote report.html, results.csv, summary.json, curves.png and the posteriors to {out}")
        print_results(tuning.summary, terminal)
    return tuning


def _tabulate(
    experiment: Experiment, panel: Panel, bounds: tuple[float, float], tolerance: float, has_test: bool
) -> tuple[pd.DataFrame, dict[str, Any]]:
    panel, (setting,), inference = diagnostics.with_cross_checks(panel), experiment.settings, experiment.method
    entry = results.measurements(
        setting.describe(), panel, experiment.rows, inference.is_bayesian, inference.closed_form, setting.noise_source
    )
    entry["warnings"][:0] = results.mixed_revisions(panel, [panel])
    entry |= describe_optimum(panel, bounds, tolerance)
    rows = results.table_rows(0, setting.describe(), panel, experiment.label)
    for record in (*rows, *entry["curves"]):
        _drop_what_a_search_lacks(record, has_test)
    summary: dict[str, Any] = experiment.provenance(panel.lams) | {"panels": [entry]}
    summary["settings"] |= {"bounds": bounds, "tolerance": tolerance}
    return pd.DataFrame(rows), summary


def _drop_what_a_search_lacks(record: dict[str, Any], has_test: bool) -> None:
    """Its fits are too far apart for slopes. Without test data, validation data stood in for it."""
    for key in list(record):
        if key.startswith("d_") or (not has_test and ("_test" in key or key.startswith("loss_covariance"))):
            del record[key]
