"""Counts, as sums of the blocks' counts."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from teletensor_protocol.dtypes import INT64, Array
from teletensor_protocol.ops import statistical
from teletensor_server.backends.chunked import graphs
from teletensor_server.backends.chunked.graphs import DaskArray
from teletensor_server.backends.chunked.kernels import reductions
from teletensor_server.backends.chunked.kernels.table import ChunkedCall, kernel
from teletensor_server.backends.sources.kernels.table import is_array, require


@kernel("histogram", scope="with edges or a count of bins, and no weights or density", reads=True)
def _histogram(call: ChunkedCall, x: DaskArray, *named: Any) -> list[DaskArray]:
    given = call.op.arguments([x, *named], call.attrs)[1]
    require(is_array(x) and x.ndim and call.shape[0] and 8 * call.shape[0] <= call.small_bytes)
    require(given.keys().isdisjoint({"weights", "estimator"}) and not given.get("density"))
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
    counts = _summed(functools.partial(_binned, options), x, call.shape[0])
    return [counts, graphs.embedded(np.asarray(edges, call.outputs[1].dtype))]


@kernel("bincount", scope="for few bins, and no weights", reads=True)
def _bincount(call: ChunkedCall, x: DaskArray, *weights: Any) -> DaskArray:
    require(is_array(x) and not weights)
    least, most = _extremes(call, x)
    np.bincount([min(int(least), 0)])  # for NumPy's error
    length = max(int(most) + 1, call.options.get("minlength", 0))
    require(8 * length <= call.chunking.chunk_bytes)
    return _summed(functools.partial(np.bincount, minlength=length), x, length)


def _extremes(call: ChunkedCall, x: DaskArray) -> list[Any]:
    axes = tuple(range(x.ndim))
    found = (
        reductions.folded(call, op, [x], axes, x.dtype) for op in (statistical.min, statistical.max)
    )
    return [call.read(y).flat[0] for y in found]


def _summed(count: Callable[[Array], Array], x: DaskArray, length: int) -> DaskArray:
    name = graphs.new_name("count")
    layer = {
        (name, i, 0): (_as_row, count, (x.name, *at))
        for i, at in enumerate(np.ndindex(*x.numblocks))
    }
    parts = graphs.array(name, layer, ((1,) * x.npartitions, (length,)), INT64, x)
    return graphs.with_ones(graphs.folded(parts, [0], np.add), (length,))


def _as_row(count: Callable[[Array], Array], block: Array) -> Array:
    return count(block)[None]


def _binned(options: dict[str, Any], block: Array) -> Array:
    return np.histogram(block, **options)[0]
