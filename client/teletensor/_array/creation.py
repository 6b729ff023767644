"""Functions that make arrays. A `device` from `ctx.devices()` picks the context too."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from teletensor._array import orders, time_ranges
from teletensor._array.fallback import Declined
from teletensor._array.orders import is_column_major, with_order
from teletensor._array.table import creates, implements
from teletensor._core import scope
from teletensor._core.attributes import bind
from teletensor._core.scope import overrides_scope
from teletensor._core.values import Cell, Target
from teletensor._handles import updates, views
from teletensor._handles.apply import apply, apply_on, find_target, handles_in, is_remote, upload
from teletensor._handles.handle import TensorHandle
from teletensor_protocol import dtypes, ops
from teletensor_protocol.dtypes import DType
from teletensor_protocol.errors import (
    ExportError,
    InvalidTypeError,
    InvalidValueError,
    quote,
    translating,
)
from teletensor_protocol.ops import Op

Input: TypeAlias = TensorHandle | ArrayLike
ShapeLike: TypeAlias = int | Sequence[int]


def asarray(
    obj: Input,
    /,
    dtype: DTypeLike | None = None,
    *,
    device: str | None = None,
    copy: bool | None = None,
) -> TensorHandle:
    """Uploads a snapshot of anything that `np.asarray` takes.

    A handle is returned as it is, unless `dtype`, `device` or `copy` calls for a new array.
    """
    wanted = None if dtype is None else dtypes.canonical(dtype)
    if isinstance(obj, TensorHandle):
        if device is not None and scope.active_device.get() is not None:
            with scope.device(None):
                return asarray(obj, dtype, device=device, copy=copy)
        x = obj if device is None else obj.to_device(device)
        if (is_moved := x is not obj) and copy is False:
            raise InvalidValueError(f"asarray: an array cannot move to {x.device} without a copy")
        # A scalar becomes an array, and a variable a view of it.
        if (views.is_scalar(x) or type(x) is not TensorHandle) and views.infer_shape(x):
            x = views.view(x, x.shape, views.window_of(x).spec.strides)
        if wanted is None or (x._spec.dtype is not None and _is_already(x.dtype, wanted)):
            return x.copy("K") if copy and not is_moved else x
        if copy is False:
            raise InvalidValueError(f"asarray: {x.dtype} cannot become {wanted} without a copy")
        return x.astype(wanted)
    if copy is False:
        raise InvalidValueError("asarray: a local array cannot become a remote one without a copy")
    target = find_target(handles := handles_in(obj), device)
    with translating("asarray"):
        if handles:
            obj = updates.as_elements(obj, wanted, target)
        return TensorHandle(Cell(upload(obj, target, wanted)))


def _is_already(dtype: DType, wanted: DType) -> bool:
    return dtype == wanted or (dtype.kind == wanted.kind and dtypes.has_no_unit(wanted))


def as_handle(x: Input, *beside: Any) -> TensorHandle:
    """x if it is a handle; else its upload, to the device of any handle beside it."""
    if isinstance(x, TensorHandle):
        return x
    return asarray(x, device=next((y.device for y in beside if isinstance(y, TensorHandle)), None))


def as_handles(*xs: Input) -> list[TensorHandle]:
    return [x if isinstance(x, TensorHandle) else as_handle(x, *xs) for x in xs]


def from_dlpack(x: Any, /, *, device: str | None = None, copy: bool | None = None) -> TensorHandle:
    """Uploads another library's array. A handle is returned as it is, unless `copy` is true."""
    if not isinstance(x, TensorHandle):
        if copy is False:
            raise ExportError(
                "from_dlpack: a local array cannot become a remote one without a copy"
            )
        x, copy = np.from_dlpack(x), None
    return asarray(x, device=device, copy=copy)


@creates
def array(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: Any = "K",
    subok: bool = False,
    ndmin: int = 0,
    ndmax: int = 0,
    device: Any = None,
) -> TensorHandle:
    if ndmax:
        raise Declined
    given = asarray(object, dtype, device=device, copy=copy)
    x = with_order(given, order)
    if copy is False and x is not given:
        raise InvalidValueError(f"the array cannot be put in order {quote(order)} without a copy")
    return x[(None,) * (ndmin - x.ndim)] if ndmin > x.ndim else x


@creates
def asanyarray(
    a: Any, dtype: Any = None, order: Any = None, *, device: Any = None, copy: bool | None = None
) -> TensorHandle:
    return array(a, dtype, copy=copy, order=order, device=device)


@creates
def ascontiguousarray(a: Any, dtype: Any = None, *, device: Any = None) -> TensorHandle:
    return array(a, dtype, copy=None, order="C", ndmin=1, device=device)


@creates
def asfortranarray(a: Any, dtype: Any = None, *, device: Any = None) -> TensorHandle:
    return array(a, dtype, copy=None, order="F", ndmin=1, device=device)


creates(asanyarray, "asarray")


@implements
def copy(a: Input, order: str = "K", subok: bool = False) -> TensorHandle:
    is_array = type(a) is TensorHandle and a._spec.shape
    return orders.copy(a if is_array else asarray(a), order)  # type: ignore[arg-type]


def _create(op: Op, target: Target, *inputs: Any, **attrs: Any) -> TensorHandle:
    return apply_on(target, op, bind(op, attrs), inputs)[0]


def _fill(target: Target, fill_value: Any, dtype: DTypeLike | None, **attrs: Any) -> TensorHandle:
    wanted = None if dtype is None else dtypes.canonical(dtype)
    # Converted here, so that NumPy's errors come on the user's line.
    if np.isscalar(fill_value) or (dtypes.is_time(wanted) and not is_remote(fill_value)):
        with translating("full"):
            element = np.full(np.shape(fill_value), fill_value, wanted)
        dtype = element.dtype
        fill_value = element if dtypes.is_time(dtype) else element.item()
    return _create(ops.creation.full, target, fill_value, dtype=dtype, **attrs)


def _ordered(fresh: TensorHandle, order: str) -> TensorHandle:
    return fresh if order == "C" else with_order(fresh, order)


@creates
def zeros(
    shape: ShapeLike, dtype: DTypeLike | None = None, order: str = "C", *, device: str | None = None
) -> TensorHandle:
    """An array of zeros, float64 by default."""
    target = find_target((), device)
    return _ordered(_create(ops.creation.zeros, target, shape=shape, dtype=dtype), order)


@creates
def empty(
    shape: ShapeLike, dtype: DTypeLike | None = None, order: str = "C", *, device: str | None = None
) -> TensorHandle:
    """An array to be filled in. It never holds anybody's old bytes."""
    return zeros(shape, dtype, order, device=device)


@creates
def ones(
    shape: ShapeLike, dtype: DTypeLike | None = None, order: str = "C", *, device: str | None = None
) -> TensorHandle:
    """An array of ones, float64 by default."""
    target = find_target((), device)
    return _ordered(_create(ops.creation.ones, target, shape=shape, dtype=dtype), order)


@creates
def full(
    shape: ShapeLike,
    fill_value: Input,
    dtype: DTypeLike | None = None,
    order: str = "C",
    *,
    device: str | None = None,
) -> TensorHandle:
    """An array filled with `fill_value`, whose dtype is the default."""
    return _ordered(_fill(find_target([fill_value], device), fill_value, dtype, shape=shape), order)


@implements
def zeros_like(
    a: Input,
    dtype: DTypeLike | None = None,
    order: str = "K",
    subok: bool = True,
    shape: ShapeLike | None = None,
    *,
    device: str | None = None,
) -> TensorHandle:
    """Zeros with a's shape, dtype and memory order."""
    a = as_handle(a)
    spec = a._spec
    if order != "K" or shape is not None or not spec.is_known:
        return full_like(a, 0, dtype, order, subok, shape, device=device)
    target, dtype = find_target([a], device), spec.dtype if dtype is None else dtype
    return _create(ops.creation.zeros, target, shape=spec.shape, dtype=dtype, order=spec.order)


@implements
def empty_like(
    prototype: Input,
    dtype: DTypeLike | None = None,
    order: str = "K",
    subok: bool = True,
    shape: ShapeLike | None = None,
    *,
    device: str | None = None,
) -> TensorHandle:
    """An array to be filled in, with the prototype's shape, dtype and memory order."""
    return zeros_like(prototype, dtype, order, subok, shape, device=device)


@implements
def ones_like(
    a: Input,
    dtype: DTypeLike | None = None,
    order: str = "K",
    subok: bool = True,
    shape: ShapeLike | None = None,
    *,
    device: str | None = None,
) -> TensorHandle:
    """Ones with a's shape, dtype and memory order."""
    return full_like(a, 1, dtype, order, subok, shape, device=device)


@implements
@overrides_scope
def full_like(
    a: Input,
    fill_value: Input,
    dtype: DTypeLike | None = None,
    order: str = "K",
    subok: bool = True,
    shape: ShapeLike | None = None,
    *,
    device: str | None = None,
) -> TensorHandle:
    """`fill_value` with a's shape, dtype and memory order."""
    a = as_handle(a, fill_value)
    if order == "K" and shape is None:
        spec, target = a._spec, find_target([a], device)
        if not spec.is_known:
            wanted = spec.dtype if dtype is None else dtypes.canonical(dtype)
            if dtypes.is_time(wanted) and not is_remote(fill_value):  # which may be text
                fill_value = _fill(target, fill_value, wanted, shape=np.shape(fill_value))
            return _create(ops.creation.full_like, target, a, fill_value, dtype=dtype)
        dtype = spec.dtype if dtype is None else dtype
        return _fill(target, fill_value, dtype, shape=spec.shape, order=spec.order)
    dtype, shape = a.dtype if dtype is None else dtype, a.shape if shape is None else shape
    filled = full(shape, fill_value, dtype, device=a.device if device is None else device)
    if order == "K":
        kept = views.window_of(a).spec.order if filled.ndim == a.ndim else None
        return apply(ops.manipulation.copy, filled, order=kept) if kept else filled
    return with_order(filled, "F" if is_column_major(order, a) else "C")


def _as_number(x: Any) -> Any:
    """A bound decides the result's length, so one that is a handle has to be read."""
    return np.asarray(x)[()] if isinstance(x, TensorHandle) and x.ndim == 0 else x


def _in_doubles(start: Any, stop: Any, step: Any) -> tuple[Any, Any, Any]:
    """Bounds for the same range. NumPy finds its length and its second element in their dtype."""
    with np.errstate(all="ignore"):
        steps, second = (stop - start) / step, start + step
    if not isinstance(second, np.floating) or not np.isfinite(steps) or second == start:
        return start, stop, step
    start, step = float(start), float(second) - float(start)
    return start, start + (math.ceil(steps) - 0.5) * step, step


def arange(
    start: Any,
    /,
    stop: Any = None,
    step: Any = 1,
    dtype: DTypeLike | None = None,
    *,
    device: str | None = None,
) -> TensorHandle:
    """Numbers or times from `start` up to but without `stop`. With one argument, from 0."""
    has_start = stop is not None
    bounds = (start, stop, step) if has_start else (0, start, step)
    start, stop, step = numbers = tuple(map(_as_number, bounds))
    wanted = None if dtype is None else dtypes.canonical(dtype)
    if time_ranges.is_asked_for(numbers, wanted):
        with translating("arange"):
            wanted, ticks = time_ranges.in_ticks(start if has_start else None, stop, step, wanted)
        target = find_target(bounds, device)
        counts = _create(ops.creation.arange, target, stop=len(ticks)) * ticks.step + ticks.start
        return counts.astype(wanted)
    if any(isinstance(x, np.uint64 | np.float16 | np.float32) for x in numbers):
        dtype = np.result_type(np.int64, *map(np.asarray, numbers)) if dtype is None else dtype
        start, stop, step = _in_doubles(start, stop, step)
    target = find_target(bounds, device)
    return _create(ops.creation.arange, target, start=start, stop=stop, step=step, dtype=dtype)


@creates
def numpy_arange(*args: Any, start: Any = None, **kwargs: Any) -> TensorHandle:
    if args and start is not None:
        raise InvalidTypeError("arange: `start` is given twice")
    if not args:
        args = (0 if start is None else start,)
    return arange(*args, **kwargs)


@implements
def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DTypeLike | None = None,
    axis: int = 0,
    *,
    device: str | None = None,
) -> Any:
    """`num` evenly spaced numbers from `start` to `stop`, and with `retstep` their spacing."""
    target = find_target((start, stop), device)
    attrs = {"num": num, "endpoint": bool(endpoint), "dtype": dtype, "axis": axis}
    samples = _create(ops.creation.linspace, target, start, stop, **attrs)
    if not retstep:
        return samples
    gaps = int(num) - bool(endpoint)
    if gaps <= 0:
        return samples, np.nan
    start, stop = (as_handle(x, samples) if isinstance(x, Sequence) else x for x in (start, stop))
    return samples, np.subtract(stop * 1.0, start) / gaps


@creates
def eye(
    N: int,
    M: int | None = None,
    k: int = 0,
    dtype: DTypeLike | None = None,
    order: str = "C",
    *,
    device: str | None = None,
) -> TensorHandle:
    """N rows and M columns, with ones on the k-th diagonal and zeros elsewhere."""
    target = find_target((), device)
    return _ordered(_create(ops.creation.eye, target, n_rows=N, n_cols=M, k=k, dtype=dtype), order)


@creates
def identity(n: int, dtype: Any = None, *, device: Any = None) -> TensorHandle:
    return eye(n, dtype=dtype, device=device)


def ones_along(x: TensorHandle, axis: int) -> TensorHandle:
    """As many integer ones as x is long on that axis, which only the server may know."""
    return ones_like(x.any(tuple(i for i in range(x.ndim) if i != axis % x.ndim)), np.int64)
