"""The file of a saved posterior: a zip of a JSON header, a `.keras` model and NumPy arrays. No pickles."""

import functools
import json
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tfp_cpe import __version__
from tfp_cpe.aliases import Json
from tfp_cpe.checks import InputError
from tfp_cpe.storage.atomic import whole_file
from tfp_cpe.storage.limits import DAMAGE, MAX_ARRAY_BYTES, MAX_TEXT_BYTES, TooLargeError, read_array, read_member

FORMAT_VERSION = 1

# Each array is fetched when it is needed, so that a chain's draws are never all in memory.
Arrays = Mapping[str, Callable[[], NDArray[Any]]]


@dataclass(frozen=True)
class Archive:
    """What a saved posterior holds.

    Attributes:
        kind: Names the class that reads it.
        model: The bytes of a `.keras` file.
        likelihood: The likelihood, serialized by Keras.
        arrays: Whatever else that kind needs.
        preprocessing: From `Preprocessing.to_json`.
        layer_state: From `unsaved_state`. Files of version 0.1 have none.
        reads_head: Whether the likelihood takes a positive head's outputs for means or scales.
        num_draws: How many draws it predicts with by default, if the file says.
    """

    kind: str
    model: bytes
    likelihood: Json
    arrays: Arrays
    preprocessing: Json
    layer_state: Mapping[str, NDArray[Any]]
    reads_head: bool
    num_draws: int | None

    def write(self, path: Path) -> None:
        """Write the file whole or not at all, so that a failure leaves an older one as it was."""
        header = {
            "format_version": FORMAT_VERSION,
            "tfp_cpe": __version__,
            "kind": self.kind,
            "likelihood": self.likelihood,
            "preprocessing": self.preprocessing,
            "reads_head": self.reads_head,
            "num_draws": self.num_draws,
        }
        with whole_file(path) as stream, zipfile.ZipFile(stream, "w") as file:
            file.writestr("posterior.json", json.dumps(header, indent=2))
            file.writestr("model.keras", self.model)
            for name, fetch in self.arrays.items():
                _write_array(file, f"arrays/{name}.npy", fetch())
            for name, array in self.layer_state.items():
                _write_array(file, f"layers/{name}.npy", array)

    @classmethod
    def read(cls, path: Path) -> Self:
        """Open a file that `write` wrote, or raise `InputError`."""
        if not path.is_file():
            raise InputError(
                f"There is no file {str(path)!r}. Pass one that `posterior.save` wrote, or open a run folder "
                "with `tfp_cpe.Study(folder).posterior(lam=...)`."
            )
        try:
            file = zipfile.ZipFile(path)  # It stays open for as long as an array may be fetched.
            header = json.loads(read_member(file, "posterior.json", MAX_TEXT_BYTES))
            version = header["format_version"]
            if version <= FORMAT_VERSION:
                return cls._from_zip(file, header)
        except TooLargeError:
            raise
        except DAMAGE as error:
            raise InputError(
                f"{str(path)!r} is not a saved posterior, or is damaged ({error}). Pass a file that "
                "`posterior.save` wrote. A `.keras` model opens with `keras.saving.load_model`."
            ) from None
        raise InputError(
            f"{str(path)!r} has format version {version}, and this tfp_cpe reads up to {FORMAT_VERSION}. "
            "Upgrade tfp_cpe."
        )

    @classmethod
    def _from_zip(cls, file: zipfile.ZipFile, header: Json) -> Self:
        arrays = {}
        layer_state = {}
        for name in file.namelist():
            if name.startswith("arrays/"):
                arrays[Path(name).stem] = functools.partial(_read_array, file, name)
            elif name.startswith("layers/"):
                layer_state[Path(name).stem] = read_array(file, name)
        return cls(
            kind=header["kind"],
            model=read_member(file, "model.keras", MAX_ARRAY_BYTES),
            likelihood=header["likelihood"],
            arrays=arrays,
            preprocessing=header.get("preprocessing", {}),
            layer_state=layer_state,
            reads_head=header.get("reads_head", False),
            num_draws=header.get("num_draws"),
        )


def _write_array(file: zipfile.ZipFile, name: str, array: NDArray[Any]) -> None:
    with file.open(name, "w", force_zip64=True) as member:
        np.save(member, array, allow_pickle=False)


def _read_array(file: zipfile.ZipFile, name: str) -> NDArray[Any]:
    try:
        return read_array(file, name)
    except TooLargeError:
        raise
    except DAMAGE as error:
        raise InputError(f"{file.filename!r} is damaged: {name} can't be read ({error}). Save it again.") from None
