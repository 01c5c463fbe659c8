"""Statuses and notices as codes with values. `notices.toml` holds their words, which no code ever reads back."""

import functools
import string
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from importlib import resources
from typing import Any

from tfp_cpe.aliases import Json
from tfp_cpe.metrics.axis import Axis


@dataclass(frozen=True)
class Notice:
    """Something to tell the user: why a fit has not converged, what was changed in a model, or what to distrust.

    Attributes:
        code: What it is about, such as `diverged`. Programs go by this.
        values: What its sentence mentions. A `model` is named before it, and the `methods` that it holds for after it.
        text: Its sentence, for a code that this package doesn't know.
    """

    code: str
    values: Json = field(default_factory=dict)
    text: str | None = None

    @property
    def is_note(self) -> bool:
        """Whether it is only for information, and no reason to distrust a result."""
        return self.code in _sentences()["notes"]

    @property
    def is_warning(self) -> bool:
        """Whether it is a reason to distrust a result."""
        return self.code in _sentences()["warnings"]

    def about(self, **values: Any) -> "Notice":
        """The same notice with further `values`."""
        return replace(self, values=self.values | values)

    def along(self, axis: Axis) -> "Notice":
        """The same notice, worded for a sweep along that `axis`. Its values `lam` and `lams` stay as they are."""
        return self.about(swept=axis.column) if axis.tempers_prior else self

    def __str__(self) -> str:
        known = {code: sentence for group in _sentences().values() for code, sentence in group.items()}
        axis, values = Axis.of(self.values), dict(self.values)
        values |= {"lam": axis.value(values["lam"])} if "lam" in values else {}
        values |= {"lams": sorted(map(axis.value, values["lams"]))} if "lams" in values else {}
        text = self.text or _Formatter().format(axis.worded(known[self.code]), **values)
        text = f"{self.values['model']}: {text}" if "model" in self.values else text
        return f"{text} (For {', '.join(self.values['methods'])}.)" if "methods" in self.values else text


def notice(code: str, **values: Any) -> Notice:
    """One of the notices in `notices.toml`."""
    return Notice(code, values)


def as_notice(given: Notice | str) -> Notice:
    """A user's method may give a plain sentence."""
    return Notice("other", text=given) if isinstance(given, str) else given


def sentences(*notices: Notice | str | None) -> str:
    """The words of those notices that there are, as a paragraph."""
    return " ".join(str(own) for own in notices if own)


def distinct(notices: Iterable[Notice]) -> list[Notice]:
    """Each notice once, in the order of its first appearance."""
    return list({str(own): own for own in notices}.values())


class _Formatter(string.Formatter):
    def format_field(self, value: Any, format_spec: str) -> str:
        if isinstance(value, list | tuple):  # In quotes, a user's name can't be taken for one of our arguments.
            value = [repr(item) if isinstance(item, str) and "`" in item else item for item in value]
        items = value if isinstance(value, list | tuple) else [value]
        return ", ".join(format(item, format_spec) if format_spec else str(item) for item in items)


@functools.cache
def _sentences() -> dict[str, dict[str, str]]:
    return tomllib.loads((resources.files(__package__) / "notices.toml").read_text(encoding="utf-8"))
