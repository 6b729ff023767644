"""The distinct values of a large array, and from them its exact quantiles."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from teletensor_protocol.dtypes import INT64, Array, DType
from teletensor_server.backends.chunked import graphs
from teletensor_server.backends.chunked.graphs import DaskArray
from teletensor_server.backends.chunked.kernels.table import ChunkedCall, kernel
from teletensor_server.backends.sources.kernels.table import is_array, require


@kernel("unique", scope="for values that fit in one chunk, with no indices or axis", reads=True)
def _unique(call: ChunkedCall, x: DaskArray) -> list[DaskArray]:
    options = call.options
    require(is_array(x) and options.get("equal_nan", True) and "axis" not in options)
    require(not (options.get("return_index") or options.get("return_inverse")))
    found = _tally(call, _distinct, x)
    return [graphs.embedded(found[key].copy()) for key in ("value", "count")][: len(call.outputs)]


def quantiles(call: ChunkedCall, x: DaskArray, axes: Sequence[int], q: Any) -> DaskArray:
    """By linear interpolation, along lanes of any length. With no q, their medians."""
    kept = [1 if axis in axes else n for axis, n in enumerate(x.shape)]
    require(x.dtype.kind in "iuf")
    found = [
        _of_lane(call, x[tuple(slice(None) if i in axes else y for i, y in enumerate(at))], q)
        for at in np.ndindex(*kept)
    ]
    return graphs.embedded(np.stack(found, -1).astype(call.dtype).reshape(call.shape))


def _of_lane(call: ChunkedCall, x: DaskArray, q: Any) -> Any:
    """A sample of each sorted block brackets the ranks, and what lies within is then tallied."""
    spare = _room(call, x.dtype) - x.npartitions
    require(spare > 0)
    step = -(-x.size // spare)
    sample = _tally(call, functools.partial(_sampled, step), x)
    count = int(sample["count"].sum())
    if not count or (count < x.size and not call.op.name.startswith("nan")):
        return np.full(np.shape(q), np.nan)
    positions = (count - 1) * np.ravel(0.5 if q is None else q).astype(float)
    ranks = np.stack([np.floor(positions), np.ceil(positions)], 1).astype(int)
    # Each sampled value is the least of those that it stands for.
    lows = _at_ranks(sample, ranks[:, 0])
    highs = _at_ranks(sample, ranks[:, 1] + step * x.npartitions)
    highs[ranks[:, 1] + step * x.npartitions >= count] = (
        np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).max
    )
    near = _tally(call, functools.partial(_bracketed, np.sort(lows), np.sort(highs)), x)
    pairs = zip(_at_ranks(near, ranks), positions % 1, strict=True)
    with np.errstate(all="ignore"):
        found = [
            np.median(pair[: 1 + bool(part)]) if q is None else np.quantile(pair, part)
            for pair, part in pairs
        ]
    return np.reshape(found, np.shape(q))


def _at_ranks(tally: Array, ranks: Array) -> Any:
    places = np.searchsorted(tally["count"].cumsum(), ranks, "right")
    return tally["value"][np.minimum(places, len(tally) - 1)]


def _room(call: ChunkedCall, dtype: DType) -> int:
    return max(min(call.chunking.chunk_bytes, call.small_bytes // 2) // _entry(dtype).itemsize, 1)


def _tally(call: ChunkedCall, of_block: Callable[[Array], Any], x: DaskArray) -> Array:
    """The blocks' values in order, each with the sum of its counts."""
    room, name = _room(call, x.dtype), graphs.new_name("tally")
    layer: dict[Any, Any] = {
        (name, "of", *at): (of_block, (x.name, *at)) for at in np.ndindex(*x.numblocks)
    }
    merged = graphs.tree(layer, list(layer), functools.partial(_merged, room + 1))
    layer[name, 0] = (functools.partial(_padded, room + 1), merged)
    found = call.read(graphs.array(name, layer, ((room + 1,),), _entry(x.dtype), x))
    require(not found["count"][-1])
    return found[found["count"] > 0]


def _entry(dtype: DType) -> DType:
    return np.dtype([("value", dtype), ("count", INT64)])


# These run on the workers.


def _distinct(block: Array) -> Any:
    return np.unique(block, return_counts=True)


def _sampled(step: int, block: Array) -> Any:
    numbers = np.sort(block[block == block])
    starts = np.arange(0, len(numbers), step)
    return numbers[starts], np.diff(starts, append=len(numbers))


def _bracketed(lows: Array, highs: Array, block: Array) -> Any:
    """A value outside the brackets becomes an end of one, which keeps the order."""
    numbers = block[block == block]
    nearest = np.maximum(np.searchsorted(lows, numbers, "right") - 1, 0)
    return _distinct(np.clip(numbers, lows[nearest], highs[nearest]))


def _merged(most: int, *tallies: Any) -> Any:
    values, counts = map(np.concatenate, zip(*tallies, strict=True))
    distinct, places = np.unique(values, return_inverse=True)
    totals = np.bincount(places, counts).astype(INT64)
    return distinct[:most].copy(), totals[:most].copy()


def _padded(length: int, tally: Any) -> Array:
    values, counts = tally
    entries = np.zeros(length, _entry(values.dtype))
    entries["value"][: len(values)], entries["count"][: len(values)] = values, counts
    return entries
