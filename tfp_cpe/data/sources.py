"""A data set from a name or a path, split and scaled for training."""

import re
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import tfp_cpe.data.splits as splits
from tfp_cpe.checks import InputError, known_name, whole_number
from tfp_cpe.data.class_folders import image_files, read_class_folders, read_images, subfolders
from tfp_cpe.data.embedded import DEMO_SCALING, read_demo
from tfp_cpe.data.gaps import CHOICES
from tfp_cpe.data.images import Images, Scaling
from tfp_cpe.data.npz import read_npz, read_npz_inputs
from tfp_cpe.data.originals import read_cifar, read_idx
from tfp_cpe.data.splits import Pair, Splits
from tfp_cpe.data.tables import TableOptions, is_table, read_columns, read_table_like, read_training_table
from tfp_cpe.data.tfds import read_tfds

Source = str | PathLike[str]

_HELD_OUT_SHARE, _MOST_FOR_VALIDATION = 0.2, 5000


def load(
    source: Source,
    test_source: Source | None = None,
    *,
    validation_source: Source | None = None,
    train_size: int | None = None,
    validation_size: int | None = None,
    test_size: int | None = None,
    hold_out: bool = True,
    scale: bool = True,
    target: str | None = None,
    ignore: Sequence[str] = (),
    categorical: Sequence[str] = (),
    decimal: str | None = None,
    missing: str = "refuse",
) -> Splits:
    """Read a data set, and return its training, validation and test parts.

    Args:
        source: `demo`; the name of an image classification set in tensorflow-datasets, such as `cifar10`; a folder
            of IDX files, of CIFAR's binary batches or of class folders; an `.npz` file; or a CSV or TSV file, which
            gives pairs of a DataFrame and a Series.
        test_source, validation_source: Another source, whose part of that name, or else whose only part, is taken.
        train_size, test_size: Keep only this many examples: the first ones, or a stratified sample where `train`
            is the only part.
        validation_size: The same, or how many to hold out: by default a fifth, and at most 5,000. With 0 that
            part is None.
        hold_out: Take a part that the source lacks out of its training part, stratified. Otherwise it is None.
        scale: Standardise images by each channel's mean and sd in the training part. Otherwise they stay pixels from
            0 to 255, and class folders give their names as labels.
        target, ignore, categorical: For a table: the column to predict, those to leave out, and those that hold
            categories although they look like numbers or like missing values.
        decimal: A table's decimal mark, where the file doesn't show it.
        missing: What to do about a table's missing values: `refuse` the file, `drop` their rows, or with `impute`
            keep them as NaN, for a sweep with `missing="impute"`. Rows with no target are then left out.
    """
    listed = ([names] if isinstance(names, str) else names for names in (ignore, categorical))
    options = TableOptions(target, next(listed), next(listed), decimal, known_name("`missing`", missing, CHOICES))
    own = _read(source, options)
    parts = dict(own.parts if isinstance(own, Images) else own)
    if "train" not in parts:
        raise InputError(
            f"{str(source)!r} has no training part. If it is a test set, pass it as one. In an .npz file, name the "
            "arrays x and y, or x_train and y_train."
        )
    for part, other in {"test": test_source, "validation": validation_source}.items():
        if other is not None:
            parts[part] = _other_part(own, part, other, options)
    if "test" not in parts and hold_out:
        parts["train"], parts["test"] = splits.hold_out(parts["train"], round(_HELD_OUT_SHARE * len(parts["train"][1])))
    if validation_size is not None and not whole_number("validation_size", validation_size, minimum=0):
        parts.pop("validation", None)
    elif "validation" not in parts and hold_out:
        count = validation_size or min(round(_HELD_OUT_SHARE * len(parts["train"][1])), _MOST_FOR_VALIDATION)
        parts["train"], parts["validation"] = splits.hold_out(parts["train"], count)

    if len(parts) == 1 and train_size:  # Nothing has shuffled it, and it may be sorted.
        count = _checked_size("train", train_size, len(parts["train"][1]))
        parts["train"] = splits.rows_of(parts["train"], splits.stratified_rows(parts["train"][1], count))

    scaling = None
    if isinstance(own, Images) and scale:
        scaling = DEMO_SCALING if source == "demo" else Scaling.of(parts["train"][0])
    names = np.array(own.classes) if isinstance(own, Images) and own.classes and not scale else None
    sizes = {"train": train_size, "validation": validation_size, "test": test_size}
    ready: dict[str, Any] = {"validation": None, "test": None}
    for part, pair in parts.items():
        x, y = splits.rows_of(pair, slice(_checked_size(part, sizes[part], len(pair[1]))))
        ready[part] = scaling(x) if scaling and _is_pixels(part, x) else x, y if names is None else names[y]
    return Splits(**ready)


def load_inputs(
    source: Source,
    columns: Sequence[str] = (),
    categorical: Sequence[str] = (),
    decimal: str | None = None,
    allows_gaps: bool = False,
) -> tuple[Any, Sequence[Any]]:
    """Raw inputs that need no targets, and what to call each: its row in a table, its file, or its index.

    Args:
        columns, categorical: Those of the training table, if there was one.
        allows_gaps: Whether a table may have missing values.
    """
    path = Path(source).expanduser()
    if bool(columns) != is_table(path):
        expected = f"a CSV or TSV file with the columns {list(columns)}" if columns else "an .npz file or images"
        raise InputError(f"{str(source)!r} is not in the form of the training data. Give {expected}.")
    if columns and path.is_file():
        table = read_columns(path, columns, categorical, decimal, allows_gaps)
        return table, table.index.tolist()
    if files := image_files(path):
        return read_images(path, files), [str(file.relative_to(path) if path.is_dir() else file.name) for file in files]
    if path.is_file():
        x = read_npz_inputs(path)
    else:
        parts = getattr(_read(source, TableOptions()), "parts", {})
        x = (parts.get("test") or parts["train"])[0]
    return x, range(len(x))


def augmentation_for(source: Source, augment: str) -> str:
    """`crop` in place of `standard` where the source's name speaks of digits or letters, which a flip would change."""
    name = Path(source).name.lower()
    has_digits = re.search("mnist|svhn|digit|omniglot", name) and "fashion" not in name
    return "crop" if augment == "standard" and has_digits else augment


def _read(source: Source, options: TableOptions) -> Images | dict[str, Pair]:
    path = Path(source).expanduser()
    if path.is_file() and path.suffix.lower() != ".npz" and (is_table(path) or options.target is not None):
        return {"train": read_training_table(path, options)}
    if options != TableOptions(decimal=options.decimal, missing=options.missing) and not is_table(path):
        raise InputError(f"{str(source)!r} is no CSV or TSV file, so it has no columns to name. Leave them out.")
    if source == "demo":
        return read_demo()
    if path.is_file():
        return read_npz(path)
    if path.is_dir():
        return _read_folder(path)
    if (
        not isinstance(source, str)
        or not re.fullmatch(r"\w[\w.-]*(/[\w.]+)?", source)
        or path.suffix == ".npz"
        or is_table(path)
    ):
        raise InputError(f"There is no file or folder {str(source)!r}. Check the path.")
    return read_tfds(source)


def _read_folder(folder: Path) -> Images:
    if images := read_idx(folder) or read_cifar(folder):
        return images
    if len(inner := subfolders(folder)) == 1 and inner[0].name.lower() not in ("train", "test"):
        return _read_folder(inner[0])  # As an archive unpacks.
    if images := read_class_folders(folder):
        return images
    raise InputError(
        f"{str(folder)!r} holds no data set. Give a folder of IDX files such as train-images-idx3-ubyte.gz, of CIFAR's "
        "binary batches, or with a folder of images for each class, perhaps under train/ and test/."
    )


def _other_part(own: Images | dict[str, Pair], part: str, name: Source, options: TableOptions) -> Pair:
    if not isinstance(own, Images) and isinstance((train := own["train"])[0], pd.DataFrame):
        if not Path(name).expanduser().is_file():
            raise InputError(f"There is no file {str(name)!r}. Give a table with the training table's columns.")
        return read_table_like(Path(name).expanduser(), *train, options)
    other = _read(name, TableOptions())
    parts = other.parts if isinstance(other, Images) else other
    if part not in parts and len(parts) > 1:
        raise InputError(f"{str(name)!r} has the parts {list(parts)}, and none for {part}. Give that data by itself.")
    x, y = parts.get(part) or next(iter(parts.values()))
    if not isinstance(other, Images):
        return x, y
    if not isinstance(own, Images):
        raise InputError(f"How to scale {str(name)!r} like an .npz file is unknown. Scale it, and save it as .npz too.")
    shape = own.parts["train"][0].shape[1:]
    if x.shape[1:] not in (shape, (*shape[:2], 1)):
        raise InputError(f"{str(name)!r} has images of shape {x.shape[1:]}, not {shape}. Resize them.")
    return np.broadcast_to(x, (len(x), *shape)), _renumbered(name, y, other.classes, own.classes)


def _renumbered(name: Source, y: Any, theirs: Sequence[str], ours: Sequence[str]) -> Any:
    """Another source's class indices as those of the training data. A source without names goes by its numbers."""
    if not theirs and not (ours and all(label.isdecimal() for label in ours)):
        return y
    if not ours:
        if words := [label for label in theirs if not label.isdecimal()]:
            raise InputError(
                f"{str(name)!r} has a class {words[0]!r}, but the training data's classes are numbers. Name each "
                "folder by its class's number."
            )
        return np.array(theirs).astype(np.int64)[y]
    present, y = np.unique(np.array(theirs)[y] if theirs else y, return_inverse=True)
    known: list[Any] = list(ours if theirs else map(int, ours))
    if unknown := [label for label in present.tolist() if label not in known]:
        raise InputError(f"{str(name)!r} has a class {unknown[0]!r} that the training data lacks. Rename it.")
    return np.array([known.index(label) for label in present.tolist()])[y]


def _is_pixels(part: str, x: Any) -> bool:
    """Floats from an `.npz` file may be standardised already."""
    if x.dtype.kind == "f" and x.min() >= 0 and 0 < x.max() <= 1:
        raise InputError(f"The {part} images lie between 0 and 1. Save them as pixels from 0 to 255.")
    return bool(x.min() >= 0)


def _checked_size(part: str, size: int | None, available: int) -> int:
    if size is not None and whole_number(f"{part}_size", size) > available:
        name = "training" if part == "train" else part
        raise InputError(f"The {name} size is {size}, but there are {available} {name} examples. Lower it.")
    return size or available
