"""Selections by a large mask or large indices."""

import functools
from typing import Any

import numpy as np

from teletensor_protocol import indexing
from teletensor_protocol.dtypes import BOOL, INT64, Array
from teletensor_protocol.layout import dense_strides
from teletensor_server.backends.chunked import graphs, reshaping, tasks
from teletensor_server.backends.chunked.chunking import rechunked
from teletensor_server.backends.chunked.graphs import DaskArray
from teletensor_server.backends.chunked.kernels.table import ChunkedCall, kernel
from teletensor_server.backends.sources.kernels.table import is_array, require, require_arrays
from teletensor_server.backends.sources.tasks import counted, same

_SMALL = "for small arrays of indices, or for one along an axis that fits in a chunk"


@kernel("gather", scope=f"{_SMALL}, or for one mask alone", reads=True)
def _gather(call: ChunkedCall, x: DaskArray, *indices: Any) -> DaskArray:
    require_arrays(x, *indices)
    require(len(indices) == 1 and (picks := indices[0]).ndim)
    is_mask = picks.dtype.kind == "b"
    terms = indexing.fill_in(call.options["index"], indices)
    require(all(is_array(y) or y is ... or (type(y) is slice and y == slice(None)) for y in terms))
    at = list(map(is_array, terms)).index(True)
    is_from_the_end = any(y is ... for y in terms[:at])
    axis = x.ndim - (picks.ndim if is_mask else 1) - len(terms[at + 1 :]) if is_from_the_end else at
    return (_masked if is_mask else _looked_up)(call, x, axis, picks)


@kernel("take", scope=_SMALL)
def _take(call: ChunkedCall, x: DaskArray, indices: DaskArray) -> DaskArray:
    require_arrays(x, indices)
    require(x.ndim == 1 or (x.ndim and "axis" in call.options))
    return _looked_up(call, x, call.options.get("axis", 0) % x.ndim, indices)


def _looked_up(call: ChunkedCall, table: DaskArray, axis: int, indices: DaskArray) -> DaskArray:
    """As in `means[codes]`. Fewer indices are better read, to fetch only what they pick."""
    require(indices.nbytes > call.small_bytes)
    own, labels = range(table.ndim), range(table.ndim, table.ndim + indices.ndim)
    call.awaited_result = 0  # an index may be out of bounds
    found = call.chunking.blockwise(
        call.numpy_kernel,
        [table, indices],
        [own, labels],
        [*own[:axis], *labels, *own[axis + 1 :], axis],
        call.dtype,
        whole=[axis],
        collapsed=[axis],
        keepdims=False,
    )
    return graphs.with_ones(found, call.shape)


@kernel("nonzero argwhere", reads=True)
def _nonzero(call: ChunkedCall, x: DaskArray) -> list[DaskArray]:
    require(is_array(x) and x.ndim)
    mask = reshaping.reshaped(call.chunking, call.chunking.each(same, [x], BOOL), (x.size,))
    chunks = call.chunking.choose(mask.shape, INT64)
    places = graphs.generated("positions", functools.partial(counted, np.arange(2)), chunks, INT64)
    found, steps = (
        _masked(call, places, 0, mask),
        list(zip(dense_strides(x.shape), x.shape, strict=True)),
    )
    if call.op.name == "argwhere":
        found, steps = found[:, None], [tuple(map(graphs.embedded, np.transpose(steps)))]
    return [call.chunking.each(_coordinates, [found, *step], INT64) for step in steps]


def _coordinates(places: Array, stride: Any, length: Any) -> Any:
    return places // stride % length


def _masked(call: ChunkedCall, x: DaskArray, axis: int, mask: DaskArray) -> DaskArray:
    before, after = x.shape[:axis], x.shape[axis + mask.ndim :]
    x = reshaping.reshaped(call.chunking, x, (*before, mask.size, *after))
    mask = rechunked(reshaping.reshaped(call.chunking, mask, (mask.size,)), (x.chunks[axis],))
    counting = call.chunking.blockwise(
        np.count_nonzero, [mask], [[0]], [0], INT64, collapsed=[0], keepdims=False
    )
    counts = call.read(counting).tolist()
    if not any(counts):
        return graphs.embedded(np.empty((*before, 0, *after), x.dtype))
    kept, name = np.flatnonzero(counts).tolist(), graphs.new_name("mask")
    chunks = (*x.chunks[:axis], tuple(filter(None, counts)), *x.chunks[axis + 1 :])
    layer, compress = {}, functools.partial(tasks.compressed, axis)
    for at in np.ndindex(*map(len, chunks)):
        source = (x.name, *at[:axis], kept[at[axis]], *at[axis + 1 :])
        layer[(name, *at)] = (compress, source, (mask.name, kept[at[axis]]))
    return graphs.array(name, layer, chunks, x.dtype, x, mask)
