"""A folder of images for each class, perhaps under `train`, `validation` and `test`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from tfp_cpe.checks import InputError
from tfp_cpe.data.images import Images, of_one_size
from tfp_cpe.data.resizing import Size, fitted, refuse_too_many_pixels, resized_image
from tfp_cpe.names import natural_order
from tfp_cpe.random_streams import FixedSeed
from tfp_cpe.storage.limits import MAX_PIXELS, TooLargeError

_SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
_PART_BY_FOLDER_NAME = {
    "train": "train",
    "training": "train",
    "validation": "validation",
    "valid": "validation",
    "val": "validation",
    "test": "test",
    "testing": "test",
}

_FilesByClass = dict[str, list[Path]]


class _ImageFile(NamedTuple):
    path: Path
    part: str
    label: int


def read_class_folders(folder: Path, size: Size | None = None) -> Images | None:
    """Read images from a folder for each class, numbered in the order of their names. None if there are none."""
    by_part = _files_by_part(folder)
    if not by_part:
        return None
    naming_part = "train" if "train" in by_part else next(iter(by_part))
    classes = sorted(by_part[naming_part], key=natural_order)
    files = _labelled_files(folder, by_part, classes)
    # Shuffled, so that the first examples are a fair sample.
    order = np.random.default_rng(FixedSeed.ORDER_OF_FILES).permutation(len(files))
    files = [files[index] for index in order]
    x = read_images(folder, [file.path for file in files], size)
    y = np.array([file.label for file in files])
    parts = {}
    for part in by_part:
        is_in_part = np.array([file.part == part for file in files])
        parts[part] = x[is_in_part], y[is_in_part]
    return Images(parts, classes)


def subfolders(folder: Path) -> list[Path]:
    """Return the visible folders in a `folder`, by name."""
    return [path for path in sorted(folder.iterdir()) if path.is_dir() and not _is_hidden(path.name)]


def image_files(root: Path) -> list[Path]:
    """Return the visible images anywhere in a folder, or the file itself if it is one."""
    paths = [root] if root.is_file() else sorted(root.rglob("*.*"))
    images = [path for path in paths if path.suffix.lower() in _SUFFIXES]
    return [path for path in images if not any(map(_is_hidden, path.relative_to(root).parts))]


def read_images(source: Path, paths: Sequence[Path], size: Size | None = None) -> NDArray[Any]:
    """Return the pixels [images, height, width, channels] of a `source`'s files, at that `size` or their common one."""
    if size is not None:
        refuse_too_many_pixels(len(paths), size)
    images = []
    for path in paths:
        pixels = resized_image(_pixels(path, size), size)
        images.append(pixels)
        count = len(paths) * pixels.shape[0] * pixels.shape[1]
        if count > MAX_PIXELS:
            raise TooLargeError(
                f"{len(paths):,} images of the size of {str(path)!r} have {count:,} pixels, and the limit is "
                f"{MAX_PIXELS:,}. Make them smaller by `image_size`, or take a part of them."
            )
    return of_one_size(str(source), images, paths)


def _files_by_part(folder: Path) -> dict[str, _FilesByClass]:
    """The files of each part that has any. Without folders for the parts, all are for training."""
    roots = {}
    for subfolder in subfolders(folder):
        part = _PART_BY_FOLDER_NAME.get(subfolder.name.lower())
        if part is not None:
            roots[part] = subfolder
    if not roots:
        roots = {"train": folder}
    found = {part: _files_by_class(root) for part, root in roots.items()}
    return {part: by_class for part, by_class in found.items() if by_class}


def _files_by_class(root: Path) -> _FilesByClass:
    found = {subfolder.name: image_files(subfolder) for subfolder in subfolders(root)}
    return {name: paths for name, paths in found.items() if paths}


def _labelled_files(folder: Path, by_part: Mapping[str, _FilesByClass], classes: Sequence[str]) -> list[_ImageFile]:
    files = []
    for part, by_class in by_part.items():
        unknown = sorted(set(by_class) - set(classes))
        if unknown:
            raise InputError(
                f"The {part} part of {str(folder)!r} has a class {unknown[0]!r} that the others lack. Rename it."
            )
        for name, paths in by_class.items():
            label = classes.index(name)
            files += [_ImageFile(path, part, label) for path in paths]
    return files


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _pixels(path: Path, size: Size | None) -> NDArray[Any]:
    """An image upright, in 8 bits and opaque. An ordinary photograph is resized first, which is far quicker."""
    try:
        with Image.open(path) as stored:
            image = ImageOps.exif_transpose(stored)
            if size is not None and image.mode in ("RGB", "L") and "transparency" not in image.info:
                image = fitted(image, size)
            is_tiff = stored.format == "TIFF"
            is_deep = image.mode.startswith(("I", "F"))  # `convert` would clip those.
            pixels = np.asarray(image if is_deep else image.convert("RGBA"))
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"{str(path)!r} can't be read as an image ({error}). Replace or remove it.") from None
    if is_deep:
        return _in_eight_bits(path, pixels, is_32_bit=is_tiff and image.mode == "I")[..., None]
    pixels = _without_alpha(pixels)
    first_channel = pixels[..., :1]
    is_grey = (pixels == first_channel).all()
    return first_channel if is_grey else pixels


def _in_eight_bits(path: Path, grey: NDArray[Any], is_32_bit: bool) -> NDArray[Any]:
    """Floats run from 0 to 1 or to 255, and whole numbers to 65,535. A 32-bit TIFF doesn't say how far it runs."""
    least = grey.min()
    most = grey.max()
    is_float = grey.dtype.kind == "f"
    white = 255 if is_float else 65_535
    if not 0 <= least <= most <= white or (is_32_bit and 0 < most <= 255):
        raise InputError(
            f"{str(path)!r} has pixels from {least:g} to {most:g}, and doesn't say which value is white. Save it with "
            "8 or 16 bits, or put the scaled images into an .npz file."
        )
    if not is_float:
        return (grey // 257).astype(np.uint8)
    if most <= 1:
        return np.round(255 * grey).astype(np.uint8)
    return grey.astype(np.uint8)


def _without_alpha(pixels: NDArray[Any]) -> NDArray[Any]:
    """The stored colours, unless most of the picture has the colour that is stored under its clear parts."""
    colours = pixels[..., :3]
    opacity = pixels[..., 3:]
    if opacity.min() == opacity.max():
        return colours
    hidden = np.median(colours[opacity[..., 0] == opacity.min()], axis=0)
    has_hidden_colour = (colours == hidden).all(axis=-1, keepdims=True)
    if np.average(has_hidden_colour, weights=opacity) <= 0.5:
        return colours
    background = 255.0 if hidden.mean() < 128 else 0.0
    return np.round(background + (colours - background) * opacity / 255).astype(np.uint8)
