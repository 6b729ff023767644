"""`arange` of dates or durations, as a range of the integers that stand for them."""

import datetime
from collections.abc import Sequence
from typing import Any

import numpy as np

from teletensor_protocol import dtypes
from teletensor_protocol.dtypes import DType

_DATES = (np.datetime64, datetime.date)
_DURATIONS = (np.timedelta64, datetime.timedelta)


def _is_of(x: Any, kinds: tuple[type, ...]) -> bool:
    return isinstance(x[()] if isinstance(x, np.ndarray) and not x.ndim else x, kinds)


def is_asked_for(bounds: Sequence[Any], dtype: DType | None) -> bool:
    if dtype is None:
        return any(_is_of(x, _DATES + _DURATIONS) for x in bounds)
    return dtypes.is_time(dtype)


def in_ticks(start: Any, stop: Any, step: Any, dtype: DType | None) -> tuple[DType, range]:
    """The result's dtype, and its elements. NumPy finds those by the same steps."""
    if _is_of(step, _DATES):
        raise ValueError("cannot use a datetime as a step")
    has_dates = any(_is_of(x, _DATES) for x in (start, stop))
    kind = ("M" if has_dates else "m") if dtype is None else dtype.kind
    if start is None and kind == "M":
        raise ValueError("a range of dates needs both a start and a stop")
    is_offset = kind == "M" and _is_of(stop, (int, np.integer, *_DURATIONS))
    unit = "" if dtype is None else dtype.str[3:]
    given = zip(
        (0 if start is None else start, stop, step),
        (kind, "m" if is_offset else kind, "m"),
        strict=True,
    )
    if unit:
        bounds = [_converted(x, f"{letter}8{unit}") for x, letter in given]
    else:
        # An integer counts in the unit of the others.
        found = [(x if isinstance(x, int) else _converted(x, f"{k}8"), k) for x, k in given]
        unit = np.result_type(f"{kind}8", *(x for x, _ in found if not isinstance(x, int))).str[3:]
        bounds = [_converted(x, f"{letter}8{unit}") for x, letter in found]
    if any(map(np.isnat, bounds)):
        raise ValueError("cannot use NaT")
    first, last, stride = (int(x.view(np.int64)) for x in bounds)
    if not stride:
        raise ValueError("the step cannot be zero")
    return dtypes.canonical(f"{kind}8{unit}"), range(first, last + first * is_offset, stride)


def _converted(x: Any, name: str) -> Any:
    """As an element of that dtype. With no unit in the name, it keeps its own."""
    dtype = np.dtype(name)
    if dtypes.has_no_unit(dtype):
        return dtype.type(x)
    return dtype.type(x, np.datetime_data(dtype))
