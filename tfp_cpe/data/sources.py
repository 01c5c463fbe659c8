"""A data set from a name or a path, split and scaled for training."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tfp_cpe.checks import InputError, boolean, known_name, whole_number
from tfp_cpe.data.class_folders import image_files, read_class_folders, read_images, subfolders
from tfp_cpe.data.embedded import DEMO_SCALING, read_demo
from tfp_cpe.data.images import Images, Scaling, renumbered
from tfp_cpe.data.npz import read_npz, read_npz_inputs
from tfp_cpe.data.originals import read_cifar, read_idx
from tfp_cpe.data.resizing import Size, resized_images, square
from tfp_cpe.data.row_keys import row_keys
from tfp_cpe.data.splits import Pair, Splits, hold_out, rows_of, stratified_rows
from tfp_cpe.data.tables.cells import Layout
from tfp_cpe.data.tables.formats import is_table
from tfp_cpe.data.tables.gaps import CHOICES
from tfp_cpe.data.tables.identifiers import with_identifiers_marked
from tfp_cpe.data.tables.reading import Roles, read_table_like, read_training_table
from tfp_cpe.data.tfds import read_tfds
from tfp_cpe.inputs.table_attrs import TableAttrs

Source: TypeAlias = str | PathLike[str] | pd.DataFrame

_HELD_OUT_SHARE = 0.2
_MOST_FOR_VALIDATION = 5000
_NAME_OF_A_DATA_SET = re.compile(r"\w[\w.-]*(/[\w.]+)?")


@dataclass(frozen=True)
class _Parts:
    """The parts of a data set that have been read or held out so far.

    Attributes:
        images: All that the training source holds, if that is images.
    """

    train: Pair
    validation: Pair | None = None
    test: Pair | None = None
    images: Images | None = None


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
    image_size: int | None = None,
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
            0 to 255, and class folders give their names as labels. `tfp_cpe.models.pretrained` takes such pixels.
        image_size: Resize every image to this height and width: its central square is resampled bicubically. Without
            it, the images must have one size.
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
    roles = Roles(
        targets=_as_names(target),
        ignore=_as_names(ignore),
        categorical=_as_names(categorical),
        group=_as_name("group", group),
        time=_as_name("time", time),
    )
    layout = Layout(
        header=None if header is None else boolean("header", header),
        sheet=str(sheet) if sheet else sheet,
        encoding=encoding,
        decimal=decimal,
    )
    missing = known_name("`missing`", missing, CHOICES)
    size = square(image_size)
    table = _as_table(source, roles)
    if table is not None and size is not None:
        raise InputError("`image_size` resizes images, but this data is a table. Leave it out.")
    if table is None:
        parts = _parts_of_arrays(source, test_source, validation_source, size)
    else:
        parts = _parts_of_tables(table, test_source, validation_source, roles, layout, missing)

    if parts.test is None and hold_out:
        parts = _with_test_part(parts)
    if validation_size is not None and whole_number("validation_size", validation_size, minimum=0) == 0:
        parts = replace(parts, validation=None)
    elif parts.validation is None and hold_out:
        parts = _with_validation_part(parts, validation_size)
        if validation_size is not None:  # Whole groups are held out, so there may be fewer examples.
            validation_size = min(validation_size, _size(parts.validation))
    if train_size and parts.validation is None and parts.test is None:  # Nothing has shuffled it, and it may be sorted.
        parts = replace(parts, train=_stratified_sample(parts.train, train_size))

    scaling = None
    class_names: Sequence[str] = ()
    if parts.images is not None and scale:
        scaling = DEMO_SCALING if source == "demo" else Scaling.of(parts.train[0])
    elif parts.images is not None:
        class_names = parts.images.classes
    return Splits(
        train=_finished("train", parts.train, train_size, size, scaling, class_names),
        test=_finished("test", parts.test, test_size, size, scaling, class_names),
        validation=_finished("validation", parts.validation, validation_size, size, scaling, class_names),
    )


def load_inputs(source: str, size: Size | None = None) -> tuple[Any, Sequence[Any]]:
    """Return arrays or images with no targets, at any given `size`, and what to call each: its file, or its index."""
    path = Path(source).expanduser()
    if is_table(path):
        raise InputError(f"{source!r} is not in the form of the training data. Give an .npz file or images.")
    files = image_files(path)
    if files:
        folder = path if path.is_dir() else path.parent
        return read_images(path, files, size), [str(file.relative_to(folder)) for file in files]
    if path.is_file():
        x = read_npz_inputs(path)
    else:
        parts = _parts_in(_read(source, size))
        x, _ = parts.get("test") or parts["train"]
    return resized_images(x, size), range(len(x))


def table_file(source: str | PathLike[str], columns: Sequence[str]) -> Path:
    """Return the path of a table that should have the training table's `columns`."""
    path = Path(source).expanduser()
    if not path.exists() and is_table(path):
        raise InputError(f"There is no file {str(source)!r}. Check the path.")
    if not path.is_file() or path.suffix.lower() == ".npz" or image_files(path):
        raise InputError(
            f"{str(source)!r} is not in the form of the training data. Give a table with the columns {list(columns)}."
        )
    return path


def augmentation_for(source: Source, augment: str) -> str:
    """Return `augment`, or `crop` for `standard` if the source's name suggests digits, which a flip would change."""
    name = "" if isinstance(source, pd.DataFrame) else Path(source).name.lower()
    has_digits = re.search("mnist|svhn|digit|omniglot", name) is not None and "fashion" not in name
    return "crop" if augment == "standard" and has_digits else augment


def _as_names(given: Any) -> list[str]:
    """One name or several as a list of text. A DataFrame's columns may be named by numbers."""
    if given is None:
        return []
    if np.isscalar(given):
        return [str(given)]
    return [str(name) for name in given]


def _as_name(role: str, given: Any) -> str | None:
    if given is not None and not np.isscalar(given):
        raise InputError(f"`{role}` must name a column of the table. Add those values to it as one.")
    return None if given is None else str(given)


def _as_table(source: Source, roles: Roles) -> Path | pd.DataFrame | None:
    """The source as a DataFrame or as a table's path, or None if it is no table."""
    if isinstance(source, pd.DataFrame):
        return source
    path = Path(_checked(source)).expanduser()
    if path.is_file() and path.suffix.lower() != ".npz" and (is_table(path) or roles.targets):
        return path
    if (roles.needed or roles.ignore or roles.categorical) and not is_table(path):
        raise InputError(f"{str(source)!r} is no table, so it has no columns to name. Leave them out.")
    return None


def _checked(source: object) -> str | PathLike[str]:
    if not isinstance(source, str | PathLike):
        raise InputError(
            f"A source must be a name or a path, or a DataFrame if all are tables. Received a {type(source).__name__}."
        )
    return source


def _parts_of_tables(
    table: Path | pd.DataFrame,
    test_source: Source | None,
    validation_source: Source | None,
    roles: Roles,
    layout: Layout,
    missing: str,
) -> _Parts:
    is_alone = test_source is None and validation_source is None  # Otherwise `sheet` may be meant for those.
    x, y = read_training_table(table, roles, layout, missing, requires_sheet=is_alone)
    x = with_identifiers_marked(x)

    def read_beside(source: Source | None) -> Pair | None:
        if source is None:
            return None
        other_table = source if isinstance(source, pd.DataFrame) else table_file(_checked(source), list(x))
        return read_table_like(other_table, x, y, roles, layout, missing)

    return _Parts(train=(x, y), test=read_beside(test_source), validation=read_beside(validation_source))


def _parts_of_arrays(
    source: Source, test_source: Source | None, validation_source: Source | None, size: Size | None
) -> _Parts:
    content = _read(source, size)
    images = content if isinstance(content, Images) else None
    found = _parts_in(content)
    if "train" not in found:
        raise InputError(
            f"{str(source)!r} has no training part. If it is a test set, pass it as one. In an .npz file, name the "
            "arrays x and y, or x_train and y_train."
        )
    parts = _Parts(found["train"], found.get("validation"), found.get("test"), images)
    if test_source is not None:
        parts = replace(parts, test=_other_part(parts, "test", test_source, size))
    if validation_source is not None:
        parts = replace(parts, validation=_other_part(parts, "validation", validation_source, size))
    return parts


def _parts_in(content: Images | dict[str, Pair]) -> dict[str, Pair]:
    return content.parts if isinstance(content, Images) else content


def _read(source: Source, size: Size | None) -> Images | dict[str, Pair]:
    """The images of a folder or of a named data set, or the parts of an `.npz` file.

    Args:
        size: For the sources whose images may differ in size. Arrays keep theirs until the examples are chosen.
    """
    path = Path(_checked(source)).expanduser()
    if path.is_file() and is_table(path):
        raise InputError(f"{str(source)!r} is a table, and the training data is not. Give data of the same form.")
    if source == "demo":
        return read_demo()
    if path.is_file():
        return read_npz(path)
    if path.is_dir():
        return _read_folder(path, size)
    has_suffix_of_a_file = path.suffix == ".npz" or is_table(path)
    if isinstance(source, str) and _NAME_OF_A_DATA_SET.fullmatch(source) and not has_suffix_of_a_file:
        return read_tfds(source, size)
    raise InputError(f"There is no file or folder {str(source)!r}. Check the path.")


def _read_folder(folder: Path, size: Size | None) -> Images:
    images = read_idx(folder) or read_cifar(folder)
    if images:
        return images
    inner = subfolders(folder)
    if len(inner) == 1 and inner[0].name.lower() not in ("train", "test"):
        return _read_folder(inner[0], size)  # As an archive unpacks.
    images = read_class_folders(folder, size)
    if images:
        return images
    raise InputError(
        f"{str(folder)!r} holds no data set. Give a folder of IDX files such as train-images-idx3-ubyte.gz, of CIFAR's "
        "binary batches, or with a folder of images for each class, perhaps under train/ and test/."
    )


def _other_part(parts: _Parts, part: str, source: Source, size: Size | None) -> Pair:
    """That `part` of another `source`, or else its only one, in the form of the training data."""
    content = _read(source, size)
    found = _parts_in(content)
    if part not in found and len(found) > 1:
        raise InputError(f"{str(source)!r} has the parts {list(found)}, and none for {part}. Give that data by itself.")
    x, y = found.get(part) or next(iter(found.values()))
    if not isinstance(content, Images):
        return x, y
    if parts.images is None:
        raise InputError(
            f"How to scale {str(source)!r} like an .npz file is unknown. Scale it, and save it as .npz too."
        )
    shape = parts.train[0].shape[1:]
    if size is not None:  # Only the channels must agree, since each part is resized in the end.
        shape = (*x.shape[1:3], shape[-1])
    grey_shape = (*shape[:2], 1)
    if x.shape[1:] not in (shape, grey_shape):
        remedy = "Resize them all by `image_size`" if x.shape[1:3] != shape[:2] else "Give them those channels"
        raise InputError(f"{str(source)!r} has images of shape {x.shape[1:]}, not {shape}. {remedy}.")
    return np.broadcast_to(x, (len(x), *shape)), renumbered(str(source), y, content.classes, parts.images.classes)


def _with_test_part(parts: _Parts) -> _Parts:
    train, test = _split_off(parts.train, round(_HELD_OUT_SHARE * _size(parts.train)))
    return replace(parts, train=train, test=test)


def _with_validation_part(parts: _Parts, size: int | None) -> _Parts:
    usual_size = min(round(_HELD_OUT_SHARE * _size(parts.train)), _MOST_FOR_VALIDATION)
    train, validation = _split_off(parts.train, size or usual_size)
    return replace(parts, train=train, validation=validation)


def _split_off(train: Pair, count: int) -> tuple[Pair, Pair]:
    """The rest of the training data, and about `count` examples that share no group or time with it."""
    keys = row_keys({"train": train}, group=None, time=None)["train"]
    if keys.day_first is not None:  # What is left may no longer show it.
        TableAttrs(day_first=keys.day_first).add_to(train[0])
    return hold_out(train, count, keys)


def _stratified_sample(train: Pair, size: int) -> Pair:
    _, y = train
    return rows_of(train, stratified_rows(y, _checked_size("train", size, len(y))))


def _finished(
    part: str,
    pair: Pair | None,
    size: int | None,
    image_size: Size | None,
    scaling: Scaling | None,
    class_names: Sequence[str],
) -> Any:
    """The first `size` examples of a part, with any `image_size`, `scaling` and `class_names`. None stays None."""
    if pair is None:
        return None
    x, y = rows_of(pair, slice(_checked_size(part, size, _size(pair))))
    if image_size is not None and y.ndim > 2:
        raise InputError(
            f"The targets have the shape {y.shape}, and would no longer match resized images. Resize both yourself, "
            "and leave out `image_size`."
        )
    x = resized_images(x, image_size)
    if scaling is not None and _is_pixels(part, x):
        x = scaling(x)
    if class_names:
        y = np.array(class_names)[y]
    return x, y


def _size(pair: Pair | None) -> int:
    return 0 if pair is None else len(pair[1])


def _is_pixels(part: str, x: NDArray[Any]) -> bool:
    """Whether images run from 0 to 255. Floats from an `.npz` file may be standardised already."""
    if x.dtype.kind == "f" and x.min() >= 0 and 0 < x.max() <= 1:
        raise InputError(f"The {part} images lie between 0 and 1. Save them as pixels from 0 to 255.")
    return bool(x.min() >= 0)


def _checked_size(part: str, size: int | None, available: int) -> int:
    if size is not None and whole_number(f"{part}_size", size) > available:
        name = "training" if part == "train" else part
        raise InputError(f"The {name} size is {size}, but there are {available} {name} examples. Lower it.")
    return size or available
