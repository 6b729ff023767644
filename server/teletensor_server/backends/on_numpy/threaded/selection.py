"""Picking elements by indices or by a mask, and searching in a sorted vector."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from teletensor_protocol import indexing
from teletensor_protocol.attributes import Strings
from teletensor_protocol.dtypes import INT64, Array
from teletensor_protocol.indexing import ARRAY_TERM
from teletensor_protocol.specs import Spec
from teletensor_server.backends.on_numpy.options import Options
from teletensor_server.backends.on_numpy.threaded import slices
from teletensor_server.backends.on_numpy.threaded.slices import Axis
from teletensor_server.backends.on_numpy.threaded.table import (
    Call,
    first_input,
    first_result,
    kernel,
    weighted,
)
from teletensor_server.backends.on_numpy.threaded.team import Team, cut, places, require

_CHECKS_PER_SEARCH = 16  # checking the order of so many elements takes as long as one search


def _picked(inputs: Sequence[Spec], outputs: list[Spec], options: Options) -> int:
    if outputs[0].is_known:
        return first_result(inputs, outputs, options)
    return first_input(inputs[1:], outputs, options)


@kernel("gather", weighted(_picked, 1 / 4))
def _gather(call: Call, x: Array, *indices: Any, index: Strings) -> list[Any]:
    require(isinstance(x, np.ndarray))
    if not call.outputs[0].is_known:
        require(index == (ARRAY_TERM,) and indices[0].shape == x.shape[: indices[0].ndim])
        return [_masked(call.team, x, indices[0])]
    if index == (ARRAY_TERM,) and _are_rows(x, indices[0]):
        return [_rows(call, x, indices[0])]
    shapes = [np.shape(positions) for positions in indices]
    first = _first_indexed_axis(index, len(call.outputs[0].shape) - max(map(len, shapes)))
    return slices.run(call, slices.broadcast_axes([(), *shapes], first))


def _first_indexed_axis(index: Strings, other_axes: int) -> int:
    """In the result. The arrays' axes take their place if they stand together, or come first."""
    terms = indexing.fill_in(index, [0] * index.count(ARRAY_TERM))
    arrays = [i for i, term in enumerate(index) if term == ARRAY_TERM]
    if arrays[-1] - arrays[0] >= len(arrays):
        return 0
    has_ellipsis = any(term is ... for term in terms[: arrays[0]])
    return other_axes - (len(index) - 1 - arrays[-1]) if has_ellipsis else arrays[0]


def _are_rows(x: Array, indices: Any) -> bool:
    return bool(np.ndim(indices) and x.flags.c_contiguous and indices.flags.c_contiguous)


def _rows(call: Call, x: Array, indices: Array) -> Array:
    """Straight into the result, which NumPy does only if it need not check the indices."""
    team, [spec] = call.team, call.outputs
    result = team.vector(math.prod(spec.shape), x.dtype).reshape(indices.size, *x.shape[1:])
    step = max(team.piece_size(result.size) * len(result) // result.size, 1)
    team.reserve(team.threads * step * INT64.itemsize)
    positions = indices.reshape(-1)

    def pick(piece: slice) -> None:
        some = positions[piece]
        require(-len(x) <= int(some.min()) and int(some.max()) < len(x))
        x.take(some.astype(INT64, copy=False), 0, result[piece], "wrap")

    team.map(pick, cut(0, len(result), step))
    return result.reshape(spec.shape)


def _masked(team: Team, x: Array, mask: Array) -> Array:
    require(x.flags.c_contiguous and mask.flags.c_contiguous and x.size)
    rows, mask = x.reshape(mask.size, *x.shape[mask.ndim :]), mask.reshape(-1)
    step = max(team.piece_size(x.size) * len(mask) // x.size, 1)
    pieces = cut(0, len(mask), step)
    counts = team.map(lambda piece: int(np.count_nonzero(mask[piece])), pieces)
    shape = (sum(counts), *rows.shape[1:])
    team.reserve(sum(sorted(counts)[-team.threads :]) * INT64.itemsize)
    result = team.vector(math.prod(shape), x.dtype).reshape(shape)

    def pick(task: tuple[slice, slice]) -> None:
        piece, place = task
        rows[piece].take(np.flatnonzero(mask[piece]), 0, result[place], "clip")

    team.map(pick, zip(pieces, places(counts), strict=True))
    return result


@kernel("take", weighted(first_result, 1 / 4))
def _take(
    call: Call, x: Array, indices: Any, *, axis: int | None = None, mode: str = "raise"
) -> list[Any]:
    require(np.ndim(x) and x.flags.c_contiguous)  # or NumPy would copy it for each slice
    first = 0 if axis is None else axis % x.ndim
    if first == 0 and mode == "raise" and _are_rows(x, indices):
        return [_rows(call, x.reshape(-1) if axis is None else x, indices)]
    axes = slices.broadcast_axes([(), np.shape(indices)], first)
    return slices.run(call, axes + [Axis([0, None], 0)] * (first > 0))


@kernel("take_along_axis", first_result)
def _take_along_axis(call: Call, x: Array, indices: Array, *, axis: int) -> list[Any]:
    shape = list(x.shape)
    shape[axis] = 1  # every slice of the indices picks from all of this axis
    return slices.run(call, slices.broadcast_axes([shape, indices.shape]))


@kernel("searchsorted", first_result)
def _searchsorted(
    call: Call, x: Array, values: Array, *, sorter: Array | None = None, **_: Any
) -> list[Any]:
    require(sorter is None)
    _check_table(call.team, x, values)
    return slices.run(call, slices.broadcast_axes([(), values.shape]))


@kernel("digitize")
def _digitize(call: Call, x: Array, bins: Array, **_: Any) -> list[Any]:
    require(0 < len(bins) <= call.team.block_size)  # NumPy reads them all for each slice
    _check_table(call.team, bins[::-1] if bins[0] > bins[-1] else bins, x)
    return slices.run(call, slices.broadcast_axes([x.shape, ()]))


def _check_table(team: Team, table: Array, values: Array) -> None:
    """Each of NumPy's searches starts from the last one's, which shows unless it is sorted."""
    require(np.result_type(table, values).kind != "c")
    require(len(table) <= _CHECKS_PER_SEARCH * values.size)
    is_taken_as_it_is = table.flags.c_contiguous and np.result_type(table, values) == table.dtype
    require(is_taken_as_it_is or len(table) <= team.block_size)

    def is_sorted(piece: slice) -> bool:
        x = table[piece.start : piece.stop + 1]
        return bool(((x[:-1] <= x[1:]) | (x[1:] != x[1:])).all())

    require(all(team.map(is_sorted, team.pieces(len(table), 3))))
