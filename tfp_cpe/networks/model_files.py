"""Keras models to and from `.keras` files and their bytes."""

import errno
import json
import re
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import keras
from packaging.version import Version

from tfp_cpe.checks import InputError
from tfp_cpe.networks.copying import lenient
from tfp_cpe.networks.layer_state import State, check_vocabularies, restore_state


def model_to_bytes(model: keras.Model) -> bytes:
    check_vocabularies(model)
    with _scratch_file() as path:
        model.save(path)
        return path.read_bytes()


def model_from_bytes(
    saved: bytes, custom_objects: dict[str, Any] | None, state: State, safe_mode: bool = True
) -> keras.Model:
    """Load a `.keras` file, and restore the `state` that such a file loses, if that is known."""
    with _scratch_file() as path:
        path.write_bytes(saved)
        if not zipfile.is_zipfile(path):
            raise InputError("The posterior's model is damaged. Save it again, or rerun the sweep that made it.")
        model = load_model(path, custom_objects, safe_mode)
    if state:
        restore_state(model, state)
    return model


def load_model(path: Path, custom_objects: dict[str, Any] | None, safe_mode: bool = True) -> keras.Model:
    known = {name: lenient(item) for name, item in (custom_objects or {}).items()}
    try:
        with naming_unknown_objects():
            return keras.saving.load_model(path, known, compile=False, safe_mode=safe_mode)
    except (TypeError, ValueError) as error:
        if safe_mode and "safe_mode" in str(error):
            raise InputError(
                "The model holds Python code, as a Lambda layer does, and code from a file is never run. Replace it "
                "by a registered layer, and save the model again."
            ) from None
        if not isinstance(error, InputError) and (version := _newer_keras_of(path)):
            raise InputError(
                f"The model was saved by Keras {version}, and Keras {keras.__version__} can't read it. Upgrade Keras."
            ) from None
        raise


def register_again(custom_objects: dict[str, Any]) -> None:
    """A class that reaches a worker by value is not registered with Keras, and would be saved by another name."""
    for name, item in custom_objects.items():
        if ">" in name and keras.saving.get_registered_name(item) != name:
            keras.saving.register_keras_serializable(*name.split(">", 1))(item)


@contextmanager
def naming_unknown_objects() -> Iterator[None]:
    """Shorten Keras's long error for a class or a function that it can't find."""
    try:
        yield
    except (TypeError, ValueError) as error:
        unknown = re.search(r"Could not locate \w+ '([^']+)'", str(error))
        if not unknown:
            raise
        raise InputError(
            f"The file needs {unknown[1]!r}, which Keras doesn't know. Pass it by `custom_objects`."
        ) from None


def _newer_keras_of(path: Path) -> str | None:
    """The version of Keras that wrote a file, if it is newer than the one installed."""
    with suppress(OSError, zipfile.BadZipFile, KeyError, ValueError), zipfile.ZipFile(path) as archive:
        version = json.loads(archive.read("metadata.json"))["keras_version"]
        return version if Version(version) > Version(keras.__version__) else None
    return None


@contextmanager
def _scratch_file() -> Iterator[Path]:
    try:
        with tempfile.TemporaryDirectory() as folder:
            yield Path(folder, "model.keras")
    except OSError as error:
        if error.errno == errno.ENOSPC:
            message = f"The disk of {tempfile.gettempdir()} is full. Free some space, or set TMPDIR."
            raise OSError(error.errno, message) from None
        raise
