"""The same elements in another arrangement."""

import bisect
import functools
import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from teletensor_protocol import layout
from teletensor_protocol.dtypes import Array
from teletensor_protocol.indexing import slices_of
from teletensor_protocol.layout import Ints
from teletensor_server.backends.sources.source import Grain, Plan, Ranges, Reading, Source, shape_of
from teletensor_server.backends.view_plans import (
    Broadcast,
    Flip,
    Move,
    Reshape,
    Slice,
    Slide,
    Transpose,
)


class Viewed(Source):
    """`picked` has a range for each of the base's axes, in either direction.

    `axes` has the base's axis for each of its own, or None for one that is new.
    """

    is_view = True
    cost = 0

    def __init__(
        self, base: Source, picked: Sequence[range], axes: Sequence[int | None], shape: Ints
    ) -> None:
        grains = [Grain() if a is None else _grain_of(base.grains[a], picked[a]) for a in axes]
        super().__init__(shape, base.dtype, grains, [base])
        self.base, self.picked, self.axes = base, tuple(picked), tuple(axes)
        self.is_in_memory = base.is_in_memory

    def plan(self, ranges: Ranges) -> Plan:
        picked = list(self.picked)
        for axis, part in zip(self.axes, slices_of(ranges), strict=True):
            if axis is not None:
                picked[axis] = picked[axis][part]
        kept = [axis for axis in self.axes if axis is not None]

        def build(parts: Iterator[Array], _: Reading) -> Array:
            directions: Any = (*(slice(None, None, 1 if x.step > 0 else -1) for x in picked), ...)
            x = next(parts)[directions]
            dropped = [axis for axis in range(x.ndim) if axis not in kept]
            index = (*(None if a is None else slice(None) for a in self.axes), *[0] * len(dropped))
            x = x.transpose([*kept, *dropped])[(*index, ...)]
            return x if x.shape == shape_of(ranges) else np.broadcast_to(x, shape_of(ranges))

        return Plan([(self.base, tuple(map(ascending, picked)))], build)


def ascending(x: range) -> range:
    return range(x[0], x[0] + 1) if len(x) == 1 else x if x.step > 0 else x[::-1]


def _grain_of(grain: Grain, picked: range) -> Grain:
    rising = ascending(picked)
    inside = grain.seams[bisect.bisect_right(grain.seams, rising[0]) :]
    origin = max([0, *grain.seams[: len(grain.seams) - len(inside)]])
    if (gap := (origin - rising[0]) % grain.unit) and (not inside or rising[0] + gap < inside[0]):
        inside = (rising[0] + gap, *inside)
    seams = {len(range(rising[0], x, rising.step)) for x in inside if x <= rising[-1]}
    seams = seams if picked.step > 0 else {len(picked) - x for x in seams}
    unit = min(max(grain.unit // rising.step, 1), len(picked))
    return Grain(unit, tuple(sorted(seams)), grain.halo // rising.step)


class Reshaped(Source):
    """In row-major order. No axis of either has length 1."""

    cost = 0

    def __init__(self, base: Source, shape: Ints) -> None:
        old, new = ([1, *itertools.accumulate(x, operator.mul)] for x in (base.shape, shape))
        ends = sorted({*old} & {*new})
        # The runs of axes that hold the same elements, before and after.
        self._groups = [
            (slice(old.index(a), old.index(b)), slice(new.index(a), new.index(b)))
            for a, b in itertools.pairwise(ends)
        ]
        grains = [x for a, b in self._groups for x in _regrouped(base.grains[a], shape[b])]
        super().__init__(shape, base.dtype, grains, [base])
        self._base = base

    def plan(self, ranges: Ranges) -> Plan:
        covering: list[range] = []
        runs: list[tuple[int, int, list[int]]] = []  # what is read, the first element and the steps
        for old, new in self._groups:
            if old.stop - old.start == 1 == new.stop - new.start:
                covering += ranges[new]
                runs.append((len(covering[-1]), 0, [1]))
                continue
            pairs = list(zip(ranges[new], layout.dense_strides(self.shape[new]), strict=True))
            first, last = (sum(x[end] * stride for x, stride in pairs) for end in (0, -1))
            box, origin = _covering(self._base.shape[old], first, last)
            covering += box
            steps = [x.step * stride * (len(x) > 1) for x, stride in pairs]
            runs.append((math.prod(shape_of(box)), first - origin, steps))

        def build(parts: Iterator[Array], _: Reading) -> Array:
            x = next(parts).reshape([count for count, _, _ in runs])
            x = x[tuple(slice(first, None) for _, first, _ in runs)]
            pairs = zip(runs, x.strides, strict=True)
            strides = [step * stride for run, stride in pairs for step in run[2]]
            return as_strided(x, shape_of(ranges), strides, writeable=False)

        return Plan([(self._base, tuple(covering))], build)


def _regrouped(grains: Sequence[Grain], shape: Ints) -> Sequence[Grain]:
    if len(grains) == 1 == len(shape):
        return grains
    count, units = math.prod(x.unit for x in grains), []
    for n in reversed(shape):
        units.append(max(min(count, n), 1))
        count //= n
    return list(map(Grain, reversed(units)))


def _covering(shape: Ints, first: int, last: int) -> tuple[list[range], int]:
    """The least box that has a run of elements and no gaps, and the position of its first."""
    box: list[range] = []
    for n, stride in zip(shape, layout.dense_strides(shape), strict=True):
        is_whole = any(len(x) > 1 for x in box)
        box.append(range(n) if is_whole else range(first // stride % n, last // stride % n + 1))
    return box, sum(map(operator.mul, (x.start for x in box), layout.dense_strides(shape)))


class Windows(Source):
    """Those that slide along an axis, as a new last axis."""

    is_view = True
    cost = 0

    def __init__(self, base: Source, axis: int, length: int) -> None:
        shape, grains = [*base.shape, length], [*base.grains, Grain(length)]
        shape[axis] -= length - 1
        grain = _grain_of(grains[axis], range(shape[axis]))
        grains[axis] = grain._replace(halo=grain.halo + length - 1)
        super().__init__(tuple(shape), base.dtype, grains, [base])
        self._base, self._axis = base, axis
        self.weight /= length

    def plan(self, ranges: Ranges) -> Plan:
        *covering, within = ranges
        starts = covering[self._axis]
        covering[self._axis] = range(starts[0] + within[0], starts[-1] + within[-1] + 1)

        def build(parts: Iterator[Array], _: Reading) -> Array:
            x = next(parts)
            strides = [*x.strides, x.strides[self._axis] * within.step * (len(within) > 1)]
            strides[self._axis] *= starts.step * (len(starts) > 1)
            return as_strided(x, shape_of(ranges), strides, writeable=False)

        return Plan([(self._base, tuple(covering))], build)


def _moved(x: Source, move: Move | Slide) -> Source:
    if isinstance(move, Slide):
        return Windows(x, *move)
    axes: list[int | None]
    if isinstance(x, Viewed):
        base, picked, axes = x.base, list(x.picked), list(x.axes)
    else:
        base, picked, axes = x, list(x.whole), list(range(x.ndim))
    shape = x.shape
    match move:
        case Transpose(order):
            axes, shape = [axes[i] for i in order], tuple(shape[i] for i in order)
        case Slice(ranges):
            for axis, part in zip(axes, slices_of(ranges), strict=True):
                if axis is not None:
                    picked[axis] = picked[axis][part]
            shape = shape_of(ranges)
        case Flip(flipped):
            for axis in filter(lambda axis: axis is not None, map(axes.__getitem__, flipped)):
                picked[axis or 0] = picked[axis or 0][::-1]
        case Broadcast(shape):
            kept = (None if n == 1 else axis for n, axis in zip(x.shape, axes, strict=True))
            axes = [*[None] * (len(shape) - x.ndim), *kept]
        case Reshape(shape):
            old, new = (tuple(n for n in lengths if n != 1) for lengths in (x.shape, shape))
            if old != new:
                return reshaped(Reshaped(reshaped(x, old), new), shape)
            long = (axis for n, axis in zip(x.shape, axes, strict=True) if n != 1)
            axes = [None if n == 1 else next(long) for n in shape]
    is_same = shape == base.shape and tuple(picked) == base.whole
    is_same = is_same and all(axis == i or shape[i] == 1 for i, axis in enumerate(axes))
    return base if is_same else Viewed(base, picked, axes, shape)


def seen(x: Source, *moves: Move | Slide) -> Source:
    return functools.reduce(_moved, moves, x)


def sliced(x: Source, ranges: Sequence[range]) -> Source:
    return _moved(x, Slice(tuple(ranges)))


def along(x: Source, axis: int, part: range) -> Source:
    return sliced(x, (*x.whole[:axis], part, *x.whole[axis + 1 :]))


def reshaped(x: Source, shape: Sequence[int]) -> Source:
    return _moved(x, Reshape(tuple(shape)))


def transposed(x: Source, axes: Sequence[int]) -> Source:
    return _moved(x, Transpose(tuple(axes)))


def broadcast(x: Source, shape: Sequence[int]) -> Source:
    """As in an assignment, it may have more axes than that, of length 1."""
    fitted = reshaped(x, x.shape[max(x.ndim - len(shape), 0) :])
    return _moved(fitted, Broadcast(tuple(shape)))
