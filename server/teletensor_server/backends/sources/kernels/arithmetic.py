"""Elementwise ops, and reductions of short lanes, such as rolling windows."""

import math
from collections.abc import Callable
from typing import Any

from teletensor_protocol import shapes
from teletensor_protocol.layout import Ints
from teletensor_server.backends.sources import tasks, views
from teletensor_server.backends.sources.formulas import Mapped, Reduced
from teletensor_server.backends.sources.kernels.table import (
    Call,
    is_array,
    may_fail,
    require,
    try_scalars,
)
from teletensor_server.backends.sources.source import Source

REDUCTIONS = {"all", "any", "count_nonzero"} | {
    prefix + name
    for name in ("sum", "prod", "mean", "var", "std", "min", "max", "median", "argmin", "argmax")
    for prefix in ("", "nan")
}
_MAX_LANE = 4096


def each(call: Call, *operands: Any, mapping: Callable[..., Any] = Mapped) -> list[Any]:
    require(any(map(is_array, operands)))
    try_scalars(call.numpy_kernel, operands)
    if may_fail(call.op, operands):
        call.awaited_result = 0
    has_several = len(call.outputs) > 1
    return [
        mapping(
            tasks.OpKernel(call.op.name, call.attrs, i if has_several else None), operands, x.dtype
        )
        for i, x in enumerate(call.outputs)
    ]


def axes_of(call: Call, x: Any, default: int | None = None) -> Ints:
    require(is_array(x))
    axis = call.options.get("axis", default)
    if axis is None or not x.ndim:
        return tuple(range(x.ndim))
    return tuple(shapes.axis_indices(axis if isinstance(axis, tuple) else (axis,), x.ndim))


def by_lanes(call: Call, x: Source, *named: Any) -> Source:
    """A small result is computed at once, and better from blocks that are cut as the files are."""
    axes = axes_of(call, x)
    lane = math.prod(x.shape[axis] for axis in axes)
    is_sliding = x.weight < x.dtype.itemsize
    is_large = call.outputs[0].nbytes > call.small_bytes
    require(not named and lane * x.dtype.itemsize <= call.small_bytes // 4)
    require((is_sliding and lane < x.size) or (is_large and lane <= _MAX_LANE))
    if may_fail(call.op, [x]):  # a lane may hold only NaNs
        call.awaited_result = 0
    return views.reshaped(Reduced(call.numpy_kernel, x, axes, call.dtype), call.shape)
