"""The formats that MNIST and CIFAR are published in."""

import math
import re
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfp_cpe.checks import InputError
from tfp_cpe.data.images import Images
from tfp_cpe.data.splits import Pair
from tfp_cpe.storage.limits import MAX_IDX_BYTES, TooLargeError, read_unzipped

_IDX_NAME = re.compile(r"(?:.*[-_])?(train|t10k|test)[-_](images|labels)[-._]idx\d[-._]ubyte(?:\.gz)?", re.IGNORECASE)
_IDX_BYTES = b"\0\0\x08"
_CIFAR_PIXELS = 3 * 32 * 32
# The training files, the test file, and the bytes before each image, of which the last is its class.
_CIFAR_LAYOUTS = (("data_batch_*.bin", "test_batch.bin", 1), ("train.bin", "test.bin", 2))


def read_idx(folder: Path) -> Images | None:
    """Read a folder of IDX files, plain or gzipped. None if it has none."""
    paths: dict[str, dict[str, Path]] = {}
    for path in sorted(folder.iterdir(), reverse=True):
        if path.is_file() and not path.name.startswith(".") and (match := _IDX_NAME.fullmatch(path.name)):
            own = paths.setdefault("train" if match[1].lower() == "train" else "test", {})
            other = own.get(match[2].lower())
            if other and not other.name.startswith(path.name):
                raise InputError(f"{str(folder)!r} holds both {path.name} and {other.name}. Keep one data set in it.")
            own[match[2].lower()] = path
    parts = {}
    for part, own in paths.items():
        if len(own) < 2:
            raise InputError(f"{str(folder)!r} has only {next(iter(own.values())).name}. Add the other {part} file.")
        images = _idx_array(own["images"], 3)
        labels = _idx_array(own["labels"], 1)
        if len(images) != len(labels):
            raise InputError(f"{own['images']} has {len(images)} images for {len(labels)} labels. Download both again.")
        parts[part] = images[..., None], labels.astype(np.int64)
    return Images(parts) if parts else None


def read_cifar(folder: Path) -> Images | None:
    """Read the binary batches of CIFAR-10 or CIFAR-100. None if the folder has none."""
    for train, test, header in _CIFAR_LAYOUTS:
        files = {"train": sorted(folder.glob(train)), "test": sorted(folder.glob(test))}
        if any(files.values()):
            return Images({part: _cifar_pair(paths, header) for part, paths in files.items() if paths})
    if (folder / "data_batch_1").is_file() or (folder / "meta").is_file():
        raise InputError(
            f"{str(folder)!r} holds CIFAR's Python version, which is pickled. Download the binary version."
        )
    return None


def _idx_array(path: Path, rank: int) -> NDArray[Any]:
    try:
        content = read_unzipped(path, MAX_IDX_BYTES)
        shape = np.frombuffer(content, ">u4", rank, offset=4).tolist()
        if content[:4] == _IDX_BYTES + bytes([rank]) and len(content) == 4 + 4 * rank + math.prod(shape):
            return np.frombuffer(content, np.uint8, offset=4 + 4 * rank).reshape(shape)
    except TooLargeError:
        raise
    except (OSError, EOFError, ValueError, zlib.error):
        pass
    raise InputError(f"{str(path)!r} is cut short, or is no IDX file of bytes. Download it again.")


def _cifar_pair(paths: list[Path], header: int) -> Pair:
    for path in paths:
        size = path.stat().st_size
        if not size or size % (header + _CIFAR_PIXELS):
            raise InputError(f"{str(path)!r} is cut short, or is no binary batch of CIFAR. Download it again.")
    rows = np.concatenate([np.fromfile(path, np.uint8) for path in paths]).reshape(-1, header + _CIFAR_PIXELS)
    return rows[:, header:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), rows[:, header - 1].astype(np.int64)
