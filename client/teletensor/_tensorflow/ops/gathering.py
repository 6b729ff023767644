"""Ops that read or write at arrays of indices, none of which may be negative."""

from collections.abc import Callable
from typing import Any, Literal, TypeAlias

import numpy as np

from teletensor._array import creation
from teletensor._tensorflow import values
from teletensor._tensorflow.data_types import INTEGER, NUMBER, TypeName
from teletensor._tensorflow.ops._op import Takes, op
from teletensor._tensorflow.values import Value, known, known_int, known_ints, known_shape, remote
from teletensor_protocol import shapes
from teletensor_protocol.errors import InvalidIndexError, InvalidValueError

Policy: TypeAlias = Literal["", "DEFAULT", "ERROR"]


def checked(indices: Value, length: int | None) -> Value:
    """Indices that fail where NumPy would count from the end."""
    indices = values.unpacked(indices)
    if values.is_local(indices):
        if indices.size and indices.min() < 0:
            raise InvalidIndexError(f"index {indices.min()} is negative")
        return indices
    if indices.dtype.kind == "u":
        return indices.astype(np.int64)
    beyond = np.iinfo(np.int64).max if length is None else length
    return np.where(indices < 0, np.int64(beyond), indices)


def gather(params: Value, indices: Value, axis: int, batch_dims: int) -> Value:
    axis = shapes.axis_index(axis, params.ndim)
    indices = checked(indices, params.shape[axis])
    if not values.is_small(indices):
        params = remote(params)
    count = batch_dims + indices.ndim if batch_dims < 0 else batch_dims
    if not count:
        return np.take(params, indices, axis)
    shape, picks = known_shape(params), known_shape(indices)
    if not 0 < count <= min(axis, len(picks)) or shape[:count] != picks[:count]:
        raise InvalidValueError(
            f"shapes {shape} and {picks} do not share batch_dims={batch_dims} axes before {axis}"
        )
    # One index array for each axis up to the gathered one, all broadcast to the result's start.
    rank = axis + len(picks) - count
    grid = [np.arange(n).reshape(n, *[1] * (rank - i - 1)) for i, n in enumerate(shape[:axis])]
    return params[(*grid, indices.reshape(*picks[:count], *[1] * (axis - count), *picks[count:]))]


@op("GatherV2", "params: Tparams, $indices: Tindices, $axis: Taxis -> output: Tparams")
def _gather_v2(params: Value, indices: Value, axis: Value, *, batch_dims: int = 0) -> Value:
    return gather(params, indices, known_int(axis), batch_dims)


@op("Gather", "params: Tparams, $indices: Tindices -> output: Tparams", ignored="validate_indices")
def _gather(params: Value, indices: Value) -> Value:
    return gather(params, indices, 0, 0)


def _coordinates(x: Value, indices: Value) -> tuple[Any, ...]:
    """The key for indices whose last axis runs over the first axes of x."""
    indices = values.unpacked(indices)
    if not indices.ndim or indices.shape[-1] > x.ndim:
        raise InvalidValueError(f"indices of shape {indices.shape} do not fit shape {x.shape}")
    return tuple(checked(indices[..., i], x.shape[i]) for i in range(indices.shape[-1]))


@op("GatherNd", "params: Tparams, $indices: Tindices -> output: Tparams", takes=Takes.HANDLES)
def gather_nd(params: Value, indices: Value, *, bad_indices_policy: Policy = "") -> Value:
    key = _coordinates(params, indices)
    if not key:
        return np.broadcast_to(params, (*known_shape(indices)[:-1], *known_shape(params)))
    return params[key]


def scattered(x: Value, key: tuple[Any, ...], updates: Value, combine: np.ufunc | None) -> Value:
    """A copy of x with the updates written, or combined with what is there."""
    result = values.snapshot(x)
    scatter(result, key, updates, combine)
    return result


def scatter(x: Value, key: tuple[Any, ...], updates: Value, combine: np.ufunc | None) -> None:
    if combine is None:
        x[key] = remote(updates)
    else:
        combine.at(x, key, remote(updates))


def _scattered_nd(x: Value, indices: Value, updates: Value, combine: np.ufunc | None) -> Value:
    key = _coordinates(x, indices)
    expected = (*values.unpacked(indices).shape[:-1], *x.shape[len(key) :])
    if not key or not shapes.compatible(updates.shape, expected):
        raise InvalidValueError(f"the updates must have shape {expected}, not {updates.shape}")
    return scattered(x, key, updates, combine)


def _tensor_scatter(name: str, combine: np.ufunc | None) -> None:
    @op(f"TensorScatter{name}", "tensor: T, $indices: Tindices, updates: T -> output: T")
    def kernel(x: Value, at: Value, updates: Value, *, bad_indices_policy: Policy = "") -> Value:
        return _scattered_nd(x, at, updates, combine)


_tensor_scatter("Update", None)
_tensor_scatter("Add", np.add)
_tensor_scatter("Sub", np.subtract)
_tensor_scatter("Max", np.maximum)
_tensor_scatter("Min", np.minimum)


@op("ScatterNd", "$indices: Tindices, updates: T, $shape: Tindices -> output: T")
def _scatter_nd(
    indices: Value, updates: Value, shape: Value, *, bad_indices_policy: Policy = ""
) -> Value:
    zeros = creation.zeros(known_ints(shape), updates.dtype, device=values.device())
    return _scattered_nd(zeros, indices, updates, np.add)


@op(
    "UnsortedSegmentSum",
    "data: T, $segment_ids: Tindices, $num_segments: Tnumsegments -> output: T",
    T=NUMBER,
)
def _unsorted_segment_sum(data: Value, segment_ids: Value, num_segments: Value) -> Value:
    ids, count = remote(segment_ids), known_int(num_segments)
    if known_shape(data)[: ids.ndim] != ids.shape or count < 0:
        raise InvalidValueError(
            f"ids of shape {ids.shape} do not make {count} segments of {data.shape}"
        )
    # What has a negative id is dropped: it goes to an extra first row.
    zeros = creation.zeros((count + 1, *data.shape[ids.ndim :]), data.dtype, device=values.device())
    return scattered(zeros, (np.maximum(ids.astype(np.int64) + 1, 0),), data, np.add)[1:]


@op("DynamicStitch ParallelDynamicStitch", "$indices: N*int32, data: N*T -> merged: T")
def _dynamic_stitch(indices: list[Value], data: list[Value]) -> Value:
    positions = [checked(known(x), None) for x in indices]
    rows = [x.reshape(at.size, *x.shape[at.ndim :]) for at, x in zip(positions, data, strict=True)]
    flat = np.concatenate([at.ravel() for at in positions])
    rows.append(np.zeros((1, *rows[0].shape[1:]), data[0].dtype))  # for rows that nothing fills
    length = int(flat.max(initial=-1)) + 1
    joined = values.remote_if_large(np.concatenate(rows), length)
    sources = values.remote_if_large(np.broadcast_to(flat.size, length), length).copy()
    sources[flat] = np.arange(flat.size)
    return np.take(joined, sources, 0)


def _sized_by_data(function: Callable[[Any], Any], x: Value) -> Any:
    """Later ops need the result's shape, which a trace cannot know."""
    return function(known(x) if values.is_tracing() else x)


@op("Where", "input: T -> index: int64")
def _where(x: Value) -> Value:
    return _sized_by_data(np.argwhere, x)


@op("ListDiff", "x: T, y: T -> out: T, idx: out_idx", out_idx=INTEGER)
def _list_diff(x: Value, y: Value, *, out_idx: TypeName = "int32") -> list[Value]:
    kept = _sized_by_data(np.flatnonzero, ~np.isin(x, y))
    return [x[kept], kept]


@op("Unique", "x: T -> y: T, idx: out_idx", out_idx=INTEGER)
def _unique(x: Value, *, out_idx: TypeName = "int32") -> list[Value]:
    """In the order of first occurrence."""
    if x.ndim != 1:
        raise InvalidValueError(f"expected a vector, not an array of shape {x.shape}")
    _, first, inverse, _ = _sized_by_data(np.unique_all, x)
    order = np.argsort(first)
    return [x[first[order]], np.argsort(order)[inverse]]
