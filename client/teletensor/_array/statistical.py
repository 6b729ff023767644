"""Reductions. `axis=None` reduces every axis, and `keepdims` leaves each with length 1."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from teletensor._array.creation import Input, as_handle
from teletensor._array.manipulation import atleast_1d
from teletensor._array.outputs import apply_into, check_is_array
from teletensor._array.table import NOT_GIVEN, implements, register
from teletensor._handles import views
from teletensor._handles.apply import apply
from teletensor._handles.handle import Axes, TensorHandle
from teletensor._workarounds import libraries
from teletensor_protocol import shapes
from teletensor_protocol.errors import InvalidTypeError, InvalidValueError
from teletensor_protocol.ops import Op, rearranging
from teletensor_protocol.ops import statistical as ops

_WITHOUT_0D_AXIS = frozenset(
    [ops.mean, ops.var, ops.std, ops.cumsum, ops.cumprod, ops.nancumsum, ops.nancumprod]
)


def lenient_axis(x: Input, axis: Axes) -> Axes:
    """Most of NumPy's reductions let a 0-d array have an axis 0 or -1."""
    if type(axis) is not int or not -1 <= axis <= 0:
        return axis
    is_0d = getattr(x._spec if isinstance(x, TensorHandle) else x, "shape", None) == ()
    return None if is_0d else axis


def _reduce(
    op: Op,
    a: Input,
    axis: Any = None,
    dtype: DTypeLike | None = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Input | None = None,
    where: Input | None = True,
    **keywords: Any,
) -> TensorHandle:
    """Only what differs from its default is passed on, so that `sum(x)` has nothing to check."""
    if axis is not None:
        if type(axis) is list:
            raise InvalidTypeError(f"{op.name}: several axes go in a tuple, not in a list")
        keywords["axis"] = axis if op in _WITHOUT_0D_AXIS else lenient_axis(a, axis)
    if dtype is not None:
        keywords["dtype"] = dtype
    if keepdims is not False and keepdims is not NOT_GIVEN:
        keywords["keepdims"] = keepdims
    if initial is not None and initial is not NOT_GIVEN:
        keywords["initial"] = initial
    if where is not True and where is not NOT_GIVEN:
        if where is None:
            raise InvalidTypeError(f"{op.name}: where cannot be None")
        keywords["where"] = where
    return apply(op, a, **keywords) if out is None else apply_into(out, op, a, **keywords)


def _reduce_without_dtype(
    op: Op, a: Input, axis: Axes = None, *args: Any, **kwargs: Any
) -> TensorHandle:
    return _reduce(op, a, axis, None, *args, **kwargs)


def _spread(
    op: Op,
    a: Input,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: Any = None,
    ddof: float | None = 0,
    keepdims: bool = False,
    *,
    where: Input = True,
    mean: Input | None = None,
    correction: float | None = None,
) -> TensorHandle:
    keywords: dict[str, Any] = {} if mean is None or mean is NOT_GIVEN else {"mean": mean}
    if correction is not None and correction is not NOT_GIVEN:
        if ddof:
            raise InvalidValueError("ddof and correction cannot both be given")
        keywords["correction"] = correction
    elif ddof:
        keywords["correction"] = ddof
    return _reduce(op, a, axis, dtype, out, keepdims, None, where, **keywords)


@implements
def sum(
    a: Input,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: TensorHandle | None = None,
    keepdims: bool = False,
    initial: Input | None = None,
    where: Input = True,
) -> TensorHandle:
    """The sum. Small integers are added as 64-bit ones."""
    return _reduce(ops.sum, a, axis, dtype, out, keepdims, initial, where)


@implements
def prod(
    a: Input,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: TensorHandle | None = None,
    keepdims: bool = False,
    initial: Input | None = None,
    where: Input = True,
) -> TensorHandle:
    """The product. Small integers are multiplied as 64-bit ones."""
    return _reduce(ops.prod, a, axis, dtype, out, keepdims, initial, where)


@implements
def mean(
    a: Input,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: TensorHandle | None = None,
    keepdims: bool = False,
    *,
    where: Input = True,
) -> TensorHandle:
    """The arithmetic mean."""
    return _reduce(ops.mean, a, axis, dtype, out, keepdims, None, where)


@implements
def var(
    a: Input,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: TensorHandle | None = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: Input = True,
    mean: Input | None = None,
    correction: float | None = None,
) -> TensorHandle:
    """The variance, with `n - correction` as its divisor. `ddof` is NumPy's name for it."""
    return _spread(
        ops.var, a, axis, dtype, out, ddof, keepdims, where=where, mean=mean, correction=correction
    )


@implements
def std(
    a: Input,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: TensorHandle | None = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: Input = True,
    mean: Input | None = None,
    correction: float | None = None,
) -> TensorHandle:
    """The standard deviation, with `n - correction` as the variance's divisor."""
    return _spread(
        ops.std, a, axis, dtype, out, ddof, keepdims, where=where, mean=mean, correction=correction
    )


@implements
def min(
    a: Input,
    axis: Axes = None,
    out: TensorHandle | None = None,
    keepdims: bool = False,
    initial: Input | None = None,
    where: Input = True,
) -> TensorHandle:
    """The smallest element. NaN wins."""
    return _reduce(ops.min, a, axis, None, out, keepdims, initial, where)


@implements
def max(
    a: Input,
    axis: Axes = None,
    out: TensorHandle | None = None,
    keepdims: bool = False,
    initial: Input | None = None,
    where: Input = True,
) -> TensorHandle:
    """The largest element. NaN wins."""
    return _reduce(ops.max, a, axis, None, out, keepdims, initial, where)


@implements
def all(
    a: Input,
    axis: Axes = None,
    out: TensorHandle | None = None,
    keepdims: bool = False,
    *,
    where: Input = True,
) -> TensorHandle:
    """Whether every element is true."""
    return _reduce(ops.all, a, axis, None, out, keepdims, None, where)


@implements
def any(
    a: Input,
    axis: Axes = None,
    out: TensorHandle | None = None,
    keepdims: bool = False,
    *,
    where: Input = True,
) -> TensorHandle:
    """Whether some element is true."""
    found = _reduce(ops.any, a, axis, None, out, keepdims, None, where)
    return found._fetch() if axis is not None and libraries.is_xarrays_mask() else found  # type: ignore[return-value]


@implements
def argmin(
    a: Input, axis: int | None = None, out: TensorHandle | None = None, *, keepdims: bool = False
) -> TensorHandle:
    """The position of the first smallest element."""
    return _reduce(ops.argmin, a, axis, None, out, keepdims)


@implements
def argmax(
    a: Input, axis: int | None = None, out: TensorHandle | None = None, *, keepdims: bool = False
) -> TensorHandle:
    """The position of the first largest element."""
    return _reduce(ops.argmax, a, axis, None, out, keepdims)


@implements
def count_nonzero(a: Input, axis: Axes = None, *, keepdims: bool = False) -> TensorHandle:
    """The number of elements that are true."""
    return _reduce(ops.count_nonzero, a, axis, keepdims=keepdims)


@implements
def cumsum(
    a: Input,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    out: TensorHandle | None = None,
) -> TensorHandle:
    return _reduce(ops.cumsum, a, axis, dtype, out)


@implements
def cumprod(
    a: Input,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    out: TensorHandle | None = None,
) -> TensorHandle:
    return _reduce(ops.cumprod, a, axis, dtype, out)


register("amin", min)
register("amax", max)
for _op in (ops.nansum, ops.nanprod, ops.nanmean, ops.nancumsum, ops.nancumprod):
    register(_op.name, functools.partial(_reduce, _op))
for _op in (ops.nanmin, ops.nanmax, ops.nanargmin, ops.nanargmax):
    register(_op.name, functools.partial(_reduce_without_dtype, _op))
for _op in (ops.nanvar, ops.nanstd):
    register(_op.name, functools.partial(_spread, _op))


def _cumulative(
    op: Op, ufunc: np.ufunc, x: Input, axis: Any, dtype: Any, out: Any, include_initial: bool
) -> TensorHandle:
    x = as_handle(x, out)
    if axis is None and x.ndim > 1:
        raise InvalidValueError(f"{op.name}: an array of over one dimension needs an axis")
    if out is not None:
        check_is_array(out)
        x, axis = atleast_1d(x), 0 if axis is None else axis
        lead = (slice(None),) * shapes.axis_index(axis, x.ndim)
        ufunc.accumulate(x, axis, dtype, out[(*lead, slice(int(include_initial), None))])
        if include_initial:
            out[(*lead, 0)] = ufunc.identity
        return out  # type: ignore[no-any-return]
    totals = apply(op, x, axis=axis, dtype=dtype)
    if not include_initial:
        return totals
    widths = [0] * (2 * totals.ndim)
    widths[2 * (axis or 0)] = 1
    padded = apply(rearranging.pad, totals, widths=widths, values=ufunc.identity)
    return views.lay_out(padded, totals._spec.order)


@implements
def cumulative_sum(
    x: Input,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    out: TensorHandle | None = None,
    include_initial: bool = False,
) -> TensorHandle:
    """The running total along an axis, which only a 1-D array may leave out."""
    return _cumulative(ops.cumsum, np.add, x, axis, dtype, out, include_initial)


@implements
def cumulative_prod(
    x: Input,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    out: TensorHandle | None = None,
    include_initial: bool = False,
) -> TensorHandle:
    """The running product along an axis, which only a 1-D array may leave out."""
    return _cumulative(ops.cumprod, np.multiply, x, axis, dtype, out, include_initial)


@implements
def ptp(a: Input, axis: Any = None, out: Any = None, keepdims: Any = NOT_GIVEN) -> Any:
    x = as_handle(a)
    return np.subtract(x.max(axis, out, keepdims), x.min(axis, None, keepdims), out)
