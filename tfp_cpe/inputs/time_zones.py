"""The time zone of a column of times, whose clock gives the time of the day, the week and the year."""

import re
import zoneinfo
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

_DAY = 86_400.0
_QUARTER_HOUR = 900.0
_YEAR_1900 = -25_567 * _DAY
_YEAR_2100 = 47_482 * _DAY
_SAMPLE = 20

# In hours. Names that stand for several zones, as CST and IST do, are left out.
_NAMED_OFFSETS = {
    "Z": 0,
    "UTC": 0,
    "GMT": 0,
    "WET": 0,
    "WEST": 1,
    "CET": 1,
    "CEST": 2,
    "EET": 2,
    "EEST": 3,
    "MSK": 3,
    "HKT": 8,
    "SGT": 8,
    "JST": 9,
    "KST": 9,
    "AEST": 10,
    "AEDT": 11,
    "NZST": 12,
    "NZDT": 13,
    "EST": -5,
    "EDT": -4,
    "MST": -7,
    "MDT": -6,
    "PST": -8,
    "PDT": -7,
}


@dataclass(frozen=True)
class ClockChanges:
    """A zone's offsets from UTC, in seconds.

    Attributes:
        instants: The Unix times at which its clock is changed.
        offsets: The one before the first change, and then the one after each.
    """

    instants: NDArray[np.float64]
    offsets: NDArray[np.float64]


def written_offset(name: str, digits: str) -> float:
    """Return the seconds ahead of UTC that a zone's `name`, or `digits` such as +05:30, stand for. NaN if unknown."""
    found = re.fullmatch(r"([+-])(\d\d?):?(\d\d)?", digits)
    if found is None:
        return 3600.0 * _NAMED_OFFSETS.get(name.upper(), np.nan)
    sign, hours, minutes = found.groups(default="0")
    seconds = 3600.0 * int(hours) + 60.0 * int(minutes)
    return -seconds if sign == "-" else seconds


def offsets_in(zone: str, instants: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return how many seconds the clock of a `zone` is ahead of UTC at each of some Unix times."""
    # Given a name, pandas 2 asks pytz, which lacks some zones and ends all summer time in 2037.
    rules = zone if zone.startswith(("+", "-")) else zoneinfo.ZoneInfo(zone)
    utc = pd.DatetimeIndex(np.floor(instants).astype("int64").astype("datetime64[s]"))
    local = utc.tz_localize("UTC").tz_convert(rules).tz_localize(None)
    return np.asarray((local - utc).total_seconds(), np.float64)


def zone_with(instants: NDArray[np.float64], offsets: NDArray[np.float64]) -> str | None:
    """Return a zone that has these `offsets` at those Unix times, or None if they are those of several places."""
    distinct = np.unique(offsets)
    if len(distinct) == 1:
        return _fixed_zone(distinct[0])
    if np.ptp(distinct) > 3600:  # More than summer time explains.
        return None
    sample = np.linspace(0, len(instants) - 1, _SAMPLE).astype(int)
    # Of the zones that fit, take the one whose rules most others share in the years to come.
    future = instants.max() + _DAY * np.arange(0, 3650, 7)
    by_future: dict[bytes, list[str]] = {}
    for zone in sorted(zoneinfo.available_timezones()):
        if np.array_equal(offsets_in(zone, instants[sample]), offsets[sample]):
            by_future.setdefault(offsets_in(zone, future).tobytes(), []).append(zone)
    for zones in sorted(by_future.values(), key=len, reverse=True):
        for zone in zones:
            if "/" in zone and np.array_equal(offsets_in(zone, instants), offsets):
                return zone
    return None


def _fixed_zone(offset: float) -> str:
    sign = "-" if offset < 0 else "+"
    hours, minutes = divmod(round(abs(offset) / 60), 60)
    return f"{sign}{hours:02}:{minutes:02}"


def clock_changes(zone: str) -> ClockChanges:
    """Return the changes of a zone's clock from 1900 to 2100, for an exported model, which knows no zones."""
    days = np.arange(_YEAR_1900, _YEAR_2100, _DAY)
    days_of_change = days[:-1][np.diff(offsets_in(zone, days)) != 0]
    within_those_days = days_of_change[:, None] + np.arange(0, _DAY + 1, _QUARTER_HOUR)
    instants = np.unique(np.append(within_those_days, _YEAR_1900))
    offsets = offsets_in(zone, instants)
    changes = np.flatnonzero(np.diff(offsets)) + 1
    return ClockChanges(instants[changes], np.append(offsets[0], offsets[changes]))
