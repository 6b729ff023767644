"""Indexing by integers that are inputs, by one array of them, or by one mask."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from teletensor_protocol import indexing
from teletensor_protocol.dtypes import INT64, Array
from teletensor_protocol.errors import InvalidIndexError
from teletensor_server.backends.cluster import graphs, tasks
from teletensor_server.backends.cluster.chunking import is_array, rechunked
from teletensor_server.backends.cluster.graphs import DaskArray
from teletensor_server.backends.cluster.kernels import elementwise, views
from teletensor_server.backends.cluster.kernels.table import (
    ClusterCall,
    kernel,
    require,
    require_arrays,
)
from teletensor_server.backends.cluster.results import embedded

_ALL = slice(None)
_MAX_INDICES = 1 << 22  # they become part of the graph


def points(x: DaskArray, picks: Sequence[Array]) -> tuple[DaskArray, Array]:
    """A few elements, block by block; and the index that makes `x[picks]` of them."""
    picks = np.broadcast_arrays(*picks)
    flat = np.array([pick.ravel() for pick in picks])
    starts = [np.cumsum([0, *lengths]) for lengths in x.chunks]
    owners = np.array(
        [np.searchsorted(s, p, "right") - 1 for s, p in zip(starts, flat, strict=True)]
    )
    within = flat - [s[owner] for s, owner in zip(starts, owners, strict=True)]
    numbers = np.ravel_multi_index(tuple(owners), x.numblocks)
    name, layer, lengths = graphs.new_name("points"), {}, []
    for i, number in enumerate(np.unique(numbers)):
        own = np.flatnonzero(numbers == number)
        source = (x.name, *owners[:, own[0]].tolist())
        layer[name, i] = (functools.partial(tasks.picked, tuple(within[:, own])), source)
        lengths.append(len(own))
    order = np.argsort(np.argsort(numbers, kind="stable")).reshape(picks[0].shape)
    return graphs.array(name, layer, (tuple(lengths),), x.dtype, x), order


def _terms(call: ClusterCall, indices: Sequence[Any]) -> list[Any]:
    """With the value of each integer."""

    def plain(index: Any) -> Any:
        is_integer = is_array(index) and not index.ndim and index.dtype.kind != "b"
        return int(call.read(index)) if is_integer else index

    terms = list(indexing.fill_in(call.options["index"], list(map(plain, indices))))
    require(not any(type(t) is bool or (is_array(t) and not t.ndim) for t in terms))
    return terms


def _taken(call: ClusterCall, x: DaskArray, axis: int, indices: DaskArray) -> DaskArray:
    require(indices.size <= _MAX_INDICES)
    picks, length = call.read(indices).astype(np.intp).ravel(), x.shape[axis]
    for extreme in (picks.min(), picks.max()):
        if not -length <= extreme < length:
            raise InvalidIndexError(
                f"index {extreme} is out of bounds for axis {axis} with size {length}"
            )
    taken = call.chunking.tidied(x[(*[_ALL] * axis, picks % length)])
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    return views.reshaped(call.chunking, taken, shape)


def _masked(call: ClusterCall, x: DaskArray, axis: int, mask: DaskArray) -> DaskArray:
    before, after = x.shape[:axis], x.shape[axis + mask.ndim :]
    x = views.reshaped(call.chunking, x, (*before, mask.size, *after))
    mask = rechunked(views.reshaped(call.chunking, mask, (mask.size,)), (x.chunks[axis],))
    counting = call.chunking.blockwise(
        np.count_nonzero, [mask], [[0]], [0], INT64, collapsed=[0], keepdims=False
    )
    counts = call.read(counting).tolist()
    if not any(counts):
        return embedded(np.empty((*before, 0, *after), x.dtype))
    kept, name = np.flatnonzero(counts).tolist(), graphs.new_name("mask")
    chunks = (*x.chunks[:axis], tuple(filter(None, counts)), *x.chunks[axis + 1 :])
    layer, compress = {}, functools.partial(tasks.compressed, axis)
    for at in np.ndindex(*map(len, chunks)):
        source = (x.name, *at[:axis], kept[at[axis]], *at[axis + 1 :])
        layer[(name, *at)] = (compress, source, (mask.name, kept[at[axis]]))
    return graphs.array(name, layer, chunks, x.dtype, x, mask)


@kernel("gather", scope="for one mask or one small array of indices", reads=True)
def _gather(call: ClusterCall, x: DaskArray, *indices: Any) -> DaskArray:
    require_arrays(x)
    terms = _terms(call, indices)
    array_terms = [i for i, term in enumerate(terms) if is_array(term)]
    if not array_terms:
        return views.seen(call.chunking, x, views.index_moves(x.shape, terms))
    require(len(array_terms) == 1)
    at, index = array_terms[0], terms[array_terms[0]]
    is_mask = index.dtype.kind == "b"
    width = index.ndim if is_mask else 1
    before, after = terms[:at], terms[at + 1 :]
    x = views.seen(call.chunking, x, views.index_moves(x.shape, [*before, *[_ALL] * width, *after]))
    if ... in before:
        axis = x.ndim - width - sum(type(term) is not int for term in after)
    else:
        axis = sum(type(term) is not int for term in before)
    result = (_masked if is_mask else _taken)(call, x, axis, index)
    # NumPy puts the index's axes first, if a slice stands between it and an integer.
    inputs = [i for i, term in enumerate(terms) if i == at or type(term) is int]
    if inputs[-1] - inputs[0] < len(inputs):
        return result
    own = range(axis, axis + (1 if is_mask else index.ndim))
    return result.transpose([*own, *(i for i in range(result.ndim) if i not in own)])


@kernel("take", scope="for a small array of indices, with mode='raise'", reads=True)
def _take(call: ClusterCall, x: DaskArray, indices: DaskArray) -> DaskArray:
    require_arrays(x, indices)
    require(call.options.get("mode", "raise") == "raise" and x.ndim)
    if "axis" not in call.options:
        x = views.reshaped(call.chunking, x, (math.prod(x.shape),))
    return _taken(call, x, call.options.get("axis", 0) % x.ndim, indices)


@kernel("scatter", scope="for integer indices, or to put one number under a mask", reads=True)
def _scatter(
    call: ClusterCall, base: DaskArray, offset: int, operand: Any, *indices: Any
) -> DaskArray:
    require(not call.options.get("combine") and not call.options.get("part"))
    shape, terms = call.options.get("shape", base.shape), _terms(call, indices)
    require(0 not in shape)
    moves = views.window_moves(call, base, offset)
    elementwise.try_scalars(tasks.updated, [base, operand])
    if any(map(is_array, terms)):
        mask, *rest = terms
        require(is_array(mask) and mask.dtype.kind == "b")
        require(all(term is ... or (type(term) is slice and term == _ALL) for term in rest))
        require(not is_array(operand) or not operand.ndim)
        mask = graphs.with_ones(mask, mask.shape + (1,) * (len(shape) - mask.ndim))
        function, others = tasks.assigned_where, [mask]
    else:
        moves += views.index_moves(shape, terms)
        function, others = tasks.updated, []  # type: ignore[assignment]

    def change(old: DaskArray) -> DaskArray:
        operands = [old, *others, views.fitted(operand, old.ndim)]
        return call.chunking.each(function, operands, base.dtype)

    return views.written(call.chunking, base, moves, change)
