"""What a DataFrame remembers of how it was read, in its `attrs`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import pandas as pd


@dataclass(frozen=True)
class TableAttrs:
    """The entries of a table's `attrs` that we read and write. Each has its field's name as its key.

    Attributes:
        units: The sign of currency or percent of each column whose numbers carried one.
        targets: The names of the targets, if there are several.
        categorical: The columns that are declared to hold categories.
        orders: If the file had no header, its columns with and without the targets, each joined by spaces.
        group: The column whose rows must stay in one part.
        time: The column by which the table is split.
        day_first: Whether the dates in that column have the day before the month.
        identifiers: The three fields of the `Identifiers` of the whole table, as a plain list.
    """

    units: Mapping[Any, str] = field(default_factory=dict)
    targets: Sequence[str] = ()
    categorical: Sequence[str] = ()
    orders: Sequence[str] = ()
    group: str | None = None
    time: str | None = None
    day_first: bool | None = None
    identifiers: Sequence[Any] = ()

    @classmethod
    def of(cls, data: object) -> Self:
        """Return the entries of a DataFrame or a Series. An array has none."""
        attrs = getattr(data, "attrs", {})
        return cls(
            units=attrs.get("units", {}),
            targets=attrs.get("targets", ()),
            categorical=attrs.get("categorical", ()),
            orders=attrs.get("orders", ()),
            group=attrs.get("group"),
            time=attrs.get("time"),
            day_first=attrs.get("day_first"),
            identifiers=attrs.get("identifiers", ()),
        )

    def add_to(self, table: pd.DataFrame) -> None:
        """Write the entries that are set into the `attrs` of a `table`, and keep its others."""
        entries = {key: _shared(value) for key, value in vars(self).items() if value or value is False}
        table.attrs = table.attrs | entries


class _Shared:
    """pandas copies a table's `attrs` deeply for each column that is taken, so wide tables would take minutes."""

    def __deepcopy__(self, memo: object) -> Self:
        return self


class _SharedList(_Shared, list[Any]):
    pass


class _SharedDict(_Shared, dict[Any, Any]):
    pass


def _shared(entry: Any) -> Any:
    if isinstance(entry, Mapping):
        return _SharedDict(entry)
    return _SharedList(entry) if isinstance(entry, list | tuple) else entry
