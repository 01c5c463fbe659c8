"""The groups of flags that several commands take: the data, the model, the workers and the device."""

import argparse
from collections.abc import Callable
from typing import Any

from tfp_cpe.cli import values

MODELS = ("small-cnn", "large-cnn", "resnet18", "resnet20", "resnet50", "vgg16", "mlp", "tabular", "linear")
AUGMENTATIONS = ("none", "standard", "crop", "shuffle")
PRIORS = {
    "normal": "Normal",
    "fan-in": "FanIn",
    "pretrained": "Pretrained",
    "learned": "Learned",
    "laplace": "Laplace",
    "student-t": "StudentT",
}
LIKELIHOODS = {
    "gaussian": "Gaussian",
    "heteroscedastic": "Heteroscedastic",
    "student-t": "StudentT",
    "log-normal": "LogNormal",
    "normal-mixture": "NormalMixture",
    "poisson": "Poisson",
    "negative-binomial": "NegativeBinomial",
}
_DATA_HELP = (
    "a table as CSV or other text, .xlsx, Parquet or ARFF; an .npz file with the arrays x and y; a folder of IDX "
    "files, CIFAR batches or class folders; demo; "
    "or a tensorflow-datasets name, such as mnist, fashion-mnist, cifar10 or cifar100"
)


class _Extend(argparse.Action):
    """A repeated flag adds to its values. argparse's own `extend` would add them to the default too."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        present = getattr(namespace, self.dest)
        if present is self.default:
            present = []
        setattr(namespace, self.dest, [*present, *values])


SEVERAL: dict[str, Any] = {"nargs": "+", "action": _Extend}


def add_workers(command: argparse.ArgumentParser, default_folder: str) -> None:
    add = command.add_mutually_exclusive_group().add_argument
    add("--workers", type=values.count, metavar="N", help="processes that fit at once (default: one per core or GPU)")
    add("--scheduler", metavar="ADDRESS", help="fit on the workers of a Dask scheduler, such as tcp://host:8786")
    folder = f"the folder for the results; a run that stopped there goes on (default: runs/{default_folder})"
    command.add_argument("--out", metavar="DIR", help=folder)
    add_device(command)


def add_device(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("device").add_argument
    device = "cpu, or gpu to refuse a CPU (default: a GPU if there is one)"
    add("--device", default="auto", choices=("auto", "cpu", "gpu"), metavar="NAME", help=device)
    xla = "compile with XLA (default: on a GPU, and for small dense networks)"
    add("--xla", action=argparse.BooleanOptionalAction, help=xla)
    tf32 = "let a GPU round float32 products to 10 bits (default: in training, but not in sampling or prediction)"
    add("--tf32", action=argparse.BooleanOptionalAction, help=tf32)


def add_data(command: argparse.ArgumentParser, missing: str) -> None:
    add = command.add_argument_group("data").add_argument
    add("--data", required=True, metavar="NAME|PATH", help=_DATA_HELP)
    add("--target", **SEVERAL, metavar="COLUMN", help="the column of a table to predict, or several")
    add("--task", choices=("classification", "regression"), help="where the targets leave that open")
    add("--ignore", default=(), **SEVERAL, metavar="COLUMN", help="columns to leave out, such as IDs")
    add("--categorical", default=(), **SEVERAL, metavar="COLUMN", help="columns whose numbers are categories")
    group = "keep the rows that share its value, such as a patient's, in one part, unless --time splits"
    add("--group", metavar="COLUMN", help=group)
    add("--time", metavar="COLUMN", help="test on the latest rows by this column of dates or numbers")
    add_layout(add)
    gaps = f"refuse a table with missing values, drop their rows, or impute them (default: {missing})"
    add("--missing", default=missing, choices=("refuse", "drop", "impute"), metavar="HOW", help=gaps)
    add("--test-data", metavar="NAME|PATH", help="other data to test on (default: the test part, or held out)")
    add("--validation-data", metavar="NAME|PATH", help="other data to choose lambda on (default: the same)")
    add("--test-size", type=values.count, metavar="N", help="keep only N test examples")
    add("--train-size", type=values.count, metavar="N", help="keep only N training examples")
    add_image_size(add, default="they must have one size")
    scaling = (
        "by the training part (default: tables, pixels, and arrays under our own network and prior, but never tokens "
        "or the inputs of trained or frozen layers)"
    )
    add("--standardise", action=argparse.BooleanOptionalAction, help=scaling)


def add_image_size(add: Callable[..., Any], default: str) -> None:
    resizing = f"crop each image to its central square, and resize that to N by N (default: {default})"
    add("--image-size", type=values.count, metavar="N", help=resizing)


def add_layout(add: Callable[..., Any]) -> None:
    add("--decimal", choices=(".", ","), metavar="MARK", help="a point or a comma, where a table doesn't show which")
    header = "whether a table has one; without, its columns are 1, 2, 3 and so on (default: look for one)"
    add("--header", action=argparse.BooleanOptionalAction, help=header)
    add("--sheet", metavar="NAME", help="of an .xlsx file (default: the one that has the columns)")
    add("--encoding", metavar="NAME", help="of a text file, such as cp1250 (default: detected)")


def add_imports(add: Callable[..., Any]) -> None:
    imports = "modules or .py files that define your own layers, likelihoods, priors or methods"
    add("--import", dest="imports", default=[], **SEVERAL, metavar="MODULE", help=imports)


def add_model(command: argparse.ArgumentParser, *, panels: bool, is_chosen: bool = False) -> None:
    """Add the flags that define the model.

    Args:
        panels: Whether some flags take several values.
        is_chosen: Whether the command chooses the prior and the training by itself.
    """
    group = command.add_argument_group("model")
    add = group.add_argument
    models = (
        f"{', '.join(MODELS)}; a pretrained hf://timm/resnet18.a1_in1k; FILE.keras; or module:function "
        "(default: small-cnn for images, or else mlp)"
    )
    add("--model", metavar="MODEL", help=models)
    add_imports(add)
    count = SEVERAL if panels else {"nargs": 1}
    numbers: dict[str, Any] = {**count, "type": values.positive}
    per_panel = ", a panel each" if panels else ""
    alone = "" if is_chosen else ", or normal with --prior-scale"
    priors = f"{', '.join(PRIORS)}{per_panel} (default: fan-in, pretrained with --warm-start{alone})"
    add("--prior", **count, type=values.one_of("prior", tuple(PRIORS)), metavar="NAME", help=priors)
    scales = f"each weight's prior sd, or a factor on the fan-in, pretrained or learned prior{per_panel}"
    add("--prior-scale", metavar="S", help=scales, **numbers)
    kinds = f"{', '.join(LIKELIHOODS)}{per_panel}; implies regression (default: as the targets call for)"
    add("--likelihood", **count, type=values.one_of("likelihood", tuple(LIKELIHOODS)), metavar="NAME", help=kinds)
    dispersion = f"of the negative binomial, whose variance is mean + D * mean^2{per_panel} (default: estimated)"
    add("--dispersion", metavar="D", help=dispersion, **numbers)
    task = group.add_mutually_exclusive_group()
    task.add_argument("--gamma", metavar="G", help=f"the factor on the logits{per_panel} (default: 1)", **numbers)
    noise = f"the noise's sd, in the target's units, or per-output{per_panel}; implies regression (default: estimated)"
    task.add_argument("--noise-scale", metavar="S", help=noise, **count, type=values.noise_scale)
    augments = f"{', '.join(AUGMENTATIONS)}{per_panel} (default: none)"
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
