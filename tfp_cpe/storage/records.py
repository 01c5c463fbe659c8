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
        encoded = _encode(value, file)
        file.writestr("record.json", json.dumps(encoded))


def read_record(path: Path, classes: Mapping[str, Callable[..., Any]] | None = None) -> Any:
    """Undo `write_record`. A dataclass is made by what `classes` has under its name, and by nothing else."""
    if classes is None:
        classes = {}
    try:
        with zipfile.ZipFile(path) as file:
            encoded = json.loads(read_member(file, "record.json", MAX_TEXT_BYTES))
            return _decode(encoded, file, classes)
    except (*DAMAGE, OSError) as error:
        raise DamagedError(f"{str(path)!r} is damaged ({error})") from None


def _encode(value: Any, file: zipfile.ZipFile) -> Any:
    """A value as JSON. Each array is written to `file`, and only its name goes into the JSON."""
    if isinstance(value, np.ndarray):
        name = f"{len(file.filelist)}.npy"
        with file.open(name, "w", force_zip64=True) as member:
            np.save(member, value, allow_pickle=False)
        return {"array": name}
    if dataclasses.is_dataclass(value):
        return {"class": type(value).__name__, **_encode(vars(value), file)}
    if isinstance(value, Mapping):
        return {"items": {key: _encode(child, file) for key, child in value.items()}}
    if isinstance(value, list | tuple | deque):
        return [_encode(child, file) for child in value]
    if isinstance(value, np.generic):
        return value.item()
    return value


def _decode(encoded: Any, file: zipfile.ZipFile, classes: Mapping[str, Callable[..., Any]]) -> Any:
    """The value that `_encode` turned into this JSON."""
    if isinstance(encoded, list):
        return [_decode(child, file, classes) for child in encoded]
    if not isinstance(encoded, dict):
        return encoded
    if "array" in encoded:
        return read_array(file, encoded["array"])
    fields = {key: _decode(child, file, classes) for key, child in encoded["items"].items()}
    if "class" not in encoded:
        return fields
    try:
        return classes[encoded["class"]](**fields)
    except (KeyError, TypeError) as error:
        raise ForeignRecordError(f"{file.filename!r} is from another version of tfp_cpe ({error})") from None
