"""Results whose size depends on a large array's values."""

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


@kernel("gather", scope="for small arrays of indices, or for one mask alone", reads=True)
def _gather(call: ChunkedCall, x: DaskArray, *indices: Any) -> DaskArray:
    require_arrays(x, *indices)
    require(len(indices) == 1 and (mask := indices[0]).ndim and mask.dtype.kind == "b")
    terms = indexing.fill_in(call.options["index"], indices)
    require(all(is_array(y) or y is ... or (type(y) is slice and y == slice(None)) for y in terms))
    at = list(map(is_array, terms)).index(True)
    is_from_the_end = any(y is ... for y in terms[:at])
    axis = x.ndim - mask.ndim - len(terms[at + 1 :]) if is_from_the_end else at
    return _masked(call, x, axis, mask)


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
