"""Numbers as people write them: with either decimal mark, thousands marks, and signs of currency or percent."""

import collections
import functools

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tfp_cpe.data.tables.cells import as_mask

MARKS = {".": ",", ",": "."}  # Each decimal mark, and the mark that then groups thousands.
_CURRENCY = r"\p{Sc}"
# Accountants write (1.50) or 1.50-. Without a mark, (1) and 1- are more often labels.
_NEGATIVE = r"^\((.*\d[.,]\d.*)\)$|^(.*\d[.,]\d.*)-$"
_GROUPED = r"[1-9]\d?\d?([GROUP '’]\d\d\d?)*[GROUP '’]\d\d\d"
_NUMBER = rf"^[+-]?(({_GROUPED}|\d+)([MARK]\d*)?|[MARK]\d+)([eE][+-]?\d+)?$"
_HEAD = 1000


class Numerals:
    """The numbers that a column of text may hold. The grammar is applied only where `plain` doesn't settle them.

    Attributes:
        plain: The numbers, if every filled cell is one as a program would write it, with the decimal mark `plain_mark`.
    """

    def __init__(self, texts: pa.Array) -> None:
        self._texts = texts
        self.plain_mark = "."
        self.plain = _plain(texts)
        if self.plain is None and _plain(_with_points(texts[:_HEAD])) is not None and not self.has(".").any():
            self.plain_mark = ","
            self.plain = _plain(_with_points(texts))

    @property
    def is_standard(self) -> bool:
        """Whether it is plain, with decimal points."""
        return self.plain is not None and self.plain_mark == "."

    @property
    def is_number(self) -> NDArray[np.bool_]:
        """Which cells are a number under some decimal mark."""
        numbers = self._under_any_mark() if self.plain is None else self.plain
        return ~np.isnan(numbers)

    @functools.cached_property
    def has_no_marks(self) -> bool:
        """Whether it is plain, and no cell has a decimal mark."""
        return self.plain is not None and not self.has(self.plain_mark).any()

    @functools.cached_property
    def evidence(self) -> collections.Counter[str]:
        """How many cells allow only the one decimal mark, or only the other."""
        if self.plain is not None and len(self._texts) > _HEAD:
            of_head = Numerals(self._texts[:_HEAD]).evidence
            if of_head:
                return of_head
        if self.has_no_marks:
            return collections.Counter()
        fits = {mark: ~np.isnan(values) for mark, values in self._readings.items()}
        evidence: collections.Counter[str] = collections.Counter()
        for mark, other_mark in MARKS.items():
            count = int((fits[mark] & ~fits[other_mark]).sum())
            if count:
                evidence[mark] = count
        return evidence

    @functools.cached_property
    def units(self) -> set[str]:
        """The signs that its numbers carry, and "" if some but 0 carry none."""
        if self.plain is not None:
            return {""}
        return {unit for unit in self._signs.unique().to_pylist() if unit is not None and self.is_in(unit).any()}

    def is_in(self, unit: str) -> NDArray[np.bool_]:
        """Return which numbers carry that sign. For "", which carry none and are not 0."""
        carries = as_mask(pc.equal(self._signs, unit))[np.asarray(self._encoded.indices)]
        if unit:
            return carries
        return carries & (np.abs(self._under_any_mark()) > 0)

    def under(self, mark: str) -> NDArray[np.float64]:
        """Return the numbers under one decimal mark, with NaN for a gap and for a cell that doesn't fit it."""
        if self.plain is not None and (mark == self.plain_mark or self.has_no_marks):
            return self.plain
        return self._readings[mark]

    @functools.cached_property
    def is_ambiguous(self) -> NDArray[np.bool_]:
        """Which cells are a number under both decimal marks, and not the same one."""
        with np.errstate(invalid="ignore"):
            return np.abs(self.under(".") - self.under(",")) > 0

    def has(self, sign: str) -> NDArray[np.bool_]:
        """Return which cells hold that character."""
        return as_mask(pc.match_substring(self._texts, sign))

    def _under_any_mark(self) -> NDArray[np.float64]:
        return np.fmin(*self._readings.values())

    @functools.cached_property
    def _encoded(self) -> pa.DictionaryArray:
        return self._texts.dictionary_encode(null_encoding="encode")

    @functools.cached_property
    def _distinct(self) -> pa.Array:
        """The different texts, with one form of each digit and sign."""
        texts = self._encoded.dictionary
        if pc.all(pc.string_is_ascii(texts)).as_py():
            return texts
        texts = pc.if_else(pc.match_substring_regex(texts, r"\p{No}"), None, texts)  # Folding makes 10² into 102.
        return pc.replace_substring(pc.utf8_normalize(texts, "NFKC"), "−", "-")

    @functools.cached_property
    def _signs(self) -> pa.Array:
        """The signs of currency and percent in each of the different texts."""
        return pc.replace_substring_regex(self._distinct, f"[^{_CURRENCY}%]+", "")

    @functools.cached_property
    def _readings(self) -> dict[str, NDArray[np.float64]]:
        """Each cell's number under each decimal mark."""
        texts = pc.utf8_trim_whitespace(pc.replace_substring_regex(self._distinct, _CURRENCY, ""))
        if as_mask(pc.or_(pc.ends_with(texts, ")"), pc.ends_with(texts, "-"))).any():
            texts = pc.utf8_trim_whitespace(pc.replace_substring_regex(texts, _NEGATIVE, r"-\1\2"))
        is_percentage = as_mask(pc.ends_with(texts, "%"))
        if is_percentage.any():
            texts = pc.replace_substring_regex(texts, r"\s*%$", "")
        divisors = np.where(is_percentage, 100, 1)
        text_of_each_cell = np.asarray(self._encoded.indices)
        return {mark: (_under(texts, mark) / divisors)[text_of_each_cell] for mark in MARKS}


def _under(texts: pa.Array, mark: str) -> NDArray[np.float64]:
    thousands_mark = MARKS[mark]
    grammar = _NUMBER.replace("MARK", mark).replace("GROUP", thousands_mark)
    fitting = pc.if_else(pc.match_substring_regex(texts, grammar), texts, None)
    bare = pc.replace_substring_regex(fitting, f"[{thousands_mark} '’]", "")
    return np.asarray(_with_points(bare).cast(pa.float64()))


def _with_points(texts: pa.Array) -> pa.Array:
    return pc.replace_substring(texts, ",", ".")


def _plain(texts: pa.Array) -> NDArray[np.float64] | None:
    """The numbers, if Arrow reads every filled cell as a finite one."""
    try:
        texts[:_HEAD].cast(pa.float64())  # Failing is slow, so text should fail early.
        numbers = np.asarray(texts.cast(pa.float64()))
    except pa.ArrowInvalid:
        return None
    num_filled = len(texts) - texts.null_count
    return numbers if np.isfinite(numbers).sum() == num_filled else None
