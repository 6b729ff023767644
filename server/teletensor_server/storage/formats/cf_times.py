"""The CF conventions' times: counts of a unit, such as "hours since 1900-01-01".

The dtype and the rounding are xarray's. It computes in nanoseconds where that can hold the start
and the count, and else leaves the work to cftime, which rounds to microseconds.
"""

import datetime
import re
from typing import NamedTuple

import numpy as np

from teletensor_protocol import dtypes
from teletensor_protocol.dtypes import Array, DType
from teletensor_protocol.errors import InvalidValueError, UnsupportedDTypeError, quote

AS_STORED = "pass decode=False for the stored numbers"
BYTES_IN_DECODING = 96  # for each element, with copies in long doubles
_NAT, _MOST = -(2**63), 2**63 - 1
_SECOND = 10**9
_DAY = 86_400 * _SECOND
_NANOSECONDS = {
    "nanosecond": 1,
    "microsecond": 10**3,
    "millisecond": 10**6,
    "second": _SECOND,
    "minute": 60 * _SECOND,
    "hour": 3600 * _SECOND,
    "day": _DAY,
}
# Only cftime knows these.
_ABBREVIATIONS = {
    "microsec": "microsecond",
    "millisec": "millisecond",
    "msec": "millisecond",
    "ms": "millisecond",
    "sec": "second",
    "s": "second",
    "min": "minute",
    "hr": "hour",
    "h": "hour",
    "d": "day",
}
_TICKS = {"s": _SECOND, "ms": 10**6, "us": 10**3, "ns": 1}
_MIXED_CALENDARS = ("", "standard", "gregorian")  # Julian until the reform
_REFORM = (1582, 10, 15)
_DATES = re.compile(r"\bsince\s+[-+]?\d")
_UNITS = re.compile(
    r"\s*(?P<unit>[a-z]+)\s+since\s+(?P<year>\d{1,4})(-(?P<month>\d\d?)(-(?P<day>\d\d?)"
    r"((t|\s+)(?P<hour>\d\d?)(:(?P<minute>\d\d?)(:(?P<second>\d\d?)(\.(?P<fraction>\d{0,9}))?)?)?"
    r"(\s*(?P<sign>[-+])(?P<zone_hours>\d\d?)(:?(?P<zone_minutes>\d\d))?)?)?)?)?"
    r"(?(sign)|\s*(z|utc|gmt)?)\s*",
    re.ASCII,
)


class Clock(NamedTuple):
    dtype: DType
    unit: int  # of the stored counts, in nanoseconds like the rest
    start: int = 0  # since 1970
    is_left_to_cftime: bool = False

    def times(self, counts: Array, is_missing: Array | bool = False) -> Array:
        shape, counts = counts.shape, counts.reshape(-1)
        is_float = counts.dtype.kind == "f"
        is_known = ~(np.ravel(is_missing) | (np.isnan(counts) if is_float else counts == _NAT))
        ticks, known = np.full(counts.shape, _NAT), counts[is_known]
        if self.dtype.kind == "m":
            ticks[is_known] = self._durations(known)
        elif is_float:
            ticks[is_known] = self._of_floats(known.astype(np.float64))
        else:
            ticks[is_known] = self._exactly(known, self.unit)
        return ticks.view(self.dtype).reshape(shape)

    def _exactly(self, counts: Array, unit: int) -> Array:
        """Of whole numbers. The start alone, or a count alone, may be out of range."""
        for count in (counts.min(), counts.max()) if counts.size else ():
            if not (abs(float(count)) < 2**64 and _NAT < self.start + int(count) * unit <= _MOST):
                limits = "the years 1678 to 2261" if self.dtype.kind == "M" else "its range"
                raise InvalidValueError(
                    f"a time does not fit {self.dtype}, since it is outside {limits}: {AS_STORED}"
                )
        wrapped = counts.astype(np.int64).view(np.uint64) * np.uint64(unit)
        return (wrapped + np.uint64(self.start % 2**64)).view(np.int64)

    def _of_floats(self, counts: Array) -> Array:
        nanoseconds = counts * self.unit
        if not self.is_left_to_cftime and (np.abs(nanoseconds) < 2**63).all():
            return self._exactly(np.trunc(nanoseconds), 1)
        exact = counts.astype(np.longdouble) * self.unit / 1000
        rounded = np.rint(exact)
        if self.unit >= _SECOND:  # a microsecond beside a whole second is taken for an error
            beyond = rounded % 10**6
            rounded = np.select(
                [beyond == 1, beyond == 10**6 - 1], [np.floor(exact), np.ceil(exact)], rounded
            )
        return self._exactly(rounded, 1000)

    def _durations(self, counts: Array) -> Array:
        tick = _TICKS[np.datetime_data(self.dtype)[0]]
        factor, divisor = max(self.unit // tick, 1), max(tick // self.unit, 1)
        if counts.dtype.kind == "f":
            counts, factor = counts.astype(np.float64) * factor, 1
            counts = np.trunc(counts) if tick == 1 else counts
        if (counts % np.uint32(divisor)).any():
            raise InvalidValueError(f"a duration is no whole number in {self.dtype}: {AS_STORED}")
        return self._exactly(counts, factor) // divisor


def clock_of(units: str, calendar: str, dtype: str) -> Clock | None:
    """From those attributes. None if they do not describe times."""
    if _DATES.search(units):
        return _of_dates(units, calendar)
    if not dtype.startswith("timedelta64"):
        return None
    unit = _NANOSECONDS.get(units.removesuffix("s"))
    if unit is None or dtype.removeprefix("timedelta64[").removesuffix("]") not in _TICKS:
        raise UnsupportedDTypeError(f"it holds {quote(dtype)} in {quote(units)}: {AS_STORED}")
    return Clock(dtypes.canonical(dtype), unit)


def _of_dates(units: str, calendar: str) -> Clock:
    is_mixed = calendar.lower() in _MIXED_CALENDARS
    if not is_mixed and calendar.lower() != "proleptic_gregorian":
        raise UnsupportedDTypeError(
            f"it holds dates in the calendar {quote(calendar)}, which datetime64 lacks: {AS_STORED}"
        )
    refusal = UnsupportedDTypeError(
        f"it holds dates in {quote(units)}, which is not a fixed unit since a date: {AS_STORED}"
    )
    if (found := _UNITS.fullmatch(units[:200].lower())) is None:
        raise refusal
    name = found["unit"] if found["unit"] in _ABBREVIATIONS else found["unit"].removesuffix("s")
    try:
        unit, start = _NANOSECONDS[_ABBREVIATIONS.get(name, name)], _start(found, is_mixed)
    except (KeyError, ValueError):
        raise refusal from None
    is_left_to_cftime = name in _ABBREVIATIONS or not _NAT < start <= _MOST
    return Clock(dtypes.canonical("M8[ns]"), unit, start, is_left_to_cftime)


def _start(found: re.Match[str], is_mixed: bool) -> int:
    year, month, day = date = tuple(int(found[name] or 1) for name in ("year", "month", "day"))
    days = (datetime.date(year, month, day) - datetime.date(1970, 1, 1)).days
    if is_mixed and date < _REFORM:  # the Julian calendar has a leap day in every century
        century = (year - (month < 3)) // 100
        days += century - century // 4 - 2
    hour, minute, second = (int(found[name] or 0) for name in ("hour", "minute", "second"))
    clock = datetime.time(hour, minute, second)  # which checks them
    zone = int(found["zone_hours"] or 0) * 60 + int(found["zone_minutes"] or 0)
    minutes = clock.hour * 60 + clock.minute - (-zone if found["sign"] == "-" else zone)
    fraction = int((found["fraction"] or "").ljust(9, "0"))
    return days * _DAY + (minutes * 60 + clock.second) * _SECOND + fraction
