"""`compare`: several methods on one task, scored on accuracy, calibration and out-of-distribution data."""

import functools
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from tfp_cpe.checks import InputError, positive_number, whole_number
from tfp_cpe.core.descent import DescentMethod
from tfp_cpe.core.examples import Examples
from tfp_cpe.core.gathering import as_inputs, without_targets
from tfp_cpe.core.likelihoods import Gaussian, Likelihood
from tfp_cpe.core.method import Method
from tfp_cpe.core.priors import Prior
from tfp_cpe.core.probing import check_indices, outputs_of_first
from tfp_cpe.methods.catalog import MethodChoice, choose_method
from tfp_cpe.metrics.covariance import MIN_DRAWS
from tfp_cpe.report.comparison import print_comparison
from tfp_cpe.report.page import write_outputs
from tfp_cpe.report.terminal import Terminal
from tfp_cpe.study import launch, noise_scale, standings
from tfp_cpe.study.blueprint import Start
from tfp_cpe.study.comparison import Comparison
from tfp_cpe.study.diagnostics import noise_estimate_warnings
from tfp_cpe.study.dispatch import dispatching
from tfp_cpe.study.heat import Entry, Heat
from tfp_cpe.study.identity import identify
from tfp_cpe.study.job import Job, posterior_file
from tfp_cpe.study.outliers import Rows, outlier_warning, outliers_among
from tfp_cpe.study.plan import Choices, Model, Setting, plan_seeds, plan_settings, plan_training
from tfp_cpe.study.revisions import revision_warnings


def compare(
    model: Model,
    train: Any,
    test: Any,
    *,
    validation: Any = None,
    ood: Any = None,
    standardise: bool | tuple[Any, Any] | None = None,
    methods: Sequence[MethodChoice] | Mapping[str, MethodChoice] = ("sgd", "swa", "swag", "laplace-kfac", "mfvi"),
    lam: float = 1.0,
    prior: Prior | None = None,
    likelihood: Likelihood | None = None,
    augment: str = "none",
    seeds: int | Sequence[int] = 1,
    num_draws: int = 32,
    epochs: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    warm_start: bool = False,
    centre_prior: bool = False,
    freeze_batchnorm: bool = False,
    workers: int | None = None,
    executor: Any = None,
    out: str | PathLike[str] | None = None,
    verbose: bool = True,
) -> Comparison:
    """Find out which method predicts best, and best knows what it doesn't know, at one λ and prior.

    SWA and the SWAG variants share one training run for each seed, and so do the Laplace variants.

    Args:
        ood: Inputs from outside the training distribution, in the form of the training inputs.
        methods: Each a name, or a pair of a name and its options, such as `("swag", {"covariance_scale": 0.5})`.
            The keys of a dict become their labels.
        validation: Only for Laplace's `tune_scale`, and for `warm_start`.

    The other arguments are those of `sweep`, and hold for every method. A missing noise scale is estimated with
    the first method, and shared.
    """
    if any(isinstance(value, list | tuple) for value in (model, prior, likelihood, augment)):
        raise InputError(
            "`compare` takes one model, one prior, one likelihood and one `augment`. Call it once for each."
        )
    chosen, lam, seeds = _choose_methods(methods), positive_number("lam", lam), plan_seeds(seeds)
    num_draws = whole_number("num_draws", num_draws, MIN_DRAWS)
    training = plan_training(epochs, batch_size, None, learning_rate)
    choices = Choices.of(model, prior, likelihood, augment, Start(warm_start, centre_prior, freeze_batchnorm))
    parts = {"train": train, "test": test, "validation": validation}
    intake, notices = launch.gather_data(choices, chosen.values(), parts, standardise)
    data = intake.whole.data
    plans = {label: plan_settings(choices, method, training, intake, intake.whole) for label, method in chosen.items()}
    jobs = {
        label: Job(chosen[label], setting, lam, seeds[0], data, training, num_draws, key=f"method{index}")
        for index, (label, ((setting,), _)) in enumerate(plans.items())
    }
    first, groups = next(iter(jobs.values())), _sharing_groups(chosen)
    outside = None if ood is None else _checked_ood(ood, first)
    if len(data.get("test", ())) < 2:
        raise InputError("`test` must hold at least 2 examples, for the standard errors. Add more.")
    pool, workers = launch.choose_pool(workers, executor, data, len(groups) * len(seeds))
    terminal = Terminal() if verbose else None
    notices += _merged_notices({label: own for label, (_, own) in plans.items()})
    files = {label: {seed: posterior_file(f"{job.key}-seed{seed}") for seed in seeds} for label, job in jobs.items()}

    def identity() -> dict[str, Any]:
        named = [choose_method(choice)[0] for choice in (methods.values() if isinstance(methods, Mapping) else methods)]
        own = {"kind": "comparison", "methods": named, "lam": lam, "num_draws": num_draws}
        sets = {part: data.get(part) for part in parts} | {"ood": outside}
        return own | identify([job.setting for job in jobs.values()], sets, training, seeds[0])

    with dispatching(out, identity, pool, terminal) as dispatcher:
        launch.announce(notices, terminal)
        run, run_folds = dispatcher.run, functools.partial(dispatcher.results, "Noise scale")
        (setting,), estimated = noise_scale.with_noise_scales([first.setting], replace(first, lam=1.0), run_folds)
        launch.announce(estimated, terminal)

        def heat(group: list[str], seed: int) -> Heat:
            job = jobs[group[0]]
            job = replace(job, seed=seed, setting=replace(job.setting, likelihood=setting.likelihood))
            job = replace(job, key=f"{job.key}-seed{seed}", name=f"{', '.join(group)}, seed {seed}")
            return Heat(job, {files[label][seed]: chosen[label] for label in group}, outside)

        finished = dispatcher.results("Training runs", [heat(group, seed) for group in groups for seed in seeds])
        table, standing = _tabulate(
            setting, lam, files, {file: entry for own in finished for file, entry in own.items()}, intake.rows["test"]
        )
        options = {"methods": list(chosen), "lam": lam, "seeds": seeds, "num_draws": num_draws, "workers": workers}
        options |= vars(choices.start)
        summary = launch.provenance(options, data | ({} if outside is None else {"ood": outside}), training)
        run.write("comparison", table, summary | {"notices": notices + estimated} | standing)
        write_outputs(run)

    comparison = Comparison(run.path, custom_objects=setting.blueprint.custom_objects)
    if terminal is None:
        launch.announce(comparison.warnings, None)
    else:
        if out is not None:
            terminal.say(f"Wrote report.html, results.csv, summary.json, three figures and the posteriors to {out}")
        print_comparison(comparison.summary, terminal)
    return comparison


def _tabulate(
    setting: Setting, lam: float, files: dict[str, dict[int, str]], by_file: dict[str, Entry], test: Rows
) -> tuple[pd.DataFrame, dict[str, Any]]:
    rows, entries, cautions = [], [], noise_estimate_warnings(setting.describe()["noise_scale"], setting.noise_source)
    for label, names in files.items():
        by_seed = {seed: by_file[name] for seed, name in names.items()}
        for seed, entry in by_seed.items():
            fit = {"method": label, **setting.describe(), "lam": lam, "seed": seed}
            rows.append(fit | standings.table_row(entry) | {"posterior": names[seed] if entry.has_posterior else None})
        entries.append(standings.summary_entry(label, list(by_seed.values())))
        cautions += standings.convergence_warnings(label, by_seed)
        fits = {f"{label}, seed {seed}": entry for seed, entry in by_seed.items()}
        cautions += revision_warnings(fits, max(entry.revision for entry in fits.values()))
    is_regression = isinstance(setting.likelihood, Gaussian)
    losses = [entry.card.losses for entry in by_file.values() if entry.card.losses is not None]
    # The median over the fits, since one poor method says nothing of the data.
    if losses and (found := outliers_among(np.median(losses, axis=0), test, is_regression)):
        cautions.append(outlier_warning(found, is_regression))
    return pd.DataFrame(rows), {"setting": setting.describe(), "warnings": cautions, "methods": entries}


def _choose_methods(methods: Any) -> dict[str, Method]:
    if isinstance(methods, Mapping) and methods:
        return {str(label): choose_method(choice)[1] for label, choice in methods.items()}
    if isinstance(methods, str) or not isinstance(methods, Sequence) or not methods:
        raise InputError(f"`methods` must list at least one method, such as ['sgd', 'swag']. Received: {methods!r}.")
    if len(chosen := dict(map(choose_method, methods))) < len(methods):
        raise InputError("Each method may appear only once with the same options. Remove the repeats.")
    return chosen


def _sharing_groups(methods: dict[str, Method]) -> list[list[str]]:
    groups: dict[Hashable, list[str]] = {}
    for label, method in methods.items():
        groups.setdefault(method.training_key if isinstance(method, DescentMethod) else label, []).append(label)
    return sorted(groups.values(), key=len, reverse=True)  # The longest first, so that the workers end together.


def _checked_ood(ood: Any, job: Job) -> Examples:
    model = job.setting.blueprint.specimen()
    if job.setting.preprocessing.changes_inputs:
        ood = job.setting.preprocessing.inputs("ood", without_targets("ood", ood, model))
    examples = as_inputs("ood", ood, model)
    if len(examples) < 2:
        raise InputError("`ood` must hold at least 2 examples, for the standard errors. Add more.")
    outputs_of_first("ood", model, examples)
    check_indices("ood", model, examples)
    return examples


def _merged_notices(by_method: dict[str, list[str]]) -> list[str]:
    """Each notice once, with the methods that it holds for unless that is all of them."""
    merged = []
    for notice in dict.fromkeys(notice for own in by_method.values() for notice in own):
        labels = [label for label, own in by_method.items() if notice in own]
        merged.append(notice if len(labels) == len(by_method) else f"{notice} (For {', '.join(labels)}.)")
    return merged
