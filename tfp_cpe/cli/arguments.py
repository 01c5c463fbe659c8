"""The command line's arguments. Parsing them needs no TensorFlow."""

import argparse
import ast
from collections.abc import Callable
from typing import Any, NoReturn

from tfp_cpe import __version__
from tfp_cpe.checks import InputError, known_name, positive_number, whole_number
from tfp_cpe.study.recipes.book import RECIPES, SCALES

MODELS = ("small-cnn", "large-cnn", "resnet18", "resnet20", "resnet50", "vgg16", "mlp", "linear")
AUGMENTATIONS = ("none", "standard", "crop", "shuffle")
METHODS = (
    "mfvi",
    "exact",
    "sgld",
    "cyclical-sgld",
    "hmc",
    "sgd",
    "sgd-empirical",
    "swa",
    "swag-diagonal",
    "swag-low-rank",
    "swag-hessian",
    "swag",
    "laplace",
    "laplace-kfac",
)
LAMBDAS = [0.5, 1.0, 2.0, 4.0, 8.0, 16.0]
_DATA_HELP = (
    "demo; a tensorflow-datasets name, such as mnist, fashion-mnist, cifar10 or cifar100; a folder of IDX files, "
    "CIFAR batches or class folders; or an .npz file with the arrays x and y"
)
_METHOD_HELP = f"{', '.join(METHODS)}; options follow a colon, as in swag:rank=10,covariance_scale=0.5"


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
        return commands.add_parser(name, help=text, description=text, allow_abbrev=False)

    demo = add_command("demo", "Sweep the small CNN over 4,000 Fashion-MNIST images, with no download.")
    sweep = add_command("sweep", "Fit at each lambda, draw the curves, and give a verdict.")
    compare = add_command("compare", "Score several methods on accuracy, calibration and out-of-distribution data.")

    _add_task(sweep, panels=True)
    add = sweep.add_argument
    add("--method", default="mfvi", type=_method, metavar="NAME", help=f"{_METHOD_HELP} (default: mfvi)")
    powers = "powers of the likelihood; above 1 is cold (default: 0.5 1 2 4 8 16)"
    add("--lambda", dest="lams", default=LAMBDAS, nargs="+", type=_positive, metavar="L", help=powers)
    add("--optimizer", metavar="NAME", help="a Keras optimizer, such as adam (default: the method's own)")

    _add_task(compare, panels=False)
    add = compare.add_argument
    methods = f"{_METHOD_HELP} (default: sgd swa swag laplace-kfac mfvi)"
    add("--method", "--methods", dest="methods", nargs="+", type=_method, metavar="NAME", help=methods)
    add("--lambda", dest="lam", default=1.0, type=_positive, metavar="L", help="the likelihood's power (default: 1)")
    add = compare.add_mutually_exclusive_group().add_argument
    add("--ood-data", metavar="NAME|PATH", help="out-of-distribution data; an .npz file needs only x")
    add("--ood-classes", nargs="+", type=int, metavar="C", help="classes to leave out of training, and to detect")

    for command in (demo, sweep, compare):
        add = command.add_argument
        add("--seeds", type=_count, default=1, metavar="N", help="how often to repeat each fit (default: 1)")
        add("--epochs", type=_count, metavar="N", help="a fixed length of training (default: the method chooses)")
        add("--draws", type=_count, default=32, metavar="N", help="draws from each posterior (default: 32)")
        add("--workers", type=_count, metavar="N", help="processes that fit at once (default: one for each core)")
        add("--out", metavar="DIR", help=f"a new folder for the results (default: runs/{command.prog.split()[-1]})")

    _add_recipe(add_command("reproduce", "Rerun a figure or a table of the CPE paper or the SWAG paper."))
    demo.set_defaults(**vars(sweep.parse_args(["--data", "demo", "--model", "small-cnn", "--prior-scale", "0.1"])))
    return parser


def _add_task(command: argparse.ArgumentParser, *, panels: bool) -> None:
    """The data, the model and its training. With `panels`, some flags take several values."""
    add = command.add_argument
    add("--data", required=True, metavar="NAME|PATH", help=_DATA_HELP)
    add("--test-data", metavar="NAME|PATH", help="other data to test on (default: the test part, or held out)")
    add("--test-size", type=_count, metavar="N", help="keep only the first N test examples")
    add("--train-size", type=_count, metavar="N", help="keep only the first N training examples")
    add("--model", required=True, type=_name("model", MODELS), metavar="NAME", help=", ".join(MODELS))
    numbers: dict[str, Any] = {"nargs": "+" if panels else None, "type": _positive}
    each, one = (", a panel each", [1.0]) if panels else ("", 1.0)
    add("--prior-scale", default=one, metavar="S", help=f"the Normal prior's sd{each} (default: 1)", **numbers)
    task = command.add_mutually_exclusive_group()
    task.add_argument("--gamma", metavar="G", help=f"the factor on the logits{each} (default: 1)", **numbers)
    noise = f"the noise's sd{each}; implies regression (default: estimated)"
    task.add_argument("--noise-scale", metavar="S", help=noise, **numbers)
    augments = f"{', '.join(AUGMENTATIONS)}{each} (default: none)"
    augment = _name("augmentation", AUGMENTATIONS)
    add("--augment", default=["none"], nargs="+" if panels else 1, type=augment, metavar="A", help=augments)
    add("--batch-size", type=_count, metavar="N", help="examples in a training step (default: 100)")
    add("--learning-rate", type=_positive, metavar="R", help="the peak rate (default: the method chooses)")


def _add_recipe(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("name", nargs="?", type=_name("recipe", tuple(RECIPES)), metavar="NAME", help="leave it out for the list")
    add("--scale", default="quick", choices=SCALES, help="the paper's own settings, or a smaller run (default: quick)")
    add("--dry-run", action="store_true", help="only print the settings, and an estimate of the time")
    add("--data", metavar="NAME|PATH", help="in place of the recipe's data, such as a local folder")
    setting = "override settings that --dry-run lists, as in seeds=3 lams=0.5,1,2 epochs=none"
    add("--set", default=[], nargs="+", action="extend", type=_setting, metavar="KEY=VALUE", help=setting)
    add("--workers", type=_count, metavar="N", help="processes that fit at once (default: one for each core)")
    add("--out", metavar="DIR", help="the folder; finished parts in it are kept (default: runs/NAME-SCALE)")


def _setting(text: str) -> tuple[str, Any]:
    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise argparse.ArgumentTypeError(f"expected KEY=VALUE, as in seeds=3, but got {text!r}")
    return key.replace("-", "_"), _literal(value)


def _literal(text: str) -> Any:
    """A number, true, false, none, a Python literal, a list of those with commas between, or else the text."""
    try:
        return ast.literal_eval(text.capitalize() if text.isalpha() else text)
    except (ValueError, SyntaxError):
        return [_literal(part.strip()) for part in text.split(",") if part.strip()] if "," in text else text


def _method(text: str) -> tuple[str, dict[str, Any]]:
    """A name and its options, from NAME:OPTION=VALUE,OPTION=VALUE."""
    name, _, listed = text.partition(":")
    options = {}
    for item in listed.split(",") if listed else []:
        option, _, value = (part.strip() for part in item.partition("="))
        if isinstance(parsed := _literal(value), str):
            raise argparse.ArgumentTypeError(
                f"expected OPTION=VALUE with a number, true or false, as in swag:rank=10, but got {item!r}"
            )
        options[option.replace("-", "_")] = parsed
    return _name("method", METHODS)(name), options


def _positive(text: str) -> float:
    try:
        return positive_number("value", float(text))
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected a finite number above 0, but got {text!r}") from None


def _count(text: str) -> int:
    try:
        return whole_number("value", int(text))
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected an integer of at least 1, but got {text!r}") from None


def _name(what: str, choices: tuple[str, ...]) -> Callable[[str], str]:
    def parse(text: str) -> str:
        try:
            return known_name(what, text, choices)
        except InputError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return parse
