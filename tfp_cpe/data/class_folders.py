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
from tfp_cpe.storage.limits import MAX_PIXELS, TooLargeError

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
    files = {part: by_class for part, by_class in files.items() if by_class}
    if not files:
        return None
    classes = sorted(files.get("train") or next(iter(files.values())), key=natural_order)
    rows = []
    for part, by_class in files.items():
        unknown = sorted(set(by_class) - set(classes))
        if unknown:
            raise InputError(
                f"The {part} part of {str(folder)!r} has a class {unknown[0]!r} that the others lack. Rename it."
            )
        rows += [(part, classes.index(name), path) for name, paths in by_class.items() for path in paths]
    # Shuffled, so that the first examples are a fair sample.
    order = np.random.default_rng(FixedSeed.ORDER_OF_FILES).permutation(len(rows))
    parts, labels, paths = zip(*(rows[i] for i in order), strict=True)
    x = read_images(folder, paths)
    y = np.array(labels)
    return Images({part: (x[np.equal(parts, part)], y[np.equal(parts, part)]) for part in files}, classes)


def subfolders(folder: Path) -> list[Path]:
    return [path for path in sorted(folder.iterdir()) if path.is_dir() and not _is_hidden(path.name)]


def image_files(root: Path) -> list[Path]:
    """The images anywhere in a folder, or the file itself if it is one."""
    paths = [root] if root.is_file() else sorted(root.rglob("*.*"))
    return [p for p in paths if p.suffix.lower() in _SUFFIXES and not any(map(_is_hidden, p.relative_to(root).parts))]


def read_images(source: Path, paths: Sequence[Path]) -> NDArray[Any]:
    images = []
    for path in paths:
        images.append(pixels := _pixels(path))
        count = len(paths) * pixels.shape[0] * pixels.shape[1]
        if count > MAX_PIXELS:
            raise TooLargeError(
                f"{len(paths):,} images of the size of {str(path)!r} have {count:,} pixels, and the limit is "
                f"{MAX_PIXELS:,}. Make them smaller, or take a part of them."
            )
    return of_one_size(str(source), images, paths)


def _files_by_class(root: Path) -> dict[str, list[Path]]:
    found = {sub.name: image_files(sub) for sub in subfolders(root)}
    return {name: paths for name, paths in found.items() if paths}


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _pixels(path: Path) -> NDArray[Any]:
    try:
        with Image.open(path) as stored:
            image = ImageOps.exif_transpose(stored)
            is_tiff = stored.format == "TIFF"
            is_deep = image.mode.startswith(("I", "F"))  # `convert` would clip those.
            pixels = np.asarray(image if is_deep else image.convert("RGBA"))
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"{str(path)!r} can't be read as an image ({error}). Replace or remove it.") from None
    if is_deep:
        return _in_eight_bits(path, pixels, is_32_bit=is_tiff and image.mode == "I")[..., None]
    pixels = _without_alpha(pixels)
    return pixels[..., :1] if (pixels == pixels[..., :1]).all() else pixels


def _in_eight_bits(path: Path, grey: NDArray[Any], is_32_bit: bool) -> NDArray[Any]:
    """Floats run from 0 to 1 or to 255, and whole numbers to 65,535. A 32-bit TIFF doesn't say how far it runs."""
    least = grey.min()
    most = grey.max()
    is_float = grey.dtype.kind == "f"
    if not 0 <= least <= most <= (255 if is_float else 65_535) or (is_32_bit and 0 < most <= 255):
        raise InputError(
            f"{str(path)!r} has pixels from {least:g} to {most:g}, and doesn't say which value is white. Save it with "
            "8 or 16 bits, or put the scaled images into an .npz file."
        )
    return (grey // 257 if not is_float else np.round(255 * grey) if most <= 1 else grey).astype(np.uint8)


def _without_alpha(pixels: NDArray[Any]) -> NDArray[Any]:
    """The stored colours, unless most of the picture has the colour that is stored under its clear parts."""
    colours = pixels[..., :3]
    opacity = pixels[..., 3:]
    if opacity.min() == opacity.max():
        return colours
    hidden = np.median(colours[opacity[..., 0] == opacity.min()], axis=0)
    if np.average((colours == hidden).all(axis=-1, keepdims=True), weights=opacity) <= 0.5:
        return colours
    background = 255 * (hidden.mean() < 128)
    return np.round(background + (colours - float(background)) * opacity / 255).astype(np.uint8)
