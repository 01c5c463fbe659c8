"""The commands that train: `demo`, `explain`, `fit`, `sweep`, `tune` and `compare`."""

import argparse
import itertools
from pathlib import Path
from typing import Any

import keras
import pandas as pd

import tfp_cpe as cpe
from tfp_cpe.checks import InputError, known_name, lambda_grid
from tfp_cpe.cli.arguments import DEMO_EPOCHS, LIKELIHOODS, PRIORS
from tfp_cpe.cli.models import custom_objects, find_model
from tfp_cpe.cli.predictions import layout_of
from tfp_cpe.data.embedded import DEMO_SCALING
from tfp_cpe.data.sources import augmentation_for, load, load_inputs, table_file
from tfp_cpe.data.splits import Splits, hold_out_classes, joined
from tfp_cpe.data.tables.identifiers import find_identifiers
from tfp_cpe.data.tables.reading import Schema, read_inputs
from tfp_cpe.likelihoods.inference import likelihood_of_task
from tfp_cpe.methods.catalog import METHODS, MethodChoice
from tfp_cpe.models.origin import is_ours
from tfp_cpe.report.terminal import Terminal
from tfp_cpe.runs.folder import RunFolder
from tfp_cpe.runs.state import stored_run
from tfp_cpe.study.compare import DEFAULT_METHODS, run_compare
from tfp_cpe.study.explain import run_explain
from tfp_cpe.study.fit import FEW_EXAMPLES, run_fit
from tfp_cpe.study.planning.scaling import takes_raw_inputs
from tfp_cpe.study.pools.task import KILLED, OUT_OF_MEMORY
from tfp_cpe.study.sweep import run_sweep
from tfp_cpe.study.tune import run_tune

_PASSED_ON = (
    *("seeds", "epochs", "batch_size", "optimizer", "learning_rate", "folds", "workers", "executor"),
    *("warm_start", "centre_prior", "freeze_batchnorm"),
)
_UNUSED_BY_A_SEARCH = {
    name: None for name in (*_PASSED_ON, "draws") if name not in ("workers", "executor", "warm_start")
}


def demo(arguments: argparse.Namespace) -> cpe.Study:
    arguments.out = arguments.out or _default_folder("demo", arguments.frontend.work)
    arguments.epochs = arguments.epochs or DEMO_EPOCHS
    if arguments.extend is None:
        arguments.extend = False  # The demo keeps to its six values of λ, and so to its time.
    return sweep(arguments)


def explain(arguments: argparse.Namespace) -> cpe.Explanation:
    return run_explain(_search_options(arguments), arguments.frontend)


def fit(arguments: argparse.Namespace) -> cpe.Selection:
    given = _search_options(arguments)
    is_held_out_here = not (arguments.validation_data or arguments.warm_start)
    if is_held_out_here and sum(len(given[part][1]) for part in ("train", "validation")) < FEW_EXAMPLES:
        given |= {"train": joined([given["train"], given["validation"]]), "validation": None}  # It then takes folds.
    return run_fit(given, arguments.frontend)


def _search_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """Those of a sweep, with None for all that the user left open."""
    vars(arguments).update(_UNUSED_BY_A_SEARCH)
    if arguments.prior is None and arguments.prior_scale is not None:
        arguments.prior = ["fan-in"]
    given = _single(_options(arguments, _load(arguments)))
    is_named = any(getattr(arguments, name) for name in ("likelihood", "dispersion", "gamma", "noise_scale"))
    return given | {
        "model": given["model"] if arguments.model else None,
        "likelihood": given["likelihood"] if is_named else None,
        "task": None if is_named else arguments.task,
        "method": next(iter(_methods(arguments, "method")), None),
        **{"group": None, "time": None, "minutes": arguments.minutes, "seed": arguments.seed},
    }


def sweep(arguments: argparse.Namespace) -> cpe.Study:
    own = {
        "lams": arguments.lams and lambda_grid(arguments.lams),
        **{name: getattr(arguments, name) for name in ("temperatures", "extend", "point_fit", "baselines")},
        "method": _methods(arguments, "method"),
    }
    return run_sweep(_options(arguments, _load(arguments)) | own, arguments.frontend)


def tune(arguments: argparse.Namespace) -> cpe.Tuning:
    own = {name: getattr(arguments, name) for name in ("bounds", "tolerance", "baselines")}
    own["method"] = _methods(arguments, "method")[0]
    return run_tune(_single(_options(arguments, _load(arguments))) | own, arguments.frontend)


def compare(arguments: argparse.Namespace) -> cpe.Comparison:
    data = _load(arguments)
    ood = None
    if arguments.ood_classes:
        data, ood = hold_out_classes(data, arguments.ood_classes)
    elif arguments.ood_data:
        ood = _outside(arguments, data.train[0])
    own = {"methods": _methods(arguments, "methods") or DEFAULT_METHODS, "ood": ood, "lam": arguments.lam}
    own["baselines"] = arguments.baselines
    return run_compare(_single(_options(arguments, data)) | own, arguments.frontend)


def _outside(arguments: argparse.Namespace, x: Any) -> Any:
    if not isinstance(x, pd.DataFrame):
        return load_inputs(arguments.ood_data)[0]
    schema = Schema.of_table(x.drop(columns=x.attrs.get("group", [])).drop(columns=find_identifiers(x).columns))
    path = table_file(arguments.ood_data, schema.names)
    return read_inputs(path, schema, layout_of(arguments), arguments.missing == "impute")[0]


def _methods(arguments: argparse.Namespace, flag: str) -> list[MethodChoice]:
    """Ours by their names, and the user's own as instances of the classes that `--import` finds."""
    given = getattr(arguments, flag) or []
    items = custom_objects(arguments.imports).values()
    own = {kind.__name__: kind for kind in items if isinstance(kind, type) and issubclass(kind, cpe.Method)}
    chosen = [given] if isinstance(given, tuple) else given
    return [
        (own[name]() if known_name("method", name, [*METHODS, *own]) in own else name, options)
        for name, options in chosen
    ]


def _load(arguments: argparse.Namespace) -> Splits:
    folds = arguments.folds
    if folds and (arguments.test_data or arguments.validation_data or arguments.test_size or arguments.warm_start):
        raise InputError("--folds makes its own test and validation parts, from fresh weights. Leave it out, or those.")
    names = ("train_size", "test_size", "target", "ignore", "categorical", "missing", "group", "time")
    data = load(
        arguments.data,
        arguments.test_data,
        validation_source=arguments.validation_data,
        hold_out=not (folds or arguments.warm_start),
        scale=False,
        **{name: getattr(arguments, name) for name in names},
        **vars(layout_of(arguments)),
    )
    lacks_data = data.validation is None or (data.test is None and arguments.command != "tune")
    if arguments.warm_start and lacks_data and arguments.command not in ("fit", "explain"):
        raise InputError(
            "--warm-start needs data that the trained model has never seen, so none can be held out of its training "
            "data. Pass --validation-data and --test-data."
        )
    return data._replace(validation=None, test=None) if folds else data  # type: ignore[arg-type]


def _options(arguments: argparse.Namespace, data: Splits) -> dict[str, Any]:
    x = data.train[0]
    name = arguments.model or ("small-cnn" if x.ndim == 4 else "mlp")
    if arguments.precision:
        keras.config.set_dtype_policy(arguments.precision)
    model = find_model(name, arguments.imports)
    standardise = arguments.standardise
    is_known = is_ours(model) or isinstance(model, keras.Model)
    is_scaled = standardise is None and is_known and not (arguments.warm_start or takes_raw_inputs(model, x))
    if is_scaled and arguments.data == "demo":  # As `tfp_cpe.data.demo` scales it.
        standardise = (DEMO_SCALING.mean, DEMO_SCALING.sd)
    sizes = ", ".join(f"{len(pair[1]):,} {part}" for part, pair in data._asdict().items() if pair is not None)
    Terminal().say(f"Model: {name}. " * bool(arguments.model or "minutes" not in arguments) + f"Examples: {sizes}.")
    return {
        "model": model,
        **data._asdict(),
        "standardise": standardise,
        "missing": "impute" if arguments.missing == "impute" else "refuse",
        "prior": _priors(arguments),
        "likelihood": _likelihoods(arguments, model),
        "augment": [augmentation_for(arguments.data, name) for name in arguments.augment],
        "num_draws": arguments.draws,
        "out": arguments.out or _default_folder(arguments.command, arguments.frontend.work),
        **{name: getattr(arguments, name) for name in _PASSED_ON},
    }


def _single(options: dict[str, Any]) -> dict[str, Any]:
    return options | {name: options[name] and options[name][0] for name in ("prior", "likelihood", "augment")}


def _priors(arguments: argparse.Namespace) -> list[cpe.priors.Prior] | None:
    """None leaves the prior to the command. `--prior-scale` by itself is the sd of a Normal prior."""
    if arguments.prior is None and arguments.prior_scale is None:
        return None
    kinds = [getattr(cpe.priors, PRIORS[name]) for name in arguments.prior or ["normal"]]
    return [kind(scale=scale) for kind in kinds for scale in arguments.prior_scale or [1.0]]


def _likelihoods(arguments: argparse.Namespace, model: Any) -> list[Any]:
    if arguments.likelihood or arguments.dispersion:
        return _named_likelihoods(arguments)
    implied = "classification" if arguments.gamma else "regression" if arguments.noise_scale else None
    if implied and arguments.task not in (None, implied):
        raise InputError(f"{'--gamma' if arguments.gamma else '--noise-scale'} is for {implied}. Leave it out.")
    task = implied or arguments.task
    if task is None:
        return [None]
    width = getattr(model, "output_shape", (None,))[-1] if isinstance(model, keras.Model) else None
    width = 1 if len(arguments.target or ()) > 1 else width  # Several targets are independent labels.
    return [likelihood_of_task(task, value, width) for value in arguments.gamma or arguments.noise_scale or [None]]


def _named_likelihoods(arguments: argparse.Namespace) -> list[Any]:
    """Those of `--likelihood`, each with every value that a flag gives its free parameter."""
    if arguments.gamma or arguments.task == "classification":
        raise InputError("--likelihood and --dispersion are for regression. Leave them out, or --gamma and --task.")
    kinds = [getattr(cpe.likelihoods, LIKELIHOODS[name]) for name in arguments.likelihood or ["negative-binomial"]]
    given = {name: getattr(arguments, name) for name in ("noise_scale", "dispersion") if getattr(arguments, name)}
    unused = given.keys() - {kind.free_parameter for kind in kinds}
    if unused:
        raise InputError(f"None of these likelihoods has a `{min(unused)}`. Leave it out.")
    return [
        likelihood
        for kind in kinds
        for likelihood in [kind(value) for value in given.get(kind.free_parameter, ())] or [kind()]
    ]


def _default_folder(name: str, work: str) -> Path:
    """The folder in which the same command left work undone, or else a new one."""

    def is_to_resume(run: RunFolder) -> bool:
        if (stored_run(run) or {}).get("command") != work:
            return False
        try:
            return not run.report.exists() or run.read_table()["status"].isin([KILLED, OUT_OF_MEMORY]).any()
        except InputError:
            return True

    candidates = (Path("runs", name if count == 1 else f"{name}-{count}") for count in itertools.count(1))
    return next(path for path in candidates if not path.exists() or is_to_resume(RunFolder(path)))
