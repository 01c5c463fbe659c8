"""What all the records of a summary share: how numbers, estimates and notices are stored."""

import math
from collections.abc import Callable
from typing import Annotated, Any, Self

import pydantic

from tfp_cpe.aliases import Json
from tfp_cpe.metrics.estimate import Estimate
from tfp_cpe.notices import Notice

Phrase = Callable[[str], str]  # Gives a message the names by which its reader knows the arguments.

# A file holds a list of sentences, and beside it a list of their codes.
_CODES_BESIDE = {"warnings": "warning_codes", "notices": "notice_codes"}


def _nan_for_null(stored: Any) -> Any:
    return math.nan if stored is None else stored


def _phrased(text: str, info: pydantic.SerializationInfo) -> str:
    phrase: Any = info.context or str
    return phrase(text)


def _sentences(notices: list[Notice], info: pydantic.SerializationInfo) -> list[str]:
    return [_phrased(str(said), info) for said in notices]


Number = Annotated[float, pydantic.BeforeValidator(_nan_for_null)]  # JSON has no NaN, and holds null for it.
Prose = Annotated[str, pydantic.PlainSerializer(_phrased)]
Notices = Annotated[list[pydantic.InstanceOf[Notice]], pydantic.PlainSerializer(_sentences)]


class Record(pydantic.BaseModel, frozen=True, defer_build=True, populate_by_name=True):
    """A part of a summary. A field that an older release didn't write has a default."""

    def replace(self, **changes: Any) -> Self:
        """Return a copy with other values for some fields."""
        return self.model_copy(update=changes)

    def to_json(self, phrase: Phrase = str) -> Json:
        """Return it as plain data, with its notices in words."""
        return self.model_dump(by_alias=True, context=phrase)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _with_stored_notices(cls, fields: Any) -> Any:
        for key, key_of_codes in _CODES_BESIDE.items():
            if key_of_codes in fields:
                pairs = zip(fields[key_of_codes], fields[key], strict=True)
                fields = {**fields, key: [Notice(stored["code"], text=text) for stored, text in pairs]}
        return fields


class WithWarnings(Record, frozen=True):
    """A record with reasons to distrust it, among which may be notes that are only for information."""

    warnings: Notices = []

    @pydantic.computed_field
    def warning_codes(self) -> list[Json]:
        return codes_of(self.warnings)

    @property
    def doubts(self) -> list[str]:
        """The sentences of the warnings that are no notes."""
        return [str(warning) for warning in self.warnings if not warning.is_note]

    @property
    def notes(self) -> list[str]:
        """The sentences of the notes."""
        return [str(warning) for warning in self.warnings if warning.is_note]


class Measured(Record, frozen=True):
    """An estimate, with the ends of its 95% interval."""

    value: float
    stderr: Number = math.nan
    low: Number = math.nan
    high: Number = math.nan

    @classmethod
    def of(cls, estimate: Estimate) -> Self | None:
        """Return the record of an estimate, or None if its value is not finite."""
        if not math.isfinite(estimate.value):
            return None
        low, high = estimate.interval()
        return cls(value=estimate.value, stderr=estimate.stderr, low=low, high=high)


def codes_of(notices: list[Notice]) -> list[Json]:
    """Return each notice's code, with the values that its sentence mentions."""
    return [{"code": said.code, **said.values} for said in notices]
