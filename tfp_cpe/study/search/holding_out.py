"""Dividing and joining the user's data, since each stage of a search needs parts of its own.

A `group` or a `time` that is given as values, and not as a column, is divided and joined with the examples.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import keras
import numpy as np
import pandas as pd

from tfp_cpe.checks import InputError
from tfp_cpe.data.row_keys import KeyChoice, key_column, row_keys
from tfp_cpe.data.splits import hold_out, joined, rows_of
from tfp_cpe.data.tables.identifiers import with_identifiers_marked
from tfp_cpe.inputs.gathering import as_parts
from tfp_cpe.study.options import Options
from tfp_cpe.study.planning.parts import Parts
from tfp_cpe.study.planning.raw_data import RawData

_HELD_OUT_SHARE = 0.2
_MOST_HELD_OUT = 5000


def divisible_data(options: Options) -> RawData:
    """Return the user's data in memory, as arrays and tables. The gaps of a table are to be imputed."""
    given = Parts(options.train, options.test, options.validation)
    if any(map(callable, given.by_name().values())):
        raise InputError("This command splits and joins its data, so it takes no stream. Pass arrays, or `sweep`.")
    parts = given.map(_as_arrays)
    row_keys(parts.by_name(), options.group, options.time)  # It refuses any that don't fit.
    x, *targets = parts.train
    is_table = isinstance(x, pd.DataFrame)
    if is_table:
        spared = [key_column(x, "group", options.group), key_column(x, "time", options.time)]
        parts = replace(parts, train=(with_identifiers_marked(x, spared), *targets))
    group = _by_part(options.group)
    time = _by_part(options.time)
    return RawData(parts, group=group, time=time, standardise=options.standardise, imputes=is_table)


def count_examples(*parts: Any) -> int:
    """Return how many examples some parts have together. Any may be None."""
    return sum(len(part[1]) for part in parts if part is not None)


def with_part(data: RawData, name: str, source: str = "train", share: float = _HELD_OUT_SHARE) -> RawData:
    """Return the data with a `share` of the part `source` held out under that name, unless it has such a part."""
    parts = data.parts.by_name()
    if name in parts:
        return data
    x, y, *_ = parts[source]
    (keys,) = row_keys({"train": (x, y)}, _as_training(data.group, source), _as_training(data.time, source)).values()
    count = min(round(share * len(y)), _MOST_HELD_OUT)
    (rest, _), (held, _) = hold_out((np.arange(len(y)), y), count, keys)
    if source == "test" and keys.times is not None:  # The latest rows go on testing.
        rest, held = held, rest

    def divided(by_part: Mapping[str, Any]) -> dict[str, Any]:
        return {**by_part, source: rows_of(by_part[source], rest), name: rows_of(by_part[source], held)}

    return _changed(data, divided)


def absorbing(data: RawData, *names: str) -> RawData:
    """Return the data with those of its parts added to the training part."""
    absorbed = ["train", *(name for name in names if name in data.parts.by_name())]

    def join(by_part: Mapping[str, Any]) -> dict[str, Any]:
        others = {name: part for name, part in by_part.items() if name not in absorbed}
        return {"train": joined([by_part[name] for name in absorbed]), **others}

    return _changed(data, join)


def _changed(data: RawData, change: Callable[[Mapping[str, Any]], dict[str, Any]]) -> RawData:
    return replace(
        data,
        parts=Parts(**change(data.parts.by_name())),
        group=change(data.group) if isinstance(data.group, Mapping) else data.group,
        time=change(data.time) if isinstance(data.time, Mapping) else data.time,
    )


def _by_part(key: Any) -> KeyChoice:
    is_of_training_part = not isinstance(key, Mapping) and np.ndim(key) > 0
    return {"train": key} if is_of_training_part else key


def _as_training(key: KeyChoice, part: str) -> KeyChoice:
    """The key of one part, as if that were the training part."""
    return {"train": key[part]} if isinstance(key, Mapping) else key


def _as_arrays(name: str, given: Any) -> tuple[Any, ...]:
    """Tables stay, and so do a model's several inputs. Lists of numbers and tensors become arrays."""
    pieces = as_parts(name, given)

    def converted(value: Any) -> Any:
        if isinstance(value, pd.DataFrame | pd.Series):
            return value
        if isinstance(value, dict):
            return {key: converted(entry) for key, entry in value.items()}
        is_list_of_arrays = isinstance(value, list) and all(hasattr(entry, "shape") for entry in value)
        if isinstance(value, tuple) or (is_list_of_arrays and len(value) != len(pieces[1])):
            return tuple(map(converted, value))
        return np.atleast_1d(value)

    x, y, *weights = map(converted, pieces)
    lengths = {len(array) for array in keras.tree.flatten(x)} | {len(y)}
    if len(lengths) > 1:
        raise InputError(f"`{name}` has inputs and targets of the lengths {sorted(lengths)}. Make them equal.")
    return (x, y, *weights)
