"""A data set from a name or a path, split and scaled for training."""

import re
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfp_cpe.checks import InputError, whole_number
from tfp_cpe.data.class_folders import read_class_folders, subfolders
from tfp_cpe.data.embedded import DEMO_SCALING, read_demo
from tfp_cpe.data.images import Images, Scaling
from tfp_cpe.data.npz import read_npz, read_npz_inputs
from tfp_cpe.data.originals import read_cifar, read_idx
from tfp_cpe.data.splits import Pair, Splits, hold_out
from tfp_cpe.data.tfds import read_tfds

Source = str | PathLike[str]

_HELD_OUT_SHARE, _MOST_FOR_VALIDATION = 0.2, 5000


def load(
    source: Source,
    test_source: Source | None = None,
    *,
    train_size: int | None = None,
    validation_size: int | None = None,
    test_size: int | None = None,
) -> Splits:
    """Training, validation and test parts. One that the source lacks is held out of its training part at random.

    Images are standardised by the mean and sd of each channel in the source's training part, whichever source
    they come from. The arrays of an `.npz` file are left as they are. `docs/data.md` has the formats.

    Args:
        source: `demo`; the name of an image classification set in tensorflow-datasets, such as `cifar10`; a folder
            of IDX files, of CIFAR's binary batches or of class folders; or an `.npz` file.
        test_source: Another source, whose test part, or else whose only part, becomes the test part.
        train_size, test_size: Keep only this many examples, the first ones.
        validation_size: The same, or how many to hold out: by default a fifth, and at most 5,000. With 0 that
            part is None.
    """
    own = _read(source)
    parts = dict(own.parts if isinstance(own, Images) else own)
    if "train" not in parts:
        raise InputError(
            f"{str(source)!r} has no training part. If it is a test set, pass it as one. In an .npz file, name the "
            "arrays x and y, or x_train and y_train."
        )
    other = own if test_source is None else _read(test_source)
    if test_source is not None:
        parts["test"] = _test_part(own, other, test_source)
    if "test" not in parts:
        parts["train"], parts["test"] = hold_out(parts["train"], round(_HELD_OUT_SHARE * len(parts["train"][1])))
    scaling = None
    if isinstance(own, Images):
        scaling = DEMO_SCALING if source == "demo" else Scaling.of(parts["train"][0])

    if validation_size is not None and not whole_number("validation_size", validation_size, minimum=0):
        parts.pop("validation", None)
    elif "validation" not in parts:
        count = validation_size or min(round(_HELD_OUT_SHARE * len(parts["train"][1])), _MOST_FOR_VALIDATION)
        parts["train"], parts["validation"] = hold_out(parts["train"], count)

    sizes = {"train": train_size, "validation": validation_size, "test": test_size}
    ready: dict[str, Any] = {"validation": None}
    for part, (x, y) in parts.items():
        count = _checked_size(part, sizes[part], len(y))
        is_pixels = isinstance(other if part == "test" else own, Images)
        ready[part] = scaling(x[:count]) if scaling and is_pixels else x[:count], y[:count]
    return Splits(**ready)


def load_outside_inputs(source: Source, like: Source) -> NDArray[Any]:
    """The test inputs of `source`, scaled as those of `like` are. An `.npz` file needs no targets for this."""
    return read_npz_inputs(Path(source)) if Path(source).is_file() else load(like, source).test[0]


def augmentation_for(source: Source, augment: str) -> str:
    """`crop` in place of `standard` where the source's name speaks of digits or letters, which a flip would change."""
    name = Path(source).name.lower()
    has_digits = re.search("mnist|svhn|digit|omniglot", name) and "fashion" not in name
    return "crop" if augment == "standard" and has_digits else augment


def _read(source: Source) -> Images | dict[str, Pair]:
    path = Path(source).expanduser()
    if source == "demo":
        return read_demo()
    if path.is_file():
        return read_npz(path)
    if path.is_dir():
        return _read_folder(path)
    if not isinstance(source, str) or not re.fullmatch(r"\w[\w.-]*(/[\w.]+)?", source) or path.suffix == ".npz":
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


def _test_part(own: Images | dict[str, Pair], other: Images | dict[str, Pair], name: Source) -> Pair:
    parts = other.parts if isinstance(other, Images) else other
    x, y = parts.get("test") or next(iter(parts.values()))
    if not isinstance(other, Images):
        return x, y
    if not isinstance(own, Images):
        raise InputError(f"How to scale {str(name)!r} like an .npz file is unknown. Scale it, and save it as .npz too.")
    shape = own.parts["train"][0].shape[1:]
    if x.shape[1:] not in (shape, (*shape[:2], 1)):
        raise InputError(f"{str(name)!r} has images of shape {x.shape[1:]}, not {shape}. Resize them.")
    if other.classes and set(other.classes) < set(own.classes):  # Some of the classes, by name.
        y = np.array([own.classes.index(label) for label in other.classes])[y]
    return np.broadcast_to(x, (len(x), *shape)), y


def _checked_size(part: str, size: int | None, available: int) -> int:
    if size is not None and whole_number(f"{part}_size", size) > available:
        name = "training" if part == "train" else part
        raise InputError(f"The {name} size is {size}, but there are {available} {name} examples. Lower it.")
    return size or available
