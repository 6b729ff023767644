"""Reductions. `axis=None` reduces every axis, and `keepdims` leaves each with length 1."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike

from teletensor._array.creation import Input, as_handle
from teletensor._handles import views
from teletensor._handles.apply import apply
from teletensor._handles.handle import Axes, TensorHandle
from teletensor_protocol.errors import InvalidValueError
from teletensor_protocol.ops import Op, rearranging
from teletensor_protocol.ops import statistical as ops

F = TypeVar("F", bound=Callable[..., TensorHandle])


def _with_numpys_keywords(reduction: F) -> F:
    """Libraries such as xarray pass these to any namespace."""

    @functools.wraps(reduction)
    def reduce(x: Input, /, *args: Any, **kwargs: Any) -> Any:
        if kwargs.keys().isdisjoint(("out", "where", "initial")):
            return reduction(x, *args, **kwargs)
        return getattr(np, reduction.__name__)(as_handle(x), *args, **kwargs)

    return cast(F, reduce)


def lenient_axis(x: Input, axis: Axes) -> Axes:
    """Most of NumPy's reductions let a 0-d array have an axis 0 or -1."""
    is_0d = getattr(x._spec if isinstance(x, TensorHandle) else x, "shape", 0) == ()
    return None if is_0d and type(axis) is int and axis in (0, -1) else axis


@_with_numpys_keywords
def sum(
    x: Input, /, axis: Axes = None, *, dtype: DTypeLike | None = None, keepdims: bool = False
) -> TensorHandle:
    """The sum. Small integers are added as 64-bit ones."""
    return apply(ops.sum, x, axis=lenient_axis(x, axis), dtype=dtype, keepdims=keepdims)


@_with_numpys_keywords
def prod(
    x: Input, /, axis: Axes = None, *, dtype: DTypeLike | None = None, keepdims: bool = False
) -> TensorHandle:
    """The product. Small integers are multiplied as 64-bit ones."""
    return apply(ops.prod, x, axis=lenient_axis(x, axis), dtype=dtype, keepdims=keepdims)


@_with_numpys_keywords
def mean(
    x: Input, /, axis: Axes = None, *, dtype: DTypeLike | None = None, keepdims: bool = False
) -> TensorHandle:
    """The arithmetic mean."""
    return apply(ops.mean, x, axis=axis, dtype=dtype, keepdims=keepdims)


@_with_numpys_keywords
def var(
    x: Input,
    /,
    axis: Axes = None,
    *,
    dtype: DTypeLike | None = None,
    correction: float = 0.0,
    ddof: float = 0.0,
    keepdims: bool = False,
) -> TensorHandle:
    """The variance, with `n - correction` as its divisor. `ddof` is NumPy's name for it."""
    return apply(
        ops.var, x, axis=axis, dtype=dtype, correction=correction or ddof, keepdims=keepdims
    )


@_with_numpys_keywords
def std(
    x: Input,
    /,
    axis: Axes = None,
    *,
    dtype: DTypeLike | None = None,
    correction: float = 0.0,
    ddof: float = 0.0,
    keepdims: bool = False,
) -> TensorHandle:
    """The standard deviation, with `n - correction` as the variance's divisor."""
    return apply(
        ops.std, x, axis=axis, dtype=dtype, correction=correction or ddof, keepdims=keepdims
    )


@_with_numpys_keywords
def min(x: Input, /, axis: Axes = None, *, keepdims: bool = False) -> TensorHandle:
    """The smallest element. NaN wins."""
    return apply(ops.min, x, axis=lenient_axis(x, axis), keepdims=keepdims)


@_with_numpys_keywords
def max(x: Input, /, axis: Axes = None, *, keepdims: bool = False) -> TensorHandle:
    """The largest element. NaN wins."""
    return apply(ops.max, x, axis=lenient_axis(x, axis), keepdims=keepdims)


@_with_numpys_keywords
def all(x: Input, /, axis: Axes = None, *, keepdims: bool = False) -> TensorHandle:
    """Whether every element is true."""
    return apply(ops.all, x, axis=lenient_axis(x, axis), keepdims=keepdims)


@_with_numpys_keywords
def any(x: Input, /, axis: Axes = None, *, keepdims: bool = False) -> TensorHandle:
    """Whether some element is true."""
    return apply(ops.any, x, axis=lenient_axis(x, axis), keepdims=keepdims)


@_with_numpys_keywords
def argmin(x: Input, /, axis: int | None = None, *, keepdims: bool = False) -> TensorHandle:
    """The position of the first smallest element."""
    return apply(ops.argmin, x, axis=lenient_axis(x, axis), keepdims=keepdims)


@_with_numpys_keywords
def argmax(x: Input, /, axis: int | None = None, *, keepdims: bool = False) -> TensorHandle:
    """The position of the first largest element."""
    return apply(ops.argmax, x, axis=lenient_axis(x, axis), keepdims=keepdims)


def _cumulative(
    op: Op, identity: int, x: Input, axis: int | None, dtype: DTypeLike | None, with_initial: bool
) -> TensorHandle:
    x = as_handle(x)
    if axis is None and x.ndim > 1:
        raise InvalidValueError(f"{op.name}: an array of over one dimension needs an axis")
    totals = apply(op, x, axis=axis, dtype=dtype)
    if not with_initial:
        return totals
    widths = [0] * (2 * totals.ndim)
    widths[2 * (axis or 0)] = 1
    padded = apply(rearranging.pad, totals, widths=widths, values=identity)
    return views.lay_out(padded, totals._spec.order)


def cumulative_sum(
    x: Input,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    include_initial: bool = False,
) -> TensorHandle:
    """The running total along an axis, which only a 1-D array may leave out."""
    return _cumulative(ops.cumsum, 0, x, axis, dtype, include_initial)


def cumulative_prod(
    x: Input,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    include_initial: bool = False,
) -> TensorHandle:
    """The running product along an axis, which only a 1-D array may leave out."""
    return _cumulative(ops.cumprod, 1, x, axis, dtype, include_initial)


def count_nonzero(x: Input, /, axis: Axes = None, *, keepdims: bool = False) -> TensorHandle:
    """The number of elements that are true."""
    return apply(ops.count_nonzero, x, axis=lenient_axis(x, axis), keepdims=keepdims)
