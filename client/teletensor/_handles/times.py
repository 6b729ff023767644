"""Operators on dates and durations, where NumPy's differ from its ufuncs.

NumPy compares an array with Python's dates as objects, and leaves pandas's scalars to pandas. What
those accept depends on the unit and on their versions, so they are asked, with a local stand-in.
"""

import datetime
from typing import Any

import numpy as np

from teletensor import _modes
from teletensor._handles import views
from teletensor._handles.apply import apply, handles_in, has_data
from teletensor._handles.handle import TensorHandle
from teletensor_protocol import dtypes, ops
from teletensor_protocol.errors import InvalidTypeError, quote, translating
from teletensor_protocol.ops import Op

_OBJECTS = (datetime.date, datetime.timedelta)  # pandas's are subclasses
_EQUALITIES = (ops.elementwise.equal, ops.elementwise.not_equal)
_ADVICE = "convert it with np.datetime64 or np.timedelta64"


def is_time(x: TensorHandle) -> bool:
    return dtypes.is_time(x._spec.dtype)


def with_object(op: Op, x: TensorHandle, other: Any, *, is_reflected: bool = False) -> Any:
    """The operator between x and what is no array, or NotImplemented."""
    if isinstance(other, str) and is_time(x) and op not in _EQUALITIES:
        raise _refusal(op, x, other)
    if not isinstance(other, _OBJECTS) or op.operator is None:
        return NotImplemented
    operator, direction = op.operator, -1 if is_reflected else 1
    if views.is_scalar(x) and has_data(x) and is_time(x):  # the result is such an object too
        number = x.resolve()[()]
        with translating(op.name):
            return operator(*(number, other)[::direction])
    try:
        expected = operator(*(np.ones(1, x.dtype), other)[::direction])
    except TypeError:
        raise _refusal(op, x, other) from None
    if op in _EQUALITIES and not _can_equal(x, other):
        return unequal(op, x)
    if expected.dtype.hasobject and _modes.is_numpy:
        return operator(*(np.asarray(x), other)[::direction])
    if expected.dtype.hasobject or (scalar := _as_scalar(other)) is None:
        raise _refusal(op, x, other)
    result = apply(op, *(x, scalar)[::direction])
    if result.dtype != expected.dtype:
        raise _refusal(op, x, other)
    if op is ops.elementwise.floor_divide and is_time(x):  # pandas gives floats if there is a NaT
        is_missing = apply(ops.elementwise.isnat, x)
        if is_missing.any():
            return apply(ops.elementwise.where, is_missing, np.nan, result)
    return result


def _refusal(op: Op, x: TensorHandle, other: Any) -> InvalidTypeError:
    return InvalidTypeError(f"{op.name}: cannot take {x.dtype} and {quote(other)}: {_ADVICE}")


def _is_of_pandas(x: Any) -> bool:
    return hasattr(x, "to_numpy")


def _as_scalar(x: Any) -> Any:
    """None if NumPy has no scalar of the same value."""
    if _is_of_pandas(x):
        return x.to_numpy()
    scalar = np.timedelta64(x) if isinstance(x, datetime.timedelta) else np.datetime64(x)
    return scalar if scalar.item() == x else None


def _can_equal(x: TensorHandle, other: Any) -> bool:
    """As an object, an element is a date, a datetime, a timedelta or an int, by its unit."""
    is_duration = isinstance(other, datetime.timedelta)
    if x.dtype.kind != "Mm"[is_duration] or getattr(other, "tzinfo", None):
        return False
    element = np.ones((), x.dtype).item()
    has_clock = isinstance(element, datetime.datetime) == isinstance(other, datetime.datetime)
    return _is_of_pandas(other) or (isinstance(element, _OBJECTS) and has_clock)


def are_unlike(x: TensorHandle, other: Any) -> bool:
    """Whether `==` finds no ufunc's loop for a time and something else, such as a float."""
    if x._spec.dtype is None or handles_in(other):
        return False
    kinds = {x.dtype.kind, (other if hasattr(other, "dtype") else np.asarray(other)).dtype.kind}
    has_loop = len(kinds) == 1 or "O" in kinds or kinds <= set("mbiu")
    return not (has_loop or kinds.isdisjoint(dtypes.TIMES))


def unequal(op: Op, x: TensorHandle, other: Any = 0) -> TensorHandle:
    """NumPy's answer to `==` or `!=` for those."""
    never = apply(ops.creation.full_like, x, False, dtype=bool)
    is_remote = isinstance(other, TensorHandle)
    never = never & (other.astype(bool) if is_remote else np.zeros(np.shape(other), bool))
    return never if op is ops.elementwise.equal else ~never


def compare_with_none(op: Op, x: TensorHandle) -> TensorHandle:
    """As an object, NaT is None."""
    is_missing = apply(ops.elementwise.isnat, x)
    return is_missing if op is ops.elementwise.equal else ~is_missing
