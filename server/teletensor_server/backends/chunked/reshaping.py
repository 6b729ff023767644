"""Reshapes a Dask array, with no block growing much."""

import itertools
import math
import operator

from teletensor_protocol.layout import Ints
from teletensor_server.backends.chunked import graphs
from teletensor_server.backends.chunked.chunking import Chunking, rechunked
from teletensor_server.backends.chunked.graphs import DaskArray
from teletensor_server.backends.sources.cutting import evenly


def reshaped(chunking: Chunking, x: DaskArray, shape: Ints) -> DaskArray:
    if [n for n in x.shape if n != 1] == [n for n in shape if n != 1]:
        return graphs.with_ones(x, shape)
    x = graphs.with_ones(x, tuple(n for n in x.shape if n != 1))
    new = tuple(n for n in shape if n != 1)
    # Dask can merge axes or split one, but not both at once. Axes that stay are left out of it.
    ends = set(itertools.accumulate(x.shape, operator.mul))
    ends &= set(itertools.accumulate(new, operator.mul))
    merged = tuple(b // a for a, b in itertools.pairwise([1, *sorted(ends)]))
    for axis, length in enumerate(merged):
        stop = axis + 1
        while math.prod(x.shape[axis:stop]) < length:
            stop += 1
        x = _merged(chunking, x, axis, stop)
    return graphs.with_ones(chunking.tidied(x.reshape(new)), shape)


def _merged(chunking: Chunking, x: DaskArray, start: int, stop: int) -> DaskArray:
    """Each block has to be a run of the new axis, so only the outermost long side is cut."""
    if stop - start < 2:
        return x
    others = math.prod(x.chunksize[:start] + x.chunksize[stop:]) * x.itemsize
    run = max(math.prod(x.chunksize[start:stop]), chunking.chunk_bytes // others)
    chunks = list(x.chunks)
    if any(len(lengths) > 1 for lengths in chunks[start + 1 : stop]):
        for axis in reversed(range(start, stop)):
            chunks[axis] = evenly(x.shape[axis], max(min(run, x.shape[axis]), 1))
            run //= x.shape[axis]
    x = rechunked(x, tuple(chunks))
    runs = tuple(map(math.prod, itertools.product(*chunks[start:stop])))
    return graphs.relaid(x, (*chunks[:start], runs, *chunks[stop:]))
