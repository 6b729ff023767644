"""Indexing by arrays that the server can hold."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from teletensor_protocol import indexing, layout, shapes
from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import InvalidIndexError
from teletensor_protocol.layout import Ints
from teletensor_server.backends.sources import formulas, joins, tasks, views
from teletensor_server.backends.sources.kernels import rearranging
from teletensor_server.backends.sources.kernels.table import (
    Call,
    is_array,
    kernel,
    require,
    require_arrays,
    try_scalars,
)
from teletensor_server.backends.sources.leaves import InMemory
from teletensor_server.backends.sources.picks import Picked, Scattered
from teletensor_server.backends.sources.source import Source
from teletensor_server.backends.view_plans import Move, Transpose

_ALL = slice(None)


class _Points(NamedTuple):
    """An index that has arrays."""

    moves: list[Move]  # they apply its slices, and put the indexed axes first
    arrays: list[Array]  # in bounds, and of one rank
    shape: Ints  # of the indices, as they were broadcast
    rest: Ints  # the lengths of the other axes
    position: int  # of the indices' axes among those

    def flat(self, call: Call) -> list[Array]:
        call.kept_bytes += 8 * len(self.arrays) * math.prod(self.shape)
        require(call.kept_bytes <= 2 * call.small_bytes)
        return [np.broadcast_to(x, self.shape).ravel() for x in self.arrays]

    @property
    def lines(self) -> list[int] | None:
        """The axis of `shape` along which each array lies, if they make a grid as `np.ix_` does."""
        long = [[axis for axis, n in enumerate(x.shape) if n > 1] for x in self.arrays]
        is_grid = max(map(len, long)) == 1 and 1 < sum(map(len, long)) == len(set().union(*long))
        return [x[0] if x else 0 for x in long] if is_grid else None

    @property
    def order(self) -> list[int]:
        """Takes the indices' axes from the front to their place."""
        rank, others = len(self.shape), range(len(self.shape), len(self.shape) + len(self.rest))
        return [*others[: self.position], *range(rank), *others[self.position :]]

    @property
    def result_shape(self) -> Ints:
        return (*self.rest[: self.position], *self.shape, *self.rest[self.position :])


def terms_of(call: Call, indices: Sequence[Any]) -> list[Any]:
    """With the value of each integer."""

    def plain(index: Any) -> Any:
        is_integer = is_array(index) and not index.ndim and index.dtype.kind != "b"
        return int(call.read(index)) if is_integer else index

    terms = list(indexing.fill_in(call.options["index"], list(map(plain, indices))))
    require(not any(type(t) is bool or (is_array(t) and not t.ndim) for t in terms))
    return terms


def _points(call: Call, shape: Ints, terms: Sequence[Any]) -> _Points:
    expanded: list[Any] = []
    for term in terms:
        is_source = isinstance(term, Source)
        term = call.read(term) if is_source else term
        if is_source and term.dtype.kind == "b":
            require(8 * term.ndim * np.count_nonzero(term) <= call.small_bytes)
            expanded += np.nonzero(term)
        else:
            expanded.append(np.array(term) if type(term) is int else term)
    places = [i for i, term in enumerate(expanded) if is_array(term)]
    skipped = len(shape) - sum(term is not None and term is not ... for term in expanded)
    # Each term's first axis in x, and in x as its slices and Nones leave it.
    widths = [skipped if term is ... else 1 for term in expanded]
    axes = [sum(widths[:i]) for i in places]
    own = [sum(widths[:i]) - sum(term is None for term in expanded[:i]) for i in places]
    basic = [_ALL if is_array(term) else term for term in expanded]
    sliced = indexing.select(shape, layout.dense_strides(shape), basic)[1]
    others = [axis for axis in range(len(sliced)) if axis not in axes]
    arrays = [_checked(expanded[i], axis, shape[axis]) for i, axis in zip(places, own, strict=True)]
    common = np.broadcast_shapes(*(x.shape for x in arrays))
    moves = [*rearranging.index_moves(shape, basic), Transpose((*axes, *others))]
    arrays = [x.reshape((1,) * (len(common) - x.ndim) + x.shape) for x in arrays]
    # NumPy puts the indices' axes first, if anything stands between them.
    position = axes[0] if places[-1] - places[0] < len(places) else 0
    return _Points(moves, arrays, common, tuple(sliced[a] or 0 for a in others), position)


def _checked(index: Array, axis: int, length: int) -> Array:
    index = index.astype(np.intp)
    if (is_outside := (index < -length) | (index >= length)).any():
        raise InvalidIndexError(
            f"index {index[is_outside][0]} is out of bounds for axis {axis} with size {length}"
        )
    return np.asarray(index % length)


def picked(call: Call, x: Source, terms: Sequence[Any]) -> Source:
    if not any(map(is_array, terms)):
        return views.seen(x, *rearranging.index_moves(x.shape, terms))
    points = _points(call, x.shape, terms)
    if 0 in points.shape:
        return InMemory(np.empty(points.result_shape, x.dtype))
    x = views.seen(x, *points.moves)
    if lines := points.lines:
        call.kept_bytes += sum(y.nbytes for y in points.arrays)
        for axis, indices in enumerate(points.arrays):
            if not np.array_equal(indices := indices.ravel(), np.arange(x.shape[axis])):
                x = rearranging.taken(x, axis, indices)
        x = views.transposed(x, [*np.argsort(lines).tolist(), *range(len(lines), x.ndim)])
    else:
        x = Picked(x, points.flat(call))
    return views.transposed(views.reshaped(x, (*points.shape, *points.rest)), points.order)


@kernel("gather")
def _gather(call: Call, x: Source, *indices: Any) -> Source:
    require_arrays(x)
    return picked(call, x, terms_of(call, indices))


@kernel("take")
def _take(call: Call, x: Source, indices: Source) -> Source:
    require_arrays(x, indices)
    require(call.options.get("mode", "raise") == "raise" and x.ndim)
    x = x if "axis" in call.options else views.reshaped(x, [x.size])
    axis = call.options.get("axis", 0) % x.ndim
    return picked(call, x, [*[_ALL] * axis, call.read(indices).astype(np.intp)])


@kernel("take_along_axis")
def _take_along_axis(call: Call, x: Source, indices: Source) -> Source:
    require_arrays(x, indices)
    axis = call.options["axis"] % x.ndim
    require(8 * (sum(x.shape) - x.shape[axis]) <= call.small_bytes)
    lines = np.ix_(*(np.arange(1 if i == axis else n) for i, n in enumerate(x.shape)))
    return picked(call, x, [*lines[:axis], indices, *lines[axis + 1 :]])


@kernel("scatter")
def _scatter(call: Call, base: Source, offset: int, operand: Any, *indices: Any) -> Source:
    require(not call.options.get("combine") and not call.options.get("part"))
    shape, terms = call.options.get("shape", base.shape), terms_of(call, indices)
    require(0 not in shape)
    moves, (mask, *rest) = rearranging.window_moves(call, base, offset), terms
    if not any(map(is_array, terms)):
        moves += rearranging.index_moves(shape, terms)
        return joins.written(base, moves, lambda old: rearranging.updated(call, old, operand))
    is_masked = is_array(mask) and mask.dtype.kind == "b"
    is_masked &= all(term is ... or (type(term) is slice and term == _ALL) for term in rest)
    if is_masked and not (is_array(operand) and operand.ndim):
        try_scalars(tasks.updated, [base, operand])
        mask = views.reshaped(mask, mask.shape + (1,) * (len(shape) - mask.ndim))

        def assign(old: Source) -> Source:
            return formulas.Mapped(tasks.assigned_where, [old, mask, operand], base.dtype)

        return joins.written(base, moves, assign)
    points = _points(call, shape, terms)
    if is_array(operand):  # a mask's count is only now known
        extra = (1,) * max(operand.ndim - len(points.result_shape), 0)
        shapes.check_broadcast_to(operand.shape, extra + points.result_shape)
    if 0 in points.shape:
        return base
    values = rearranging.assigned(operand, base, points.result_shape)
    values = views.transposed(values, layout.inverse(points.order))
    values = views.reshaped(values, (math.prod(points.shape), *points.rest))
    flat = points.flat(call)
    moves += points.moves
    return joins.written(base, moves, lambda old: Scattered(old, flat, values))
