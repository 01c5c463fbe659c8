"""The command line's arguments. Parsing them needs no TensorFlow."""

import argparse
from collections.abc import Callable
from typing import Any, NoReturn

from tfp_cpe import __version__
from tfp_cpe.checks import InputError
from tfp_cpe.cli import values
from tfp_cpe.recipes.catalog import RECIPES, SCALES

MODELS = ("small-cnn", "large-cnn", "resnet18", "resnet20", "resnet50", "vgg16", "mlp", "linear")
AUGMENTATIONS = ("none", "standard", "crop", "shuffle")
PRIORS = {"normal": "Normal", "fan-in": "FanIn", "learned": "Learned", "laplace": "Laplace", "student-t": "StudentT"}
LIKELIHOODS = {
    "gaussian": "Gaussian",
    "heteroscedastic": "Heteroscedastic",
    "student-t": "StudentT",
    "poisson": "Poisson",
    "negative-binomial": "NegativeBinomial",
}
DEMO_EPOCHS = 30  # Enough for the free energy, the verdict and the best λ of a fit of free length.
_DATA_HELP = (
    "a table as CSV or other text, .xlsx, Parquet or ARFF; an .npz file with the arrays x and y; a folder of IDX "
    "files, CIFAR batches or class folders; demo; "
    "or a tensorflow-datasets name, such as mnist, fashion-mnist, cifar10 or cifar100"
)
_IMPORT_HELP = "modules or .py files that define your own layers, likelihoods, priors or methods"
_METHOD_HELP = f"{', '.join(values.METHODS)}, or a class from --import; options follow a colon, as in swag:rank=10"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message.rstrip('.')}. See `{self.prog} --help`.")


class _Extend(argparse.Action):
    """A repeated flag adds to its values. argparse's own `extend` would add them to the default too."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        present = getattr(namespace, self.dest)
        setattr(namespace, self.dest, [*([] if present is self.default else present), *values])


_SEVERAL: dict[str, Any] = {"nargs": "+", "action": _Extend}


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
    tune = add_command("tune", "Find the lambda that predicts best, without a grid.")
    compare = add_command("compare", "Score several methods on accuracy, calibration and out-of-distribution data.")
    for command in (sweep, tune, compare):
        _add_data(command)
        _add_model(command, panels=command is sweep)

    add = sweep.add_mutually_exclusive_group().add_argument
    powers = "powers of the likelihood; above 1 is cold (default: 0.5 1 2 4 8 16)"
    add("--lambda", dest="lams", default=None, **_SEVERAL, type=values.positive, metavar="L", help=powers)
    whole = "temperatures of the prior and the likelihood together, in place of lambda; below 1 is cold"
    add("--temperature", dest="temperatures", default=None, **_SEVERAL, type=values.positive, metavar="T", help=whole)
    add = sweep.add_argument
    growth = "grow the grid until the loss on validation data has turned (default: unless you give the grid)"
    add("--extend", action=argparse.BooleanOptionalAction, help=growth)
    add("--no-point-fit", dest="point_fit", action="store_false", help="skip the fit that measures underfitting")

    add = tune.add_argument
    bounds = "the lowest and highest lambda to try (default: 0.0625 256, and further while the loss falls)"
    add("--bounds", nargs=2, type=values.positive, metavar="L", help=bounds)
    add(
        "--tolerance",
        default=0.01,
        type=values.positive,
        metavar="NATS",
        help="the least gain worth a fit (default: 0.01)",
    )

    method: dict[str, Any] = {"default": "mfvi", "type": values.method, "metavar": "NAME"}
    sweep.add_argument("--method", **method, **_SEVERAL, help=f"{_METHOD_HELP}; a panel each (default: mfvi)")
    tune.add_argument("--method", **method, help=f"{_METHOD_HELP} (default: mfvi)")
    beside = "the best fit beside a constant, a linear model, boosted trees and a plain network"
    for command in (sweep, tune):
        command.add_argument("--baselines", action="store_true", help=f"score {beside}")
    compare.add_argument("--no-baselines", dest="baselines", action="store_false", help=f"don't score {beside}")
    for command in (sweep, tune, compare):
        add = command.add_argument
        optimizers = "natural-gradient, or a Keras optimizer such as adam (default: the method's own)"
        add("--optimizer", metavar="NAME", help=optimizers)
        add(
            "--folds",
            type=values.count,
            metavar="K",
            help="cross-validate, in place of holding data out; for small data",
        )

    add = compare.add_argument
    methods = f"{_METHOD_HELP} (default: sgd swa swag laplace-kfac mfvi)"
    add("--method", "--methods", dest="methods", **_SEVERAL, type=values.method, metavar="NAME", help=methods)
    add(
        "--lambda",
        dest="lam",
        default=1.0,
        type=values.positive,
        metavar="L",
        help="the likelihood's power (default: 1)",
    )
    add = compare.add_mutually_exclusive_group().add_argument
    add("--ood-data", metavar="NAME|PATH", help="out-of-distribution data, which needs no targets")
    add("--ood-classes", **_SEVERAL, metavar="C", help="classes to leave out of training, and to detect")

    for command in (demo, sweep, tune, compare):
        add = command.add_argument
        length = DEMO_EPOCHS if command is demo else "the method chooses"
        add("--seeds", type=values.count, default=1, metavar="N", help="how often to repeat each fit (default: 1)")
        add("--epochs", type=values.count, metavar="N", help=f"a fixed length of training (default: {length})")
        add("--draws", type=values.count, metavar="N", help="draws from each posterior (default: as needed, from 32)")
        _add_workers(command, default_folder=command.prog.split()[-1])

    _add_predict(add_command("predict", "Predict with uncertainty, from the best posterior of a run."))
    _add_export(add_command("export", "Write the best posterior of a run as a TensorFlow SavedModel."))
    add = add_command("diagnose", "Give the verdict on log-likelihoods from any framework.").add_argument
    add("files", nargs="+", metavar="FILE.npz", help="each with train and test, of shape [draws, examples], and lam")
    add(
        "--lambda",
        dest="lams",
        **_SEVERAL,
        type=values.positive,
        metavar="L",
        help="one for each file, in place of its lam",
    )
    add("--out", metavar="DIR", help="a new folder for a report (default: only print)")
    add_command("report", "Draw a run's report.html and its figures anew.").add_argument("run", metavar="RUN")
    _add_recipe(add_command("reproduce", "Rerun a figure or a table of the CPE paper or the SWAG paper."))
    _add_device(add_command("check", "Test each method against a closed form, on this machine's device."))
    demo.set_defaults(**vars(sweep.parse_args(["--data", "demo", "--model", "small-cnn", "--prior-scale", "0.1"])))
    return parser


def _add_search(command: argparse.ArgumentParser, role_of_method: str) -> None:
    """Add the flags of `explain` or `fit`, which choose what is left out."""
    _add_data(command, missing="impute")
    _add_model(command, panels=False, is_chosen=True)
    add = command.add_argument
    add(
        "--method", type=values.method, metavar="NAME", help=f"{role_of_method}, as for sweep (default: chosen by size)"
    )
    budget = "the time budget; a run goes on where it stopped when given more (default: 15)"
    add("--minutes", default=15.0, type=values.positive, metavar="M", help=budget)
    add("--seed", default=0, type=int, metavar="N", help="fixes the fresh weights and all noise (default: 0)")
    _add_workers(command, default_folder=command.prog.split()[-1])


def _add_workers(command: argparse.ArgumentParser, default_folder: str) -> None:
    add = command.add_mutually_exclusive_group().add_argument
    add("--workers", type=values.count, metavar="N", help="processes that fit at once (default: one per core or GPU)")
    add("--scheduler", metavar="ADDRESS", help="fit on the workers of a Dask scheduler, such as tcp://host:8786")
    folder = f"the folder for the results; a run that stopped there goes on (default: runs/{default_folder})"
    command.add_argument("--out", metavar="DIR", help=folder)
    _add_device(command)


def _add_device(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("device").add_argument
    device = "cpu, or gpu to refuse a CPU (default: a GPU if there is one)"
    add("--device", default="auto", choices=("auto", "cpu", "gpu"), metavar="NAME", help=device)
    xla = "compile with XLA (default: on a GPU, and for small dense networks)"
    add("--xla", action=argparse.BooleanOptionalAction, help=xla)
    tf32 = "let a GPU round float32 products to 10 bits (default: in training, but not in sampling or prediction)"
    add("--tf32", action=argparse.BooleanOptionalAction, help=tf32)


def _add_data(command: argparse.ArgumentParser, missing: str = "refuse") -> None:
    add = command.add_argument_group("data").add_argument
    add("--data", required=True, metavar="NAME|PATH", help=_DATA_HELP)
    add("--target", **_SEVERAL, metavar="COLUMN", help="the column of a table to predict, or several")
    add("--task", choices=("classification", "regression"), help="where the targets leave that open")
    add("--ignore", default=(), **_SEVERAL, metavar="COLUMN", help="columns to leave out, such as IDs")
    add("--categorical", default=(), **_SEVERAL, metavar="COLUMN", help="columns whose numbers are categories")
    add(
        "--group",
        metavar="COLUMN",
        help="keep the rows that share its value, such as a patient's, in one part, unless --time splits",
    )
    add("--time", metavar="COLUMN", help="test on the latest rows by this column of dates or numbers")
    _add_layout(add)
    gaps = f"refuse a table with missing values, drop their rows, or impute them (default: {missing})"
    add("--missing", default=missing, choices=("refuse", "drop", "impute"), metavar="HOW", help=gaps)
    add("--test-data", metavar="NAME|PATH", help="other data to test on (default: the test part, or held out)")
    add("--validation-data", metavar="NAME|PATH", help="other data to choose lambda on (default: the same)")
    add("--test-size", type=values.count, metavar="N", help="keep only N test examples")
    add("--train-size", type=values.count, metavar="N", help="keep only N training examples")
    scaling = (
        "by the training part (default: tables, pixels, and arrays under our own network and prior, but never tokens "
        "or the inputs of trained or frozen layers)"
    )
    add("--standardise", action=argparse.BooleanOptionalAction, help=scaling)


def _add_layout(add: Callable[..., Any]) -> None:
    add("--decimal", choices=(".", ","), metavar="MARK", help="a point or a comma, where a table doesn't show which")
    header = "whether a table has one; without, its columns are 1, 2, 3 and so on (default: look for one)"
    add("--header", action=argparse.BooleanOptionalAction, help=header)
    add("--sheet", metavar="NAME", help="of an .xlsx file (default: the one that has the columns)")
    add("--encoding", metavar="NAME", help="of a text file, such as cp1250 (default: detected)")


def _add_model(command: argparse.ArgumentParser, *, panels: bool, is_chosen: bool = False) -> None:
    """Add the flags that define the model.

    Args:
        panels: Whether some flags take several values.
        is_chosen: Whether the command chooses the prior and the training by itself.
    """
    group = command.add_argument_group("model")
    add = group.add_argument
    models = f"{', '.join(MODELS)}; FILE.keras; or module:function (default: small-cnn for images, or else mlp)"
    add("--model", metavar="MODEL", help=models)
    add("--import", dest="imports", default=[], **_SEVERAL, metavar="MODULE", help=_IMPORT_HELP)
    count = _SEVERAL if panels else {"nargs": 1}
    numbers: dict[str, Any] = {**count, "type": values.positive}
    each = ", a panel each" if panels else ""
    alone = "" if is_chosen else ", or normal with --prior-scale"
    priors = f"{', '.join(PRIORS)}{each} (default: fan-in{alone})"
    add(
        "--prior",
        **count,
        type=values.one_of("prior", tuple(PRIORS)),
        metavar="NAME",
        help=priors,
    )
    scales = f"each weight's prior sd, or a factor on the fan-in or learned prior{each} (default: 1)"
    add("--prior-scale", metavar="S", help=scales, **numbers)
    kinds = f"{', '.join(LIKELIHOODS)}{each}; implies regression (default: as the targets call for)"
    add("--likelihood", **count, type=values.one_of("likelihood", tuple(LIKELIHOODS)), metavar="NAME", help=kinds)
    dispersion = f"of the negative binomial, whose variance is mean + D * mean^2{each} (default: estimated)"
    add("--dispersion", metavar="D", help=dispersion, **numbers)
    task = group.add_mutually_exclusive_group()
    task.add_argument("--gamma", metavar="G", help=f"the factor on the logits{each} (default: 1)", **numbers)
    noise = f"the noise's sd, in the target's units, or per-output{each}; implies regression (default: estimated)"
    task.add_argument("--noise-scale", metavar="S", help=noise, **count, type=values.noise_scale)
    augments = f"{', '.join(AUGMENTATIONS)}{each} (default: none)"
    augment = values.one_of("augmentation", AUGMENTATIONS)
    add("--augment", default=["none"], **count, type=augment, metavar="A", help=augments)
    precision = "mixed_float16 for a T4, or mixed_bfloat16 for an A100; a saved model keeps its own (default: float32)"
    add("--precision", choices=("float32", "mixed_float16", "mixed_bfloat16"), metavar="NAME", help=precision)
    start = "needed for a trained model: start from its own weights, or discard them"
    add("--warm-start", action=argparse.BooleanOptionalAction, help=start)
    if is_chosen:
        return
    add("--centre-prior", action="store_true", help="with --warm-start: centre the prior on those weights")
    add("--freeze-batchnorm", action="store_true", help="with --warm-start: keep BatchNorm as it is")
    add("--batch-size", type=values.count, metavar="N", help="examples in a training step (default: 100)")
    add("--learning-rate", type=values.positive, metavar="R", help="the peak rate (default: the method chooses)")


def _add_predict(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add(
        "--data",
        required=True,
        metavar="PATH",
        help="a table, an .npz file with x_test or else x, an image, or a folder of them",
    )
    add("--out", metavar="FILE", help="a new CSV file (default: print it)")
    add("--keep", default=(), **_SEVERAL, metavar="COLUMN", help="columns to copy into the output, such as IDs")
    add("--level", default=0.95, type=values.positive, metavar="P", help="of a regression's intervals (default: 0.95)")
    _add_layout(add)
    _add_posterior(command)


def _add_export(command: argparse.ArgumentParser) -> None:
    command.add_argument("--out", required=True, metavar="DIR", help="a new or empty folder")
    _add_posterior(command)


def _add_posterior(command: argparse.ArgumentParser) -> None:
    """Add the flags that pick one posterior of a run."""
    add = command.add_argument
    add("run", metavar="RUN", help="the folder of a run, or the file of a posterior")
    place = command.add_mutually_exclusive_group().add_argument
    place("--lambda", dest="lam", type=values.positive, metavar="L", help="default: the best on validation data")
    place("--temperature", type=values.positive, metavar="T", help="the same, for a sweep in T")
    add("--panel", type=int, metavar="N", help="counted from 0 (default: the best on validation data)")
    add("--method", metavar="NAME", help="which of the run's methods")
    add("--draws", type=values.count, metavar="N", help="draws to average (default: as many as measured it)")
    add("--import", dest="imports", default=[], **_SEVERAL, metavar="MODULE", help=_IMPORT_HELP)
    _add_device(command)


def _add_recipe(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add(
        "name",
        nargs="?",
        type=values.one_of("recipe", tuple(RECIPES)),
        metavar="NAME",
        help="leave it out for the list",
    )
    add("--scale", default="quick", choices=SCALES, help="the paper's own settings, or a smaller run (default: quick)")
    add("--dry-run", action="store_true", help="only print the settings, and an estimate of the time")
    add("--data", metavar="NAME|PATH", help="in place of the recipe's data, such as a local folder")
    setting = "override settings that --dry-run lists, as in seeds=3 lams=0.5,1,2 epochs=none"
    add("--set", default=[], **_SEVERAL, type=values.setting, metavar="KEY=VALUE", help=setting)
    _add_workers(command, default_folder="NAME-SCALE")
