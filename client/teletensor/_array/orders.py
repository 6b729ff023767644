"""NumPy's `order=`: whether an array is laid out by rows or by columns."""

from __future__ import annotations

from teletensor._handles.apply import apply
from teletensor._handles.handle import TensorHandle
from teletensor_protocol.errors import InvalidValueError, quote
from teletensor_protocol.ops import manipulation as ops


def is_column_major(order: str | None, x: TensorHandle) -> bool:
    if order in ("A", "a"):
        return x.flags.f_contiguous and not x.flags.c_contiguous
    if order not in ("C", "F", "c", "f", None):
        raise InvalidValueError(f"order must be 'C', 'F' or 'A' here, not {quote(order)}")
    return order in ("F", "f")


def copy(x: TensorHandle, order: str | None) -> TensorHandle:
    shape = x._spec.shape
    if order in ("K", "k") or not shape:
        return apply(ops.copy, x)
    is_reversed = order != "C" and is_column_major(order, x)
    if len(shape) == 1:
        return apply(ops.copy, x)
    axes = tuple(range(len(shape)))
    return apply(ops.copy, x, order=axes[::-1] if is_reversed else axes)


def with_order(x: TensorHandle, order: str | None) -> TensorHandle:
    """x, or a copy if x is not gapless in that order."""
    if order in (None, "K", "k", "A", "a"):
        return x
    is_dense = x.flags.f_contiguous if is_column_major(order, x) else x.flags.c_contiguous
    return x if is_dense else copy(x, order)
