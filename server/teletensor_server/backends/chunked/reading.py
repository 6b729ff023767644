"""A source as a Dask array, and a Dask array as a source."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from teletensor_protocol.dtypes import Array
from teletensor_protocol.indexing import slices_of
from teletensor_server.backends.chunked import graphs, tasks
from teletensor_server.backends.chunked.graphs import DaskArray
from teletensor_server.backends.sources import cutting, joins, source
from teletensor_server.backends.sources.cutting import Chunks
from teletensor_server.backends.sources.source import Grain, Plan, Ranges, Reading, Source, shape_of
from teletensor_server.runtime import jobs
from teletensor_server.runtime.cancelling import stop_if_cancelled


class _Block(Source):
    """One of a Dask array's. The task that reads it is given the parts that it needs."""

    is_view = True
    cost = 0

    def __init__(self, array: DaskArray, key: Any, ranges: Ranges) -> None:
        super().__init__(shape_of(ranges), array.dtype, list(map(Grain, shape_of(ranges))))
        self.array, self.key = array, key
        self.is_on_cluster = True

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "array": None}

    def plan(self, ranges: Ranges) -> Plan:
        return Plan((), lambda _, reading: reading.given[self.key, ranges])


def as_source(x: DaskArray) -> Source:
    tiles = {at: _Block(x, (x.name, *at), ranges) for at, ranges in cutting.blocks(x.chunks)}
    return joins.tiled(x.chunks, tiles)


def read_block(
    ranges: Ranges, most_bytes: int, keys: Sequence[Any], x: Source, *parts: Array
) -> Array:
    reading = Reading(jobs.current.get() or jobs.unlimited(), dict(zip(keys, parts, strict=True)))
    return source.read(x, ranges, most_bytes, reading)


def as_graph(
    x: Source, chunks: Chunks, most_bytes: int, read: Callable[..., Array] = read_block
) -> DaskArray:
    """The source is in the graph once, however many tasks read it."""
    name, parts, shared = (graphs.new_name(purpose) for purpose in ("read", "slice", "source"))
    layer: dict[Any, Any] = {shared: x}
    inputs = {}
    for at, ranges in cutting.blocks(chunks):
        stop_if_cancelled(jobs.current.get())
        keys, arguments = [], []
        for block, part in source.steps(x, ranges, most_bytes) if x.is_on_cluster else ():
            if isinstance(block, _Block):
                inputs[block.array.name], key = block.array, block.key
                if part != block.whole:  # so that no task needs many whole blocks
                    cut = functools.partial(tasks.sliced, slices_of(part))
                    layer[key := (parts, len(layer))] = (cut, block.key)
                keys.append((block.key, part))
                arguments.append(key)
        layer[(name, *at)] = (functools.partial(read, ranges, most_bytes, keys), shared, *arguments)
    return graphs.array(name, layer, chunks, x.dtype, *inputs.values())
