"""The user's data as one pool of examples, from which a search takes the parts that each stage needs."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import keras
import numpy as np
import pandas as pd

from tfp_cpe.aliases import Json
from tfp_cpe.checks import InputError
from tfp_cpe.data.row_keys import key_column, row_keys
from tfp_cpe.data.splits import hold_out, joined, rows_of
from tfp_cpe.data.tables.identifiers import with_identifiers_marked
from tfp_cpe.inputs.gathering import as_parts

_PARTS = "train", "validation", "test"
_HELD_OUT_SHARE = 0.2
_MOST_HELD_OUT = 5000


@dataclass(frozen=True)
class Parts:
    """Some of `train`, `validation` and `test`.

    Attributes:
        data: Each part's inputs, targets and any weights.
        keys: The `group` and the `time`, each as a column's name, as an array for each part, or as None.
    """

    data: dict[str, tuple[Any, ...]]
    keys: Json

    @classmethod
    def of(cls, given: Json) -> Self:
        """From a command's arguments."""
        named = {name: given[name] for name in _PARTS if name == "train" or given[name] is not None}
        if any(map(callable, named.values())):
            raise InputError("This command splits and joins its data, so it takes no stream. Pass arrays, or `sweep`.")
        data = {name: _with_arrays(as_parts(name, part)) for name, part in named.items()}
        for name, (x, y, *_) in data.items():
            lengths = {len(own) for own in keras.tree.flatten(x)} | {len(y)}
            if len(lengths) > 1:
                raise InputError(f"`{name}` has inputs and targets of the lengths {sorted(lengths)}. Make them equal.")
        keys = {role: given[role] for role in ("group", "time")}
        row_keys(data, **keys)  # It refuses any that don't fit.
        keys |= {role: {"train": own} for role, own in keys.items() if np.ndim(own) and not isinstance(own, Mapping)}
        x, *rest = data["train"]
        if isinstance(x, pd.DataFrame):
            spared = [key_column(x, role, given[role]) for role in keys]
            data["train"] = with_identifiers_marked(x, spared), *rest
        return cls(data, keys)

    @property
    def inputs(self) -> Any:
        """Those of the training part."""
        return self.data["train"][0]

    def count(self, *names: str) -> int:
        return sum(len(self.data[name][1]) for name in names if name in self.data)

    def arguments(self) -> Json:
        """The data as `sweep` takes it."""
        return {name: self.data.get(name) for name in _PARTS} | self.keys

    def without(self, name: str) -> Self:
        return replace(self, data={own: part for own, part in self.data.items() if own != name})

    def absorbing(self, *names: str) -> Self:
        """With those parts added to the training part."""
        present = ["train", *(name for name in names if name in self.data)]

        def join(by_part: Mapping[str, Any]) -> Json:
            others = {name: part for name, part in by_part.items() if name not in present}
            return {"train": joined([by_part[name] for name in present]), **others}

        return self._each(join)

    def with_part(self, name: str, source: str = "train", share: float = _HELD_OUT_SHARE) -> Self:
        """With a `share` of the part `source` held out under that name, unless there is such a part."""
        if name in self.data:
            return self
        x, y, *_ = self.data[source]
        of_source = {
            role: {"train": given[source]} if isinstance(given, Mapping) else given for role, given in self.keys.items()
        }
        keys = row_keys({"train": (x, y)}, **of_source)["train"]
        count = min(round(share * len(y)), _MOST_HELD_OUT)
        (rest, _), (held, _) = hold_out((np.arange(len(y)), y), count, keys)
        if source == "test" and keys.times is not None:  # The latest rows go on testing.
            rest, held = held, rest

        def divided(by_part: Mapping[str, Any]) -> Json:
            return {**by_part, source: rows_of(by_part[source], rest), name: rows_of(by_part[source], held)}

        return self._each(divided)

    def _each(self, change: Any) -> Self:
        keys = {role: change(own) if isinstance(own, Mapping) else own for role, own in self.keys.items()}
        return replace(self, data=change(self.data), keys=keys)


def _with_arrays(parts: tuple[Any, ...]) -> tuple[Any, ...]:
    """Tables stay, and so do a model's several inputs. Lists of numbers and tensors become arrays."""

    def converted(own: Any) -> Any:
        if isinstance(own, pd.DataFrame | pd.Series):
            return own
        if isinstance(own, dict):
            return {name: converted(item) for name, item in own.items()}
        is_several = isinstance(own, list) and len(own) != len(parts[1]) and all(hasattr(one, "shape") for one in own)
        return tuple(map(converted, own)) if isinstance(own, tuple) or is_several else np.atleast_1d(own)

    return tuple(map(converted, parts))
