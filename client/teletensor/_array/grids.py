"""Functions that make coordinates: spaced numbers, grids, and the indices of a matrix's parts."""

from __future__ import annotations

from typing import Any

import numpy as np

from teletensor._array import creation, elementwise, manipulation
from teletensor._array.creation import Input, as_handle, as_handles
from teletensor._array.table import creates, implements
from teletensor._handles.apply import apply
from teletensor._handles.handle import TensorHandle
from teletensor_protocol import ops
from teletensor_protocol.errors import InvalidValueError, quote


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


@creates
def tri(N: int, M: Any = None, k: int = 0, dtype: Any = float, *, device: Any = None) -> Any:
    return np.tril(creation.ones((N, N if M is None else M), dtype, device=device), k)


@creates
def fromfunction(
    function: Any, shape: Any, *, dtype: Any = float, device: Any = None, **kwargs: Any
) -> Any:
    axes = [creation.arange(n, dtype=np.dtype(dtype), device=device) for n in shape]
    return function(*meshgrid(*axes, indexing="ij"), **kwargs)
