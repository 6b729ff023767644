"""NumPy's functions that make arrays: from a handle, or with `like=` one."""

from typing import Any

import numpy as np

from teletensor._array import creation, data_types, elementwise, manipulation
from teletensor._array.creation import Input, as_handle, as_handles
from teletensor._core.scope import overrides_scope
from teletensor._handles import views
from teletensor._handles.apply import apply
from teletensor._handles.handle import TensorHandle
from teletensor._numpy.table import creates, implements, register
from teletensor_protocol import ops
from teletensor_protocol.errors import InvalidTypeError, InvalidValueError, quote

register("linspace", creation.linspace)
register("astype", elementwise.astype)
register("can_cast", data_types.can_cast)
register("result_type", data_types.result_type)


@implements
def common_type(*arrays: Any) -> Any:
    return np.common_type(*(np.empty(0, x.dtype) for x in arrays))


@implements
def min_scalar_type(a: Any, /) -> Any:
    return a.dtype if isinstance(a, TensorHandle) and a.ndim else np.min_scalar_type(np.asarray(a))


@creates
def array(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: Any = "K",
    subok: bool = False,
    ndmin: int = 0,
    device: Any = None,
) -> TensorHandle:
    given = creation.asarray(object, dtype, device=device, copy=copy)
    x = manipulation.with_order(given, order)
    if copy is False and x is not given:
        raise InvalidValueError(f"the array cannot be put in order {quote(order)} without a copy")
    return x[(None,) * (ndmin - x.ndim)] if ndmin > x.ndim else x


@creates
def asanyarray(
    a: Any, dtype: Any = None, order: Any = None, *, device: Any = None, copy: bool | None = None
) -> TensorHandle:
    return array(a, dtype, copy=copy, order=order, device=device)


@creates
def asarray(a: Any, dtype: Any = None, order: Any = None, **options: Any) -> TensorHandle:
    return asanyarray(a, dtype, order, **options)


@creates
def ascontiguousarray(a: Any, dtype: Any = None, *, device: Any = None) -> TensorHandle:
    return array(a, dtype, copy=None, order="C", ndmin=1, device=device)


@creates
def asfortranarray(a: Any, dtype: Any = None, *, device: Any = None) -> TensorHandle:
    return array(a, dtype, copy=None, order="F", ndmin=1, device=device)


@implements
def copy(a: Input, order: str = "K", subok: bool = False) -> TensorHandle:
    return creation.asarray(a).copy(order)


@creates
def full(
    shape: Any, fill_value: Any, dtype: Any = None, order: str = "C", *, device: Any = None
) -> TensorHandle:
    return manipulation.with_order(creation.full(shape, fill_value, dtype, device=device), order)


@creates
def zeros(shape: Any, dtype: Any = None, order: str = "C", *, device: Any = None) -> TensorHandle:
    return manipulation.with_order(creation.zeros(shape, dtype, device=device), order)


@creates
def empty(shape: Any, dtype: Any = None, order: str = "C", *, device: Any = None) -> TensorHandle:
    return zeros(shape, dtype, order, device=device)


@creates
def ones(shape: Any, dtype: Any = None, order: str = "C", *, device: Any = None) -> TensorHandle:
    return manipulation.with_order(creation.ones(shape, dtype, device=device), order)


@creates
def arange(*args: Any, start: Any = None, **kwargs: Any) -> TensorHandle:
    if args and start is not None:
        raise InvalidTypeError("arange: `start` is given twice")
    if not args:
        args = (0 if start is None else start,)
    return creation.arange(*args, **kwargs)


@creates
def eye(
    N: int, M: Any = None, k: int = 0, dtype: Any = float, order: str = "C", *, device: Any = None
) -> TensorHandle:
    return manipulation.with_order(creation.eye(N, M, k, dtype, device=device), order)


@creates
def identity(n: int, dtype: Any = None, *, device: Any = None) -> TensorHandle:
    return creation.eye(n, dtype=dtype, device=device)


@creates
def tri(N: int, M: Any = None, k: int = 0, dtype: Any = float, *, device: Any = None) -> Any:
    return np.tril(creation.ones((N, N if M is None else M), dtype, device=device), k)


@creates
def fromfunction(
    function: Any, shape: Any, *, dtype: Any = float, device: Any = None, **kwargs: Any
) -> Any:
    axes = [creation.arange(n, dtype=np.dtype(dtype), device=device) for n in shape]
    return function(*meshgrid(*axes, indexing="ij"), **kwargs)


@implements
@overrides_scope
def full_like(
    a: Input,
    fill_value: Any,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> TensorHandle:
    a = as_handle(a, fill_value)
    if order == "K" and shape is None:
        return creation.full_like(a, fill_value, dtype, device=device)
    dtype, shape = a.dtype if dtype is None else dtype, a.shape if shape is None else shape
    filled = creation.full(shape, fill_value, dtype, device=a.device if device is None else device)
    if order == "K":
        kept = views.window_of(a).spec.order if filled.ndim == a.ndim else None
        return apply(ops.manipulation.copy, filled, order=kept) if kept else filled
    return manipulation.with_order(filled, "F" if manipulation.is_column_major(order, a) else "C")


@implements
def zeros_like(a: Input, dtype: Any = None, *args: Any, **kwargs: Any) -> TensorHandle:
    if args or kwargs:
        return full_like(a, 0, dtype, *args, **kwargs)
    return creation.zeros_like(a, dtype)


@implements
def empty_like(prototype: Input, /, *args: Any, **kwargs: Any) -> TensorHandle:
    return zeros_like(prototype, *args, **kwargs)


@implements
def ones_like(a: Input, *args: Any, **kwargs: Any) -> TensorHandle:
    return full_like(a, 1, *args, **kwargs)


@implements
def logspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> TensorHandle:
    if np.ndim(base):
        start, stop, base = manipulation.broadcast_arrays(start, stop, base)
        base = manipulation.expand_dims(base, axis)
    powers = elementwise.pow(base, creation.linspace(start, stop, num, endpoint, axis=axis))
    return powers if dtype is None else powers.astype(dtype, copy=False)


@implements
def geomspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0
) -> TensorHandle:
    attrs = {"num": num, "endpoint": bool(endpoint), "dtype": dtype, "axis": axis}
    return apply(ops.creation.geomspace, start, stop, **attrs)


@implements
def meshgrid(
    *xi: Input, copy: bool = True, sparse: bool = False, indexing: str = "xy"
) -> tuple[TensorHandle, ...]:
    """A grid of each coordinate. With "xy" the first two axes are swapped, and with "ij" not."""
    if indexing not in ("xy", "ij"):
        raise InvalidValueError(f"indexing must be 'xy' or 'ij', not {quote(indexing)}")
    axes = list(range(len(xi)))
    if indexing == "xy" and len(xi) > 1:
        axes[:2] = 1, 0
    grids = tuple(
        manipulation.flat(x)[tuple(slice(None) if i == axis else None for i in range(len(xi)))]
        for x, axis in zip(as_handles(*xi), axes, strict=True)
    )
    if not sparse:
        grids = manipulation.broadcast_arrays(*grids)
    return tuple(grid.copy() for grid in grids) if copy else grids


@implements
def ix_(*args: Any) -> tuple[TensorHandle, ...]:
    positions = []
    for axis, x in enumerate(as_handles(*args)):
        if x.ndim != 1:
            raise InvalidValueError("a cross index must be 1-dimensional")
        x = x.nonzero()[0] if x.dtype.kind == "b" else x.astype(int) if x._spec.shape == (0,) else x
        positions.append(x[tuple(slice(None) if i == axis else None for i in range(len(args)))])
    return tuple(positions)


@implements
def diag_indices_from(arr: Any) -> tuple[TensorHandle, ...]:
    if arr.ndim < 2 or len(set(arr.shape)) > 1:
        raise InvalidValueError(f"an array of shape {arr.shape} is not square")
    return (creation.arange(len(arr), device=as_handle(arr).device),) * arr.ndim  # type: ignore[no-any-return]


def _triangle_indices(triangle: Any, arr: Any, k: int) -> tuple[TensorHandle, ...]:
    if arr.ndim != 2:
        raise InvalidValueError("the array must be 2-dimensional")
    return triangle(creation.ones_like(arr, bool), k).nonzero()  # type: ignore[no-any-return]


@implements
def tril_indices_from(arr: Any, k: int = 0) -> tuple[TensorHandle, ...]:
    return _triangle_indices(np.tril, arr, k)


@implements
def triu_indices_from(arr: Any, k: int = 0) -> tuple[TensorHandle, ...]:
    return _triangle_indices(np.triu, arr, k)
