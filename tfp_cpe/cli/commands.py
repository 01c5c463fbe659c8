"""The commands `demo`, `sweep`, `compare` and `reproduce`."""

import argparse
import itertools
from pathlib import Path
from typing import Any

import numpy as np

import tfp_cpe as cpe
from tfp_cpe.checks import InputError, lambda_grid
from tfp_cpe.data.sources import augmentation_for, load, load_outside_inputs
from tfp_cpe.data.splits import Splits, hold_out_classes
from tfp_cpe.report.terminal import Terminal
from tfp_cpe.study.quiet_start import start_tensorflow
from tfp_cpe.study.recipes.book import RECIPES


def run_sweep(arguments: argparse.Namespace) -> None:
    lambda_grid(arguments.lams)
    data = _load(arguments)
    model, likelihoods = _set_up(arguments, data, arguments.gamma, arguments.noise_scale, f" by {arguments.method[0]}")
    cpe.sweep(
        model,
        **data._asdict(),
        lams=arguments.lams,
        method=arguments.method,
        prior=[cpe.priors.Normal(scale) for scale in arguments.prior_scale],
        likelihood=likelihoods,
        augment=[augmentation_for(arguments.data, name) for name in arguments.augment],
        optimizer=arguments.optimizer,
        **_shared_options(arguments),
    )


def run_compare(arguments: argparse.Namespace) -> None:
    data, ood = _load(arguments), None
    if arguments.ood_classes:
        data, ood = hold_out_classes(data, arguments.ood_classes)
    elif arguments.ood_data:
        ood = load_outside_inputs(arguments.ood_data, like=arguments.data)
    gammas, noise_scales = (value and [value] for value in (arguments.gamma, arguments.noise_scale))
    model, (likelihood,) = _set_up(arguments, data, gammas, noise_scales)
    cpe.compare(
        model,
        **data._asdict(),
        ood=ood,
        **({"methods": arguments.methods} if arguments.methods else {}),
        lam=arguments.lam,
        augment=augmentation_for(arguments.data, *arguments.augment),
        prior=cpe.priors.Normal(arguments.prior_scale),
        likelihood=likelihood,
        **_shared_options(arguments),
    )


def run_reproduce(arguments: argparse.Namespace) -> None:
    if arguments.name is None:
        for name, recipe in RECIPES.items():
            Terminal().say(f"{name:18}{recipe.title}")
        return
    if clash := {"name", "scale", "out", "dry_run", "workers"} & set(dict(arguments.set)):
        raise InputError(f"{min(clash)} is no setting of a recipe. See `tfp-cpe reproduce --help` for its flag.")
    start_tensorflow()
    overrides = dict(arguments.set) | ({"data": arguments.data} if arguments.data else {})
    options = {name: getattr(arguments, name) for name in ("out", "dry_run", "workers")}
    cpe.reproduce(arguments.name, arguments.scale, **options, **overrides)


COMMANDS = {"demo": run_sweep, "sweep": run_sweep, "compare": run_compare, "reproduce": run_reproduce}


def _load(arguments: argparse.Namespace) -> Splits:
    start_tensorflow()
    return load(arguments.data, arguments.test_data, train_size=arguments.train_size, test_size=arguments.test_size)


def _set_up(
    arguments: argparse.Namespace, data: Splits, gammas: Any, noise_scales: Any, by: str = ""
) -> tuple[Any, list[Any]]:
    """The model and the likelihoods."""
    likelihoods, num_outputs, task = _task(data, gammas, noise_scales)
    model = getattr(cpe.models, arguments.model.replace("-", "_"))(data.train[0].shape[1:], num_outputs)
    sizes = ", ".join(f"{len(y):,} {part}" for part, (_, y) in data._asdict().items())
    Terminal().say(f"{task} with {arguments.model}{by}. Examples: {sizes}.")
    return model, likelihoods


def _shared_options(arguments: argparse.Namespace) -> dict[str, Any]:
    options = {name: getattr(arguments, name) for name in ("seeds", "epochs", "batch_size", "learning_rate", "workers")}
    return options | {"num_draws": arguments.draws, "out": arguments.out or _unused_folder(arguments.command)}


def _task(data: Splits, gammas: list[float] | None, noise_scales: list[float] | None) -> tuple[list[Any], int, str]:
    """The likelihoods, the number of outputs, and a name for the task. Whole-number targets are class labels."""
    y = np.concatenate([y.reshape(len(y), -1) for _, y in data if y[0].size == data.train[1][0].size])
    if y.dtype.kind not in "biuf":
        raise InputError(f"The targets must be numbers, but have the type {y.dtype}. Number the classes from 0.")
    is_one_hot = y.shape[1] > 1 and np.isin(y, (0, 1)).all() and (y.sum(axis=1) == 1).all()
    is_index = y.shape[1] == 1 and (y == np.round(y)).all() and np.isfinite(y).all()
    if noise_scales or not (is_one_hot or is_index):
        if gammas:
            raise InputError("--gamma is for classification, but the targets are no class labels. Leave it out.")
        scales: list[Any] = noise_scales or [None]
        return [cpe.likelihoods.Gaussian(scale) for scale in scales], y.shape[1], "Regression"
    classes = y.shape[1] if is_one_hot else max(int(y.max()) + 1, 2)
    if is_index and (y.min() < 0 or 2 * len(np.unique(y)) < classes):
        raise InputError(
            f"The targets are whole numbers from {y.min():g} to {y.max():g}, with {len(np.unique(y))} different "
            "values. For classification, number the classes from 0 with no gaps. For regression, pass --noise-scale."
        )
    likelihoods = [cpe.likelihoods.Categorical(gamma) for gamma in gammas or [1.0]]
    return likelihoods, classes, f"Classification into {classes} classes"


def _unused_folder(name: str) -> Path:
    candidates = (Path("runs", name if count == 1 else f"{name}-{count}") for count in itertools.count(1))
    return next(path for path in candidates if not path.exists())
