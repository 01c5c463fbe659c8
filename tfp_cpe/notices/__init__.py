"""Statuses and notices as codes with values. `sentences.toml` holds their words, which no code ever reads back."""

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
        return self._section == "notes"

    @property
    def is_warning(self) -> bool:
        """Whether it is a reason to distrust a result."""
        return self._section == "warnings"

    def about(self, **values: Any) -> "Notice":
        """Return the same notice with further `values`."""
        return replace(self, values=self.values | values)

    def along(self, axis: Axis) -> "Notice":
        """Return the notice, worded for a sweep along that `axis`. Its values `lam` and `lams` stay as they are."""
        return self.about(swept=axis.column) if axis.tempers_prior else self

    def __str__(self) -> str:
        text = self.text or self._sentence()
        model = self.values.get("model")
        if model is not None:
            text = f"{model}: {text}"
        methods = self.values.get("methods")
        if methods is not None:
            text = f"{text} (For {', '.join(methods)}.)"
        return text

    @property
    def _section(self) -> str | None:
        template = _templates().get(self.code)
        return None if template is None else template.section

    def _sentence(self) -> str:
        axis = Axis.named(self.values.get("swept"))
        shown = {"symbol": axis.symbol, **self.values}
        lam = self.values.get("lam")
        if lam is not None:
            shown.update(lam=axis.value(lam))
        lams = self.values.get("lams")
        if lams is not None:
            shown.update(lams=sorted(map(axis.value, lams)))
        return _ListFormatter().format(_templates()[self.code].sentence, **shown)


def notice(code: str, **values: Any) -> Notice:
    """Return one of the notices in `sentences.toml`."""
    return Notice(code, values)


def as_notice(given: Notice | str) -> Notice:
    """Return a notice for what a method gave, which for a user's own may be a plain sentence."""
    return Notice("other", text=given) if isinstance(given, str) else given


def sentences(*notices: Notice | str | None) -> str:
    """Join the words of those notices that are not None into a paragraph."""
    return " ".join(str(said) for said in notices if said)


def distinct(notices: Iterable[Notice]) -> list[Notice]:
    """Return each notice once, in the order of its first appearance."""
    return list({str(said): said for said in notices}.values())


class _ListFormatter(string.Formatter):
    """Writes a list with commas, and applies a field's format to each entry."""

    def format_field(self, value: Any, format_spec: str) -> str:
        if not isinstance(value, list | tuple):
            return format(value, format_spec) if format_spec else str(value)
        written = []
        for entry in value:
            # In quotes, a user's name can't be taken for one of our arguments.
            has_backtick = isinstance(entry, str) and "`" in entry
            written.append(repr(entry) if has_backtick else self.format_field(entry, format_spec))
        return ", ".join(written)


@dataclass(frozen=True)
class _Template:
    section: str
    sentence: str


@functools.cache
def _templates() -> dict[str, _Template]:
    text = (resources.files(__package__) / "sentences.toml").read_text(encoding="utf-8")
    templates = {}
    for section, entries in tomllib.loads(text).items():
        for code, sentence in entries.items():
            templates[code] = _Template(section, sentence)
    return templates
