"""One column of a table: standardising or encoding it, and imputing its gaps."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tfp_cpe.checks import InputError
from tfp_cpe.names import MISSING, natural_order

_MAX_CATEGORIES = 1000


@dataclass(frozen=True)
class Column:
    """Numbers to standardise, or text to encode one-hot if it has `categories`.

    Attributes:
        fill: What stands in for a gap: the training part's median, or for text "", which is no category. With None,
            gaps are refused.
        has_indicator: Whether a further input is 1 for a gap. Without gaps in training, it could not be learned.
        span: The least and the greatest number in the training part.
    """

    name: str
    mean: float = 0.0
    sd: float = 1.0
    categories: Sequence[str] = ()
    fill: float | str | None = None
    has_indicator: bool = False
    span: Sequence[float] = ()

    @classmethod
    def learn(cls, values: pd.Series, standardise: bool, imputes: bool) -> Self:
        name, gaps = str(values.name), _gaps(values)
        if values.dtype.kind in "mM":
            raise InputError(f"The column {name!r} holds times. Turn it into numbers, or leave it out.")
        if not imputes:
            refuse_cells("train", values, gaps, "is missing", "Correct it, or pass `missing='impute'`.")
        if gaps.all():
            raise InputError(f"The column {name!r} has no values in the training part. Leave it out.")
        column = cls(name, has_indicator=bool(gaps.any()))
        if (values := values[~gaps].infer_objects()).dtype.kind in "biuf":
            numbers = _numbers("train", values)
            fill, span = float(np.median(numbers)) if imputes else None, [float(numbers.min()), float(numbers.max())]
            column = replace(column, fill=fill, span=span)
            return replace(column, mean=float(numbers.mean()), sd=spread_of(numbers)) if standardise else column
        categories = sorted(set(as_texts("train", values).tolist()), key=natural_order)
        if len(categories) > min(max(len(values) / 2, 10), _MAX_CATEGORIES):
            raise InputError(
                f"The column {name!r} has {len(categories):,} different texts in {len(values):,} training rows, such "
                f"as {categories[0]!r}: too many to learn from. Leave it out with `ignore`, or make it numbers."
            )
        return replace(column, categories=categories, fill="" if imputes else None)

    @property
    def words_for_gaps(self) -> list[str]:
        """The texts, in lower case, that count as missing where it imputes."""
        return sorted(MISSING - {category.lower() for category in self.categories})

    def encode(self, part: str, values: pd.Series) -> NDArray[Any]:
        if self.fill is None:
            return self._encode_filled(part, values)
        gaps = _gaps(values, self.words_for_gaps)
        filled = self._encode_filled(part, values[~gaps])
        encoded = np.full((len(values), filled.shape[1]), 0.0 if self.categories else self._standardised(self.fill))
        encoded[~gaps] = filled
        return np.column_stack([encoded, gaps]) if self.has_indicator else encoded

    def warn_if_far(self, values: pd.Series) -> None:
        """Warn of numbers that lie further from the training part's than those do from each other."""
        if not self.span:
            return
        (low, high), numbers = self.span, pd.to_numeric(values, errors="coerce").astype(float)
        if len(far := numbers[(numbers < 2 * low - high) | (numbers > 2 * high - low)]):
            more = f", as are {len(far) - 1:,} more there" * (len(far) > 1)
            warnings.warn(
                f"Row {far.index[0]}, column {self.name!r}: {far.iloc[0]:g} is far outside the training data's "
                f"{low:g} to {high:g}{more}. Check its units, since no prediction or interval there can be trusted.",
                stacklevel=2,
            )

    def _standardised(self, numbers: Any) -> Any:
        return (numbers - self.mean) / self.sd

    def _encode_filled(self, part: str, values: pd.Series) -> NDArray[Any]:
        if not self.categories:
            return self._standardised(_numbers(part, values))[:, None]
        texts = as_texts(part, values)
        one_hot = texts[:, None] == np.array(self.categories)
        if (unknown := np.flatnonzero(~one_hot.any(axis=1))).size:
            warnings.warn(
                f"Row {values.index[unknown[0]]}, column {self.name!r} has {str(texts[unknown[0]])!r}, which the "
                f"training data lacks. It counts as none of the known categories ({unknown.size} such in `{part}`).",
                stacklevel=2,
            )
        return one_hot


def spread_of(values: NDArray[Any]) -> float:
    """The sd to divide by. That of a constant is rounding error, not 0, and becomes 1."""
    sd = float(values.std(dtype=float))
    return sd if sd > 1e-12 * abs(values.mean(dtype=float)) else 1.0


def as_texts(part: str, values: pd.Series) -> NDArray[Any]:
    texts = np.array(list(map(_text, values.tolist())), str)
    refuse_cells(part, values, values.isna() | (texts == ""), "is missing")
    return texts


def refuse_cells(
    part: str, values: pd.Series, is_bad: Any, fault: str, fix: str = "Correct it, or remove that row."
) -> None:
    if (rows := np.flatnonzero(is_bad)).size:
        raise InputError(
            f"In `{part}`, row {values.index[rows[0]]}, column {values.name!r} {fault}: {values.tolist()[rows[0]]!r}. "
            f"{fix}"
        )


def _gaps(values: pd.Series, words: Sequence[str] = ("",)) -> NDArray[np.bool_]:
    texts = [] if values.dtype.kind in "biufmM" else values.unique()
    return (values.isna() | values.isin([own for own in texts if _text(own).lower() in words])).to_numpy(bool)


def _text(value: Any) -> str:
    return (value.decode() if isinstance(value, bytes) else str(value)).strip()


def _numbers(part: str, values: pd.Series) -> NDArray[np.float64]:
    refuse_cells(part, values, values.isna(), "is missing")
    numbers = pd.to_numeric(values, errors="coerce").to_numpy(np.float64)
    refuse_cells(part, values, ~np.isfinite(numbers), "is no finite number")
    return numbers
