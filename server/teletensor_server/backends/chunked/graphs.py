"""Builds Dask arrays out of tasks. Names are random, so no two ops or users share a task."""

import functools
import uuid
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph

from teletensor_protocol.dtypes import Array, DType
from teletensor_protocol.indexing import slices_of
from teletensor_protocol.layout import Ints
from teletensor_server.backends.chunked import tasks
from teletensor_server.backends.sources.cutting import Chunks, blocks

DaskArray: TypeAlias = Any

_MARK = "tt_"
_FAN_IN = 4  # partial results can be as large as chunks


def new_name(purpose: str) -> str:
    return f"{_MARK}{purpose}-{uuid.uuid4().hex}"


def has_own_name(x: DaskArray) -> bool:
    """Dask's functions name a result after their arguments."""
    return bool(x.name.startswith(_MARK))


def array(name: str, layer: Any, chunks: Chunks, dtype: DType, *inputs: DaskArray) -> DaskArray:
    graph = HighLevelGraph.from_collections(name, layer, dependencies=inputs)
    return da.Array(graph, name, chunks, meta=np.empty((0,) * len(chunks), dtype))


def generated(purpose: str, make: Callable[..., Any], chunks: Chunks, dtype: DType) -> DaskArray:
    """`make` takes a block's ranges."""
    name = new_name(purpose)
    layer = {(name, *at): (functools.partial(make, ranges),) for at, ranges in blocks(chunks)}
    return array(name, layer, chunks, dtype)


def embedded(x: Array, chunks: Chunks | None = None) -> DaskArray:
    """A scheduler keeps data that is part of a graph, so this outlives any worker."""
    chunks, name = chunks or tuple((n,) for n in x.shape), new_name("upload")
    layer = {(name, *at): np.asarray(x[slices_of(ranges)]) for at, ranges in blocks(chunks)}
    return array(name, layer, chunks, x.dtype)


def poured(x: DaskArray, sink: Callable[[Any, Array], Any]) -> DaskArray:
    """It is computed for its effect: `sink` takes each block's ranges, and the block."""
    name = new_name("pour")
    layer = {
        (name, *at): (functools.partial(tasks.poured, sink, ranges), (x.name, *at))
        for at, ranges in blocks(x.chunks)
    }
    return array(name, layer, tuple((0,) * n for n in x.numblocks), x.dtype, x)


def with_ones(x: DaskArray, shape: Ints) -> DaskArray:
    """A reshape that only adds and removes axes of length 1."""
    if shape == x.shape:
        return x
    long = (lengths for lengths in x.chunks if lengths != (1,))
    return relaid(x, tuple((1,) if n == 1 else next(long) for n in shape))


def relaid(x: DaskArray, chunks: Chunks) -> DaskArray:
    """The same blocks in the same order, each reshaped."""
    name = new_name("reshape")
    layer = {
        (name, *at): (functools.partial(tasks.reshaped, tuple(map(len, ranges))), (x.name, *old))
        for (at, ranges), old in zip(blocks(chunks), np.ndindex(*x.numblocks), strict=True)
    }
    return array(name, layer, chunks, x.dtype, x)


def folded(parts: DaskArray, axes: Sequence[int], combine: np.ufunc) -> DaskArray:
    """Combines the blocks along axes on which each has length 1, by a tree. The axes stay."""
    if all(parts.numblocks[axis] == 1 for axis in axes):
        return parts
    name, fold = new_name("fold"), functools.partial(tasks.folded, combine)
    groups: dict[Ints, list[Any]] = {}
    for at in np.ndindex(*parts.numblocks):
        target = tuple(0 if axis in axes else i for axis, i in enumerate(at))
        groups.setdefault(target, []).append((parts.name, *at))
    layer: dict[Any, Any] = {}
    for target, keys in groups.items():
        layer[(name, *target)] = tree(layer, keys, fold)
    chunks = tuple((1,) if axis in axes else x for axis, x in enumerate(parts.chunks))
    return array(name, layer, chunks, parts.dtype, parts)


def tree(layer: dict[Any, Any], keys: Sequence[Any], combine: Callable[..., Any]) -> Any:
    """The task that combines them all. It adds those for partial results to the layer."""
    while len(keys) > _FAN_IN:
        name = new_name("partial")
        level = {
            (name, start): (combine, *keys[start : start + _FAN_IN])
            for start in range(0, len(keys), _FAN_IN)
        }
        layer.update(level)
        keys = list(level)
    return (combine, *keys)
