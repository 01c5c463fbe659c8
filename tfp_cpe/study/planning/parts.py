"""`Parts`: something for each part of the data, such as its examples."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

Part = TypeVar("Part")
Other = TypeVar("Other")


@dataclass(frozen=True)
class Parts(Generic[Part]):
    """There is always a training part. `ood` is for inputs from outside the training distribution."""

    train: Part
    test: Part | None = None
    validation: Part | None = None
    ood: Part | None = None

    def by_name(self) -> dict[str, Part]:
        """Return the parts that there are."""
        return {name: part for name, part in vars(self).items() if part is not None}

    def held_out(self) -> dict[str, Part]:
        """Return those beside the training part."""
        return {name: part for name, part in self.by_name().items() if name != "train"}

    @property
    def scored(self) -> Part | None:
        """The part that scores are measured on, for which `validation` stands in if there is no `test`."""
        return self.validation if self.test is None else self.test

    def map(self, change: Callable[[str, Part], Other]) -> "Parts[Other]":
        """Return what `change` makes of each part, given its name."""
        return Parts(**{name: change(name, part) for name, part in self.by_name().items()})
