"""Views, writes through them, joins and padding."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from teletensor_protocol import indexing, layout, shapes
from teletensor_protocol.dtypes import Array
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops.strided import COMBINERS
from teletensor_server.backends import view_plans
from teletensor_server.backends.resident import DeclinedError
from teletensor_server.backends.sources import formulas, joins, tasks, views
from teletensor_server.backends.sources.kernels.table import (
    Call,
    is_array,
    kernel,
    may_fail,
    require,
    require_arrays,
    try_scalars,
)
from teletensor_server.backends.sources.leaves import InMemory
from teletensor_server.backends.sources.picks import Picked
from teletensor_server.backends.sources.source import Source
from teletensor_server.backends.view_plans import Move, Slide


def window_moves(call: Call, base: Source, offset: int) -> list[Move | Slide]:
    options = call.options
    if "shape" not in options:
        return []
    window = options["order"], offset, options["shape"], options["strides"]
    if (moves := view_plans.plan_sliding(base.shape, *window)) is None:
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


def assigned(operand: Any, target: Source, shape: Ints) -> Source:
    """What an assignment puts in so many of the target's elements."""
    if not is_array(operand):
        return views.broadcast(InMemory(tasks.updated(np.empty((), target.dtype), operand)), shape)
    return views.broadcast(formulas.cast(operand, target.dtype), shape)


def updated(call: Call, old: Source, operand: Any) -> Source:
    how = {name: call.options.get(name, "") for name in ("part", "combine")}
    if not any(how.values()):
        return assigned(operand, old, old.shape)
    require(how["combine"] != "matmul")
    update = functools.partial(tasks.updated, **how)
    if how["combine"] and len(COMBINERS[how["combine"]].inputs) == 1:
        operand = 0  # it is ignored, whatever its shape
    try_scalars(update, [old, operand])
    if how["combine"] and may_fail(COMBINERS[how["combine"]], [old, operand]):
        call.awaited_result = 0
    fitted = views.broadcast(operand, old.shape) if is_array(operand) else operand
    return formulas.Mapped(update, [old, fitted], old.dtype)


@kernel("strided_view")
def _strided_view(call: Call, base: Source, offset: int) -> Source:
    return views.seen(base, *window_moves(call, base, offset))


@kernel("strided_update")
def _strided_update(call: Call, base: Source, offset: int, operand: Any) -> Source:
    if 0 in call.options.get("shape", ()):
        return base
    moves = window_moves(call, base, offset)
    return joins.written(base, moves, lambda old: updated(call, old, operand))


@kernel("getitem")
def _getitem(call: Call, x: Source) -> Source:
    return views.seen(x, *index_moves(x.shape, indexing.from_text(call.options["index"])))


@kernel("unstack")
def _unstack(call: Call, x: Source) -> list[Source]:
    axis = call.options.get("axis", 0) % x.ndim
    parts = (views.along(x, axis, range(i, i + 1)) for i in range(x.shape[axis]))
    return [views.reshaped(part, call.shape) for part in parts]


@kernel("copy reshape reshape_like")
def _reshape(call: Call, x: Source, *like: Any) -> Source:
    require_arrays(x)
    return views.reshaped(x, call.shape)


@kernel("permute_dims")
def _permute_dims(call: Call, x: Source) -> Source:
    return views.transposed(x, [a % x.ndim for a in call.options.get("axes", range(x.ndim)[::-1])])


@kernel("broadcast_to")
def _broadcast_to(call: Call, x: Source) -> Source:
    return views.broadcast(x, call.shape)


@kernel("concat stack")
def _join(call: Call, *arrays: Source) -> Source:
    axis = call.options.get("axis", 0) % len(call.shape)
    parts = [formulas.cast(x, call.dtype) for x in arrays if x.size]
    if call.op.name == "stack":
        parts = [views.reshaped(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in parts]
    return joins.joined(parts, axis)


@kernel("roll")
def _roll(call: Call, x: Source) -> Source:
    require_arrays(x)
    shifts, axes = call.options["shift"], call.options.get("axis")
    if axes is None:
        x, axes = views.reshaped(x, [x.size]), (0,)
    totals = [0] * x.ndim
    for shift, axis in np.broadcast(np.array(shifts, object), axes):
        totals[axis] += shift
    for axis, (n, total) in enumerate(zip(x.shape, totals, strict=True)):
        if cut := -total % n:
            halves = range(cut, n), range(cut)
            x = joins.joined([views.along(x, axis, half) for half in halves], axis)
    return views.reshaped(x, call.shape)


@kernel("repeat")
def _repeat(call: Call, x: Source, *counts: Any) -> Source:
    require(is_array(x) and x.ndim and not counts)
    cut = call.options["axis"] % x.ndim + 1
    before, after = x.shape[:cut], x.shape[cut:]
    x = views.reshaped(x, (*before, 1, *after))
    x = views.broadcast(x, (*before, call.options.get("count", 1), *after))
    return views.reshaped(x, call.shape)


@kernel("tile")
def _tile(call: Call, x: Source) -> Source:
    require_arrays(x)
    shape = (1,) * (len(call.shape) - x.ndim) + x.shape
    pairs = [(total // n, n) for total, n in zip(call.shape, shape, strict=True)]
    x = views.reshaped(x, [length for n in shape for length in (1, n)])
    return views.reshaped(views.broadcast(x, list(itertools.chain(*pairs))), call.shape)


@kernel("pad")
def _pad(call: Call, x: Source, *named: Any) -> Source:
    require(is_array(x) and x.size and call.options.get("reflect_type", "even") == "even")
    mode, widths = call.options.get("mode", "constant"), call.options["widths"]
    require(mode in ("constant", "empty", "edge", "wrap", "reflect", "symmetric"))
    require(8 * max(widths, default=0) <= call.small_bytes)
    given = [call.read(y) if is_array(y) else y for y in named]
    fills = np.broadcast_to(given[0] if given else np.zeros((), x.dtype), (x.ndim, 2))
    for axis, n in enumerate(x.shape):
        parts = []
        sides = range(-widths[2 * axis], 0), range(n, n + widths[2 * axis + 1])
        for side, fill in zip(sides, fills[axis], strict=True):
            if side and mode in ("constant", "empty"):
                one = np.pad(np.empty(0, x.dtype), (1, 0), constant_values=fill)
                shape = (*x.shape[:axis], len(side), *x.shape[axis + 1 :])
                parts.append(views.broadcast(InMemory(one), shape))
            elif side:
                parts.append(taken(x, axis, _folded(np.array(side), n, mode)))
        parts.insert(bool(sides[0]), x)
        x = joins.joined(parts, axis)
    return x


def _folded(positions: Array, n: int, mode: str) -> Array:
    """The elements that padding repeats."""
    if mode == "edge" or n == 1:
        return np.clip(positions, 0, n - 1)
    if mode == "wrap":
        return positions % n
    period = 2 * n - 2 * (mode == "reflect")
    positions = positions % period
    return np.where(positions < n, positions, period - positions - (mode == "symmetric"))


def taken(x: Source, axis: int, indices: Array) -> Source:
    order = [axis, *(a for a in range(x.ndim) if a != axis)]
    return views.transposed(Picked(views.transposed(x, order), [indices]), layout.inverse(order))
