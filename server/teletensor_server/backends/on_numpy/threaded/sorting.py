"""Sorting, and finding distinct values."""

from typing import Any

import numpy as np

from teletensor_protocol.dtypes import INT64, Array
from teletensor_server.backends.on_numpy.threaded import (
    copies,
    ordering,
    partitioning,
    slices,
    vectors,
)
from teletensor_server.backends.on_numpy.threaded.slices import Axis
from teletensor_server.backends.on_numpy.threaded.table import Call, first_input, kernel, weighted
from teletensor_server.backends.on_numpy.threaded.team import Team, places, require
from teletensor_server.backends.on_numpy.threaded.vectors import Vector

_RADIX_BYTES = 2  # NumPy's stable sort of integers up to this size takes linear time


@kernel("partition argpartition")
def _by_lanes(call: Call, x: Array, *, axis: int = -1, **_: Any) -> list[Any]:
    return slices.run(call, _across(x, axis))


def _across(x: Array, axis: int) -> list[Axis]:
    return [Axis([other], other) for other in slices.other_axes(x, [axis])]


@kernel("sort", weighted(first_input, 1 / 2))
def _sort(call: Call, x: Array, *, axis: int = -1, kind: Any = None) -> list[Any]:
    def sort_lanes(lanes: Array, out: Array) -> None:
        out[...] = lanes
        out.sort(axis, kind)

    if x.shape[axis] < x.size:
        return slices.run(call, _across(x, axis), into=sort_lanes)
    lane = _only_lane(x, kind)
    if call.team.threads <= 2 and not _is_stable(kind):  # such values would be sorted twice
        require(not partitioning.has_common_value(np.sort(partitioning.sample_of(lane))))
    return [Vector(call.team, lane).sorted(kind).reshape(x.shape)]


@kernel("argsort")
def _argsort(call: Call, x: Array, *, axis: int = -1, kind: str | None = None) -> list[Any]:
    if x.shape[axis] < x.size:
        return slices.run(call, _across(x, axis))
    lane = _only_lane(x, kind)
    if not _is_stable(kind):  # how it orders ties only NumPy's own kernel can tell
        require(not partitioning.has_few_runs(lane))
        require(_are_distinct(np.sort(partitioning.sample_of(lane))))
        with call.team.fork() as team:
            _check_distinct(team, Vector(team, lane).sorted())
    return [ordering.stable_order(call.team, lane).reshape(x.shape)]


def _is_stable(kind: str | None) -> bool:
    return (kind or "q")[0].lower() in "sm"


def _only_lane(x: Array, kind: str | None) -> Array:
    lane = x.reshape(-1)
    require(vectors.takes(x.dtype))
    if _is_stable(kind):
        require(x.itemsize > _RADIX_BYTES and not partitioning.has_few_runs(lane))
    return lane


def _check_distinct(team: Team, ordered: Array) -> None:
    pieces = team.pieces(len(ordered), 1)
    require(
        all(team.map(lambda piece: _are_distinct(ordered[piece.start : piece.stop + 1]), pieces))
    )


def _are_distinct(ordered: Array) -> bool:
    has_two_nans = len(ordered) > 1 and np.isnan(ordered[-2])
    return not (has_two_nans or (ordered[1:] == ordered[:-1]).any())


@kernel("unique", weighted(first_input, 1 / 2))
def _unique(
    call: Call,
    x: Array,
    *,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    equal_nan: bool = True,
) -> list[Any]:
    team = call.team
    require(axis is None and vectors.takes(x.dtype) and (equal_nan or x.dtype.kind != "f"))
    if not (return_index or return_inverse):
        runs = _Runs(team, Vector(team, copies.unordered(team, x)).sorted())
        return [runs.firsts(runs.values), *([runs.lengths()] if return_counts else [])]
    flat = copies.flattened(team, x)
    if not return_index and x.dtype.kind == "f":  # NumPy then sorts unstably
        with team.fork() as checking:
            Vector(checking, flat)
    order, values = ordering.stable_order(team, flat), team.vector(x.size, x.dtype)
    team.map(lambda p: flat.take(order[p], out=values[p], mode="clip"), team.pieces(x.size))
    runs = _Runs(team, values)
    results = [runs.firsts(values)]
    results += [runs.firsts(order)] if return_index else []
    results += [runs.numbers(order).reshape(x.shape)] if return_inverse else []
    return results + ([runs.lengths()] if return_counts else [])


class _Runs:
    """Of equal values in a sorted vector. Its NaNs are one run."""

    def __init__(self, team: Team, values: Array) -> None:
        self._team, self.values = team, values
        self._first_nan = int(values.searchsorted(values[-1])) if np.isnan(values[-1]) else None
        pieces = team.pieces(len(values), 2 * INT64.itemsize + 1)
        counts = team.map(lambda piece: int(np.count_nonzero(self._begin(piece))), pieces)
        self._count = sum(counts)
        self._tasks = list(zip(pieces, places(counts), strict=True))

    def _begin(self, piece: slice) -> Array:
        """Whether a run begins at each of these elements."""
        values, start, stop = self.values, max(piece.start, 1), piece.stop
        begins = np.empty(stop - piece.start, bool)
        begins[0] = True
        np.not_equal(
            values[start:stop], values[start - 1 : stop - 1], begins[start - piece.start :]
        )
        if self._first_nan is not None:
            begins[max(self._first_nan + 1 - piece.start, 0) :] = False
        return begins

    def firsts(self, x: Array) -> Array:
        """The elements of another such vector, where the runs begin."""
        if self._count == len(x):
            return x
        result = self._team.vector(self._count, x.dtype)

        def pick(task: tuple[slice, slice]) -> None:
            piece, place = task
            x[piece].take(np.flatnonzero(self._begin(piece)), out=result[place], mode="clip")

        self._team.map(pick, [task for task in self._tasks if task[1].start < task[1].stop])
        return result

    def lengths(self) -> Array:
        result = self._team.vector(self._count, INT64)

        def measure(task: tuple[slice, slice]) -> None:
            piece, place = task
            starts = np.flatnonzero(self._begin(piece))
            np.subtract(starts[1:], starts[:-1], out=result[place][:-1])
            last = piece.start + starts[-1]
            result[place.stop - 1] = self.values.searchsorted(self.values[last], "right") - last

        self._team.map(measure, [task for task in self._tasks if task[1].start < task[1].stop])
        return result

    def numbers(self, order: Array) -> Array:
        """The run of each element, at the position that it had before it was sorted."""
        result = self._team.vector(len(order), INT64)

        def number(task: tuple[slice, slice]) -> None:
            piece, place = task
            numbers = np.cumsum(self._begin(piece))
            numbers += place.start - 1
            result[order[piece]] = numbers

        self._team.map(number, self._tasks)
        return result
