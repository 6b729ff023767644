"""Reductions, running totals and order statistics."""

import math
from typing import Any

import numpy as np

from teletensor_protocol.dtypes import FLOAT64, INT64, DType, as_numbers
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops import outputs
from teletensor_server.backends.on_numpy.scratch.model import (
    ESTIMATES,
    INDEX,
    Operand,
    SizedCall,
    double,
    estimates,
    inexact,
    only_results,
)

estimates("sum prod min max all any reduce")(only_results)

_PICKING = ("lower", "higher", "nearest", "inverted_cdf", "closest_observation")
_SHORT_LANE = 600  # below this, `nanmedian` works on masked arrays


def _without_nans(call: SizedCall, x: Operand) -> int:
    """The copy and the mask that most functions which skip NaNs make."""
    return x.nbytes + x.size if call.name.startswith("nan") and x.dtype.kind in "fcMm" else 0


@estimates("nansum nanprod")
def _total(call: SizedCall, x: Operand, **_: Any) -> float:
    return call.out + _without_nans(call, x)


@estimates("nanmin nanmax")
def _extreme(call: SizedCall, x: Operand, **_: Any) -> float:
    return call.out + call.size


@estimates("mean nanmean")
def _mean(call: SizedCall, x: Operand, *, where: Operand | None = None, **_: Any) -> float:
    skipping = _without_nans(call, x)
    counts = call.size * (INDEX + 1) if where or skipping else 0
    sums = 4 * call.size * (call.dtype == np.float16)
    return call.out + sums + counts + (skipping and skipping + x.size)


@estimates("var std nanvar nanstd")
def _spread(call: SizedCall, x: Operand, *, dtype: DType | None = None, **options: Any) -> float:
    """The deviations are an array like x."""
    wide = np.result_type(
        inexact(x, options.get("mean", x)), call.dtype if dtype is None else dtype
    )
    skipping = _without_nans(call, x)
    counts = 3 * INDEX * bool(skipping or "where" in options)
    lanes = call.out + call.size * (wide.itemsize + counts)
    if skipping:
        return lanes + skipping + max(x.size, x.nbytes * (x.dtype.kind == "c"))
    return lanes + x.copy_as(wide) * (
        2 if x.dtype.kind != wide.kind == "c" or x.dtype == bool else 1
    )


@estimates("argmin argmax nanargmin nanargmax")
def _position(call: SizedCall, x: Operand, *, axis: int | None = None, **_: Any) -> float:
    """NumPy searches along the last axis of a writable, row-major array."""
    moved = x if axis is None else x.with_last(axis)
    skipping = _without_nans(call, x)
    return call.out + skipping + moved.for_c(x.dtype) + call.size


@estimates("count_nonzero")
def _count_nonzero(
    call: SizedCall, x: Operand, *, axis: Ints | None = None, keepdims: bool = False
) -> float:
    return call.out + (x.cast(np.dtype(bool)) if axis is not None or keepdims else 0)


@estimates("cumsum cumprod nancumsum nancumprod")
def _running(call: SizedCall, x: Operand, *, axis: int | None = None, **_: Any) -> float:
    flat = x.packed() if axis is None else 0
    return call.out + _without_nans(call, x) + flat + x.cast(call.dtype)


@estimates("accumulate reduceat")
def _in_segments(call: SizedCall, x: Operand, *starts: Operand, **_: Any) -> float:
    return call.out + x.cast(call.dtype) + sum(s.for_c(INT64) for s in starts)


def _lanes(x: Operand, axis: Ints | None) -> tuple[int, int, int]:
    """Their number and length, and the copy that merges several axes into one."""
    rank = len(x.shape)
    axes = list(range(rank)) if axis is None else [a % max(rank, 1) for a in axis]
    kept = [a for a in range(rank) if a not in axes]
    count, length = (math.prod(x.shape[a] for a in part if a < rank) for part in (kept, axes))
    return count, length, x.nbytes if axis is not None and len(axes) > 1 else 0


def _skipping_in_lane(x: Operand) -> int:
    """For each element: its copy, and what moves the NaNs to the end."""
    return 2 * x.itemsize + (INDEX + 2) * (x.dtype.kind in "fc") + 1


@estimates("median nanmedian")
def _median(call: SizedCall, x: Operand, *, axis: Ints | None = None, **_: Any) -> float:
    count, length, merged = _lanes(x, axis)
    results = count * (3 * call.dtype.itemsize + 6)
    if call.name == "median":
        # Its search for NaNs makes the partitioned copy row-major.
        searched = x.packed() if x.dtype.kind in "fcMm" and axis is not None else 0
        return merged + x.nbytes + max(searched, length * x.itemsize * (count > 1)) + results
    if length < _SHORT_LANE and axis is not None:
        return merged + x.size * (2 * x.itemsize + 2 * INDEX + 4) + 16 * INDEX * count
    return merged + length * _skipping_in_lane(x) + results


@estimates("quantile percentile nanquantile nanpercentile")
def _quantile(
    call: SizedCall,
    x: Operand,
    q: Operand,
    *,
    axis: Ints | None = None,
    method: str = "linear",
    weights: Operand | None = None,
    **_: Any,
) -> float:
    count, length, merged = _lanes(x, axis)
    positions = 10 * INDEX * q.size
    if call.name.startswith("nan"):  # one lane at a time
        each = _skipping_in_lane(x) + (6 * INDEX if weights else 0)
        return merged * (1 + bool(weights)) + length * each + 2 * call.out + positions
    if weights:
        return merged + x.size * (2 * x.itemsize + 5 * INDEX) + 2 * call.out + positions
    held = merged + x.nbytes + positions + length * x.itemsize * (count > 1) + 2 * count
    if method in _PICKING or q.dtype.kind != "f":  # `take` wants the lanes' axis first
        return held + x.nbytes * (count > 1) + 2 * call.out
    return held + 5 * call.size * double(x).itemsize


@estimates("with_out")
def _with_out(call: SizedCall, out: Operand, *inputs: Operand, **options: Any) -> float:
    """As the op itself at the widest dtype that it could work in, and `out` beside that."""
    op, keywords = outputs.unwrap(**options)
    dtype = np.result_type(double(out, *inputs), as_numbers(keywords.get("dtype", FLOAT64)))
    wide = SizedCall(
        op.name, [call.outputs[0]._replace(dtype=dtype)], out.copy_as(dtype), call.account
    )
    return call.out + ESTIMATES[op.name](wide, *inputs, **keywords)


@estimates("average")
def _average(call: SizedCall, x: Operand, *, weights: Operand | None = None, **_: Any) -> float:
    if weights is None:
        return call.out + 4 * call.size * (call.dtype == np.float16)
    return call.out + x.copy_as(call.dtype) + call.size * (2 * call.dtype.itemsize + 1)


@estimates("cov corrcoef")
def _covariance(call: SizedCall, x: Operand, **options: Any) -> float:
    weights = [options[name] for name in ("fweights", "aweights") if name in options]
    dtype = np.result_type(call.dtype, options.get("dtype", double(x)))
    copies = 1 + bool(weights) + (dtype.kind == "c") + bool(weights) * (dtype.char in "efF")
    lanes = 4 * x.shape[0] * dtype.itemsize + 4 * INDEX * x.shape[1] * bool(weights)
    return call.out + copies * x.copy_as(dtype) + lanes
