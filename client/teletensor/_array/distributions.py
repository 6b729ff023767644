"""NumPy's averages, order statistics, correlations and histograms."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from teletensor._array import manipulation
from teletensor._array.creation import Input, as_handle, as_handles
from teletensor._array.fallback import Declined
from teletensor._array.manipulation import atleast_2d
from teletensor._array.outputs import apply_into, one_or_tuple
from teletensor._array.table import NOT_GIVEN, implements, register
from teletensor._handles.apply import apply, apply_all, is_remote
from teletensor._handles.handle import TensorHandle
from teletensor_protocol.errors import InvalidTypeError, InvalidValueError
from teletensor_protocol.ops import Op, histograms
from teletensor_protocol.ops import statistical as ops


@implements
def average(
    a: Input, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: Any = None
) -> Any:
    keepdims = None if keepdims is NOT_GIVEN else keepdims
    options = {"axis": axis, "weights": weights, "returned": returned or None, "keepdims": keepdims}
    return one_or_tuple(apply_all(ops.average, a, **options))


def _median(
    op: Op,
    a: Input,
    axis: Any = None,
    out: Any = None,
    overwrite_input: bool = False,
    keepdims: Any = None,
) -> TensorHandle:
    return apply_into(out, op, a, axis=axis, keepdims=None if keepdims is NOT_GIVEN else keepdims)


def _quantile(
    op: Op,
    top: int,
    a: Input,
    q: Any,
    axis: Any = None,
    out: Any = None,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: Any = None,
    *,
    weights: Any = None,
    interpolation: str | None = None,
) -> TensorHandle:
    if not is_remote(q) and not np.all((np.asarray(q) >= 0) & (np.asarray(q) <= top)):
        raise InvalidValueError(f"q must be in the range [0, {top}]")
    if interpolation is not None:  # deprecated, and gone in NumPy 2.4
        raise Declined
    if method is None:
        raise InvalidTypeError(f"{op.name}: method cannot be None")
    keepdims = None if keepdims is NOT_GIVEN else keepdims
    return apply_into(out, op, a, q, axis=axis, method=method, keepdims=keepdims, weights=weights)


for _op in (ops.median, ops.nanmedian):
    register(_op.name, functools.partial(_median, _op))
for _op in (ops.quantile, ops.nanquantile):
    register(_op.name, functools.partial(_quantile, _op, 1))
for _op in (ops.percentile, ops.nanpercentile):
    register(_op.name, functools.partial(_quantile, _op, 100))


def _variables(m: Input, y: Any, rowvar: bool) -> TensorHandle:
    """A row for each variable of m and of y."""
    parts: list[TensorHandle] = []
    for x in as_handles(m) if y is None else as_handles(m, y):
        if x.ndim > 2:
            raise InvalidValueError("the observations have more than 2 dimensions")
        # NumPy takes one row of y for a variable in any case.
        is_turned = not rowvar and x.ndim == 2 and (not parts or len(x) != 1)
        parts.append(x.T if is_turned else atleast_2d(x))
    variables = parts[0] if y is None else manipulation.concat(parts)
    len(variables)  # their number decides the result's rank, so it has to be known
    return variables


@implements
def cov(
    m: Input,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> TensorHandle:
    if ddof is not None and ddof != int(ddof):
        raise InvalidValueError("ddof must be an integer")
    options = {"fweights": fweights, "aweights": aweights, "dtype": dtype}
    return apply(
        ops.cov, _variables(m, y, rowvar), ddof=int(bias == 0 if ddof is None else ddof), **options
    )


@implements
def corrcoef(
    x: Input,
    y: Any = None,
    rowvar: bool = True,
    bias: Any = None,
    ddof: Any = None,
    *,
    dtype: Any = None,
) -> TensorHandle:
    """`bias` and `ddof` have no effect, and are gone in NumPy 2.4."""
    return apply(ops.corrcoef, _variables(x, y, rowvar), dtype=dtype)


@implements
def bincount(x: Input, /, weights: Any = None, minlength: int = 0) -> TensorHandle:
    return apply(histograms.bincount, x, weights=weights, minlength=minlength)


@implements
def digitize(x: Input, bins: Input, right: bool = False) -> TensorHandle:
    return apply(histograms.digitize, x, bins, right=right or None)


@implements
def histogram(
    a: Input, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[TensorHandle, TensorHandle]:
    if bins is None:
        raise InvalidTypeError("`bins` must be an integer, a string or an array")
    if isinstance(bins, str):
        options: dict[str, Any] = {"estimator": bins}
    else:
        is_count = not isinstance(bins, list | tuple) and np.ndim(bins) == 0
        options = {"count" if is_count else "edges": bins}
    if not is_remote([bins, range]):  # NumPy's checks of their values
        np.histogram_bin_edges(np.empty(0), 1 if "count" in options else bins, range)
    if range is not None:
        options["low"], options["high"] = manipulation.members(range)
    counts, edges = apply_all(histograms.histogram, a, weights=weights, density=density, **options)
    return counts, edges


@implements
def histogram_bin_edges(
    a: Input, bins: Any = 10, range: Any = None, weights: Any = None
) -> TensorHandle:
    return histogram(a, bins, range, weights=weights)[1]


@implements
def histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[TensorHandle, list[TensorHandle]]:
    if getattr(sample, "ndim", 0) != 2:
        sample = atleast_2d(as_handle(sample, weights)).T
    if range is not None and any(limits is None for limits in range):
        raise Declined
    if not isinstance(bins, list | tuple) and np.ndim(bins) == 0:
        bins = [bins] * len(sample.T)
    is_count = [not isinstance(axis, list | tuple) and np.ndim(axis) == 0 for axis in bins]
    counts, *edges = apply_all(
        histograms.histogramdd,
        sample,
        *(axis for axis, it in zip(bins, is_count, strict=True) if not it),
        counts=[axis if it else 0 for axis, it in zip(bins, is_count, strict=True)],
        limits=range,
        weights=weights,
        density=density,
    )
    return counts, edges


@implements
def histogram2d(
    x: Input, y: Input, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[TensorHandle, ...]:
    if (isinstance(bins, list | tuple) or np.ndim(bins)) and len(bins) != 2:
        bins = [bins, bins]
    counts, edges = histogramdd(manipulation.stack([x, y], 1), bins, range, density, weights)
    return counts, *edges
