"""The command line's arguments. Parsing them needs no TensorFlow.

A flag whose `dest` is the name of an argument in `study.options` is passed on to it, and takes its default from there.
"""

import argparse
from collections.abc import Callable, Iterable
from typing import NoReturn

from tfp_cpe import __version__
from tfp_cpe.checks import InputError
from tfp_cpe.cli import values
from tfp_cpe.cli.shared_flags import (
    SEVERAL,
    add_data,
    add_device,
    add_image_size,
    add_imports,
    add_layout,
    add_model,
    add_workers,
)
from tfp_cpe.recipes.catalog import RECIPES, SCALES
from tfp_cpe.study.options import (
    DEFAULT_BOUNDS,
    DEFAULT_LAMS,
    CompareOptions,
    SearchOptions,
    SweepOptions,
    TrainingOptions,
    TuneOptions,
)

DEMO_EPOCHS = 30  # Enough for the free energy, the verdict and the best λ of a fit of free length.
DEMO_FLAGS = {"--data": "demo", "--model": "small-cnn", "--prior-scale": "0.1"}
_METHOD_HELP = f"{', '.join(values.METHODS)}, or a class from --import; options follow a colon, as in swag:rank=10"
_BASELINES_HELP = "the best fit beside a constant, a linear model, boosted trees and a plain network"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message.rstrip('.')}. See `{self.prog} --help`.")


def build_parser() -> argparse.ArgumentParser:
    # Abbreviations are off, since a flag added later would break a script that used one.
    parser = _Parser(
        prog="tfp-cpe",
        description="Find out whether tempering a Bayesian neural network helps, and at which lambda.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")

    def add_command(name: str, text: str) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=text, description=text, allow_abbrev=False)
        command.set_defaults(parser=command)
        return command

    demo = add_command("demo", "Sweep the small CNN over 4,000 Fashion-MNIST images, with no download.")
    _add_search(add_command("explain", "Find out whether tempering helps your model, and why."), "the sampler to trust")
    _add_search(add_command("fit", "Find the posterior that predicts best, with nothing to tune."), "a method to keep")
    sweep = add_command("sweep", "Fit at each lambda, draw the curves, and give a verdict.")
    _add_sweep(sweep)
    _add_demo(demo, sweep)
    _add_tune(add_command("tune", "Find the lambda that predicts best, without a grid."))
    _add_compare(add_command("compare", "Score several methods on accuracy, calibration and out-of-distribution data."))
    _add_predict(add_command("predict", "Predict with uncertainty, from the best posterior of a run."))
    _add_export(add_command("export", "Write the best posterior of a run as a TensorFlow SavedModel."))
    _add_diagnose(add_command("diagnose", "Give the verdict on log-likelihoods from any framework."))
    add_command("report", "Draw a run's report.html and its figures anew.").add_argument("run", metavar="RUN")
    _add_recipe(add_command("reproduce", "Rerun a figure or a table of the CPE paper or the SWAG paper."))
    add_device(add_command("check", "Test each method against a closed form, on this machine's device."))
    return parser


def _add_demo(command: argparse.ArgumentParser, sweep: argparse.ArgumentParser) -> None:
    """The demo is a sweep, and takes only a few of its flags."""
    _add_effort(command, default_length=str(DEMO_EPOCHS))
    add_workers(command, default_folder="demo")
    words = [word for flag_and_value in DEMO_FLAGS.items() for word in flag_and_value]
    command.set_defaults(**vars(sweep.parse_args(words)))


def _add_search(command: argparse.ArgumentParser, role_of_method: str) -> None:
    """Add the flags of `explain` or `fit`, which choose what is left out."""
    add_data(command, missing="impute")
    add_model(command, panels=False, is_chosen=True)
    add = command.add_argument
    method = f"{role_of_method}, as for sweep (default: chosen by size)"
    add("--method", type=values.method, metavar="NAME", help=method)
    budget = "the time budget; a run goes on where it stopped when given more (default: %(default)g)"
    add("--minutes", default=SearchOptions.minutes, type=values.positive, metavar="M", help=budget)
    seed = "fixes the fresh weights and all noise (default: %(default)s)"
    add("--seed", default=SearchOptions.seed, type=int, metavar="N", help=seed)
    add_workers(command, default_folder=_name_of(command))
    command.set_defaults(folds=None)


def _add_sweep(command: argparse.ArgumentParser) -> None:
    add_data(command, missing=SweepOptions.missing)
    add_model(command, panels=True)
    add = command.add_mutually_exclusive_group().add_argument
    powers = f"powers of the likelihood; above 1 is cold (default: {_listed(DEFAULT_LAMS)})"
    add("--lambda", dest="lams", **SEVERAL, type=values.positive, metavar="L", help=powers)
    whole = "temperatures of the prior and the likelihood together, in place of lambda; below 1 is cold"
    add("--temperature", dest="temperatures", **SEVERAL, type=values.positive, metavar="T", help=whole)
    add = command.add_argument
    growth = "grow the grid until the loss on validation data has turned (default: unless you give the grid)"
    add("--extend", action=argparse.BooleanOptionalAction, help=growth)
    add("--no-point-fit", dest="point_fit", action="store_false", help="skip the fit that measures underfitting")
    methods = f"{_METHOD_HELP}; a panel each (default: {SweepOptions.method})"
    default = [values.method(str(SweepOptions.method))]
    add("--method", default=default, **SEVERAL, type=values.method, metavar="NAME", help=methods)
    add("--baselines", action="store_true", help=f"score {_BASELINES_HELP}")
    _add_training(command)


def _add_tune(command: argparse.ArgumentParser) -> None:
    add_data(command, missing=TuneOptions.missing)
    add_model(command, panels=False)
    add = command.add_argument
    usual = f"{_listed(DEFAULT_BOUNDS)}, and further while the loss falls"
    bounds = f"the lowest and highest lambda to try (default: {usual})"
    add("--bounds", nargs=2, type=values.positive, metavar="L", help=bounds)
    tolerance = "the least gain worth a fit (default: %(default)g)"
    add("--tolerance", default=TuneOptions.tolerance, type=values.positive, metavar="NATS", help=tolerance)
    method = f"{_METHOD_HELP} (default: %(default)s)"
    add("--method", default=TuneOptions.method, type=values.method, metavar="NAME", help=method)
    add("--baselines", action="store_true", help=f"score {_BASELINES_HELP}")
    _add_training(command)


def _add_compare(command: argparse.ArgumentParser) -> None:
    add_data(command, missing=CompareOptions.missing)
    add_model(command, panels=False)
    add = command.add_argument
    names = [str(name) for name in CompareOptions.methods]
    default = [values.method(name) for name in names]
    methods = f"{_METHOD_HELP} (default: {' '.join(names)})"
    flags = "--method", "--methods"
    add(*flags, dest="methods", default=default, **SEVERAL, type=values.method, metavar="NAME", help=methods)
    power = "the likelihood's power (default: %(default)g)"
    add("--lambda", dest="lam", default=CompareOptions.lam, type=values.positive, metavar="L", help=power)
    add("--no-baselines", dest="baselines", action="store_false", help=f"don't score {_BASELINES_HELP}")
    add = command.add_mutually_exclusive_group().add_argument
    add("--ood-data", metavar="NAME|PATH", help="out-of-distribution data, which needs no targets")
    add("--ood-classes", **SEVERAL, metavar="C", help="classes to leave out of training, and to detect")
    _add_training(command)


def _add_training(command: argparse.ArgumentParser) -> None:
    """Add the flags that `sweep`, `tune` and `compare` share."""
    add = command.add_argument
    optimizers = "natural-gradient, or a Keras optimizer such as adam (default: the method's own)"
    add("--optimizer", metavar="NAME", help=optimizers)
    add("--folds", type=values.count, metavar="K", help="cross-validate, in place of holding data out; for small data")
    _add_effort(command, default_length="the method chooses")
    add_workers(command, default_folder=_name_of(command))


def _add_effort(command: argparse.ArgumentParser, default_length: str) -> None:
    add = command.add_argument
    seeds = "how often to repeat each fit (default: %(default)s)"
    add("--seeds", default=TrainingOptions.seeds, type=values.count, metavar="N", help=seeds)
    add("--epochs", type=values.count, metavar="N", help=f"a fixed length of training (default: {default_length})")
    draws = "draws from each posterior (default: as needed, from 32)"
    add("--draws", dest="num_draws", type=values.count, metavar="N", help=draws)


def _add_predict(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    data = "a table, an .npz file with x_test or else x, an image, or a folder of them"
    add("--data", required=True, metavar="PATH", help=data)
    add("--out", metavar="FILE", help="a new CSV file (default: print it)")
    add("--keep", default=(), **SEVERAL, metavar="COLUMN", help="columns to copy into the output, such as IDs")
    add("--level", default=0.95, type=values.positive, metavar="P", help="of a regression's intervals (default: 0.95)")
    _add_quantiles(add)
    add_image_size(add, default="the size of the training images, if the posterior holds it")
    add_layout(add)
    _add_posterior(command)


def _add_export(command: argparse.ArgumentParser) -> None:
    command.add_argument("--out", required=True, metavar="DIR", help="a new or empty folder")
    _add_quantiles(command.add_argument)
    _add_posterior(command)


def _add_quantiles(add: Callable[..., object]) -> None:
    shares = "also give these quantiles of a regression's targets, such as 0.1 0.5 0.9"
    add("--quantile", dest="quantiles", default=(), **SEVERAL, type=values.share, metavar="Q", help=shares)


def _add_posterior(command: argparse.ArgumentParser) -> None:
    """Add the flags that pick one posterior of a run."""
    add = command.add_argument
    add("run", metavar="RUN", help="the folder of a run, or the file of a posterior")
    place = command.add_mutually_exclusive_group().add_argument
    place("--lambda", dest="lam", type=values.positive, metavar="L", help="default: the best on validation data")
    place("--temperature", type=values.positive, metavar="T", help="the same, for a sweep in T")
    add("--panel", type=int, metavar="N", help="counted from 0 (default: the best on validation data)")
    add("--method", metavar="NAME", help="which of the run's methods")
    draws = "draws to average (default: as many as measured it)"
    add("--draws", dest="num_draws", type=values.count, metavar="N", help=draws)
    add_imports(add)
    add_device(command)


def _add_diagnose(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("files", nargs="+", metavar="FILE.npz", help="each with train and test, of shape [draws, examples], and lam")
    powers = "one for each file, in place of its lam"
    add("--lambda", dest="lams", **SEVERAL, type=values.positive, metavar="L", help=powers)
    add("--out", metavar="DIR", help="a new folder for a report (default: only print)")


def _add_recipe(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    recipe = values.one_of("recipe", tuple(RECIPES))
    add("name", nargs="?", type=recipe, metavar="NAME", help="leave it out for the list")
    add("--scale", default="quick", choices=SCALES, help="the paper's own settings, or a smaller run (default: quick)")
    add("--dry-run", action="store_true", help="only print the settings, and an estimate of the time")
    add("--data", metavar="NAME|PATH", help="in place of the recipe's data, such as a local folder")
    setting = "override settings that --dry-run lists, as in seeds=3 lams=0.5,1,2 epochs=none"
    add("--set", default=[], **SEVERAL, type=values.setting, metavar="KEY=VALUE", help=setting)
    add_workers(command, default_folder="NAME-SCALE")


def _name_of(command: argparse.ArgumentParser) -> str:
    return command.prog.split()[-1]


def _listed(numbers: Iterable[float]) -> str:
    return " ".join(f"{number:g}" for number in numbers)
