"""The file of a saved posterior: a zip of a JSON header, a `.keras` model and NumPy arrays. No pickles."""

import io
import json
import os
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np
from numpy.typing import NDArray

from tfp_cpe import __version__
from tfp_cpe.checks import InputError

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Archive:
    """What a saved posterior holds.

    Attributes:
        kind: Names the class that reads it.
        model: The bytes of a `.keras` file.
        likelihood: The likelihood, serialized by Keras.
        arrays: Whatever else that kind needs.
    """

    kind: str
    model: bytes
    likelihood: dict[str, Any]
    arrays: dict[str, NDArray[Any]]

    def write(self, path: Path) -> None:
        """Write the file whole or not at all, so that a failure leaves an older one as it was."""
        header = {
            "format_version": FORMAT_VERSION,
            "tfp_cpe": __version__,
            "kind": self.kind,
            "likelihood": self.likelihood,
        }
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
        try:
            with zipfile.ZipFile(partial, "w") as file:
                file.writestr("posterior.json", json.dumps(header, indent=2))
                file.writestr("model.keras", self.model)
                for name, array in self.arrays.items():
                    with file.open(f"arrays/{name}.npy", "w", force_zip64=True) as member:
                        np.save(member, array, allow_pickle=False)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)

    @classmethod
    def read(cls, path: Path) -> "Archive":
        if not path.is_file():
            raise InputError(
                f"There is no file {str(path)!r}. Pass one that `posterior.save` wrote, or open a run folder "
                "with `tfp_cpe.Study(folder).posterior(lam=...)`."
            )
        try:
            with zipfile.ZipFile(path) as file:
                header = json.loads(file.read("posterior.json"))
                if header["format_version"] <= FORMAT_VERSION:
                    arrays = {
                        Path(name).stem: np.load(io.BytesIO(file.read(name)), allow_pickle=False)
                        for name in file.namelist()
                        if name.startswith("arrays/")
                    }
                    return cls(header["kind"], file.read("model.keras"), header["likelihood"], arrays)
        except (zipfile.BadZipFile, KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"{str(path)!r} is not a saved posterior, or is damaged ({error}). Pass a file that "
                "`posterior.save` wrote. A `.keras` model opens with `keras.saving.load_model`."
            ) from None
        raise InputError(
            f"{str(path)!r} has format version {header['format_version']}, and this tfp_cpe reads up to "
            f"{FORMAT_VERSION}. Upgrade tfp_cpe."
        )


def model_to_bytes(model: keras.Model) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.keras")
        model.save(path)
        return path.read_bytes()


def model_from_bytes(saved: bytes, custom_objects: dict[str, Any] | None, safe_mode: bool = True) -> keras.Model:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.keras")
        path.write_bytes(saved)
        return keras.saving.load_model(path, custom_objects, compile=False, safe_mode=safe_mode)
