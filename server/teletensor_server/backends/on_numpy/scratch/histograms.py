"""Counting values into bins."""

import math
from typing import Any

import numpy as np

from teletensor_protocol.dtypes import FLOAT64, INT64, Array
from teletensor_protocol.layout import Ints
from teletensor_server.backends.on_numpy.scratch.model import (
    INDEX,
    UNBOUNDED,
    Operand,
    SizedCall,
    double,
    estimates,
)
from teletensor_server.runtime.memory import reserving

BLOCK = 1 << 16  # NumPy counts so many values at a time
_BYTES_IN_BLOCK = 64  # for each of them


@estimates("bincount")
def _bincount(
    call: SizedCall, x: Operand, *, weights: Operand | None = None, minlength: int = 0
) -> float:
    count = max(x.extremes()[1] + 1, minlength)
    return count * INDEX + x.for_c(INT64) + (weights.for_c(FLOAT64) if weights else 0)


@estimates("histogram")
def _histogram(
    call: SizedCall,
    x: Operand,
    *,
    count: int = 10,
    estimator: str | None = None,
    edges: Operand | None = None,
    low: Operand | None = None,
    high: Operand | None = None,
    weights: Operand | None = None,
    density: bool = False,
) -> float:
    flat = x.packed() + x.size * (x.dtype.kind == "b") + (weights.packed() if weights else 0)
    choosing, bins = 0, float(edges.size if edges else count)
    if estimator is not None and edges is None:
        # The values in the range, and the estimator's copies of them.
        copies = {"doane": 2, "scott": 1}.get(estimator, 0) * x.copy_as(double(x))
        choosing = (x.nbytes + 2 * x.size) * bool(low) + max(copies, x.nbytes)
        bins = UNBOUNDED
        if call.account:
            with reserving(call.account, flat + choosing):
                bins = _most_bins(x, estimator, low, high)
    width = double(x, weights or x).itemsize
    counting = min(x.size, BLOCK) * _BYTES_IN_BLOCK + bins * width * (4 + density)
    return flat + choosing + counting


def _most_bins(x: Operand, estimator: str, low: Operand | None, high: Operand | None) -> float:
    """An estimator takes a bin's width from the values, and the range can be far wider."""
    values: Any = x.values()
    values = values.real  # by which NumPy orders complex numbers
    values = values.view(np.uint8) if x.dtype.kind == "b" else values
    ends: list[Any] = [end.values() for end in (low, high) if end]
    if ends:
        values = values[(values >= ends[0].real) & (values <= ends[1].real)]
    if not values.size:
        return 1
    least, most = float(values.min()), float(values.max())
    span = float(ends[1].real) - float(ends[0].real) if ends else most - least
    width = _least_width(values, estimator, most - least)
    if x.dtype.kind in "biu" and np.lib.NumpyVersion(np.__version__) >= "2.2.0":
        width = width and max(width, 1)
    # NumPy refuses a range that is not finite.
    return min(span / width, UNBOUNDED) + 2 if width > 0 and math.isfinite(span) else 1


def _least_width(values: Array, estimator: str, spread: float) -> float:
    n = values.size
    if estimator == "scott":
        return float(3.4 * values.std(dtype=float) / n ** (1 / 3))
    by_count = {"sqrt": math.sqrt(n), "rice": 2 * n ** (1 / 3), "stone": max(100, math.sqrt(n))}
    width = spread / by_count.get(estimator, math.log2(n + 1) * (1 + (estimator == "doane")) + 2)
    if estimator not in ("fd", "auto"):
        return float(width)
    upper, lower = map(float, np.percentile(values, [75, 25]))
    by_quartiles = float(2 * (upper - lower) / n ** (1 / 3))
    if estimator == "fd":
        return by_quartiles
    if np.lib.NumpyVersion(np.__version__) >= "2.3.0":
        by_quartiles = max(by_quartiles, spread / math.sqrt(n) / 2)
    return float(min(by_quartiles or width, width))


@estimates("histogramdd")
def _histogramdd(
    call: SizedCall, sample: Operand, *edges: Operand, counts: Ints, **options: Any
) -> float:
    """Each axis has two more bins, for the values outside."""
    points, axes = sample.shape
    cells = math.prod(n + 2 for n in call.outputs[0].shape)
    locating = points * (INDEX * (axes + 2) + 1 + 8 * ("weights" in options))
    return locating + 2 * cells * INDEX + call.out * (2 if options.get("density") else 1)


@estimates("digitize")
def _digitize(call: SizedCall, x: Operand, bins: Operand, **_: Any) -> float:
    """With falling bins, the positions are subtracted from their number."""
    dtype = np.result_type(x.dtype, bins.dtype)
    return call.out + max(x.packed(dtype), call.out) + bins.for_c(FLOAT64) + bins.cast(dtype)
