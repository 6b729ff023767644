"""Copies of an array with its elements moved, repeated, added or left out."""

import math
from typing import Any

import numpy as np

from teletensor_protocol.dtypes import INT64
from teletensor_protocol.layout import Ints
from teletensor_server.backends.on_numpy.scratch.model import (
    INDEX,
    Operand,
    SizedCall,
    broadcast_size,
    double,
    estimates,
    only_results,
)

estimates("copy concat stack")(only_results)


@estimates("reshape_like")
def _reshape_like(call: SizedCall, x: Operand, like: Operand) -> float:
    return call.out + x.reshaped(like.shape)


@estimates("sum_like")
def _sum_like(call: SizedCall, x: Operand, like: Operand) -> float:
    return (
        call.out + min(like.size, broadcast_size(x, like)) * np.result_type(x.dtype, "f").itemsize
    )


@estimates("insert")
def _insert(
    call: SizedCall, x: Operand, positions: Operand, values: Operand, *, axis: int
) -> float:
    if positions.size == 1:
        return call.out + values.cast(x.dtype)
    length = x.length(axis) + positions.size
    return call.out + values.cast(x.dtype) + length * (1 + INDEX) + 5 * INDEX * positions.size


@estimates("delete")
def _delete(call: SizedCall, x: Operand, positions: Operand, *, axis: int) -> float:
    if call.outputs[0].is_known:
        return call.out
    length, is_mask = x.length(axis), positions.dtype.kind == "b"
    is_counted = is_mask and positions.values() is not None
    kept = max(length - (positions.count_nonzero() if is_counted else 0), 0)
    slab = x.nbytes // max(length, 1) + INDEX * (len(x.shape) > 1)
    return kept * slab + length + (0 if is_mask else positions.cast(INT64))


@estimates("repeat")
def _repeat(
    call: SizedCall, x: Operand, *, axis: int, counts: Operand | None = None, **_: Any
) -> float:
    if counts is None:
        return call.out + x.packed()
    length = counts.total() * (x.length(axis) if counts.size == 1 else 1)
    slab = math.prod(x.with_last(axis).shape[:-1]) * x.itemsize
    return max(length, 0) * slab + x.packed() + counts.for_c(INT64)


@estimates("tile")
def _tile(call: SizedCall, x: Operand, *, reps: Ints) -> float:
    """One axis after another, so a later 0 does not spare the earlier ones."""
    factors = [n for n in reps if n > 1]
    if not factors:
        return call.out + x.packed() * (0 in reps)
    whole = x.nbytes * math.prod(factors)
    return whole + (whole // factors[-1] if len(factors) > 1 else x.packed())


@estimates("roll")
def _roll(call: SizedCall, x: Operand, *, axis: Ints | None = None, **_: Any) -> float:
    return call.out + (x.packed() if axis is None else 0)


@estimates("tril triu")
def _triangle(call: SizedCall, x: Operand, **_: Any) -> float:
    rows, columns = (x.shape * 2)[-2:]  # a vector is repeated down a square
    return call.out + rows * columns + INDEX * (rows + columns)


@estimates("pad")
def _pad(call: SizedCall, x: Operand, *, mode: str = "constant", **options: Any) -> float:
    """What comes from the array itself is copied first, since the two overlap."""
    border = call.size - x.size
    if mode in ("constant", "empty"):
        return call.out
    face = max((call.size // max(n, 1) for n in call.outputs[0].shape), default=0)
    if mode == "linear_ramp":
        return call.out + (2 * border + 4 * face) * double(x).itemsize
    if mode in ("maximum", "minimum"):
        return call.out + 2 * face * x.itemsize
    if mode in ("mean", "median"):
        return call.out * (3 if mode == "median" else 1) + 4 * face * double(x).itemsize
    if options.get("reflect_type") == "odd":
        return call.out + 3 * border * (INDEX if x.dtype.kind == "b" else x.itemsize)
    return call.out + border * x.itemsize


@estimates("packbits unpackbits")
def _bits(call: SizedCall, x: Operand, *, axis: int | None = None, **_: Any) -> float:
    return call.out + (x.packed() if axis is None else 0)
