"""Data sets by name, or from `.npz` files."""

import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tfp_cpe.checks import InputError, whole_number
from tfp_cpe.data.embedded import demo
from tfp_cpe.data.splits import Pair, Splits, hold_out

_HELD_OUT_SHARE = 0.2
_SUFFIXES = {"train": ("_train", ""), "validation": ("_validation", "_valid", "_val"), "test": ("_test",)}


def load(source: str, test_source: str | None = None, train_size: int | None = None) -> Splits:
    """The data set `demo`, or the one in an `.npz` file. A missing test or validation part is held out.

    Args:
        test_source: An `.npz` file whose test part, or else whose only part, becomes the test set.
        train_size: Keep only this many training examples, the first ones.
    """
    parts = demo()._asdict() if source == "demo" else _read(Path(source))
    if "train" not in parts:
        raise InputError(f"{source!r} has no training part. Name its arrays x and y, or x_train and y_train.")
    if test_source is not None:
        other = _read(Path(test_source))
        parts["test"] = other.get("test") or next(iter(other.values()))
    for part in ("test", "validation"):
        if part not in parts:
            parts["train"], parts[part] = hold_out(parts["train"], _HELD_OUT_SHARE)
    if train_size is not None:
        x, y = parts["train"]
        if whole_number("--train-size", train_size) > len(y):
            raise InputError(f"--train-size is {train_size}, but there are {len(y)} training examples. Lower it.")
        parts["train"] = x[:train_size], y[:train_size]
    return Splits(**parts)


def load_inputs(source: str) -> NDArray[Any]:
    """The array `x_test`, or else `x`, of an `.npz` file that needn't hold targets."""
    arrays = _arrays(Path(source))
    if not np.ndim(x := arrays.get("x_test", arrays.get("x", 0))):
        raise InputError(f"{source!r} holds the arrays {sorted(arrays)}. Name the inputs x, with a row for each.")
    return _as_rows(x)


def _as_rows(x: Any) -> NDArray[Any]:
    return x[:, None] if x.ndim == 1 else x


def _arrays(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise InputError(f"Unknown data set {str(path)!r}. Give 'demo', or the path of an .npz file.")
    try:
        with path.open("rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as file:
            return {name.lower(): file[name] for name in file.files}
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise InputError(
            f"{str(path)!r} is not an .npz file of numeric arrays ({error}). Write one with `np.savez(path, x=x, y=y)`."
        ) from None


def _read(path: Path) -> dict[str, Pair]:
    arrays, parts = _arrays(path), {}
    for part, suffixes in _SUFFIXES.items():
        for suffix in suffixes:
            x, y = arrays.get(f"x{suffix}"), arrays.get(f"y{suffix}")
            if x is None and y is None:
                continue
            if x is None or y is None or not np.ndim(x) or not np.ndim(y) or len(x) != len(y):
                raise InputError(f"{str(path)!r} needs both x{suffix} and y{suffix}, with a row for each example.")
            parts[part] = _as_rows(x), y
            break
    if not parts:
        raise InputError(
            f"{str(path)!r} holds the arrays {sorted(arrays)}. Name them x and y, or x_train, y_train, x_test "
            "and y_test."
        )
    return parts
