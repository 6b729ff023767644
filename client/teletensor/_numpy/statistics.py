"""NumPy's reductions, order statistics, correlations and histograms."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from teletensor._array import manipulation, statistical
from teletensor._array.creation import Input, as_handle, as_handles
from teletensor._handles.apply import apply, apply_all, is_remote
from teletensor._handles.handle import TensorHandle
from teletensor._numpy.fallback import Declined
from teletensor._numpy.outputs import check_is_array
from teletensor._numpy.shapes import atleast_1d, atleast_2d
from teletensor._numpy.table import FUNCTIONS, NOT_GIVEN, forward, implements, register
from teletensor_protocol import shapes
from teletensor_protocol.errors import InvalidTypeError, InvalidValueError
from teletensor_protocol.ops import histograms
from teletensor_protocol.ops import statistical as ops

forward(ops.sum, ops.prod, ops.nansum, ops.nanprod, ops.all, ops.any, allows_0d_axis=True)
forward(ops.min, ops.max, ops.nanmin, ops.nanmax, ops.count_nonzero, allows_0d_axis=True)
forward(ops.argmin, ops.argmax, ops.nanargmin, ops.nanargmax, allows_0d_axis=True)
forward(ops.nanmean, ops.nanvar, ops.nanstd, allows_0d_axis=True)
forward(ops.mean, ops.var, ops.std, ops.average)
forward(ops.cumsum, ops.cumprod, ops.nancumsum, ops.nancumprod, ops.median, ops.nanmedian)
forward(ops.quantile, ops.nanquantile, ops.percentile, ops.nanpercentile, histograms.digitize)
register("amin", FUNCTIONS[np.min])
register("amax", FUNCTIONS[np.max])


def _checking_q(
    run: Callable[..., Any], top: int, a: Input, q: Any, *args: Any, **kwargs: Any
) -> Any:
    if not is_remote(q) and not np.all((np.asarray(q) >= 0) & (np.asarray(q) <= top)):
        raise InvalidValueError(f"q must be in the range [0, {top}]")
    return run(a, q, *args, **kwargs)


for _function in (np.quantile, np.nanquantile, np.percentile, np.nanpercentile):
    _top = 100 if "percent" in _function.__name__ else 1
    FUNCTIONS[_function] = functools.partial(_checking_q, FUNCTIONS[_function], _top)


def _cumulative(
    function: Callable[..., Any],
    ufunc: np.ufunc,
    x: Input,
    /,
    *,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    include_initial: bool = False,
) -> Any:
    if out is None:
        return function(x, axis=axis, dtype=dtype, include_initial=include_initial)
    check_is_array(out)
    x = atleast_1d(as_handle(x, out))
    if axis is None and x.ndim > 1:
        raise InvalidValueError("an array of over one dimension needs an axis")
    axis = 0 if axis is None else axis
    lead = (slice(None),) * shapes.axis_index(axis, x.ndim)
    ufunc.accumulate(x, axis, dtype, out[(*lead, slice(int(include_initial), None))])
    if include_initial:
        out[(*lead, 0)] = ufunc.identity
    return out


register("cumulative_sum", functools.partial(_cumulative, statistical.cumulative_sum, np.add))
register(
    "cumulative_prod", functools.partial(_cumulative, statistical.cumulative_prod, np.multiply)
)


@implements
def ptp(a: Input, axis: Any = None, out: Any = None, keepdims: Any = NOT_GIVEN) -> Any:
    x = as_handle(a)
    return np.subtract(x.max(axis, out, keepdims), x.min(axis, None, keepdims), out)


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
def corrcoef(x: Input, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> TensorHandle:
    return apply(ops.corrcoef, _variables(x, y, rowvar), dtype=dtype)


@implements
def bincount(x: Input, /, weights: Any = None, minlength: int = 0) -> TensorHandle:
    return apply(histograms.bincount, x, weights=weights, minlength=minlength)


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
