"""Functions that build an array out of others, or out of copies of one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from teletensor._array import creation, manipulation
from teletensor._array.creation import Input, as_handle, as_handles
from teletensor._array.fallback import Declined
from teletensor._array.manipulation import flat, with_rank
from teletensor._array.table import implements
from teletensor._handles.apply import apply, is_remote
from teletensor._handles.handle import TensorHandle
from teletensor_protocol import attributes, shapes, specs
from teletensor_protocol.errors import InvalidIndexError, InvalidTypeError, InvalidValueError
from teletensor_protocol.ops import rearranging as ops


def _members(arrays: Any) -> list[TensorHandle]:
    return as_handles(*manipulation.members(arrays))


@implements
def vstack(tup: Any, **options: Any) -> Any:
    return manipulation.concat([with_rank(x, 2) for x in _members(tup)], 0, **options)


@implements
def hstack(tup: Any, **options: Any) -> Any:
    parts = [with_rank(x, 1) for x in _members(tup)]
    return manipulation.concat(parts, 0 if parts and parts[0].ndim == 1 else 1, **options)


@implements
def dstack(tup: Any) -> Any:
    return manipulation.concat([with_rank(x, 3) for x in _members(tup)], 2)


@implements
def column_stack(tup: Any) -> Any:
    return manipulation.concat([with_rank(x, 2).T if x.ndim < 2 else x for x in _members(tup)], 1)


@implements
def block(arrays: Any) -> TensorHandle:
    def leaves(item: Any, depth: int) -> list[tuple[Any, int]]:
        if isinstance(item, tuple):
            raise InvalidTypeError("only lists can arrange blocks, not tuples")
        if isinstance(item, list) and not item:
            raise InvalidValueError("a list of blocks cannot be empty")
        if isinstance(item, list):
            return [leaf for part in item for leaf in leaves(part, depth + 1)]
        return [(item, depth)]

    blocks, depths = zip(*leaves(arrays, 0), strict=True)
    if len(set(depths)) > 1:
        raise InvalidValueError("the lists of blocks are nested to different depths")
    rank = max(depths[0], *map(np.ndim, blocks))

    def join(item: Any, axis: int) -> TensorHandle:
        if isinstance(item, list):
            return manipulation.concat([join(part, axis + 1) for part in item], axis)
        x = as_handle(item, *blocks)
        return x[(*[None] * (rank - x.ndim), ...)]

    return join(arrays, -depths[0]) if depths[0] else as_handle(arrays).copy()


@implements
def append(arr: Input, values: Input, axis: Any = None) -> TensorHandle:
    return manipulation.concat(as_handles(arr, values), axis)


def _along(x: Input, axis: Any, *beside: Any) -> tuple[TensorHandle, int]:
    """With no axis, NumPy works on the flattened array."""
    x = as_handle(x, *beside)
    return (flat(x), 0) if axis is None else (x, shapes.axis_index(attributes.as_int(axis), x.ndim))


def _with_length(x: TensorHandle, axis: int, length: int, like: TensorHandle) -> TensorHandle:
    """Local indices tell a length that the rule cannot, so that nobody has to wait for it."""
    shape = list(x._spec.shape)
    if shape[axis] is None:
        shape[axis] = length
        x._cell.value.spec = specs.dense(tuple(shape), x.dtype, like._spec.order)
    return x


def _positions(obj: Any, length: int, extra: int) -> Any:
    """Indices for `insert` or `delete`. Local ones are checked here."""
    if isinstance(obj, slice):
        return np.arange(*obj.indices(length))
    if is_remote(obj):
        return as_handle(obj)
    positions = np.asarray(obj, int if not np.size(obj) and isinstance(obj, list) else None)
    if positions.dtype.kind not in "biu":
        raise InvalidIndexError(f"positions must be integers, not {positions.dtype}")
    if (
        positions.dtype.kind != "b"
        and ((positions < -length) | (positions >= length + extra)).any()
    ):
        raise InvalidIndexError(f"a position is out of bounds for an axis of size {length}")
    return positions


@implements
def insert(arr: Input, obj: Any, values: Any, axis: Any = None) -> TensorHandle:
    x, axis = _along(arr, axis, obj, values)
    positions = _positions(obj, x.shape[axis], 1)
    if positions.dtype.kind == "b":
        positions = np.flatnonzero(positions)
    values = creation.asarray(values, x.dtype, device=None if is_remote(values) else x.device)
    return apply(ops.insert, x, positions, values, axis=axis)


@implements
def delete(arr: Input, obj: Any, axis: Any = None) -> TensorHandle:
    x, axis = _along(arr, axis, obj)
    length = x.shape[axis]
    positions = _positions(obj, length, 0)
    kept = apply(ops.delete, x, positions, axis=axis)
    if isinstance(positions, TensorHandle):
        return kept
    is_mask = positions.dtype.kind == "b"
    count = np.count_nonzero(positions) if is_mask else len(np.unique(positions % max(length, 1)))
    return _with_length(kept, axis, length - int(count), x)


@implements
def repeat(a: Input, repeats: Any, axis: Any = None) -> TensorHandle:
    """Each slice along an axis, or each element, as often as `repeats` says."""
    x, axis = _along(with_rank(as_handle(a, repeats), 1), axis)
    if type(repeats) is int and repeats >= 0:
        return apply(ops.repeat, x, axis=axis, count=repeats)
    if is_remote(repeats):
        return apply(ops.repeat, x, axis=axis, counts=repeats)
    counts = np.asarray(repeats, None if isinstance(repeats, np.ndarray) else int)
    if (counts < 0).any():
        raise InvalidValueError("repeats cannot be negative")
    if counts.size == 1 and counts.ndim < 2:
        return apply(ops.repeat, x, axis=axis, count=counts.item())
    repeated = apply(ops.repeat, x, axis=axis, counts=counts)
    return _with_length(repeated, axis, int(counts.sum()), repeated)


@implements
def tile(A: Input, reps: Any) -> TensorHandle:
    """The whole array, repeated along each axis as often as `reps` says."""
    return apply(ops.tile, as_handle(A), reps=reps)


@implements
def roll(a: Input, shift: Any, axis: Any = None) -> TensorHandle:
    """Shifts the elements along the axes, and brings those that fall off in at the other end."""
    return apply(ops.roll, as_handle(a), shift=shift, axis=axis)


@implements
def resize(a: Input, new_shape: Any) -> TensorHandle:
    x, shape = flat(a), attributes.as_ints(new_shape)
    shapes.check(shape)
    if not x.size or not math.prod(shape):
        return creation.zeros(shape, x.dtype, device=x.device)
    return tile(x, -(-math.prod(shape) // x.size))[: math.prod(shape)].reshape(shape)


def _pairs(numbers: Any, rank: int) -> Sequence[int]:
    if isinstance(numbers, dict):
        by_axis = {shapes.axis_index(axis, rank): pair for axis, pair in numbers.items()}
        numbers = [np.broadcast_to(by_axis.get(axis, 0), 2) for axis in range(rank)]
    return list(np.broadcast_to(np.asarray(numbers), (rank, 2)).flat)


@implements
def pad(array: Input, pad_width: Any, mode: Any = "constant", **kwargs: Any) -> TensorHandle:
    x = as_handle(array)
    if callable(mode):
        raise Declined
    np.pad(np.ones(1), 0, mode, **dict.fromkeys(kwargs, 1))  # NumPy knows which mode takes what
    stat_length = kwargs.get("stat_length")
    return apply(
        ops.pad,
        x,
        widths=_pairs(pad_width, x.ndim),
        mode=mode,
        values=kwargs.get("constant_values", kwargs.get("end_values")),
        stat_length=None if stat_length is None else _pairs(stat_length, x.ndim),
        reflect_type=kwargs.get("reflect_type"),
    )


@implements
def tril(m: Input, k: int = 0) -> TensorHandle:
    """A copy with zeros above the k-th diagonal."""
    return apply(ops.tril, m, k=k)


@implements
def triu(m: Input, k: int = 0) -> TensorHandle:
    """A copy with zeros below the k-th diagonal."""
    return apply(ops.triu, m, k=k)


@implements
def diagflat(v: Input, k: int = 0) -> TensorHandle:
    values, k = flat(v), attributes.as_int(k)
    n = len(values) + abs(k)
    matrix = creation.zeros((n, n), values.dtype, device=values.device)
    matrix.reshape(-1)[k if k >= 0 else -k * n :: n + 1][: len(values)] = values
    return matrix


@implements
def diag(v: Input, k: int = 0) -> TensorHandle:
    v = as_handle(v)
    if v.ndim not in (1, 2):
        raise InvalidValueError("the input must be 1- or 2-dimensional")
    return diagflat(v, k) if v.ndim == 1 else v.diagonal(k)


@implements
def packbits(a: Input, /, axis: Any = None, bitorder: str = "big") -> TensorHandle:
    return apply(ops.packbits, a, axis=axis, bitorder=bitorder)


@implements
def unpackbits(
    a: Input, /, axis: Any = None, count: Any = None, bitorder: str = "big"
) -> TensorHandle:
    return apply(ops.unpackbits, a, axis=axis, count=count, bitorder=bitorder)
