"""Keras models to and from `.keras` files and their bytes."""

import errno
import json
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import keras
from packaging.version import Version

from tfp_cpe._backend.error_text import is_from_safe_mode, unknown_object_name
from tfp_cpe.checks import InputError
from tfp_cpe.networks.copying import lenient
from tfp_cpe.networks.layer_state import State, check_vocabularies, restore_state


def model_to_bytes(model: keras.Model) -> bytes:
    """The content of the model's `.keras` file."""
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
    """Load a `.keras` file uncompiled, with errors that name the cause and the fix."""
    if custom_objects is None:
        custom_objects = {}
    known = {name: lenient(custom_object) for name, custom_object in custom_objects.items()}
    try:
        with naming_unknown_objects():
            return keras.saving.load_model(path, known, compile=False, safe_mode=safe_mode)
    except (TypeError, ValueError) as error:
        if safe_mode and is_from_safe_mode(error):
            raise InputError(
                "The model holds Python code, as a Lambda layer does, and code from a file is never run. Replace it "
                "by a registered layer, and save the model again."
            ) from None
        if isinstance(error, InputError):
            raise
        version = _newer_keras_of(path)
        if version is not None:
            raise InputError(
                f"The model was saved by Keras {version}, and Keras {keras.__version__} can't read it. Upgrade Keras."
            ) from None
        raise


def register_again(custom_objects: dict[str, Any]) -> None:
    """Register classes that reached a worker by value, which Keras would otherwise save by other names."""
    for registered_name, custom_object in custom_objects.items():
        if ">" in registered_name and keras.saving.get_registered_name(custom_object) != registered_name:
            package, name = registered_name.split(">", 1)
            keras.saving.register_keras_serializable(package, name)(custom_object)


@contextmanager
def naming_unknown_objects() -> Iterator[None]:
    """Shorten Keras's long error for a class or a function that it can't find."""
    try:
        yield
    except (TypeError, ValueError) as error:
        name = unknown_object_name(error)
        if name is None:
            raise
        raise InputError(f"The file needs {name!r}, which Keras doesn't know. Pass it by `custom_objects`.") from None


def _newer_keras_of(path: Path) -> str | None:
    """The version of Keras that wrote a file, if it is newer than the one installed."""
    try:
        with zipfile.ZipFile(path) as archive:
            version = json.loads(archive.read("metadata.json"))["keras_version"]
        is_newer = Version(version) > Version(keras.__version__)
    except (OSError, zipfile.BadZipFile, KeyError, ValueError):
        return None
    return version if is_newer else None


@contextmanager
def _scratch_file() -> Iterator[Path]:
    """A temporary path for a model. If the disk is full, the error says which one."""
    try:
        with tempfile.TemporaryDirectory() as folder:
            yield Path(folder, "model.keras")
    except OSError as error:
        if error.errno == errno.ENOSPC:
            message = f"The disk of {tempfile.gettempdir()} is full. Free some space, or set TMPDIR."
            raise OSError(error.errno, message) from None
        raise
