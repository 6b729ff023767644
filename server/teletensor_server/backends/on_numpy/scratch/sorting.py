"""Sorting, searching and sets."""

import math
from typing import Any

import numpy as np

from teletensor_protocol.dtypes import INT64, as_numbers
from teletensor_protocol.specs import Spec
from teletensor_server.backends.on_numpy.scratch.model import INDEX, Operand, SizedCall, estimates

# Since 2.3, NumPy finds distinct integers with a hash table, and since 2.4 complex numbers too.
_HASHED_KINDS = "".join(
    kinds
    for kinds, since in (("iu", "2.3.0"), ("c", "2.4.0"))
    if np.lib.NumpyVersion(np.__version__) >= since
)
_HASH_ENTRY = 64  # a node, and buckets while they grow
_FIELD = 1400  # of a dtype of records, and of its copies
_ITERATOR = 3000


def _is_merged(kind: str | None) -> bool:
    return (kind or "q")[0].lower() in "sm"


@estimates("sort partition")
def _sort(
    call: SizedCall, x: Operand, *, axis: int = -1, kind: str | None = None, **_: Any
) -> float:
    """A lane whose elements are apart is sorted in a buffer."""
    buffers = _is_merged(kind) + (not x.with_last(axis).is_row_major)
    return call.out + buffers * x.length(axis) * x.itemsize * bool(x.size)


@estimates("argsort argpartition")
def _argsort(
    call: SizedCall, x: Operand, *, axis: int = -1, kind: str | None = None, **_: Any
) -> float:
    is_apart = math.prod(x.shape[axis:][1:]) > 1
    values = 0 if x.with_last(axis).is_row_major else x.itemsize
    return call.out + x.length(axis) * (values + INDEX * (is_apart + _is_merged(kind))) * bool(
        x.size
    )


@estimates("lexsort")
def _lexsort(call: SizedCall, *keys: Operand, axis: int = -1) -> float:
    is_buffered = math.prod(keys[0].shape[axis:][1:]) > 1 or not all(x.is_row_major for x in keys)
    buffers = (INDEX + max(x.itemsize for x in keys)) * is_buffered
    return call.out + keys[0].length(axis) * (INDEX + buffers) + _ITERATOR * len(keys)


@estimates("searchsorted")
def _searchsorted(
    call: SizedCall, x: Operand, values: Operand, *, sorter: Operand | None = None, **_: Any
) -> float:
    dtype = np.result_type(x.dtype, values.dtype)
    table = x.packed(dtype) if values.size > x.size else x.cast(dtype)
    return call.out + table + values.packed(dtype) + (sorter.packed(INT64) if sorter else 0)


def _most_distinct(x: Operand) -> int:
    if x.dtype.kind not in "biu":
        return x.size
    least, most = x.extremes()
    return min(x.size, most - least + 1)


def _distinct(x: Operand, count: int) -> int:
    """`np.unique(x)`, if it finds at most so many values."""
    if x.dtype.kind in _HASHED_KINDS:
        return x.nbytes + count * (_HASH_ENTRY + x.itemsize)
    return x.nbytes + 2 * x.size + count * x.itemsize


def _with_positions(size: int, itemsize: int, count: int, *, has_inverse: bool) -> int:
    """`np.unique` by way of `argsort`."""
    inverse = 3 * INDEX * has_inverse
    return size * (2 * itemsize + INDEX + 2 + inverse) + count * (itemsize + INDEX)


@estimates("unique")
def _unique(
    call: SizedCall,
    x: Operand,
    *,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    **_: Any,
) -> float:
    size, itemsize, count, records = x.size, x.itemsize, 0, 0
    if axis is None:
        count = _most_distinct(x)
    else:  # each slice becomes a record, with a named field for each element
        fields = math.prod(x.with_last(axis).shape[:-1])
        size = count = x.length(axis)
        itemsize, records = fields * x.itemsize, 2 * x.nbytes + _FIELD * fields
    return_counts |= x.dtype.kind in "iuc" and not (return_index or return_inverse)
    counts = 3 * INDEX * count * return_counts
    if return_index or return_inverse:
        return records + counts + _with_positions(size, itemsize, count, has_inverse=return_inverse)
    if return_counts or axis is not None:
        return records + counts + size * (itemsize + 2) + count * itemsize
    return _distinct(x, count)


def _membership(x: Operand, members: Operand, kind: str | None, *, is_unique: bool) -> float:
    """NumPy looks integers up in a table, compares with a few members in turn, or sorts."""
    flat = x.packed() + members.packed()
    both = x.size + members.size
    if kind != "sort" and x.dtype.kind in "biu" and members.dtype.kind in "biu":
        least, most = members.extremes()
        table = flat + (most - least + 1) + x.size * (3 + x.itemsize + INDEX) + 2 * members.nbytes
        if kind == "table":
            return table
        if most - least <= 6 * both:
            if members.values() is not None and most - least < 1 << 8 * members.itemsize - 1:
                return table
            return max(table, _membership(x, members, "sort", is_unique=is_unique))
        if members.values() is None:
            table += 6 * both - (most - least)
            return max(table, _membership(x, members, "sort", is_unique=is_unique))
    if members.size < 10 * x.size**0.145:
        return flat + 2 * x.size
    width = np.result_type(as_numbers(x.dtype), as_numbers(members.dtype)).itemsize
    merging = both * (2 * width + 1.5 * INDEX + 4)
    if is_unique:
        return flat + merging
    of_x = _with_positions(x.size, x.itemsize, x.size, has_inverse=True)
    held = x.nbytes + x.size * INDEX
    return flat + max(
        of_x, held + _distinct(members, members.size), held + members.nbytes + merging
    )


@estimates("isin")
def _isin(
    call: SizedCall,
    x: Operand,
    members: Operand,
    *,
    assume_unique: bool = False,
    kind: str | None = None,
    **_: Any,
) -> float:
    return call.out + _membership(x, members, kind, is_unique=assume_unique)


@estimates("intersect1d setdiff1d setxor1d")
def _of_sets(
    call: SizedCall,
    x1: Operand,
    x2: Operand,
    *,
    assume_unique: bool = False,
    return_indices: bool = False,
) -> float:
    sets, held, peak = [], 0, 0
    for x in (x1, x2):
        count = x.size if assume_unique else _most_distinct(x)
        if return_indices and not assume_unique:
            peak = max(peak, held + _with_positions(x.size, x.itemsize, count, has_inverse=False))
        elif not assume_unique:
            peak = max(peak, held + _distinct(x, count))
        held += x.packed() if assume_unique else count * (x.itemsize + INDEX * return_indices)
        sets.append(Operand(Spec((count,), x.dtype, None)))
    if call.name == "setdiff1d":
        return max(
            peak, held + sets[0].nbytes + _membership(sets[0], sets[1], None, is_unique=True)
        )
    each = (2 + return_indices) * call.dtype.itemsize + 3 + 3 * INDEX * return_indices
    return max(peak, held + each * sum(x.size for x in sets))
