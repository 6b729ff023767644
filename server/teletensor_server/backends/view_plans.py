"""Turns a view's window (an offset, a shape and strides) into moves that any array library has.

A slice or transpose of the base comes out as just that. Axes are merged only where the window
runs across them, since a reshape can cost a library without strides a copy of everything.
"""

import itertools
import math
from typing import NamedTuple, TypeAlias

from teletensor_protocol import layout
from teletensor_protocol.errors import InvalidIndexError
from teletensor_protocol.layout import Ints


class Transpose(NamedTuple):
    axes: Ints


class Reshape(NamedTuple):
    shape: Ints  # in row-major order


class Slice(NamedTuple):
    ranges: tuple[range, ...]  # ascending, one for each axis


class Flip(NamedTuple):
    axes: Ints


class Broadcast(NamedTuple):
    shape: Ints


Move: TypeAlias = Transpose | Reshape | Slice | Flip | Broadcast


class Slide(NamedTuple):
    """Windows along an axis, as a new last axis. Few libraries have it."""

    axis: int
    length: int


class _Run(NamedTuple):
    """Evenly spaced elements."""

    length: int
    step: int


class _Axis(NamedTuple):
    length: int
    start: int
    runs: list[_Run]  # the widest step first

    @property
    def last(self) -> int:
        return self.start + sum((run.length - 1) * run.step for run in self.runs)


def plan(base: Ints, order: Ints, offset: int, shape: Ints, strides: Ints) -> list[Move] | None:
    """The moves from an array of shape `base` to a window that is not empty.

    None if there are none: a sliding window, say, overlaps itself.
    """
    before, after = layout.reach(shape, strides)
    if offset + before < 0 or offset + after >= math.prod(base):
        raise InvalidIndexError(
            f"elements {offset + before} to {offset + after} are not all in an array of "
            f"{math.prod(base)}"
        )
    moving = [axis for axis, n in enumerate(shape) if n > 1 and strides[axis]]
    moving.sort(key=lambda axis: -abs(strides[axis]))
    runs = _joined([_Run(shape[axis], abs(strides[axis])) for axis in moving])
    order = tuple(axis % len(base) for axis in order)
    cuts = _cuts(_spread([base[axis] for axis in order if base[axis] > 1], offset + before, runs))
    if cuts is None:
        return None
    moves = [
        Transpose(order),
        *cuts,
        Reshape(tuple(shape[axis] for axis in moving)),
        Flip(tuple(i for i, axis in enumerate(moving) if strides[axis] < 0)),
        Transpose(layout.inverse(moving)),
        Reshape(tuple(n if axis in moving else 1 for axis, n in enumerate(shape))),
        Broadcast(shape),
    ]
    return _needed(base, moves)


def plan_sliding(
    base: Ints, order: Ints, offset: int, shape: Ints, strides: Ints
) -> list[Move | Slide] | None:
    """As `plan`, for a window that may overlap itself as sliding ones do."""
    moving = [axis for axis, n in enumerate(shape) if n > 1 and strides[axis]]
    for outer, inner in itertools.permutations(moving, 2):
        step, rest = divmod(abs(strides[outer]), abs(strides[inner]))
        if not rest and step < shape[inner]:
            break
    else:
        moves = plan(base, order, offset, shape, strides)
        return None if moves is None else list(moves)
    # One run of elements has both axes, once they go forwards.
    flipped = tuple(axis for axis in (outer, inner) if strides[axis] < 0)
    offset += sum((shape[axis] - 1) * strides[axis] for axis in flipped)
    starts, kept = range(0, (shape[outer] - 1) * step + 1, step), list(range(len(shape)))
    kept.remove(inner)
    merged = tuple(starts[-1] + shape[inner] if axis == outer else shape[axis] for axis in kept)
    steps = tuple(abs(strides[inner]) if axis == outer else strides[axis] for axis in kept)
    if (earlier := plan_sliding(base, order, offset, merged, steps)) is None:
        return None
    ranges = tuple(starts if axis == outer else range(shape[axis]) for axis in (*kept, inner))
    slide = Slide(kept.index(outer), shape[inner])
    back = Transpose(layout.inverse((*kept, inner)))
    return [*earlier, slide, Slice(ranges), back, Flip(flipped)]


def shape_after(shape: Ints, move: Move) -> Ints:
    if isinstance(move, Transpose):
        return tuple(shape[axis] for axis in move.axes)
    if isinstance(move, Slice):
        return tuple(map(len, move.ranges))
    return shape if isinstance(move, Flip) else move.shape


def _joined(runs: list[_Run]) -> list[_Run]:
    joined: list[_Run] = []
    for run in runs:
        is_continued = joined and joined[-1].step == run.length * run.step
        joined.append(_Run(joined.pop().length * run.length, run.step) if is_continued else run)
    return joined


def _spread(lengths: list[int], first: int, runs: list[_Run]) -> list[_Axis]:
    """Gives each run to the axis that it moves along, and merges axes until that can be done."""
    strides = layout.dense_strides(tuple(lengths))
    axes = [_Axis(n, first // stride % n, []) for n, stride in zip(lengths, strides, strict=True)]
    pending = list(runs)
    while pending:
        length, stride = pending.pop()
        at = next(i for i, unit in enumerate(strides) if unit <= stride)
        step, rest = divmod(stride, strides[at])
        axis = axes[at]
        fitting = (axis.length - 1 - axis.last) // step + 1
        if not rest and length <= fitting:
            axis.runs.insert(0, _Run(length, step))
        elif not rest and fitting * step == axis.length and length % fitting == 0:
            axis.runs.insert(0, _Run(fitting, step))  # and it goes on in the next row
            pending.append(_Run(length // fitting, fitting * stride))
        else:
            at -= not rest
            merged = [*lengths[:at], lengths[at] * lengths[at + 1], *lengths[at + 2 :]]
            return _spread(merged, first, runs)
    return axes


def _cuts(axes: list[_Axis]) -> list[Move] | None:
    """An axis with several runs is folded into rows, until each has at most one."""
    moves: list[Move] = [Reshape(tuple(axis.length for axis in axes))]
    if all(len(axis.runs) < 2 for axis in axes):
        runs = [axis.runs[0] if axis.runs else _Run(1, 1) for axis in axes]
        pairs = zip(axes, runs, strict=True)
        return [*moves, Slice(tuple(range(x.start, x.last + 1, run.step) for x, run in pairs))]
    ranges, folded = [], []
    for axis in axes:
        if len(axis.runs) < 2:
            ranges.append(range(axis.length))
            folded.append(axis)
            continue
        (count, step), *inner = axis.runs
        width = _largest_divisor(step, axis.length - (count - 1) * step)
        span = (count - 1) * step + width
        start = min(axis.start, axis.length - span)
        row = _Axis(width, axis.start - start, inner)
        if row.last >= width:
            return None
        ranges.append(range(start, start + span))
        folded += [_Axis(span // width, 0, [_Run(count, step // width)]), row]
    rest = _cuts(folded)
    return None if rest is None else [*moves, Slice(tuple(ranges)), *rest]


def _largest_divisor(number: int, limit: int) -> int:
    if number <= limit:
        return number
    small = [d for d in range(1, min(math.isqrt(number), limit) + 1) if number % d == 0]
    return max(d for x in small for d in (x, number // x) if d <= limit)


def _needed(shape: Ints, moves: list[Move]) -> list[Move]:
    kept: list[tuple[Ints, Move]] = []  # each with the shape that it starts from
    for move in moves:
        if isinstance(move, Reshape) and kept and isinstance(kept[-1][1], Reshape):
            shape, _ = kept.pop()
        after = shape_after(shape, move)
        if isinstance(move, Transpose):
            is_idle = list(move.axes) == sorted(move.axes)
        else:
            is_idle = not move.axes if isinstance(move, Flip) else after == shape
        if not is_idle:
            kept.append((shape, move))
        shape = after
    return [move for _, move in kept]
