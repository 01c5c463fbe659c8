"""Reading within limits, which are checked before any memory is taken."""

import gzip
import math
import zipfile
import zlib
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from tfp_cpe.checks import InputError

MAX_TEXT_BYTES = 2**28
MAX_ARRAY_BYTES = 2**36
MAX_TABLE_BYTES = 2**30
MAX_IDX_BYTES = 2**31
MAX_CELLS = 200_000_000
MAX_PIXELS = 2**33

_GZIP_MAGIC = b"\x1f\x8b"

# What reading a damaged zip, array or JSON text can raise.
DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    LookupError,
    NotImplementedError,
    RecursionError,
    TypeError,
    ValueError,
)


class TooLargeError(InputError):
    """A file, or a part of one, is past its limit."""


def check_size(name: str, size: int, limit: int) -> None:
    """Refuse a `size` in bytes that is past the `limit`."""
    if size > limit:
        raise TooLargeError(
            f"{name} takes {size / 2**30:,.2f} GiB, and the limit is {limit / 2**30:g} GiB. Check that it is the "
            "right file, and undamaged."
        )


def check_cells(name: str, count: int) -> None:
    """Refuse a table with too many cells."""
    if count > MAX_CELLS:
        raise TooLargeError(
            f"{name} has over {count:,} cells, counting empty ones, and the limit is {MAX_CELLS:,}. Take a part of it."
        )


def read_text(path: Path) -> str:
    """A UTF-8 file's text, without any byte order mark."""
    check_size(repr(str(path)), path.stat().st_size, MAX_TEXT_BYTES)
    return path.read_bytes().decode("utf-8-sig")


def read_unzipped(path: Path, limit: int) -> bytes:
    """A file that may be gzipped. That goes by its content, since browsers unzip a download and keep its name."""
    check_size(repr(str(path)), path.stat().st_size, limit)
    content = path.read_bytes()
    if not content.startswith(_GZIP_MAGIC):
        return content
    with gzip.open(path) as stream:
        if stream.seek(limit + 1) > limit:  # Seeking keeps nothing in memory.
            raise TooLargeError(
                f"{str(path)!r} expands to more than the limit of {limit / 2**30:g} GiB. Check that it is the right "
                "file, or take a part of it."
            )
    return gzip.decompress(content)


def read_member(file: zipfile.ZipFile, name: str, limit: int) -> bytes:
    """The bytes of a zip's member, if they unpack to at most `limit`."""
    check_size(f"{name} in {file.filename!r}", file.getinfo(name).file_size, limit)
    return file.read(name)


def read_array(file: zipfile.ZipFile, name: str) -> NDArray[Any]:
    """A `.npy` member. One that holds a pickle is refused."""
    with file.open(name) as member:
        return _read_npy(member, f"{name} in {file.filename!r}", file.getinfo(name).file_size)


def read_array_file(path: Path) -> NDArray[Any]:
    """A `.npy` file. One that holds a pickle is refused."""
    with path.open("rb") as stream:
        return _read_npy(stream, repr(str(path)), path.stat().st_size)


def _read_npy(stream: IO[bytes], name: str, length: int) -> NDArray[Any]:
    """Read an array from a stream of `length` bytes, after checking the size that its header claims."""
    if np.lib.format.read_magic(stream) == (1, 0):
        shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
    else:
        shape, _, dtype = np.lib.format.read_array_header_2_0(stream)
    size = math.prod(shape) * dtype.itemsize
    check_size(name, size, MAX_ARRAY_BYTES)
    if size > length:
        raise ValueError(f"{name} is shorter than its header says")
    stream.seek(0)
    return np.lib.format.read_array(stream, allow_pickle=False)
