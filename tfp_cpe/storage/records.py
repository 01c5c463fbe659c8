"""Nested values and their arrays in one file: a zip of `record.json` and `.npy` members. No pickles."""

import dataclasses
import json
import zipfile
from collections import deque
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tfp_cpe.storage.atomic import whole_file
from tfp_cpe.storage.limits import DAMAGE, MAX_TEXT_BYTES, read_array, read_member


class DamagedError(Exception):
    """A record can't be read. Whatever it held can be computed again."""


class ForeignRecordError(DamagedError):
    """A record is whole, but holds a class or a field that its reader doesn't know. Another release wrote it."""


def write_record(path: Path, value: Any) -> None:
    """Store numbers, text, arrays, and any lists, dicts and dataclasses of them. Tuples come back as lists."""
    with whole_file(path) as stream, zipfile.ZipFile(stream, "w") as file:

        def encode(part: Any) -> Any:
            if isinstance(part, np.ndarray):
                with file.open(name := f"{len(file.filelist)}.npy", "w", force_zip64=True) as member:
                    np.save(member, part, allow_pickle=False)
                return {"array": name}
            if dataclasses.is_dataclass(part):
                return {"class": type(part).__name__, **encode(vars(part))}
            if isinstance(part, Mapping):
                return {"items": {key: encode(item) for key, item in part.items()}}
            if isinstance(part, list | tuple | deque):
                return [encode(item) for item in part]
            return part.item() if isinstance(part, np.generic) else part

        file.writestr("record.json", json.dumps(encode(value)))


def read_record(path: Path, classes: Mapping[str, Callable[..., Any]] | None = None) -> Any:
    """Undo `write_record`. A dataclass is made by what `classes` has under its name, and by nothing else."""

    def decode(part: Any) -> Any:
        if isinstance(part, list):
            return [decode(item) for item in part]
        if not isinstance(part, dict):
            return part
        if "array" in part:
            return read_array(file, part["array"])
        items = {key: decode(item) for key, item in part["items"].items()}
        if "class" not in part:
            return items
        try:
            return (classes or {})[part["class"]](**items)
        except (KeyError, TypeError) as error:
            raise ForeignRecordError(f"{str(path)!r} is from another version of tfp_cpe ({error})") from None

    try:
        with zipfile.ZipFile(path) as file:
            return decode(json.loads(read_member(file, "record.json", MAX_TEXT_BYTES)))
    except (*DAMAGE, OSError) as error:
        raise DamagedError(f"{str(path)!r} is damaged ({error})") from None
