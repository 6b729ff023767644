"""Reductions and running totals."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from teletensor_protocol.dtypes import BOOL, FLOAT64, INT64, DType, working
from teletensor_protocol.layout import Ints
from teletensor_server.backends.standard.call import (
    LibraryCall,
    axes_of,
    count_along,
    decline_if,
    kernel,
)

_NORM_ORDERS = (None, 1, 2, math.inf)


def reduce(c: LibraryCall, function: Callable[..., Any], x: Any, axes: Ints, **options: Any) -> Any:
    """It keeps the axes. torch takes no axes for all of them, and NumPy for none."""
    if not axes:
        return function(x[None], axis=0, **options)
    return function(x, axis=axes[0] if len(axes) == 1 else axes, keepdims=True, **options)


def total(c: LibraryCall, x: Any, axes: Ints) -> Any:
    return reduce(c, c.xp.sum, x, axes, dtype=x.dtype)


def _operand(c: LibraryCall, x: Any, dtype: DType, neutral: int, where: Any) -> Any:
    """Cast, and with the elements that do not count made neutral."""
    # NumPy rounds float16 totals at each step along some axes, and not along others.
    decline_if(dtype.char in "?e")
    if c.name.startswith("nan") and c.dtype_of(x).kind in "fc":
        x = c.xp.where(c.xp.isnan(x), c.cast(neutral, c.dtype_of(x)), x)
    x = c.cast(x, dtype)
    if dtype.kind == "c":
        c.expect(c.xp.isfinite(x))
    return x if where is None else c.xp.where(where, x, c.cast(neutral, dtype))


@kernel("sum nansum prod nanprod")
def _total(
    c: LibraryCall,
    x: Any,
    *,
    axis: Ints | None = None,
    where: Any = None,
    initial: Any = None,
    **_: Any,
) -> Any:
    decline_if(initial is not None)
    is_sum, axes = c.name.endswith("sum"), axes_of(axis, x.ndim)
    x = _operand(c, x, c.dtype, not is_sum, where)
    result = reduce(c, c.xp.sum if is_sum else c.xp.prod, x, axes, dtype=x.dtype)
    return c.xp.reshape(result, c.shape)


def _counts(c: LibraryCall, x: Any, axes: Ints, where: Any, dtype: DType) -> Any:
    if c.name.startswith("nan"):
        where = x == x if where is None else where & (x == x)
    if where is None:
        return c.cast(count_along(x.shape, axes), dtype), None
    counts = total(c, c.cast(c.xp.broadcast_to(where, x.shape), INT64), axes)
    c.expect(counts > 0)
    return c.cast(counts, dtype), where


@kernel("mean nanmean")
def _mean(
    c: LibraryCall, x: Any, *, axis: Ints | None = None, where: Any = None, **options: Any
) -> Any:
    decline_if(c.dtype.kind not in "fc")
    axes = axes_of(axis, x.ndim)
    dtype = c.dtype if "dtype" in options or c.name == "nanmean" else working(c.dtype)
    counts, where = _counts(c, x, axes, where, dtype)
    sums = total(c, _operand(c, x, dtype, 0, where), axes)
    return c.xp.reshape(c.divide(sums, counts), c.shape)


@kernel("var std nanvar nanstd")
def _spread(
    c: LibraryCall,
    x: Any,
    *,
    axis: Ints | None = None,
    correction: float = 0.0,
    where: Any = None,
    **options: Any,
) -> Any:
    decline_if(options.keys() & {"dtype", "mean"} or c.dtype_of(x).kind == "c")
    axes = axes_of(axis, x.ndim)
    counts, where = _counts(c, x, axes, where, c.dtype)
    c.expect(count_along(x.shape, axes) > correction if where is None else counts > correction)
    x = _operand(c, x, c.dtype, 0, where)
    centred = x - c.divide(total(c, x, axes), counts)
    if where is not None:
        centred = c.xp.where(where, centred, c.cast(0, c.dtype))
    variance = c.divide(total(c, centred * centred, axes), counts - correction)
    return c.xp.reshape(c.sqrt(variance) if c.name.endswith("std") else variance, c.shape)


def _ordered(c: LibraryCall, x: Any) -> Any:
    dtype = c.dtype_of(x)
    decline_if(dtype.kind == "c")
    return c.cast(x, np.dtype(np.uint8) if dtype == BOOL else dtype)


@kernel("min max")
def _extreme(c: LibraryCall, x: Any, *, axis: Ints | None = None, **options: Any) -> Any:
    decline_if(options.keys() & {"initial", "where"})
    function, x, axes = getattr(c.xp, c.name), _ordered(c, x), axes_of(axis, x.ndim)
    return c.xp.reshape(reduce(c, function, x, axes), c.shape)


@kernel("argmin argmax")
def _position(c: LibraryCall, x: Any, *, axis: int | None = None, keepdims: bool = False) -> Any:
    x = _ordered(c, x)
    x, axis = (c.xp.reshape(x, (-1,)), 0) if axis is None or not x.ndim else (x, axis)
    return c.xp.reshape(getattr(c.xp, c.name)(x, axis=axis), c.shape)


@kernel("all any")
def _truth(c: LibraryCall, x: Any, *, axis: Ints | None = None, where: Any = None, **_: Any) -> Any:
    x = c.cast(x, BOOL)
    if where is not None:
        x = x | ~where if c.name == "all" else x & where
    return c.xp.reshape(reduce(c, getattr(c.xp, c.name), x, axes_of(axis, x.ndim)), c.shape)


@kernel("count_nonzero")
def _count_nonzero(
    c: LibraryCall, x: Any, *, axis: Ints | None = None, keepdims: bool = False
) -> Any:
    ones = c.cast(c.cast(x, BOOL), INT64)
    return c.xp.reshape(total(c, ones, axes_of(axis, x.ndim)), c.shape)


@kernel("cumsum cumprod nancumsum nancumprod")
def _running(c: LibraryCall, x: Any, *, axis: int | None = None, **_: Any) -> Any:
    is_sum = c.name.endswith("sum")
    x = _operand(c, x, c.dtype, not is_sum, None)
    x, axis = (c.xp.reshape(x, (-1,)), 0) if axis is None or not x.ndim else (x, axis)
    function = c.xp.cumulative_sum if is_sum else c.xp.cumulative_prod
    return function(x, axis=axis, dtype=x.dtype)


@kernel("median")
def _median(c: LibraryCall, x: Any, *, axis: Ints | None = None, keepdims: bool = False) -> Any:
    decline_if(c.dtype.char not in "fd")
    axes, x = axes_of(axis, x.ndim), c.cast(x, c.dtype)
    c.expect(x == x)
    count, kept = count_along(x.shape, axes), [a for a in range(x.ndim) if a not in axes]
    lanes = c.xp.sort(c.xp.reshape(c.xp.permute_dims(x, (*kept, *axes)), (-1, count)), axis=-1)
    middle = lanes[:, count // 2]
    return c.xp.reshape(middle if count % 2 else (lanes[:, count // 2 - 1] + middle) / 2, c.shape)


@kernel("norm vector_norm")
def _norm(c: LibraryCall, x: Any, *, ord: Any = None, axis: Ints | None = None, **_: Any) -> Any:
    """Of matrices, only the Frobenius norm."""
    axes = axes_of(axis, x.ndim)
    is_matrix = c.name == "norm" and len(axes) != 1
    decline_if(
        c.dtype.char not in "fd" or ord not in ((None, "fro") if is_matrix else _NORM_ORDERS)
    )
    if c.dtype_of(x).kind == "c":
        c.expect(c.xp.isfinite(x))
    sizes = c.xp.abs(x if c.dtype_of(x).kind in "fc" else c.cast(x, FLOAT64))
    if ord == math.inf:
        result = reduce(c, c.xp.max, sizes, axes)
    else:
        result = total(c, sizes, axes) if ord == 1 else c.sqrt(total(c, sizes * sizes, axes))
    return c.xp.reshape(result, c.shape)
