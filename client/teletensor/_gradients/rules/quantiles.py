"""Gradients of medians, quantiles and percentiles."""

import functools
import math
from typing import Any

import numpy as np

from teletensor._array import creation, manipulation, sorting
from teletensor._array import elementwise as xp
from teletensor._gradients.registry import gradient
from teletensor._gradients.rules._arithmetic import (
    at_least,
    axes_of,
    cast_like,
    count_of,
    divided,
    masked,
)
from teletensor._gradients.rules._composite import through
from teletensor._gradients.rules._positions import as_lanes, indices_along
from teletensor._gradients.shaping import reshape_like
from teletensor._handles.apply import apply
from teletensor._handles.handle import TensorHandle
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops import Op, selection
from teletensor_protocol.ops import statistical as ops

# Hyndman and Fan's alpha and beta, for the methods that are continuous in q.
_PLOTTING_POSITIONS = {
    "linear": (1, 1),
    "hazen": (1 / 2, 1 / 2),
    "weibull": (0, 0),
    "interpolated_inverted_cdf": (0, 1),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}


def _quantile(
    op: Op,
    g: TensorHandle,
    y: TensorHandle,
    x: TensorHandle,
    q: Any,
    *,
    axis: Ints | None = None,
    method: str = "linear",
    keepdims: bool = False,
    weights: Any = None,
) -> Any:
    axes = axes_of(x, axis)
    if weights is not None:
        return lambda: _of_chosen(g, y, x, () if keepdims else axes, axes), None, None
    skips_nans = op in (ops.nanquantile, ops.nanpercentile)

    def interpolated(x: TensorHandle, q: Any) -> TensorHandle:
        lanes = sorting.sort(as_lanes(x, axes))
        is_number = lanes == lanes if skips_nans else None
        last = at_least(count_of(lanes, (-1,), is_number) - 1, 0)
        ranks = _ranks(op, lanes, is_number, last, manipulation.flat(q, x), method)
        # The last pair serves the last rank too, so that q has a gradient there.
        below = xp.minimum(ranks.astype(np.int64), at_least(last - 1, 0))
        low, high = (
            apply(selection.take_along_axis, masked(lanes, is_number), i, axis=-1)
            for i in (below, xp.minimum(below + 1, last))
        )
        share = cast_like(ranks - below, y)
        return reshape_like(manipulation.moveaxis(low * (1 - share) + high * share, -1, 0), y)

    of_x, of_q = through(interpolated, g, x, q)
    return of_x, of_q if method in _PLOTTING_POSITIONS else None


def _ranks(
    op: Op, lanes: TensorHandle, is_number: Any, last: Any, q: TensorHandle, method: str
) -> TensorHandle:
    """Where in its sorted lane each quantile lies, as a fraction. The last axis is that of q."""
    if method in _PLOTTING_POSITIONS:
        alpha, beta = _PLOTTING_POSITIONS[method]
        whole = 100 if op in (ops.percentile, ops.nanpercentile) else 1
        ranks = q.astype(np.float64) * (last + 2 - alpha - beta) / whole + (alpha - 1)
        ranks = ranks if method == "linear" else xp.clip(ranks, 0, last)
    else:  # the op itself says how it rounds
        indices = indices_along(lanes, -1)
        indices = indices if is_number is None else xp.where(is_number, indices, math.nan)
        ranks = apply(op, indices, q, axis=-1, method=method)
        ranks = manipulation.moveaxis(masked(ranks, ranks == ranks), 0, -1)
    return manipulation.expand_dims(ranks, range(lanes.ndim - ranks.ndim))


def _of_chosen(g: TensorHandle, y: TensorHandle, x: TensorHandle, gone: Ints, axes: Ints) -> Any:
    """A weighted quantile is one of the elements. Those that tie share its gradient."""
    gone, axes = (tuple(a - x.ndim for a in given) for given in (gone, axes))  # q's axes come first
    g, y = manipulation.expand_dims(g, gone), manipulation.expand_dims(y, gone)
    wins = x == y
    return masked(divided(g, at_least(wins.sum(axes, keepdims=True), 1)), wins)


def _median(op: Op, g: TensorHandle, y: TensorHandle, x: TensorHandle, **attrs: Any) -> Any:
    return _quantile(op, g, y, x, creation.full(1, 0.5, device=x.device), **attrs)[0]


gradient(ops.median, functools.partial(_median, ops.quantile))
gradient(ops.nanmedian, functools.partial(_median, ops.nanquantile))
for _op in (ops.quantile, ops.nanquantile, ops.percentile, ops.nanpercentile):
    gradient(_op, functools.partial(_quantile, _op))
