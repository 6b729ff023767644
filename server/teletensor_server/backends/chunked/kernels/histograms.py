"""Counts, as sums of the blocks' counts."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from teletensor_protocol.dtypes import FLOAT64, INT64, Array, DType
from teletensor_protocol.errors import InvalidValueError
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops import statistical
from teletensor_server.backends.chunked import graphs
from teletensor_server.backends.chunked.chunking import rechunked
from teletensor_server.backends.chunked.graphs import DaskArray
from teletensor_server.backends.chunked.kernels import reductions
from teletensor_server.backends.chunked.kernels.table import ChunkedCall, kernel
from teletensor_server.backends.sources.kernels.table import is_array, require

_FEW = "for counts that fit in one chunk"


@kernel("histogram", scope=f"{_FEW}, with no estimator", reads=True)
def _histogram(call: ChunkedCall, x: DaskArray, *named: Any) -> list[DaskArray]:
    given = call.op.arguments([x, *named], call.attrs)[1]
    require(is_array(x) and x.ndim and call.shape[0])
    weights = _weights(given.pop("weights", None), x.shape)
    small = {key: call.read(y) if is_array(y) else y for key, y in given.items()}
    if "edges" in small:
        options: dict[str, Any] = {"bins": small["edges"]}
    else:
        ends = (small["low"], small["high"]) if "low" in small else _extremes(call, x)
        options = {
            "bins": call.shape[0],
            "range": tuple(np.asarray(y)[()] if is_array(y) else y for y in ends),
        }
    edges = np.histogram(np.empty(0, x.dtype), **options)[1]  # so that bad ones fail this op
    count = functools.partial(_binned, np.histogram, options)
    counts = _summed(call, count, x, weights, call.shape, weights[0].dtype if weights else INT64)
    return _with_edges(call, counts, [edges])


@kernel("histogramdd", scope=_FEW, reads=True)
def _histogramdd(call: ChunkedCall, sample: DaskArray, *rest: Any) -> list[DaskArray]:
    (_, *edges), given = call.op.arguments([sample, *rest], call.attrs)
    require(all(call.shape) and sample.dtype.kind != "c")
    weights = _weights(given.get("weights"), sample.shape[:1])
    remaining = map(call.read, edges)
    bins: Any = [count or next(remaining) for count in given["counts"]]
    limits: Any = call.read(given["limits"]) if "limits" in given else None
    needs_ends = limits is None and any(given["counts"])
    ends = np.stack(_extremes(call, sample, (0,))) if needs_ends else np.empty((0, len(bins)))
    bins = np.histogramdd(ends.astype(sample.dtype), bins, limits)[1]
    sample = rechunked(sample, (sample.chunks[0], sample.shape[1:]))
    count = functools.partial(_binned, np.histogramdd, {"bins": bins})
    return _with_edges(call, _summed(call, count, sample, weights, call.shape, FLOAT64), bins)


@kernel("bincount", scope=_FEW, reads=True)
def _bincount(call: ChunkedCall, x: DaskArray, *named: Any) -> DaskArray:
    require(is_array(x))
    weights = _weights(named[0] if named else None, x.shape)
    least, most = _extremes(call, x)
    np.bincount([min(int(least), 0)])  # for NumPy's error
    length = max(int(most) + 1, call.options.get("minlength", 0))
    count = functools.partial(np.bincount, minlength=length)
    return _summed(call, count, x, weights, (length,), call.dtype)


def _weights(given: Any, shape: Ints) -> list[DaskArray]:
    if given is not None and np.shape(given) != shape:
        raise InvalidValueError(f"the weights have shape {np.shape(given)}, and not {shape}")
    return [] if given is None else [given]


def _extremes(call: ChunkedCall, x: DaskArray, axes: Ints = ()) -> list[Any]:
    axes = axes or tuple(range(x.ndim))
    found = (
        reductions.folded(call, op, [x], axes, x.dtype) for op in (statistical.min, statistical.max)
    )
    return [call.read(y).squeeze(axes)[()] for y in found]


def _summed(
    call: ChunkedCall,
    count: Callable[..., Array],
    x: DaskArray,
    weights: list[DaskArray],
    shape: Ints,
    dtype: DType,
) -> DaskArray:
    require(math.prod(shape) * dtype.itemsize <= call.chunking.chunk_bytes)
    weights = [rechunked(y, x.chunks[: y.ndim]) for y in weights]
    name = graphs.new_name("count")
    layer = {
        (name, i, *[0] * len(shape)): (
            functools.partial(_as_row, count),
            *((y.name, *at[: y.ndim]) for y in (x, *weights)),
        )
        for i, at in enumerate(np.ndindex(*x.numblocks))
    }
    chunks = ((1,) * x.npartitions, *((n,) for n in shape))
    parts = graphs.array(name, layer, chunks, dtype, x, *weights)
    return graphs.with_ones(graphs.folded(parts, [0], np.add), shape)


def _with_edges(call: ChunkedCall, counts: DaskArray, edges: Any) -> list[DaskArray]:
    if call.options.get("density"):
        volumes = math.prod(np.ix_(*(np.diff(x).astype(float) for x in edges)))
        found = call.read(counts)
        with np.errstate(all="ignore"):
            counts = graphs.embedded(np.asarray(found / volumes / found.sum(), call.dtype))
    pairs = zip(edges, call.outputs[1:], strict=True)
    return [counts, *(graphs.embedded(np.asarray(x, spec.dtype)) for x, spec in pairs)]


def _as_row(count: Callable[..., Array], *blocks: Array) -> Array:
    return count(*blocks)[None]


def _binned(count: Any, options: dict[str, Any], block: Array, weights: Any = None) -> Any:
    return count(block, weights=weights, **options)[0]
