"""Data sets in `.npz` files."""

import zipfile
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from tfp_cpe.checks import InputError
from tfp_cpe.data.splits import Pair
from tfp_cpe.storage.limits import DAMAGE, TooLargeError, read_array

_SUFFIXES = {"train": ("_train", ""), "validation": ("_validation", "_valid", "_val"), "test": ("_test",)}


def read_npz(path: Path) -> dict[str, Pair]:
    """Return the inputs and the targets of each part that an `.npz` file has."""
    arrays = read_arrays(path)
    parts = {}
    for part, suffixes in _SUFFIXES.items():
        for suffix in suffixes:
            x = arrays.get(f"x{suffix}")
            y = arrays.get(f"y{suffix}")
            if x is None and y is None:
                continue
            if x is None or y is None or x.ndim == 0 or y.ndim == 0 or len(x) != len(y):
                raise InputError(f"{str(path)!r} needs both x{suffix} and y{suffix}, with a row for each example.")
            parts[part] = _as_rows(x), y
            break
    if not parts:
        raise InputError(
            f"{str(path)!r} holds the arrays {sorted(arrays)}. Name them x and y, or x_train, y_train, x_test "
            "and y_test."
        )
    return parts


def read_npz_inputs(path: Path) -> NDArray[Any]:
    """Return the array `x_test`, or else `x`, of an `.npz` file that needn't hold targets."""
    arrays = read_arrays(path)
    x = arrays.get("x_test", arrays.get("x"))
    if x is None or x.ndim == 0:
        raise InputError(f"{str(path)!r} holds the arrays {sorted(arrays)}. Name the inputs x, with a row for each.")
    return _as_rows(x)


def read_arrays(path: Path) -> dict[str, NDArray[Any]]:
    """Return the arrays of an `.npz` file by their names in lower case. Pickles are refused."""
    try:
        with zipfile.ZipFile(path) as file:
            names = [name for name in file.namelist() if name.endswith(".npy") and not name.startswith("__MACOSX")]
            return {name.removesuffix(".npy").lower(): read_array(file, name) for name in names}
    except TooLargeError:
        raise
    except DAMAGE as error:
        raise InputError(
            f"{str(path)!r} is not an .npz file of numeric arrays ({error}). Write one with `np.savez(path, x=x, y=y)`."
        ) from None


def _as_rows(x: NDArray[Any]) -> NDArray[Any]:
    return x[:, None] if x.ndim == 1 else x
