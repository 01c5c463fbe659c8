"""One column of a table: standardising or encoding it, and imputing its gaps."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tfp_cpe.checks import InputError
from tfp_cpe.inputs.array_library import NUMPY, ArrayLibrary
from tfp_cpe.inputs.cells import as_floats, as_numbers, as_texts, gaps_in, refuse_cells
from tfp_cpe.inputs.dates import (
    CYCLES,
    are_compact_dates,
    cycles_in,
    looks_like_dates,
    may_start_with_years,
    read_times,
)
from tfp_cpe.inputs.spellings import categories_among, places_among, plain_spelling
from tfp_cpe.inputs.stand_ins import NUM_STAND_INS, stand_ins_among, stand_ins_for_numbers
from tfp_cpe.inputs.standardising import drawn_in, robust_scale
from tfp_cpe.inputs.table_attrs import TableAttrs
from tfp_cpe.names import MISSING, folded

MAX_CATEGORIES = 1000
_MOST_ENCODED_CELLS = 2**30  # Of one column's categories, in four bytes each.
_ROWS_OF_NEARLY_EMPTY = 20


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
        stand_ins: If it imputes but had no gaps, the numbers, or the indices of categories, that a prediction for a
            gap is averaged over.
        zone: For dates that were all in one time zone, that zone. Later times are converted to it.
        utc_offsets: For other dates, those that the training part showed, in seconds. Each time then counts by its
            own clock. Versions up to 0.2 recorded neither.
        is_compact: Whether its dates were numbers such as 20220304.
        reach: If a few training values lay far from the others, the number of sds beyond which values are drawn in.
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
    stand_ins: Sequence[float] = ()
    zone: str | None = None
    utc_offsets: Sequence[float] | None = None
    is_compact: bool = False
    reach: float | None = None

    @classmethod
    def learn(
        cls,
        values: pd.Series,
        standardise: bool,
        imputes: bool,
        is_time: bool = False,
        day_first: bool | None = None,
        is_categorical: bool = False,
    ) -> Self:
        """Learn it from the training part.

        Args:
            values: Its cells, of which some must be filled.
            standardise: Whether to standardise numbers. Dates always are.
            imputes: Whether gaps are allowed.
            is_time: Whether all later examples lie outside its span, so that it can give only its cycles.
            day_first: What the other parts show of the order in its dates.
            is_categorical: Whether the user has said that it holds categories, however many and of whatever type.
        """
        gaps = gaps_in(values)
        if not imputes:
            refuse_cells("train", values, gaps, "is missing", "Correct it, or pass `missing='impute'`.")
        column = cls(str(values.name), has_indicator=bool(gaps.any()), has_trend=not is_time)
        filled = values[~gaps].infer_objects()
        if filled.dtype.kind in "biufm" and (is_time or not is_categorical):
            numbers = as_numbers("train", filled)
            if standardise and are_compact_dates(numbers):
                return replace(column, is_compact=True)._of_dates(filled, day_first, imputes)
            unit = TableAttrs.of(values).units.get(values.name, "")
            return replace(column, unit=unit)._of_numbers(numbers, standardise, imputes)
        if is_time or filled.dtype.kind == "M":
            return column._of_dates(filled, day_first, imputes)

        texts = as_texts("train", filled).tolist()
        categories = categories_among(texts)
        most_categories = min(max(len(texts) / 2, 10), MAX_CATEGORIES)
        if len(categories) > most_categories:
            if looks_like_dates(filled):
                return column._of_dates(filled, day_first, imputes)
            _check_many_categories(column.name, categories, len(texts), is_categorical)
        return column._of_categories(categories, texts, imputes)

    def _of_categories(self, categories: Sequence[str], texts: Sequence[str], imputes: bool) -> Self:
        column = replace(self, categories=categories, fill="" if imputes else None)
        if not column._needs_stand_ins:
            return column
        stand_ins = stand_ins_among(places_among(categories, texts))
        return replace(column, stand_ins=stand_ins.tolist())

    def _of_numbers(self, numbers: NDArray[np.float64], standardise: bool, imputes: bool) -> Self:
        span = [float(numbers.min()), float(numbers.max())] if self.has_trend else []
        fill = float(np.median(numbers)) if imputes else None
        column = replace(self, fill=fill, span=span)
        if column._needs_stand_ins:
            # A mean of several times would be at none of their hours or weekdays.
            stand_ins = stand_ins_among(numbers) if self.cycles else stand_ins_for_numbers(numbers)
            column = replace(column, stand_ins=stand_ins.tolist())
        if not standardise:
            return column
        scale = robust_scale(numbers)
        return replace(column, mean=scale.mean, sd=scale.sd, reach=scale.reach)

    def _of_dates(self, values: pd.Series, day_first: bool | None, imputes: bool) -> Self:
        times = read_times(values, day_first)
        refuse_cells("train", values, np.isnan(times.clock), "is no date")
        zone = times.zone()
        offsets = np.unique(times.offsets[np.isfinite(times.offsets)]).tolist() if zone is None else None
        column = replace(
            self, is_date=True, day_first=times.day_first, cycles=cycles_in(times.clock), zone=zone, utc_offsets=offsets
        )
        return column._of_numbers(times.clock, standardise=True, imputes=imputes)

    @property
    def imputes(self) -> bool:
        """Whether it takes gaps."""
        return self.fill is not None

    @property
    def averages_over_gaps(self) -> bool:
        """Whether a prediction for a gap is averaged over its `stand_ins`."""
        return len(self.stand_ins) > 0

    @property
    def _needs_stand_ins(self) -> bool:
        return self.imputes and not self.has_indicator

    @property
    def width(self) -> int:
        """How many inputs it gives."""
        if self.categories:
            return len(self.categories) + int(self.has_indicator)
        return int(self.has_trend) + 2 * len(self.cycles) + int(self.has_indicator)

    @property
    def words_for_gaps(self) -> list[str]:
        """The texts, in their plain spelling, that count as missing. Only the empty one does unless it imputes."""
        if not self.imputes:
            return [""]
        return sorted(MISSING - {plain_spelling(category) for category in self.categories})

    def encode(self, part: str, values: pd.Series) -> NDArray[Any]:
        """Return the inputs [rows, width] for its `values` in that `part` of the data."""
        is_gap = np.zeros(len(values), bool)  # Unless it imputes, reading the cells refuses a gap.
        if self.imputes:
            is_gap = gaps_in(values, self.words_for_gaps)
        filled = values[~is_gap]
        of_filled = self._places(part, filled) if self.categories else self._numbers(part, filled)
        of_all = np.zeros(len(values), of_filled.dtype)
        of_all[~is_gap] = of_filled
        return self.inputs(of_all, is_gap, NUMPY)

    def encoded_stand_ins(self) -> NDArray[np.float32]:
        """Return the inputs [NUM_STAND_INS, width] that its stand-ins give, or zeros if it has none."""
        if not self.averages_over_gaps:
            return np.zeros((NUM_STAND_INS, self.width), np.float32)
        stand_ins = np.array(self.stand_ins, np.intp if self.categories else np.float64)
        is_gap = np.zeros(len(stand_ins), bool)
        return self.inputs(stand_ins, is_gap, NUMPY).astype(np.float32)

    def inputs(self, values: Any, is_gap: Any, library: ArrayLibrary) -> Any:
        """Return the inputs [rows, width] for cells that have been read. `predict` and `export` both use it.

        Args:
            values: Each cell's number, its date in seconds, or the index of its category, with -1 for an unknown one.
            is_gap: Which cells are missing, and so have no value that counts.
            library: The one that those two vectors belong to.
        """
        if self.categories:
            place_of_a_gap = len(self.categories) if self.has_indicator else -1
            return library.one_hot(library.where(is_gap, place_of_a_gap, values), self.width)
        if self.imputes:
            values = library.where(is_gap, np.float64(self.fill), values)
        features = self._features(values, library.math)
        if self.has_indicator:
            features.append(is_gap)
        return library.side_by_side(features)

    def _features(self, numbers: Any, functions: ModuleType) -> list[Any]:
        """The standardised `numbers`, and the sine and the cosine of their phase in each cycle."""
        features = []
        if self.has_trend:
            trend = (numbers - self.mean) / self.sd
            if self.reach is not None:
                trend = drawn_in(trend, self.reach, functions)
            features.append(trend)
        for cycle in self.cycles:
            period = CYCLES[cycle]
            angle = 2 * math.pi / period * (numbers % period)
            features += [functions.sin(angle), functions.cos(angle)]
        return features

    def new_gaps(self, values: pd.Series) -> NDArray[np.bool_]:
        """Return which `values` are gaps that it imputes although the training part had none."""
        if not self._needs_stand_ins:
            return np.zeros(len(values), bool)
        return gaps_in(values, self.words_for_gaps)

    def warn_of_new_gaps(self, values: pd.Series) -> None:
        """Name the gaps among the `values` that the model has never met."""
        rows = np.flatnonzero(self.new_gaps(values))
        if not rows.size:
            return
        if self.averages_over_gaps:
            effect = "The prediction averages over that column's training values, and is less sure for it."
        else:
            effect = "It is imputed, and the prediction is too sure of it. Fit the model again to allow for such gaps."
        warnings.warn(
            f"Row {values.index[rows[0]]}, column {self.name!r} is missing{_and_more(rows)}, though it never was in "
            f"the training data. {effect}",
            stacklevel=2,
        )

    def warn_if_far(self, values: pd.Series) -> None:
        """Warn of `values` that lie further from the training part's than those do from each other."""
        if not self.span:
            return
        low, high = self.span
        numbers = read_times(values, self.day_first).by_clock_of(self.zone) if self.is_date else as_floats(values)
        far = np.flatnonzero((numbers < 2 * low - high) | (numbers > 2 * high - low))
        if far.size:
            warnings.warn(
                f"Row {values.index[far[0]]}, column {self.name!r}: {self._shown(numbers[far[0]])} is far outside the "
                f"training data's {self._shown(low)} to {self._shown(high)}{_and_more(far)}. Check its units, since "
                "no prediction or interval there can be trusted.",
                stacklevel=2,
            )

    def farthest_value(self) -> str:
        """Return the training value that lay farthest from the mean, as it would be written."""
        return self._shown(max(self.span, key=lambda end: abs(end - self.mean)))

    def _shown(self, number: float) -> str:
        if self.is_date:
            return str(np.datetime64(int(number), "s").astype("datetime64[D]"))
        return f"{number:g}"

    def _numbers(self, part: str, values: pd.Series) -> NDArray[np.float64]:
        if not self.is_date:
            return as_numbers(part, values)
        refuse_cells(part, values, values.isna(), "is missing")
        times = read_times(values, self.day_first)
        refuse_cells(part, values, np.isnan(times.clock), "is no date")
        is_doubtful = may_start_with_years(values, times.clock, self.span, is_order_known=self.day_first is not None)
        refuse_cells(part, values, is_doubtful, "could start or end with its year", "Write it as 2024-01-31.")
        if self.zone is not None:
            fix = "Write its offset, as in 2024-01-31 10:00+05:30."
            refuse_cells(part, values, times.has_unknown_zone, "has an unclear time zone", fix)
        elif self.utc_offsets is not None:
            self._warn_of_new_zones(values, times.offsets)
        return times.by_clock_of(self.zone)

    def _warn_of_new_zones(self, values: pd.Series, offsets: NDArray[np.float64]) -> None:
        rows = np.flatnonzero(np.isfinite(offsets) & ~np.isin(offsets, self.utc_offsets or ()))
        if rows.size:
            warnings.warn(
                f"Row {values.index[rows[0]]}, column {self.name!r} is in a time zone that the training data doesn't "
                f"name{_and_more(rows)}. It counts by its clock, so write it in the training data's local time.",
                stacklevel=2,
            )

    def _places(self, part: str, values: pd.Series) -> NDArray[np.intp]:
        texts = as_texts(part, values).tolist()
        places = places_among(self.categories, texts)
        unknown = np.flatnonzero(places < 0)
        if unknown.size:
            warnings.warn(
                f"Row {values.index[unknown[0]]}, column {self.name!r} has {texts[unknown[0]]!r}, which the "
                f"training data lacks. It counts as none of the known categories ({unknown.size} such in `{part}`).",
                stacklevel=2,
            )
        return places


def is_nearly_empty(num_filled: int, num_rows: int) -> bool:
    """Return whether a column with `num_filled` cells in `num_rows` has too few to learn anything from."""
    return num_filled == 0 or (num_filled == 1 and num_rows >= _ROWS_OF_NEARLY_EMPTY)


def declared_categorical(table: pd.DataFrame) -> list[Any]:
    """Return the columns that the user has said hold categories: by their dtype, or in `attrs["categorical"]`."""
    named = {folded(name) for name in TableAttrs.of(table).categorical}
    declared = []
    for name, dtype in table.dtypes.items():
        if isinstance(dtype, pd.CategoricalDtype) or folded(name) in named:
            declared.append(name)
    return declared


def numbers_if_any(values: pd.Series) -> NDArray[np.float64] | None:
    """Return a column's numbers, or its dates as seconds, with NaN for its gaps. None if it holds neither."""
    filled = values.dropna().infer_objects()
    if filled.dtype.kind in "iufm":
        return as_floats(values)
    if filled.empty or not looks_like_dates(filled):
        return None
    try:
        return read_times(values).clock
    except InputError:  # They may be categories. If not, learning the column refuses them.
        return None


def _check_many_categories(name: str, categories: Sequence[str], num_rows: int, is_declared: bool) -> None:
    found = f"The column {name!r} has {len(categories):,} different texts in {num_rows:,} training rows"
    if not is_declared:
        raise InputError(
            f"{found}, such as {categories[0]!r:.60}: too many to learn from. Leave it out with `ignore`, or make it "
            "numbers. If they are categories, name it in `categorical`."
        )
    num_cells = len(categories) * num_rows
    if num_cells > _MOST_ENCODED_CELLS:
        raise InputError(
            f"{found}, which take {num_cells * 4 / 2**30:.0f} GiB as inputs. Merge its rare "
            "categories, or leave it out with `ignore`."
        )


def _and_more(rows: NDArray[np.intp]) -> str:
    return f", as are {len(rows) - 1:,} more there" if len(rows) > 1 else ""
