"""Writing a file whole or not at all."""

import io
import os
import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray


def new_token() -> str:
    """A name that no other process picks."""
    return uuid.uuid4().hex


def is_token(name: object) -> bool:
    """Whether `new_token` could have given this name."""
    return isinstance(name, str) and bool(re.fullmatch("[0-9a-f]{32}", name))


def is_partial(path: Path) -> bool:
    """Whether this is what a crash left of a `whole_file`."""
    return path.suffix == ".partial" and is_token(path.stem.removeprefix("."))


def remove_partials(paths: Iterable[Path]) -> None:
    """Delete half-written files. Call it only while no other process may be writing there."""
    partials = [path for path in paths if is_partial(path)]
    for path in partials:
        path.unlink(missing_ok=True)


@contextmanager
def whole_file(path: Path) -> Iterator[BinaryIO]:
    """A stream whose content takes the place of `path` on success. Any failure leaves an older file as it was."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{new_token()}.partial")
    try:
        with partial.open("wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_whole(path: Path, content: str | bytes) -> None:
    """Write bytes, or text as UTF-8, by `whole_file`."""
    if isinstance(content, str):
        # A file's name that is not UTF-8 reaches the text as lone surrogates.
        content = content.encode(errors="backslashreplace")
    with whole_file(path) as stream:
        stream.write(content)


def write_array_file(path: Path, array: NDArray[Any]) -> None:
    """Write a `.npy` file by `whole_file`."""
    # Into a real file NumPy writes from C, and then its error for a full disk has no number.
    content = io.BytesIO()
    np.save(content, array, allow_pickle=False)
    write_whole(path, content.getvalue())
