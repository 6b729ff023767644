"""Ops along axes. Where those are in one chunk, NumPy's own kernel runs on each block."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from teletensor_protocol import shapes
from teletensor_protocol.dtypes import FLOAT64, INT64, Array, DType, working
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops import Op, statistical
from teletensor_server.backends.chunked import graphs, reshaping, tasks
from teletensor_server.backends.chunked.chunking import trailing
from teletensor_server.backends.chunked.graphs import DaskArray
from teletensor_server.backends.chunked.kernels.table import ChunkedCall, ChunkedKernel, kernel
from teletensor_server.backends.sources.kernels.arithmetic import axes_of
from teletensor_server.backends.sources.kernels.table import (
    may_fail,
    require,
    require_arrays,
)
from teletensor_server.backends.sources.tasks import counted, same

LANES = "along axes that fit in one chunk"
_PLAIN = f"without where=, initial=, mean= or an unusual dtype=, or else {LANES}"


def _is_cut(x: DaskArray, axes: Ints) -> bool:
    return any(x.numblocks[axis] > 1 for axis in axes)


def in_lanes(
    call: ChunkedCall, operands: Sequence[Any], axes: Ints, reduces: bool = True
) -> DaskArray:
    rank = operands[0].ndim
    require(all(len(trailing(x, rank)) <= rank for x in operands))
    result = call.chunking.blockwise(
        call.numpy_kernel,
        operands,
        [trailing(x, rank) for x in operands],
        range(rank),
        call.dtype,
        whole=axes,
        collapsed=axes if reduces else (),
        keepdims=len(call.shape) == rank,
    )
    return graphs.with_ones(result, call.shape)


def folded(
    call: ChunkedCall,
    op: Op,
    operands: Sequence[Any],
    axes: Ints,
    dtype: DType,
    prepare: Callable[..., Any] = same,
) -> DaskArray:
    """The reduction of `prepare(*operands)`, with its axes kept."""
    combine, rank = op.reduction and op.reduction.combine, operands[0].ndim
    assert combine and op.reference
    # `nanmin` and `nanmax` would warn of a block of NaNs.
    reduce: Callable[..., Any] = combine.reduce if combine in (np.fmin, np.fmax) else op.reference
    options = {"dtype": dtype} if "dtype" in op.keywords and dtype.kind not in "mM" else {}
    reduce = functools.partial(reduce, axis=axes, keepdims=True, **options)
    function = functools.partial(_composed, reduce, prepare)
    labels = [trailing(x, rank) for x in operands]
    parts = call.chunking.blockwise(function, operands, labels, range(rank), dtype, collapsed=axes)
    return graphs.folded(parts, axes, combine)


def _finished(call: ChunkedCall, function: Callable[..., Any], *operands: Any) -> DaskArray:
    return graphs.with_ones(call.chunking.each(function, operands, call.dtype), call.shape)


def _fold(call: ChunkedCall, x: DaskArray, *named: Any) -> DaskArray:
    axes = axes_of(call, x)
    if named or not _is_cut(x, axes):
        return in_lanes(call, [x, *named], axes)
    return _finished(call, same, folded(call, call.op, [x], axes, working(call.dtype)))


FOLDING = ChunkedKernel(_fold, _PLAIN)  # of any reduction whose parts a ufunc combines


@kernel("mean nanmean var std nanvar nanstd", scope=_PLAIN)
def _moment(call: ChunkedCall, x: DaskArray, *named: Any) -> DaskArray:
    axes, name = axes_of(call, x), call.op.name
    natural = x.dtype if x.dtype.kind in "fcm" else FLOAT64
    dtype = call.options.get("dtype", natural)
    if named or dtype.kind != natural.kind or not _is_cut(x, axes):
        return in_lanes(call, [x, *named], axes)
    skips, dtype = name.startswith("nan"), working(dtype)
    count: Any = math.prod(x.shape[axis] for axis in axes)
    if skips:
        count = folded(call, statistical.count_nonzero, [x], axes, INT64, _is_number)
    total = folded(call, statistical.nansum if skips else statistical.sum, [x], axes, dtype)
    if name.endswith("mean"):
        return _finished(call, np.divide, total, count)
    mean = call.settle(call.chunking.each(np.divide, [total, count], dtype))
    deviations = functools.partial(_squared_deviations, skips)
    squares = folded(call, statistical.sum, [x, mean], axes, np.finfo(dtype).dtype, deviations)
    correction = call.options.get("correction", 0.0)
    spread = functools.partial(_spread, correction, skips, name.endswith("std"))
    return _finished(call, spread, squares, count)


@kernel("argmin argmax")
def _position(call: ChunkedCall, x: DaskArray) -> DaskArray:
    """The least position that holds the extreme, as NumPy breaks ties."""
    axes = axes_of(call, x)
    if not _is_cut(x, axes):
        return in_lanes(call, [x], axes)
    op = statistical.max if call.op is statistical.argmax else statistical.min
    extreme = call.settle(folded(call, op, [x], axes, x.dtype))
    offsets, stride = [], 1
    for axis in reversed(axes):
        make = functools.partial(counted, np.array([0, stride]))
        along = graphs.generated("positions", make, (x.chunks[axis],), INT64)
        offsets.append(graphs.with_ones(along, along.shape + (1,) * (x.ndim - axis - 1)))
        stride *= x.shape[axis]
    first = folded(call, statistical.min, [x, extreme, *offsets], axes, INT64, _positions_of)
    return graphs.with_ones(first, call.shape)


@kernel("norm vector_norm", scope=f"for vector and Frobenius norms, or else {LANES}")
def _norm(call: ChunkedCall, x: DaskArray) -> DaskArray:
    axes, order = axes_of(call, x), call.options.get("ord")
    is_of_matrix = call.op.name == "norm" and len(axes) == 2 and order not in (None, "fro", "f")
    if is_of_matrix or not _is_cut(x, axes):
        call.awaited_result = 0 if is_of_matrix else None  # some take an SVD
        return in_lanes(call, [x], axes)
    power, dtype = 2 if order is None or isinstance(order, str) else order, working(call.dtype)
    limits = {math.inf: statistical.max, -math.inf: statistical.min, 0: statistical.count_nonzero}
    op, power = (limits[power], 1) if power in limits else (statistical.sum, power)
    total = folded(call, op, [x], axes, dtype, functools.partial(_magnitudes, power, dtype))
    return _finished(call, np.power, total, 1 / power)


@kernel("sum_like")
def _sum_like(call: ChunkedCall, x: DaskArray, like: Any) -> DaskArray:
    require_arrays(x)
    whole = np.broadcast_shapes(x.shape, call.shape)
    x, axes = call.chunking.broadcast(x, whole), tuple(shapes.broadcast_axes(call.shape, whole))
    part = same if call.dtype.kind == "c" else np.real
    dtype = np.result_type(part(np.empty(0, x.dtype)), np.float32)
    return _finished(call, same, folded(call, statistical.sum, [x], axes, dtype, part))


@kernel("cumsum cumprod nancumsum nancumprod")
def _running(call: ChunkedCall, x: DaskArray) -> DaskArray:
    require_arrays(x)
    combine = np.add if call.op.name.endswith("sum") else np.multiply
    if call.op.name.startswith("nan") and x.dtype.kind in "fc":
        x = call.chunking.each(functools.partial(_without_nans, combine.identity), [x], x.dtype)
    x = reshaping.reshaped(call.chunking, x, call.shape)
    axis = call.options.get("axis", 0) % x.ndim
    accumulate = functools.partial(tasks.accumulated, combine, axis, call.dtype)
    edge = functools.partial(tasks.sliced, (*[slice(None)] * axis, slice(-1, None)))
    name, carries = graphs.new_name(call.op.name), graphs.new_name("carry")
    layer: dict[Any, Any] = {}
    for at in np.ndindex(*x.numblocks):
        layer[(name, *at)] = (accumulate, (x.name, *at))
        if at[axis]:
            layer[(carries, *at)] = (edge, (name, *at[:axis], at[axis] - 1, *at[axis + 1 :]))
            layer[(name, *at)] += ((carries, *at),)
    return call.chunking.tidied(graphs.array(name, layer, x.chunks, call.dtype, x))


@kernel("nanargmin nanargmax", scope=LANES)
def _reducing_lanes(call: ChunkedCall, x: DaskArray) -> DaskArray:
    if may_fail(call.op, [x]):  # a lane may hold only NaNs
        call.awaited_result = 0
    return in_lanes(call, [x], axes_of(call, x))


# These run on the workers.


def _composed(outer: Callable[..., Any], inner: Callable[..., Any], *blocks: Array) -> Any:
    return outer(inner(*blocks))


def _is_number(x: Array) -> Any:
    return x == x


def _without_nans(identity: int, x: Array) -> Any:
    return np.where(x == x, x, identity)


def _squared(x: Array) -> Any:
    return x.real * x.real + x.imag * x.imag if x.dtype.kind == "c" else np.square(x, out=x)


def _squared_deviations(skips_nans: bool, x: Array, mean: Array) -> Any:
    squares = _squared(x - mean)
    return np.where(x == x, squares, 0) if skips_nans else squares


def _spread(correction: float, skips_nans: bool, is_root: bool, squares: Array, count: Any) -> Any:
    freedom = np.maximum(count - correction, 0)
    variance = np.where(skips_nans & (freedom == 0), np.nan, squares / freedom)
    return np.sqrt(variance) if is_root else variance


def _positions_of(x: Array, extreme: Array, *offsets: Array) -> Any:
    return np.where((x == extreme) | (x != x), sum(offsets), np.iinfo(np.int64).max)


def _magnitudes(power: float, dtype: DType, x: Array) -> Any:
    return np.abs(x if x.dtype.kind == "c" else x.astype(dtype, copy=False)) ** power
