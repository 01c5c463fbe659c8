"""A data set from a name or a path, split and scaled for training."""

import re
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

import tfp_cpe.data.splits as splits
from tfp_cpe.checks import InputError, boolean, known_name, whole_number
from tfp_cpe.data.class_folders import image_files, read_class_folders, read_images, subfolders
from tfp_cpe.data.embedded import DEMO_SCALING, read_demo
from tfp_cpe.data.images import Images, Scaling
from tfp_cpe.data.npz import read_npz, read_npz_inputs
from tfp_cpe.data.originals import read_cifar, read_idx
from tfp_cpe.data.row_keys import row_keys
from tfp_cpe.data.splits import Pair, Splits
from tfp_cpe.data.tables.cells import Layout
from tfp_cpe.data.tables.formats import is_table
from tfp_cpe.data.tables.gaps import CHOICES
from tfp_cpe.data.tables.identifiers import with_identifiers_marked
from tfp_cpe.data.tables.reading import Roles, read_table_like, read_training_table
from tfp_cpe.data.tfds import read_tfds

Source: TypeAlias = str | PathLike[str] | pd.DataFrame

_HELD_OUT_SHARE = 0.2
_MOST_FOR_VALIDATION = 5000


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
    target: str | Sequence[str] | None = None,
    ignore: Sequence[str] = (),
    categorical: Sequence[str] = (),
    decimal: str | None = None,
    missing: str = "refuse",
    group: str | None = None,
    time: str | None = None,
    header: bool | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
) -> Splits:
    """Read a data set, and return its training, validation and test parts.

    Args:
        source: `demo`; the name of an image classification set in tensorflow-datasets, such as `cifar10`; a folder
            of IDX files, of CIFAR's binary batches or of class folders; an `.npz` file; or a table, which gives
            pairs of a DataFrame and a Series. A table is a DataFrame, delimited text, or an `.xlsx`, Parquet or ARFF
            file.
        test_source, validation_source: Another source, whose part of that name, or else whose only part, is taken.
        train_size, test_size: Keep only this many examples: the first ones, or a stratified sample where `train`
            is the only part.
        validation_size: The same, or how many to hold out: by default a fifth, and at most 5,000. With 0 that
            part is None.
        hold_out: Take a part that the source lacks out of its training part, stratified, and with the copies of an
            example or the rows of a subject kept together. Otherwise it is None.
        scale: Standardise images by each channel's mean and sd in the training part. Otherwise they stay pixels from
            0 to 255, and class folders give their names as labels.
        target, ignore, categorical: For a table: the column to predict, those to leave out, and those that hold
            categories although they look like numbers or like missing values. A list of targets gives a DataFrame.
        decimal: A table's decimal mark, where the file doesn't show it.
        missing: What to do about a table's missing values: `refuse` the file, `drop` their rows, or with `impute`
            keep them as NaN, for a sweep with `missing="impute"`. Rows with no target are then left out.
        group: A table's column, such as a patient's ID, whose rows must stay in one part.
        time: A table's column of dates or numbers. The latest rows then test, and those before them validate. The
            parts keep both columns, and tell `sweep`, `tune` and `compare` of them.
        header: False if a file has no header. Its columns are then named 1, 2, 3 and so on. True trusts a header
            that looks like data.
        sheet: Which sheet of a workbook to read, if several have the target.
        encoding: A text file's encoding, such as `cp1250`. By default it is detected.
    """
    columns = (_as_names(names) for names in (target, ignore, categorical))
    roles = Roles(next(columns), next(columns), next(columns), _as_name("group", group), _as_name("time", time))
    layout = Layout(None if header is None else boolean("header", header), sheet and str(sheet), encoding, decimal)
    missing = known_name("`missing`", missing, CHOICES)
    table = _as_table(source, roles)
    own: Images | dict[str, Pair]
    if table is None:
        own = _read(source)
    else:
        is_alone = test_source is None and validation_source is None  # Otherwise `sheet` may be meant for those.
        own = {"train": read_training_table(table, roles, layout, missing, requires_sheet=is_alone)}
    parts = dict(own.parts if isinstance(own, Images) else own)
    if "train" not in parts:
        raise InputError(
            f"{str(source)!r} has no training part. If it is a test set, pass it as one. In an .npz file, name the "
            "arrays x and y, or x_train and y_train."
        )
    if table is not None:
        x, y = parts["train"]
        parts["train"] = with_identifiers_marked(x), y
    for part, other in {"test": test_source, "validation": validation_source}.items():
        if other is not None and table is None:
            parts[part] = _other_part(own, part, other)
        elif other is not None:
            x, y = parts["train"]
            beside = other if isinstance(other, pd.DataFrame) else table_file(_checked(other), list(x))
            parts[part] = read_table_like(beside, x, y, roles, layout, missing)

    def split_off(part: str, count: int) -> None:
        x, y = parts["train"]
        keys = row_keys({"train": (x, y)}, None, None)["train"]
        if keys.day_first is not None:  # What is left may no longer show it.
            x.attrs["day_first"] = keys.day_first
        parts["train"], parts[part] = splits.hold_out((x, y), count, keys)

    if "test" not in parts and hold_out:
        split_off("test", round(_HELD_OUT_SHARE * len(parts["train"][1])))
    if validation_size is not None and not whole_number("validation_size", validation_size, minimum=0):
        parts.pop("validation", None)
    elif "validation" not in parts and hold_out:
        usual = min(round(_HELD_OUT_SHARE * len(parts["train"][1])), _MOST_FOR_VALIDATION)
        split_off("validation", validation_size or usual)
        validation_size = validation_size and min(validation_size, len(parts["validation"][1]))  # Groups are whole.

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


def load_inputs(source: str) -> tuple[Any, Sequence[Any]]:
    """Raw arrays or images that need no targets, and what to call each: its file, or its index."""
    path = Path(source).expanduser()
    if is_table(path):
        raise InputError(f"{source!r} is not in the form of the training data. Give an .npz file or images.")
    files = image_files(path)
    if files:
        return read_images(path, files), [str(file.relative_to(path) if path.is_dir() else file.name) for file in files]
    if path.is_file():
        x = read_npz_inputs(path)
    else:
        parts = getattr(_read(source), "parts", {})
        x = (parts.get("test") or parts["train"])[0]
    return x, range(len(x))


def table_file(source: str | PathLike[str], columns: Sequence[str]) -> Path:
    """The path of a table that should have the training table's `columns`."""
    path = Path(source).expanduser()
    if not path.exists() and is_table(path):
        raise InputError(f"There is no file {str(source)!r}. Check the path.")
    if not path.is_file() or path.suffix.lower() == ".npz" or image_files(path):
        raise InputError(
            f"{str(source)!r} is not in the form of the training data. Give a table with the columns {list(columns)}."
        )
    return path


def augmentation_for(source: Source, augment: str) -> str:
    """`crop` in place of `standard` where the source's name speaks of digits or letters, which a flip would change."""
    name = "" if isinstance(source, pd.DataFrame) else Path(source).name.lower()
    has_digits = re.search("mnist|svhn|digit|omniglot", name) and "fashion" not in name
    return "crop" if augment == "standard" and has_digits else augment


def _as_names(given: Any) -> list[str]:
    """A DataFrame's columns may be named by numbers."""
    return [] if given is None else [str(given)] if np.isscalar(given) else list(map(str, given))


def _as_name(role: str, given: Any) -> str | None:
    if given is not None and not np.isscalar(given):
        raise InputError(f"`{role}` must name a column of the table. Add those values to it as one.")
    return None if given is None else str(given)


def _as_table(source: Source, roles: Roles) -> Path | pd.DataFrame | None:
    if isinstance(source, pd.DataFrame):
        return source
    path = Path(_checked(source)).expanduser()
    if path.is_file() and path.suffix.lower() != ".npz" and (is_table(path) or roles.targets):
        return path
    if (roles.needed or roles.ignore or roles.categorical) and not is_table(path):
        raise InputError(f"{str(source)!r} is no table, so it has no columns to name. Leave them out.")
    return None


def _checked(source: Any) -> Any:
    if not isinstance(source, str | PathLike):
        raise InputError(
            f"A source must be a name or a path, or a DataFrame if all are tables. Received a {type(source).__name__}."
        )
    return source


def _read(source: Source) -> Images | dict[str, Pair]:
    path = Path(_checked(source)).expanduser()
    if path.is_file() and is_table(path):
        raise InputError(f"{str(source)!r} is a table, and the training data is not. Give data of the same form.")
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
    images = read_idx(folder) or read_cifar(folder)
    if images:
        return images
    inner = subfolders(folder)
    if len(inner) == 1 and inner[0].name.lower() not in ("train", "test"):
        return _read_folder(inner[0])  # As an archive unpacks.
    images = read_class_folders(folder)
    if images:
        return images
    raise InputError(
        f"{str(folder)!r} holds no data set. Give a folder of IDX files such as train-images-idx3-ubyte.gz, of CIFAR's "
        "binary batches, or with a folder of images for each class, perhaps under train/ and test/."
    )


def _other_part(own: Images | dict[str, Pair], part: str, name: Source) -> Pair:
    other = _read(name)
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
        words = [label for label in theirs if not label.isdecimal()]
        if words:
            raise InputError(
                f"{str(name)!r} has a class {words[0]!r}, but the training data's classes are numbers. Name each "
                "folder by its class's number."
            )
        return np.array(theirs).astype(np.int64)[y]
    present, y = np.unique(np.array(theirs)[y] if theirs else y, return_inverse=True)
    known: list[Any] = list(ours if theirs else map(int, ours))
    unknown = [label for label in present.tolist() if label not in known]
    if unknown:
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
