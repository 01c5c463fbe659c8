"""One column of a table: standardising or encoding it, and imputing its gaps."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tfp_cpe.checks import InputError
from tfp_cpe.inputs.dates import CYCLES, as_seconds, cycles_in, looks_like_dates
from tfp_cpe.names import MISSING, folded, natural_order

MAX_CATEGORIES = 1000


@dataclass(frozen=True)
class Column:
    """Numbers to standardise, text to encode one-hot if it has `categories`, or dates, which count as seconds.

    Attributes:
        fill: What stands in for a gap: the training part's median, or for text "", which is no category. With None,
            gaps are refused.
        has_indicator: Whether a further input is 1 for a gap. Without gaps in training, it could not be learned.
        span: The least and the greatest number in the training part.
        unit: The sign that its numbers carried in their file, or "". Version 0.1 didn't record it.
        day_first: For dates, how to read 01/02/2024, if the training part showed that.
        cycles: For dates, those whose phase is an input, as a sine and a cosine.
        has_trend: Whether the number itself is an input.
    """

    name: str
    mean: float = 0.0
    sd: float = 1.0
    categories: Sequence[str] = ()
    fill: float | str | None = None
    has_indicator: bool = False
    span: Sequence[float] = ()
    unit: str | None = None
    is_date: bool = False
    day_first: bool | None = None
    cycles: Sequence[str] = ()
    has_trend: bool = True

    @classmethod
    def learn(
        cls, values: pd.Series, standardise: bool, imputes: bool, is_time: bool = False, day_first: bool | None = None
    ) -> Self:
        """Learn it from the training part.

        Args:
            is_time: Whether all later examples lie outside its span, so that it can give only its cycles.
            day_first: What the other parts show of the order in its dates.
        """
        name, gaps = str(values.name), _gaps(values)
        if values.dtype.kind == "m":
            values = values.dt.total_seconds()
        if not imputes:
            refuse_cells("train", values, gaps, "is missing", "Correct it, or pass `missing='impute'`.")
        if gaps.all():
            raise InputError(f"The column {name!r} has no values in the training part. Leave it out.")
        column = cls(name, has_indicator=bool(gaps.any()), has_trend=not is_time)
        if (values := values[~gaps].infer_objects()).dtype.kind in "biuf":
            column = replace(column, unit=values.attrs.get("units", {}).get(values.name, ""))
            return column._of_numbers(_numbers("train", values), standardise, imputes)
        texts = set() if is_time or values.dtype.kind == "M" else set(as_texts("train", values).tolist())
        if 0 < len(texts) <= min(max(len(values) / 2, 10), MAX_CATEGORIES):
            return replace(column, categories=sorted(texts, key=natural_order), fill="" if imputes else None)
        if texts and not looks_like_dates(values):
            raise InputError(
                f"The column {name!r} has {len(texts):,} different texts in {len(values):,} training rows, such as "
                f"{min(texts, key=natural_order)!r:.60}: too many to learn from. Leave it out with `ignore`, or make "
                "it numbers."
            )
        column = replace(column, is_date=True, day_first=as_seconds(values, day_first)[1])
        seconds = column._numbers("train", values)
        return replace(column, cycles=cycles_in(seconds))._of_numbers(seconds, True, imputes)

    def _of_numbers(self, numbers: NDArray[np.float64], standardise: bool, imputes: bool) -> Self:
        span = [float(numbers.min()), float(numbers.max())] if self.has_trend else []
        column = replace(self, fill=float(np.median(numbers)) if imputes else None, span=span)
        return replace(column, mean=float(numbers.mean()), sd=spread_of(numbers)) if standardise else column

    @property
    def words_for_gaps(self) -> list[str]:
        """The texts, in lower case, that count as missing where it imputes."""
        return sorted(MISSING - {category.lower() for category in self.categories})

    def encode(self, part: str, values: pd.Series) -> NDArray[Any]:
        if self.fill is None:
            return self._encode_filled(part, values)
        gaps = _gaps(values, self.words_for_gaps)
        filled = self._encode_filled(part, values[~gaps])
        encoded = np.zeros((len(values), filled.shape[1]))
        encoded[~gaps] = filled
        if not self.categories:
            encoded[gaps] = np.hstack(self.features(np.full((1, 1), self.fill), np))
        return np.column_stack([encoded, gaps]) if self.has_indicator else encoded

    def features(self, numbers: Any, library: Any) -> list[Any]:
        """The inputs that a column of numbers gives, by the `sin` and `cos` of NumPy or of TensorFlow."""
        angles = [2 * math.pi / CYCLES[cycle] * (numbers % CYCLES[cycle]) for cycle in self.cycles]
        waves = [wave(angle) for angle in angles for wave in (library.sin, library.cos)]
        return [(numbers - self.mean) / self.sd] * self.has_trend + waves

    def warn_if_far(self, values: pd.Series) -> None:
        """Warn of numbers that lie further from the training part's than those do from each other."""
        if not self.span:
            return
        low, high = self.span
        numbers = as_seconds(values, self.day_first)[0] if self.is_date else _floats(values)
        if len(far := np.flatnonzero((numbers < 2 * low - high) | (numbers > 2 * high - low))):
            first, least, most = map(self._shown, (numbers[far[0]], low, high))
            more = f", as are {len(far) - 1:,} more there" * (len(far) > 1)
            warnings.warn(
                f"Row {values.index[far[0]]}, column {self.name!r}: {first} is far outside the training data's {least} "
                f"to {most}{more}. Check its units, since no prediction or interval there can be trusted.",
                stacklevel=2,
            )

    def _shown(self, number: float) -> str:
        return str(np.datetime64(int(number), "s").astype("datetime64[D]")) if self.is_date else f"{number:g}"

    def _numbers(self, part: str, values: pd.Series) -> NDArray[np.float64]:
        if not self.is_date:
            return _numbers(part, values)
        refuse_cells(part, values, values.isna(), "is missing")
        refuse_cells(part, values, np.isnan(seconds := as_seconds(values, self.day_first)[0]), "is no date")
        return seconds

    def _encode_filled(self, part: str, values: pd.Series) -> NDArray[Any]:
        if not self.categories:
            return np.hstack(self.features(self._numbers(part, values)[:, None], np))
        places = (known := pd.Index(self.categories, object)).get_indexer(texts := as_texts(part, values))
        if values.dtype.kind == "f":  # Codes that were read as text have no decimals.
            places = np.maximum(places, known.get_indexer([text.removesuffix(".0") for text in texts]))
        if (unknown := np.flatnonzero(places < 0)).size:
            warnings.warn(
                f"Row {values.index[unknown[0]]}, column {self.name!r} has {texts[unknown[0]]!r}, which the "
                f"training data lacks. It counts as none of the known categories ({unknown.size} such in `{part}`).",
                stacklevel=2,
            )
        return places[:, None] == np.arange(len(self.categories))


def declared_categorical(table: pd.DataFrame) -> list[Any]:
    """Return the columns that the user has said hold categories: by their dtype, or in `attrs["categorical"]`."""
    named = {folded(name) for name in table.attrs.get("categorical", ())}
    return [
        name for name, kind in table.dtypes.items() if isinstance(kind, pd.CategoricalDtype) or folded(name) in named
    ]


def numbers_if_any(values: pd.Series) -> NDArray[np.float64] | None:
    """Return a column's numbers, or its dates as seconds, with NaN for its gaps. None if it holds neither."""
    filled = values.dropna().infer_objects()
    if filled.dtype.kind in "iufm":
        return _floats(values)
    if filled.empty or not looks_like_dates(filled):
        return None
    try:
        return as_seconds(values)[0]
    except InputError:  # They may be categories. If not, learning the column refuses them.
        return None


def spread_of(values: NDArray[Any]) -> float:
    """The sd to divide by. That of a constant is rounding error, not 0, and becomes 1."""
    sd = float(values.std(dtype=float))
    return sd if sd > 1e-12 * abs(values.mean(dtype=float)) else 1.0


def as_texts(part: str, values: pd.Series) -> NDArray[Any]:
    texts = np.array([own.strip() if type(own) is str else _text(own) for own in values.tolist()], object)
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
    refuse_cells(part, values, ~np.isfinite(numbers := _floats(values)), "is no finite number")
    return numbers


def _floats(values: pd.Series) -> NDArray[np.float64]:
    values = values.dt.total_seconds() if values.dtype.kind == "m" else values
    return pd.to_numeric(values, errors="coerce").to_numpy(np.float64, na_value=np.nan)
