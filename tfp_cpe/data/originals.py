"""The formats that MNIST and CIFAR are published in."""

import math
import re
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfp_cpe.checks import InputError
from tfp_cpe.data.images import Images
from tfp_cpe.data.splits import Pair
from tfp_cpe.storage.limits import MAX_IDX_BYTES, TooLargeError, read_unzipped

_IDX_NAME = re.compile(r"(?:.*[-_])?(train|t10k|test)[-_](images|labels)[-._]idx\d[-._]ubyte(?:\.gz)?", re.IGNORECASE)
_IDX_BYTES = b"\0\0\x08"
_CIFAR_PIXELS = 3 * 32 * 32


class _CifarLayout(NamedTuple):
    """The patterns of a version's files, and the number of bytes before each image, of which the last is its class."""

    train: str
    test: str
    label_bytes: int


_CIFAR_10 = _CifarLayout(train="data_batch_*.bin", test="test_batch.bin", label_bytes=1)
_CIFAR_100 = _CifarLayout(train="train.bin", test="test.bin", label_bytes=2)


def read_idx(folder: Path) -> Images | None:
    """Read a folder of IDX files, plain or gzipped. None if it has none."""
    parts = {}
    for part, paths in _idx_files(folder).items():
        if len(paths) < 2:
            (only_path,) = paths.values()
            raise InputError(f"{str(folder)!r} has only {only_path.name}. Add the other {part} file.")
        parts[part] = _idx_pair(paths["images"], paths["labels"])
    return Images(parts) if parts else None


def read_cifar(folder: Path) -> Images | None:
    """Read the binary batches of CIFAR-10 or CIFAR-100. None if the folder has none."""
    for layout in (_CIFAR_10, _CIFAR_100):
        files = {"train": sorted(folder.glob(layout.train)), "test": sorted(folder.glob(layout.test))}
        if any(files.values()):
            return Images({part: _cifar_pair(paths, layout.label_bytes) for part, paths in files.items() if paths})
    if (folder / "data_batch_1").is_file() or (folder / "meta").is_file():
        raise InputError(
            f"{str(folder)!r} holds CIFAR's Python version, which is pickled. Download the binary version."
        )
    return None


def _idx_files(folder: Path) -> dict[str, dict[str, Path]]:
    """Each part's files, by whether they hold its `images` or its `labels`. A plain file replaces its gzipped copy."""
    by_part: dict[str, dict[str, Path]] = {}
    for path in sorted(folder.iterdir(), reverse=True):
        match = _IDX_NAME.fullmatch(path.name)
        if match is None or not path.is_file() or path.name.startswith("."):
            continue
        part = "train" if match[1].lower() == "train" else "test"
        content = match[2].lower()
        paths = by_part.setdefault(part, {})
        earlier = paths.get(content)
        if earlier and not earlier.name.startswith(path.name):
            raise InputError(f"{str(folder)!r} holds both {path.name} and {earlier.name}. Keep one data set in it.")
        paths[content] = path
    return by_part


def _idx_pair(images_path: Path, labels_path: Path) -> Pair:
    images = _idx_array(images_path, rank=3)
    labels = _idx_array(labels_path, rank=1)
    if len(images) != len(labels):
        raise InputError(f"{images_path} has {len(images)} images for {len(labels)} labels. Download both again.")
    return images[..., None], labels.astype(np.int64)


def _idx_array(path: Path, rank: int) -> NDArray[np.uint8]:
    magic = _IDX_BYTES + bytes([rank])
    header_size = len(magic) + 4 * rank
    try:
        content = read_unzipped(path, MAX_IDX_BYTES)
        shape = np.frombuffer(content, ">u4", rank, offset=len(magic)).tolist()
        if content.startswith(magic) and len(content) == header_size + math.prod(shape):
            return np.frombuffer(content, np.uint8, offset=header_size).reshape(shape)
    except TooLargeError:
        raise
    except (OSError, EOFError, ValueError, zlib.error):
        pass
    raise InputError(f"{str(path)!r} is cut short, or is no IDX file of bytes. Download it again.")


def _cifar_pair(paths: list[Path], label_bytes: int) -> Pair:
    record_size = label_bytes + _CIFAR_PIXELS
    for path in paths:
        size = path.stat().st_size
        if not size or size % record_size:
            raise InputError(f"{str(path)!r} is cut short, or is no binary batch of CIFAR. Download it again.")
    records = np.concatenate([np.fromfile(path, np.uint8) for path in paths]).reshape(-1, record_size)
    channels_first = records[:, label_bytes:].reshape(-1, 3, 32, 32)
    labels = records[:, label_bytes - 1].astype(np.int64)
    return channels_first.transpose(0, 2, 3, 1), labels
