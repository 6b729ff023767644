"""Gradients of the ops that move, repeat, add or leave out elements."""

import itertools
from typing import Any

import numpy as np

from teletensor._array import creation, manipulation
from teletensor._array import elementwise as xp
from teletensor._gradients.registry import gradient, no_gradient
from teletensor._gradients.rules._arithmetic import along, at_least, cast_like, count_of
from teletensor._gradients.rules._composite import through
from teletensor._gradients.rules._positions import (
    indices_along,
    moved_back,
    other_axes,
    picked_slices,
)
from teletensor._handles.apply import apply
from teletensor._handles.handle import TensorHandle
from teletensor_protocol import shapes
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops import rearranging as ops
from teletensor_protocol.ops import selection, statistical

_STATISTICS = {
    "maximum": statistical.max,
    "minimum": statistical.min,
    "mean": statistical.mean,
    "median": statistical.median,
}

no_gradient(ops.packbits, ops.unpackbits)
gradient(ops.tril, lambda g, y, x, **attrs: apply(ops.tril, g, **attrs))
gradient(ops.triu, lambda g, y, x, **attrs: apply(ops.triu, g, **attrs))


@gradient(ops.roll)
def _roll(g: TensorHandle, y: Any, x: Any, *, shift: Ints, axis: Ints | None = None) -> Any:
    return apply(ops.roll, g, shift=[-n for n in shift], axis=axis)


@gradient(ops.insert)
def _insert(g: TensorHandle, y: Any, x: Any, positions: Any, values: Any, *, axis: int) -> Any:
    def inserted(x: TensorHandle, values: TensorHandle) -> TensorHandle:
        return apply(ops.insert, x, positions, values, axis=axis)

    return (
        lambda: moved_back(g, x, lambda n: inserted(n, creation.zeros_like(values, np.int64))),
        None,
        lambda: moved_back(g, values, lambda n: inserted(creation.zeros_like(x, np.int64), n)),
    )


@gradient(ops.delete)
def _delete(g: TensorHandle, y: Any, x: TensorHandle, positions: Any, *, axis: int) -> Any:
    return picked_slices(
        g, apply(ops.delete, indices_along(x, axis), positions, axis=0), axis % x.ndim
    )


@gradient(ops.repeat)
def _repeat(
    g: TensorHandle, y: Any, x: TensorHandle, *, axis: int, count: int = 1, counts: Any = None
) -> Any:
    axis, shape = axis % x.ndim, shapes.known(x._spec.shape)
    if counts is None and shape is not None:
        return g.reshape(*shape[: axis + 1], count, *shape[axis + 1 :]).sum(axis + 1)
    sources = apply(ops.repeat, indices_along(x, axis), axis=0, count=count, counts=counts)
    return picked_slices(g, sources, axis), None


@gradient(ops.tile)
def _tile(g: TensorHandle, y: TensorHandle, x: TensorHandle, *, reps: Ints) -> TensorHandle:
    shape = shapes.known(x._spec.shape)
    if shape is None:
        return moved_back(g, x, lambda numbers: apply(ops.tile, numbers, reps=reps))
    pairs = reversed(list(itertools.zip_longest(reps[::-1], shape[::-1], fillvalue=1)))
    tiles = g.reshape([n for pair in pairs for n in pair])
    return tiles.sum(tuple(range(0, tiles.ndim, 2))).reshape(shape)


@gradient(ops.pad)
def _pad(
    g: TensorHandle,
    y: TensorHandle,
    x: TensorHandle,
    *,
    widths: Ints,
    mode: str = "constant",
    values: Any = None,
    stat_length: Ints | None = None,
    reflect_type: str | None = None,
) -> Any:
    pairs = list(zip(widths[::2], widths[1::2], strict=True))
    if mode in ("constant", "empty"):

        def frame(numbers: TensorHandle) -> TensorHandle:
            return apply(ops.pad, creation.zeros_like(x, np.int64), widths=widths, values=numbers)

        middle = tuple(slice(before, -after or None) for before, after in pairs)
        return lambda: g[middle], lambda: moved_back(g, values, frame)

    def padded(x: TensorHandle, values: Any) -> TensorHandle:
        for axis, pair in enumerate(pairs):
            if not any(pair):
                continue
            if mode == "linear_ramp":
                ends = cast_like(0 if values is None else values, x)
                x = _with_ramps(x, axis, pair, manipulation.broadcast_to(ends, (x.ndim, 2))[axis])
            elif mode in _STATISTICS:
                x = _with_statistics(x, axis, pair, mode, stat_length)
            else:
                x = _with_copies(x, axis, pair, mode, is_odd=reflect_type == "odd")
        return x

    return through(padded, g, x, values)


def _with_ramps(x: TensorHandle, axis: int, widths: Ints, ends: TensorHandle) -> TensorHandle:
    before, after = (
        creation.linspace(ends[side], x.take(side, axis), widths[side], False, axis=axis)
        for side in (0, -1)
    )
    return manipulation.concat([before, x, manipulation.flip(after, axis)], axis)


def _with_statistics(
    x: TensorHandle, axis: int, widths: Ints, mode: str, lengths: Ints | None
) -> TensorHandle:
    def margin(part: slice, width: int) -> TensorHandle:
        statistic = apply(_STATISTICS[mode], along(x, axis, part), axis=axis, keepdims=True)
        return apply(ops.repeat, statistic, axis=axis, count=width)

    head = slice(lengths[2 * axis] if lengths else None)
    tail = slice(-lengths[2 * axis + 1] if lengths else None, None)
    return manipulation.concat([margin(head, widths[0]), x, margin(tail, widths[1])], axis)


def _with_copies(x: TensorHandle, axis: int, widths: Ints, mode: str, *, is_odd: bool) -> Any:
    sources = apply(ops.pad, indices_along(x, axis), widths=widths, mode=mode)
    copies = apply(selection.take, x, sources, axis=axis)
    if not is_odd:
        return copies
    # Each reflection turns the lane upside down about an end, so two raise it by twice its span.
    period = at_least(count_of(indices_along(x, axis), None) - (mode == "reflect"), 1)
    turns = (indices_along(sources, 0) - widths[0]) // period
    turns = manipulation.expand_dims(turns, other_axes(x, axis))
    first, last = along(x, axis, slice(1)), along(x, axis, slice(-1, None))
    upright = xp.where(turns % 2, first + last - copies, copies)
    return upright + cast_like(turns, x) * (last - first)
