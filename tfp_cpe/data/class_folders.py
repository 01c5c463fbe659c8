"""A folder of images for each class, perhaps under `train`, `validation` and `test`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from tfp_cpe.checks import InputError
from tfp_cpe.data.images import Images, of_one_size
from tfp_cpe.names import natural_order
from tfp_cpe.random_streams import FixedSeed

_SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
_PART_NAMES = {
    "train": ("train", "training"),
    "validation": ("validation", "valid", "val"),
    "test": ("test", "testing"),
}


def read_class_folders(folder: Path) -> Images | None:
    """Read images from a folder for each class, numbered in the order of their names. None if there are none."""
    named = {
        part: sub for sub in subfolders(folder) for part, names in _PART_NAMES.items() if sub.name.lower() in names
    }
    files = {part: _files_by_class(root) for part, root in (named or {"train": folder}).items()}
    if not (files := {part: by_class for part, by_class in files.items() if by_class}):
        return None
    classes = sorted(files.get("train") or next(iter(files.values())), key=natural_order)
    rows = []
    for part, by_class in files.items():
        if unknown := sorted(set(by_class) - set(classes)):
            raise InputError(
                f"The {part} part of {str(folder)!r} has a class {unknown[0]!r} that the others lack. Rename it."
            )
        rows += [(part, classes.index(name), path) for name, paths in by_class.items() for path in paths]
    # Shuffled, so that the first examples are a fair sample.
    order = np.random.default_rng(FixedSeed.ORDER_OF_FILES).permutation(len(rows))
    parts, labels, paths = zip(*(rows[i] for i in order), strict=True)
    x, y = read_images(folder, paths), np.array(labels)
    return Images({part: (x[np.equal(parts, part)], y[np.equal(parts, part)]) for part in files}, classes)


def subfolders(folder: Path) -> list[Path]:
    return [path for path in sorted(folder.iterdir()) if path.is_dir() and not _is_hidden(path.name)]


def image_files(root: Path) -> list[Path]:
    """The images anywhere in a folder, or the file itself if it is one."""
    paths = [root] if root.is_file() else sorted(root.rglob("*.*"))
    return [p for p in paths if p.suffix.lower() in _SUFFIXES and not any(map(_is_hidden, p.relative_to(root).parts))]


def read_images(source: Path, paths: Sequence[Path]) -> NDArray[Any]:
    return of_one_size(str(source), list(map(_pixels, paths)), paths)


def _files_by_class(root: Path) -> dict[str, list[Path]]:
    found = {sub.name: image_files(sub) for sub in subfolders(root)}
    return {name: paths for name, paths in found.items() if paths}


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _pixels(path: Path) -> NDArray[Any]:
    try:
        with Image.open(path) as stored:
            image = ImageOps.exif_transpose(stored)
            if image.mode.startswith("I"):  # 16 bits, which `convert` would clip.
                return (np.asarray(image) // 257).astype(np.uint8)[..., None]
            pixels = np.asarray(image.convert("RGB"))
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"{str(path)!r} can't be read as an image ({error}). Replace or remove it.") from None
    return pixels[..., :1] if (pixels == pixels[..., :1]).all() else pixels
