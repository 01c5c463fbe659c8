"""The commands that train: `demo`, `explain`, `fit`, `sweep`, `tune` and `compare`."""

import argparse
import inspect
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import keras

import tfp_cpe as cpe
from tfp_cpe.checks import InputError, lambda_grid
from tfp_cpe.cli import choices
from tfp_cpe.cli.arguments import DEMO_EPOCHS
from tfp_cpe.cli.loading import load_ood, load_splits
from tfp_cpe.cli.models import find_model
from tfp_cpe.data.embedded import DEMO_SCALING
from tfp_cpe.data.splits import Splits, hold_out_classes, joined
from tfp_cpe.models.origin import is_ours
from tfp_cpe.report.terminal import Terminal
from tfp_cpe.runs.folder import RunFolder
from tfp_cpe.runs.state import last_claim
from tfp_cpe.study.fit import FEW_EXAMPLES
from tfp_cpe.study.planning.scaling import takes_raw_inputs
from tfp_cpe.study.planning.variant import Model
from tfp_cpe.study.pools.pool import KILLED, OUT_OF_MEMORY

Result = TypeVar("Result")


def demo(arguments: argparse.Namespace) -> cpe.Study:
    arguments.epochs = arguments.epochs or DEMO_EPOCHS
    arguments.extend = False  # The demo keeps to its six values of λ, and so to its time.
    return sweep(arguments)


def sweep(arguments: argparse.Namespace) -> cpe.Study:
    if arguments.lams is not None:
        lambda_grid(arguments.lams)  # A bad grid is refused before the data is read.
    methods = choices.methods(arguments.method, arguments.imports)
    data = load_splits(arguments)
    model = _announced_model(arguments, data)
    return _call(
        cpe.sweep,
        arguments,
        data,
        model=model,
        standardise=_standardise(arguments, model, data),
        prior=choices.priors(arguments, default_kind="normal"),
        likelihood=choices.likelihoods(arguments, model),
        augment=choices.augmentations(arguments),
        method=methods,
    )


def tune(arguments: argparse.Namespace) -> cpe.Tuning:
    (method,) = choices.methods([arguments.method], arguments.imports)
    return _call_on_one_setting(cpe.tune, arguments, load_splits(arguments), method=method)


def compare(arguments: argparse.Namespace) -> cpe.Comparison:
    data = load_splits(arguments)
    ood = None
    if arguments.ood_classes:
        data, ood = hold_out_classes(data, arguments.ood_classes)
    elif arguments.ood_data:
        ood = load_ood(arguments, data.train[0])
    methods = choices.methods(arguments.methods, arguments.imports)
    return _call_on_one_setting(cpe.compare, arguments, data, methods=methods, ood=ood)


def explain(arguments: argparse.Namespace) -> cpe.Explanation:
    data = load_splits(arguments)
    return _search(cpe.explain, arguments, data, _announced_model(arguments, data, is_chosen=True))


def fit(arguments: argparse.Namespace) -> cpe.Selection:
    data = load_splits(arguments)
    model = _announced_model(arguments, data, is_chosen=True)
    is_held_out_here = not (arguments.validation_data or arguments.warm_start)
    if is_held_out_here and len(data.train[1]) + len(data.validation[1]) < FEW_EXAMPLES:
        # Without validation data, `fit` takes folds.
        data = data._replace(train=joined([data.train, data.validation]), validation=None)  # type: ignore[arg-type]
    return _search(cpe.fit, arguments, data, model)


def _call_on_one_setting(
    command: Callable[..., Result], arguments: argparse.Namespace, data: Splits, **converted: Any
) -> Result:
    model = _announced_model(arguments, data)
    priors = choices.priors(arguments, default_kind="normal")
    return _call(
        command,
        arguments,
        data,
        model=model,
        standardise=_standardise(arguments, model, data),
        prior=priors[0] if priors else None,
        likelihood=choices.likelihoods(arguments, model)[0],
        augment=choices.augmentations(arguments)[0],
        **converted,
    )


def _search(command: Callable[..., Result], arguments: argparse.Namespace, data: Splits, model: Model) -> Result:
    """Call `fit` or `explain`, with None for all that the user left open."""
    priors = choices.priors(arguments, default_kind="pretrained" if arguments.warm_start else "fan-in")
    likelihood = None
    if arguments.likelihood or arguments.dispersion or arguments.gamma or arguments.noise_scale:
        likelihood = choices.likelihoods(arguments, model)[0]
    method = None
    if arguments.method is not None:
        (method,) = choices.methods([arguments.method], arguments.imports)
    return _call(
        command,
        arguments,
        data,
        model=model if arguments.model else None,
        standardise=_standardise(arguments, model, data),
        prior=priors[0] if priors else None,
        likelihood=likelihood,
        task=arguments.task if likelihood is None else None,
        augment=choices.augmentations(arguments)[0],
        method=method,
    )


def _call(command: Callable[..., Result], arguments: argparse.Namespace, data: Splits, **converted: Any) -> Result:
    """Call a command with the flags that have the names of its arguments, or with what they were `converted` to."""
    arguments.frontend.data = arguments.data
    parameters = inspect.signature(command).parameters
    keywords = {name: value for name, value in vars(arguments).items() if name in parameters}
    keywords.update(
        converted,
        train=data.train,
        validation=data.validation,
        test=data.test,
        group=None,  # The tables themselves remember these two columns.
        time=None,
        out=arguments.out or _default_folder(arguments.command, arguments.frontend.work),
        verbose=arguments.frontend,
    )
    if "missing" in parameters and arguments.missing == "drop":
        keywords.update(missing="refuse")  # Loading has dropped those rows.
    return command(**keywords)


def _announced_model(arguments: argparse.Namespace, data: Splits, is_chosen: bool = False) -> Model:
    """Find the model, and say what is about to be fitted. A command that chooses the model names it later."""
    has_images = data.train[0].ndim == 4
    name = arguments.model or ("small-cnn" if has_images else "mlp")
    if arguments.precision:
        keras.config.set_dtype_policy(arguments.precision)
    model = find_model(name, arguments.imports)
    sizes = ", ".join(f"{len(pair[1]):,} {part}" for part, pair in data._asdict().items() if pair is not None)
    if is_chosen and not arguments.model:
        Terminal().say(f"Examples: {sizes}.")
    else:
        Terminal().say(f"Model: {name}. Examples: {sizes}.")
    return model


def _standardise(arguments: argparse.Namespace, model: Model, data: Splits) -> bool | tuple[Any, Any] | None:
    """The flag's value. Without one, the demo's images are scaled as `tfp_cpe.data.demo` scales them."""
    if arguments.standardise is not None or arguments.data != "demo" or arguments.warm_start:
        return arguments.standardise
    is_known = is_ours(model) or isinstance(model, keras.Model)
    if is_known and not takes_raw_inputs(model, data.train[0]):
        return DEMO_SCALING.mean, DEMO_SCALING.sd
    return None


def _default_folder(name: str, work: str) -> Path:
    """The folder in which the same command left work undone, or else a new one."""
    path = Path("runs", name)
    numbers = itertools.count(2)
    while path.exists() and not _is_to_resume(RunFolder(path), work):
        path = Path("runs", f"{name}-{next(numbers)}")
    return path


def _is_to_resume(run: RunFolder, work: str) -> bool:
    if last_claim(run).command != work:
        return False
    if not run.report.exists():
        return True
    try:
        statuses = run.read_table()["status"]
    except InputError:
        return True
    return bool(statuses.isin([KILLED, OUT_OF_MEMORY]).any())
