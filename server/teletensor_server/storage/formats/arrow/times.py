"""Arrow's timestamps, dates and durations as NumPy's, with NaT for a null."""

from typing import Any

import numpy as np
import pyarrow as pa

from teletensor_protocol import dtypes
from teletensor_protocol.dtypes import Array, DType
from teletensor_protocol.errors import InvalidValueError
from teletensor_server.storage.formats import tables

COPIES = 3  # of a column that is saved: in Arrow's unit, back again as a check, and masks
_NAT = np.iinfo(np.int64).min
_DAYS = np.dtype("M8[D]")
# The unit that holds each of NumPy's exactly. A month or a year is no fixed duration.
_CLOCK_UNITS = {"h": "s", "m": "s", "s": "s", "ms": "ms", "us": "us", "ns": "ns"}
_UNITS = {
    "M": {**dict.fromkeys("YMWD", "D"), **_CLOCK_UNITS},
    "m": {**dict.fromkeys("WD", "s"), **_CLOCK_UNITS},
}


def dtype_of(kind: Any) -> DType | None:
    """A timestamp with a time zone is in UTC."""
    if isinstance(kind, pa.TimestampType):
        return dtypes.canonical(f"M8[{kind.unit}]")
    if isinstance(kind, pa.DurationType):
        return dtypes.canonical(f"m8[{kind.unit}]")
    name = {pa.date32(): "M8[D]", pa.date64(): "M8[ms]"}.get(kind)
    return None if name is None else dtypes.canonical(name)


def to_numpy(cells: Any, dtype: DType) -> Array:
    ticks = cells.view(pa.int32() if cells.type == pa.date32() else pa.int64())
    return np.asarray(ticks.cast(pa.int64()).fill_null(_NAT)).view(dtype)


def fits(dtype: DType) -> bool:
    return np.datetime_data(dtype)[0] in _UNITS[dtype.kind]


def to_arrow(values: Array) -> Any:
    kind = values.dtype.kind
    unit = _UNITS[kind][np.datetime_data(values.dtype)[0]]
    values = tables.cast(values, np.dtype(f"{kind}8[{unit}]"), False, lambda _: "in a column")
    ticks = pa.array(values.view(np.int64), mask=np.isnat(values))
    if values.dtype != _DAYS:
        return ticks.view(pa.timestamp(unit) if kind == "M" else pa.duration(unit))
    try:
        return ticks.cast(pa.int32()).view(pa.date32())
    except pa.ArrowInvalid:
        raise InvalidValueError("a date is over 2**31 days from 1970: use .npy or .npz") from None
