"""Slices, transposes, reshapes and joins, and writing through them."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import dask.array as da
import numpy as np

from teletensor_protocol import indexing, layout, shapes
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops.strided import COMBINERS
from teletensor_server.backends import view_plans
from teletensor_server.backends.cluster import graphs, tasks
from teletensor_server.backends.cluster.chunking import Chunking, evenly, is_array, rechunked
from teletensor_server.backends.cluster.graphs import DaskArray
from teletensor_server.backends.cluster.kernels import elementwise
from teletensor_server.backends.cluster.kernels.table import (
    ClusterCall,
    kernel,
    require,
    require_arrays,
)
from teletensor_server.backends.resident import DeclinedError
from teletensor_server.backends.view_plans import Broadcast, Flip, Move, Reshape, Slice, Transpose

_WINDOWS = "for views that do not overlap themselves"


class _Piece(NamedTuple):
    """What a range covers of one block, along an axis."""

    block: int
    part: slice
    length: int


def _pieces(lengths: Ints, picked: range) -> list[_Piece]:
    pieces = []
    for block, span in enumerate(graphs.spans(lengths)):
        before = len(range(picked.start, min(span.start, picked.stop), picked.step))
        if part := range(picked.start, min(span.stop, picked.stop), picked.step)[before:]:
            within = slice(part.start - span.start, part[-1] - span.start + 1, part.step)
            pieces.append(_Piece(block, within, len(part)))
    return pieces


def _covered(x: DaskArray, ranges: Sequence[range]) -> tuple[graphs.Chunks, list[Any]]:
    """A slice's chunks; and for each of its blocks, its index, x's block and the part of that."""
    pieces = list(map(_pieces, x.chunks, ranges))
    chunks = tuple(tuple(piece.length for piece in axis) for axis in pieces)
    blocks = zip(np.ndindex(*map(len, chunks)), itertools.product(*pieces), strict=True)
    return chunks, [
        (at, tuple(p.block for p in own), tuple(p.part for p in own)) for at, own in blocks
    ]


def sliced(x: DaskArray, ranges: Sequence[range]) -> DaskArray:
    if tuple(map(len, ranges)) == x.shape:
        return x
    (chunks, blocks), name = _covered(x, ranges), graphs.new_name("slice")
    layer = {
        (name, *at): (functools.partial(tasks.sliced, part), (x.name, *source))
        for at, source, part in blocks
    }
    return graphs.array(name, layer, chunks, x.dtype, x)


def _pasted(x: DaskArray, ranges: Sequence[range], new: DaskArray) -> DaskArray:
    """Only the blocks that the ranges touch are copied."""
    (chunks, blocks), name = _covered(x, ranges), graphs.new_name("assign")
    new = rechunked(new, chunks)
    layer: dict[Any, Any] = {
        (name, *at): (tasks.same, (x.name, *at)) for at in np.ndindex(*x.numblocks)
    }
    for at, target, part in blocks:
        paste = functools.partial(tasks.pasted, part)
        layer[(name, *target)] = (paste, (x.name, *target), (new.name, *at))
    return graphs.array(name, layer, x.chunks, x.dtype, x, new)


def reshaped(chunking: Chunking, x: DaskArray, shape: Ints) -> DaskArray:
    if [n for n in x.shape if n != 1] == [n for n in shape if n != 1]:
        return graphs.with_ones(x, shape)
    x = graphs.with_ones(x, tuple(n for n in x.shape if n != 1))
    new = tuple(n for n in shape if n != 1)
    # Dask can merge axes or split one, but not both at once. Axes that stay are left out of it.
    ends = set(itertools.accumulate(x.shape, operator.mul))
    ends &= set(itertools.accumulate(new, operator.mul))
    merged = tuple(b // a for a, b in itertools.pairwise([1, *sorted(ends)]))
    for axis, length in enumerate(merged):
        stop = axis + 1
        while math.prod(x.shape[axis:stop]) < length:
            stop += 1
        x = _merged(chunking, x, axis, stop)
    return graphs.with_ones(chunking.tidied(x.reshape(new)), shape)


def _merged(chunking: Chunking, x: DaskArray, start: int, stop: int) -> DaskArray:
    """Each block has to be a run of the new axis, so only the outermost long side is cut."""
    if stop - start < 2:
        return x
    others = math.prod(x.chunksize[:start] + x.chunksize[stop:]) * x.itemsize
    run = max(math.prod(x.chunksize[start:stop]), chunking.chunk_bytes // others)
    chunks = list(x.chunks)
    if any(len(lengths) > 1 for lengths in chunks[start + 1 : stop]):
        for axis in reversed(range(start, stop)):
            chunks[axis] = evenly(x.shape[axis], max(min(run, x.shape[axis]), 1))
            run //= x.shape[axis]
    x = rechunked(x, tuple(chunks))
    runs = tuple(map(math.prod, itertools.product(*chunks[start:stop])))
    return graphs.relaid(x, (*chunks[:start], runs, *chunks[stop:]))


def _moved(chunking: Chunking, x: DaskArray, move: Move) -> DaskArray:
    match move:
        case Transpose(axes):
            return x.transpose(axes)
        case Reshape(shape):
            return reshaped(chunking, x, shape)
        case Slice(ranges):
            return sliced(x, ranges)
        case Flip(axes):
            return da.flip(x, axes)
        case Broadcast(shape):
            return chunking.broadcast(x, shape)


def seen(chunking: Chunking, x: DaskArray, moves: Sequence[Move]) -> DaskArray:
    return functools.reduce(functools.partial(_moved, chunking), moves, x)


def written(
    chunking: Chunking, x: DaskArray, moves: Sequence[Move], change: Callable[[Any], DaskArray]
) -> DaskArray:
    """x, with `change` made to what the moves lead to."""
    if not moves:
        return change(x)
    new = written(chunking, _moved(chunking, x, moves[0]), moves[1:], change)
    match moves[0]:
        case Transpose(axes):
            return new.transpose(layout.inverse(axes))
        case Reshape():
            return rechunked(reshaped(chunking, new, x.shape), x.chunks)
        case Slice(ranges):
            return _pasted(x, ranges, new)
        case Flip(axes):
            return da.flip(new, axes)
    raise DeclinedError


def window_moves(call: ClusterCall, base: DaskArray, offset: int) -> list[Move]:
    options = call.options
    if "shape" not in options:
        return []
    moves = view_plans.plan(
        base.shape, options["order"], offset, options["shape"], options["strides"]
    )
    if moves is None:
        raise DeclinedError
    return moves


def index_moves(shape: Ints, terms: Sequence[indexing.Term]) -> list[Move]:
    offset, picked, strides = indexing.select(shape, layout.dense_strides(shape), terms)
    known = shapes.known(picked)
    if known is None or 0 in known:
        raise DeclinedError
    moves = view_plans.plan(shape, tuple(range(len(shape))), offset, known, strides)
    assert moves is not None
    return moves


def fitted(operand: Any, rank: int) -> Any:
    """An assigned array may have more axes than its target, of length 1."""
    is_deeper = is_array(operand) and operand.ndim > rank
    return graphs.without_axes(operand, range(operand.ndim - rank)) if is_deeper else operand


@kernel("strided_view", scope=_WINDOWS)
def _strided_view(call: ClusterCall, base: DaskArray, offset: int) -> DaskArray:
    return seen(call.chunking, base, window_moves(call, base, offset))


@kernel("strided_update", scope=f"{_WINDOWS}, and not for @=", takes_empty=True)
def _strided_update(call: ClusterCall, base: DaskArray, offset: int, operand: Any) -> DaskArray:
    how = {name: call.options.get(name, "") for name in ("part", "combine")}
    require(how["combine"] != "matmul")
    update = functools.partial(tasks.updated, **how)
    if 0 in call.options.get("shape", ()):
        return base
    elementwise.try_scalars(update, [base, operand])
    if how["combine"] and elementwise.may_fail(COMBINERS[how["combine"]], [base, operand]):
        call.awaited_result = 0

    def change(old: DaskArray) -> DaskArray:
        new = call.chunking.each(update, [old, fitted(operand, old.ndim)], base.dtype)
        require(new.shape == old.shape)  # a unary op ignores its operand, whatever the shape
        return new

    return written(call.chunking, base, window_moves(call, base, offset), change)


@kernel("getitem")
def _getitem(call: ClusterCall, x: DaskArray) -> DaskArray:
    return seen(call.chunking, x, index_moves(x.shape, indexing.from_text(call.options["index"])))


@kernel("unstack")
def _unstack(call: ClusterCall, x: DaskArray) -> list[DaskArray]:
    axis = call.options.get("axis", 0) % x.ndim
    before = (slice(None),) * axis
    return [
        seen(call.chunking, x, index_moves(x.shape, (*before, i))) for i in range(x.shape[axis])
    ]


@kernel("copy")
def _copy(call: ClusterCall, x: DaskArray) -> DaskArray:
    return x


@kernel("reshape reshape_like")
def _reshape(call: ClusterCall, x: DaskArray, *like: Any) -> DaskArray:
    require_arrays(x)
    return reshaped(call.chunking, x, call.shape)


@kernel("permute_dims")
def _permute_dims(call: ClusterCall, x: DaskArray) -> DaskArray:
    axes = call.options.get("axes", range(x.ndim)[::-1])
    return x.transpose([axis % x.ndim for axis in axes]) if x.ndim > 1 else x


@kernel("broadcast_to")
def _broadcast_to(call: ClusterCall, x: DaskArray) -> DaskArray:
    return call.chunking.broadcast(x, call.shape)


@kernel("concat stack", takes_empty=True)
def _join(call: ClusterCall, *arrays: DaskArray) -> DaskArray:
    axis = call.options.get("axis", 0) % len(call.shape)
    parts = [
        x if x.dtype == call.dtype else call.chunking.each(np.asarray, [x], call.dtype)
        for x in arrays
        if x.size
    ]
    if call.op.name == "stack":
        parts = [graphs.with_ones(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in parts]
    model = max(parts, key=lambda x: x.size).chunks
    parts = [rechunked(x, (*model[:axis], x.chunks[axis], *model[axis + 1 :])) for x in parts]
    return call.chunking.tidied(da.concatenate(parts, axis))
