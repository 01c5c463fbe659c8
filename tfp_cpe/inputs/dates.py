"""Dates as people write them, and the cycles that make them useful to a model."""

import math
import re
import warnings
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tfp_cpe.checks import InputError
from tfp_cpe.inputs.time_zones import offsets_in, written_offset, zone_with

DAY = 86_400.0  # In seconds.
_YEAR = 365.2425 * DAY
CYCLES = {"day": DAY, "week": 7 * DAY, "year": _YEAR}

_BY_NUMBERS = r"^(?P<first>\d\d?)(?P<mark>[./-])(?P<second>\d\d?)[./-](?P<year>\d{4}|\d\d)(?P<time>[ T,].*)?$"
_YEAR_FIRST = r"\d{4}[./-]\d\d?(?:[./-]\d\d?(?:[ T,].*)?)?$"
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_BY_NAME = rf"(?:[a-z]+,? )?(?:\d\d?\w*\.?[ /-]{_MONTH}|{_MONTH}\.? \d\d?\w*)[.,]*[ /-]\d\d|{_MONTH}[ -]\d{{4}}$"
_SHORT_YEAR = rf"(\d\d?\w*\.?[ /-]{_MONTH}[.,]*[ /-]|{_MONTH}\.? \d\d?\w*,? )(\d\d)(?![\d:])"
_ZONE = (
    r"(?P<clock>:\d\d(?:\.\d+)?(?: ?[AaPp][Mm])?) ?(?P<name>[Zz]|[A-Z]{3,4})? ?(?P<digits>[+-]\d\d?(?::?\d\d)?)?"
    r"(?: [A-Z]{3,4}| ?\(.*\)|\[.*\])?$"
)
_COMPACT = r"^((?:19|20)\d\d)(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])"

# Each pattern of a date, and how to write it in one of the forms above.
_REWRITINGS = (
    (r"\s+", " "),
    (_COMPACT + r"(?:\.0)?$", r"\1-\2-\3"),  # 20220304
    (_COMPACT + r"[T ]?([01]\d|2[0-3]):?([0-5]\d):?([0-5]\d)(?!\d)", r"\1-\2-\3 \4:\5:\6"),  # 20220304T101500
    (_COMPACT + r"[T ](\d\d?):?(\d\d)(?!\d)", r"\1-\2-\3 \4:\5"),  # 20220304 10:15
    (r"^(\d\d?|\d{4}) ?([./-]) ?(\d\d?) ?\2 ?(\d{4}|\d\d?)\.?(?= |$)", r"\1\2\3\2\4"),  # 04. 03. 2022
    (r"^(\d{4}) ?[年년] ?(\d\d?) ?[月월] ?(\d\d?) ?[日일]", r"\1-\2-\3"),
    (rf"(?i)^(\d\d?)({_MONTH})(\d{{4}}|\d\d)(?:[: ]|$)", r"\1 \2 \3 "),  # 04Mar2022
    (rf"(?i)^(\d{{4}})[ /-]?({_MONTH})[ /-]?(\d\d?)(?: |$)", r"\3 \2 \1 "),  # 2022-Mar-04
)
_YEAR_2040 = 70 * _YEAR
_SAMPLE = 1000
_FEWEST_COMPACT_DATES = 10
_NEAR_IN_TIME = 5 * _YEAR


@dataclass(frozen=True)
class Times:
    """A column of dates, as it is written.

    Attributes:
        clock: Seconds since 1970 by each cell's own clock, with NaN for what is no date.
        offsets: How many seconds that clock is ahead of UTC, with NaN where the cell doesn't say.
        has_unknown_zone: Whether each cell names a zone that could be several, such as CST.
        day_first: Whether days come before months, if that is known.
        zone_name: The name of the zone, if the column's type has one.
    """

    clock: NDArray[np.float64]
    offsets: NDArray[np.float64]
    has_unknown_zone: NDArray[np.bool_]
    day_first: bool | None
    zone_name: str | None = None

    def zone(self) -> str | None:
        """Return the one zone that the times are in. None if they name none, or those of several places."""
        has_offset = np.isfinite(self.clock + self.offsets)
        if self.zone_name:
            return self.zone_name
        if not has_offset.any() or self.has_unknown_zone.any():
            return None
        instants = (self.clock - self.offsets)[has_offset]
        return zone_with(instants, self.offsets[has_offset])

    def by_clock_of(self, zone: str | None) -> NDArray[np.float64]:
        """Return the seconds since 1970 by the clock of a `zone`. A time that names none is taken to be in it."""
        seconds = self.clock.copy()
        has_offset = np.isfinite(self.clock + self.offsets)
        if zone is not None and has_offset.any():
            instants = (self.clock - self.offsets)[has_offset]
            seconds[has_offset] += offsets_in(zone, instants) - self.offsets[has_offset]
        return seconds


@dataclass(frozen=True)
class _NumericDates:
    """The pieces of the texts that are dates such as 04/03/2022 10:15, with those texts' index.

    Attributes:
        first, second: The day and the month, in either order.
        mark: The sign between those.
        year: Two or four digits.
        time: All that follows, or "".
    """

    first: pd.Series
    second: pd.Series
    mark: pd.Series
    year: pd.Series
    time: pd.Series

    @classmethod
    def among(cls, texts: pd.Series) -> Self | None:
        """Return those among the `texts`, or None if there are none."""
        found = texts.str.extract(_BY_NUMBERS).dropna(subset="year")
        if found.empty:
            return None
        return cls(found["first"], found["second"], found["mark"], found["year"], found["time"].fillna(""))

    @property
    def index(self) -> pd.Index:
        return self.year.index

    def with_year_last(self, day_first: bool | None) -> pd.Series:
        """Return them in the order of ISO 8601, if they end with their year."""
        day = self.first if day_first else self.second
        month = self.second if day_first else self.first
        return self.year.map(_in_full) + "-" + month + "-" + day + self.time

    def with_year_first(self) -> pd.Series:
        """Return their dates in the order of ISO 8601, if they start with a year of two digits."""
        return self.first.map(_in_full) + "-" + self.second + "-" + self.year


def looks_like_dates(values: pd.Series) -> bool:
    """Return whether a column without gaps has the type of dates, or most of its texts have their form."""
    if values.dtype.kind in "Mbiuf":
        return values.dtype.kind == "M"
    texts = _texts(values.iloc[:_SAMPLE])
    is_date = _is_plain(texts) | texts.str.match(_BY_NUMBERS)
    return bool(is_date.mean() > 0.5)


def are_compact_dates(numbers: NDArray[np.float64]) -> bool:
    """Return whether some `numbers` are all dates such as 20220304, and too many to be so by chance."""
    if not 19000101 <= numbers.min() <= numbers.max() <= 20991231 or (numbers % 1).any():
        return False
    distinct = pd.Series(np.unique(numbers).astype(np.int64))
    return len(distinct) >= _FEWEST_COMPACT_DATES and not np.isnan(read_times(distinct).clock).any()


def as_seconds(values: pd.Series, day_first: bool | None = None) -> tuple[NDArray[np.float64], bool | None]:
    """Return the `clock` and the `day_first` of `read_times`."""
    times = read_times(values, day_first)
    return times.clock, times.day_first


def read_times(values: pd.Series, day_first: bool | None = None) -> Times:
    """Read a column of dates.

    Args:
        values: Dates by their type, or as text.
        day_first: The order to take where no cell shows it. Without one, such a column is refused.
    """
    if values.dtype.kind == "M":
        return _of_typed_dates(pd.to_datetime(values), day_first)
    codes, distinct = pd.factorize(values, use_na_sentinel=False)
    texts = _texts(pd.Series(distinct))
    zones = texts.str.extract(_ZONE).fillna("")
    zone_names = zones["name"]
    offsets = np.array(list(map(written_offset, zone_names, zones["digits"])), np.float64)
    has_unknown_zone = (zone_names != "").to_numpy(bool) & np.isnan(offsets)

    texts = texts.str.replace(_ZONE, r"\1", regex=True)
    texts = texts.str.replace(_SHORT_YEAR, lambda found: found[1] + _in_full(found[2]), regex=True, case=False)
    readable = texts.where(_is_plain(texts))
    numeric = _NumericDates.among(texts)
    if numeric is not None:
        day_first = _is_day_first(values.name, texts, numeric, day_first)
        readable[numeric.index] = numeric.with_year_last(day_first)
    seconds = _parsed(readable, "ISO8601")
    rest = readable[np.isnan(seconds)]
    seconds[rest.index] = _parsed(rest, "mixed")
    _warn_of_late_centuries(values.name, distinct, seconds)
    return Times(seconds[codes], offsets[codes], has_unknown_zone[codes], day_first)


def may_start_with_years(
    values: pd.Series, seconds: NDArray[np.float64], span: Sequence[float], is_order_known: bool
) -> NDArray[np.bool_]:
    """Return which new dates, such as 22-03-04, were read with their year last but may well have it first.

    Args:
        values: The dates as they are written.
        seconds: As they were read.
        span: The first and the last time in the training data, or empty. Dates near those are plausible.
        is_order_known: Whether the training data had its years last. That order then holds while it is plausible.
    """
    is_doubtful = np.zeros(len(values), bool)
    if values.dtype.kind in "Miuf" or (is_order_known and not span):
        return is_doubtful
    codes, distinct = pd.factorize(values, use_na_sentinel=False)
    numeric = _NumericDates.among(_texts(pd.Series(distinct)))
    if numeric is None:
        return is_doubtful
    has_two_digits_at_both_ends = (numeric.first.str.len() == 2) & (numeric.year.str.len() == 2)
    if not has_two_digits_at_both_ends.all():
        return is_doubtful
    of_distinct = np.full(len(distinct), np.nan)
    of_distinct[numeric.index] = _parsed(numeric.with_year_first(), "%Y-%m-%d")
    rows = np.flatnonzero(np.isin(codes, numeric.index))
    if_year_first = of_distinct[codes[rows]]
    does_known_order_hold = is_order_known and _are_plausible(seconds[rows], span)
    if _are_plausible(if_year_first, span) and not does_known_order_hold:
        is_doubtful[rows] = np.abs(seconds[rows] - if_year_first) >= DAY
    return is_doubtful


def cycles_in(seconds: NDArray[np.float64]) -> list[str]:
    """Return the cycles that the times go round more than once, and vary within."""
    cycles = []
    for name, period in CYCLES.items():
        if np.ptp(seconds) >= 1.5 * period and _concentration(seconds, period) < 0.95:
            cycles.append(name)
    return cycles


def _concentration(seconds: NDArray[np.float64], period: float) -> float:
    """The mean resultant length of the times' phases: 1 if they are all the same, and near 0 if they are spread."""
    return float(abs(np.exp(2j * math.pi * seconds / period).mean()))


def _of_typed_dates(dates: pd.Series, day_first: bool | None) -> Times:
    clock = _since_1970(dates.dt.tz_localize(None))
    has_unknown_zone = np.zeros(len(dates), bool)
    zone = dates.dt.tz
    if zone is None:
        return Times(clock, np.full(len(dates), np.nan), has_unknown_zone, day_first)
    offsets = np.round(clock - _since_1970(dates.dt.tz_convert(None)))
    name = getattr(zone, "key", None) or getattr(zone, "zone", None)  # As zoneinfo and pytz call it.
    return Times(clock, offsets, has_unknown_zone, day_first, name)


def _are_plausible(seconds: NDArray[np.float64], span: Sequence[float]) -> bool:
    if not span:
        return bool(np.isfinite(seconds).all())
    return bool(((seconds > span[0] - _NEAR_IN_TIME) & (seconds < span[1] + _NEAR_IN_TIME)).all())


def _warn_of_late_centuries(name: Hashable, written: pd.Index, seconds: NDArray[np.float64]) -> None:
    is_late = seconds > _YEAR_2040
    if not is_late.any():
        return
    text = str(written[is_late.argmax()])
    if not re.search(r"\d{4}", text):
        warnings.warn(
            f"In the column {name!r}, {text!r} is taken to lie after 2040. If not, write its year in full.",
            stacklevel=2,
        )


def _is_day_first(name: Hashable, texts: pd.Series, dates: _NumericDates, known: bool | None) -> bool | None:
    """Whether the day comes before the month, or None if that makes no difference. An unclear order is refused."""
    first = dates.first.astype(int)
    second = dates.second.astype(int)
    first_is_day = bool(first.max() > 12)
    second_is_day = bool(second.max() > 12)
    ends_with_year = known is not None or not _may_start_with_year(first, second, dates.year.astype(int))
    if ends_with_year and first_is_day != second_is_day:
        return first_is_day
    if ends_with_year and not first_is_day and not second_is_day:
        if known is not None or (first == second).all():
            return known
        if (dates.mark == ".").all():
            return True
    raise InputError(
        f"The column {name!r} doesn't show the order of day, month and year, as in "
        f"{texts[(first != second).idxmax()]!r}. Write its dates as 2024-01-31, or leave it out."
    )


def _may_start_with_year(first: pd.Series, second: pd.Series, last: pd.Series) -> bool:
    """Whether the first numbers look like years, which form a short run, or the last like days, which spread."""
    if last.max() > 31 or second.max() > 12 or first.min() >= 28:
        return False
    num_values = first.nunique()
    are_consecutive = num_values == first.max() - first.min() + 1
    is_run = are_consecutive and 1 < num_values <= 15 and first.min() > 1 and second.nunique() > 2
    return bool(is_run or last.nunique() > max(num_values, 12))


def _in_full(year: str) -> str:
    if len(year) > 2:
        return year
    century = "20" if year < "69" else "19"
    return century + year


def _is_plain(texts: pd.Series) -> pd.Series:
    """Whether each text is a date that can be read in only one order."""
    return texts.str.match(f"{_YEAR_FIRST}|{_BY_NAME}", case=False)


def _texts(values: pd.Series) -> pd.Series:
    texts = pd.Series([str(value).strip() for value in values.tolist()], dtype=object)
    for pattern, replacement in _REWRITINGS:
        texts = texts.str.replace(pattern, replacement, regex=True)
    return texts.str.strip()


def _parsed(texts: pd.Series, form: str) -> NDArray[np.float64]:
    times = pd.to_datetime(texts, format=form, utc=True, errors="coerce")
    return _since_1970(times.dt.tz_localize(None))


def _since_1970(times: pd.Series) -> NDArray[np.float64]:
    return times.to_numpy("datetime64[ms]").view("timedelta64[ms]") / np.timedelta64(1, "s")
