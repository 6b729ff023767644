"""Sorting and searching."""

import math
from typing import Any

import numpy as np

from teletensor_protocol.dtypes import BOOL, INT64
from teletensor_server.backends.standard.call import LibraryCall, decline_if, kernel


@kernel("nonzero")
def _nonzero(c: LibraryCall, x: Any) -> Any:
    return list(c.library.nonzero(c.cast(x, BOOL)))


@kernel("argwhere")
def _argwhere(c: LibraryCall, x: Any) -> Any:
    decline_if(not x.ndim)
    return c.xp.stack(_nonzero(c, x), axis=1)


def _sortable(c: LibraryCall, x: Any) -> Any:
    """With every NaN positive: a radix sort would put the negative ones first."""
    dtype = c.dtype_of(x)
    decline_if(dtype.kind not in "iuf" or not x.ndim)
    return c.xp.where(c.xp.isnan(x), c.cast(math.nan, dtype), x) if dtype.kind == "f" else x


@kernel("sort")
def _sort(c: LibraryCall, x: Any, *, axis: int = -1, kind: str | None = None) -> Any:
    return c.xp.sort(_sortable(c, x), axis=axis, stable=True)


@kernel("argsort")
def _argsort(c: LibraryCall, x: Any, *, axis: int = -1, kind: str | None = None) -> Any:
    x = _sortable(c, x)
    order = c.xp.argsort(x, axis=axis, stable=True)
    if (kind or "q")[0].lower() not in "sm":  # NumPy's other sorts order ties in their own way
        ordered = c.xp.moveaxis(c.xp.take_along_axis(x, order, axis=axis), axis, 0)
        c.expect(ordered[:-1] < ordered[1:])
    return c.cast(order, INT64)


@kernel("searchsorted")
def _searchsorted(
    c: LibraryCall, x: Any, values: Any, *, side: str = "left", sorter: Any = None
) -> Any:
    dtype = np.result_type(c.dtype_of(x), c.dtype_of(values))
    decline_if(sorter is not None or dtype.kind not in "if" or side not in ("left", "right"))
    x, values = c.cast(x, dtype), c.xp.reshape(c.cast(values, dtype), (-1,), copy=True)
    c.expect(c.xp.all(x[:-1] <= x[1:]) & (x[0] == x[0]) & c.xp.all(values == values))
    return c.xp.reshape(c.xp.searchsorted(c.xp.asarray(x, copy=True), values, side=side), c.shape)
