"""Fits that different revisions of a method made, as a resumed folder can hold."""

from collections.abc import Mapping
from typing import Protocol


class Stamped(Protocol):
    @property
    def has_posterior(self) -> bool: ...

    @property
    def version(self) -> str: ...

    @property
    def revision(self) -> int: ...


def revision_warnings(fits: Mapping[str, Stamped], newest: int) -> list[str]:
    """Name, by their keys, the `fits` that are older than the `newest` revision that they are compared with."""
    if not (older := {name: fit for name, fit in fits.items() if fit.has_posterior and fit.revision < newest}):
        return []
    made_by = ", ".join(sorted({f"revision {fit.revision} (tfp_cpe {fit.version})" for fit in older.values()}))
    return [
        f"The fits at {'; '.join(older)} are from an older version of the method, {made_by}, and the others from "
        f"revision {newest}. A slope or a difference between the two kinds mixes that change with the one that it is "
        "meant to measure. Run all the fits in a new folder."
    ]
