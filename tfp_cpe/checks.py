"""Checks of arguments, with errors that name the cause and the fix."""

import difflib
import math
import numbers
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np


class InputError(ValueError):
    """The caller's input is at fault. The command line shows the message without a traceback."""


def positive_number(name: str, value: Any) -> float:
    """Return `value` as a float, if it is finite and above zero."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 < float(value) < math.inf:
        raise InputError(f"`{name}` must be a finite number above 0. Received: {value!r}.")
    return float(value)


def fraction(name: str, value: Any) -> float:
    """Return `value` as a float, if it is at least 0 and below 1."""
    if not isinstance(value, numbers.Real) or not 0 <= float(value) < 1:
        raise InputError(f"`{name}` must be at least 0 and below 1. Received: {value!r}.")
    return float(value)


def whole_number(name: str, value: Any, minimum: int = 1) -> int:
    """Return `value` as an int, if it is an integer of at least `minimum`."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise InputError(f"`{name}` must be an integer of at least {minimum}. Received: {value!r}.")
    return int(value)


def boolean(name: str, value: Any) -> bool:
    """Return `value`, if it is True or False."""
    if not isinstance(value, bool):
        raise InputError(f"`{name}` must be True or False. Received: {value!r}.")
    return value


def known_name(what: str, value: Any, choices: Collection[str]) -> str:
    """Return `value`, if it is one of `choices`."""
    if isinstance(value, str) and value in choices:
        return value
    close = difflib.get_close_matches(str(value).lower(), choices, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    raise InputError(f"Unknown {what} {value!r}.{hint} Choose from: {', '.join(choices)}.")


def lambda_grid(lams: Any, name: str = "lams", symbol: str = "λ") -> list[float]:
    """Return the values of λ, or of another `symbol`, in the order given, if they are positive and distinct."""
    is_collection = isinstance(lams, Iterable) and not isinstance(lams, str)
    values = list(lams) if is_collection else []
    if not values:
        raise InputError(f"`{name}` must list at least one {symbol}, such as [0.5, 1, 2]. Received: {lams!r}.")
    grid = [positive_number(symbol, lam) for lam in values]
    if len(set(grid)) < len(grid):
        raise InputError(f"Each {symbol} may appear only once: remove the repeats from {grid}.")
    return grid


def unmasked(what: str, values: Any) -> Any:
    """Return `values`, unless NumPy has masked some of them: `np.asarray` would use what lies beneath."""
    parts: Iterable[object]
    if isinstance(values, dict):
        parts = values.values()
    elif isinstance(values, list | tuple):
        parts = values
    else:
        parts = [values]
    if any(isinstance(part, np.ma.MaskedArray) and np.ma.is_masked(part) for part in parts):
        raise InputError(
            f"{what} is a masked array, whose hidden values would be used. Remove those examples, or call "
            "`.filled(...)` and give padded positions a weight of 0."
        )
    return values
