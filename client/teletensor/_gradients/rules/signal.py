"""Gradients of differences, integrals, interpolation and convolution."""

from typing import Any

import numpy as np

from teletensor._array import elementwise as xp
from teletensor._array.creation import as_handle
from teletensor._array.manipulation import concat, flat, moveaxis
from teletensor._array.signal import correlate, diff
from teletensor._array.sorting import argsort, searchsorted
from teletensor._gradients.registry import gradient
from teletensor._gradients.rules._arithmetic import along, cast_like, masked, nonzero
from teletensor._gradients.rules._composite import composite_gradient
from teletensor._gradients.rules._lengths import are_known, length, resized, shorter
from teletensor._gradients.shaping import conj
from teletensor._handles.handle import TensorHandle
from teletensor_protocol.ops import signal as ops


def inexact(x: Any, *beside: Any) -> TensorHandle:
    """Integers become float64, so that their differences cannot wrap round."""
    handle = as_handle(x, *beside)
    return handle if handle.dtype is None or handle.dtype.kind in "fc" else handle.astype(float)


@composite_gradient(ops.gradient)
def _gradient(x: Any, spacing: Any = 1, *, axis: int, edge_order: int = 1) -> TensorHandle:
    rises = diff(moveaxis(inexact(x, spacing), axis, -1))
    weight: Any = 0.5
    if np.ndim(spacing):
        steps = diff(inexact(spacing))
        slopes, weight = rises / steps, steps[:-1] / (steps[:-1] + steps[1:])
    else:
        slopes = rises / spacing
    # The parabola through three samples has these slopes at the middle one and at the ends.
    bends = diff(slopes)
    forward = weight * bends
    first, last = slopes[..., :1], slopes[..., -1:]
    if edge_order != 1:
        first, last = first - forward[..., :1], last + (bends - forward)[..., -1:]
    return moveaxis(concat([first, slopes[..., :-1] + forward, last], -1), -1, axis)


@composite_gradient(ops.trapezoid)
def _trapezoid(y: TensorHandle, *, x: Any = None, dx: Any = 1, axis: int = -1) -> Any:
    if x is not None and x.ndim == 1:
        dx = diff(x)[(slice(None), *[None] * (y.ndim - 1 - axis % y.ndim))]
    elif x is not None:
        dx = diff(x, axis=axis)
    return (dx * (along(y, axis, slice(1, None)) + along(y, axis, slice(-1))) / 2).sum(axis)


@composite_gradient(ops.interp)
def _interp(
    x: Any, knots: Any, values: Any, *, left: Any = None, right: Any = None, period: Any = None
) -> TensorHandle:
    x, knots, values = (inexact(given, knots) for given in (x, knots, values))
    if period is not None:
        period, left, right = abs(period), None, None
        x, knots = x % period, knots % period
        order = argsort(knots)
        knots, values = knots[order], values[order]
        knots = concat([knots[-1:] - period, knots, knots[:1] + period])
        values = concat([values[-1:], values, values[:1]])
    # A point on a knot has the slope that follows it, and on the last knot the slope before.
    upper = xp.minimum(searchsorted(knots, x, "right"), length(knots, 0) - 1)
    lower = xp.maximum(upper - 1, 0)
    is_before, is_after = x < knots[0], x > knots[-1]
    width = knots[upper] - knots[lower]
    is_sloped = ~(is_before | is_after) & (width != 0)
    part = xp.where(is_sloped, masked(x - knots[lower], is_sloped) / nonzero(width), 1)
    result = (1 - part) * values[lower] + part * values[upper]
    if left is not None:
        result = xp.where(is_before, left, result)
    return result if right is None else xp.where(is_after, right, result)


@gradient(ops.unwrap)
def _unwrap(g: TensorHandle, y: TensorHandle, x: Any, *, period: Any = None, **_: Any) -> Any:
    return g, None, lambda: g * xp.round((y - x) / period)


def of_full_convolution(g: TensorHandle, a: TensorHandle, v: TensorHandle) -> Any:
    return lambda: correlate(g, v, "valid"), lambda: correlate(g, a, "valid")


def _of_valid_convolution(g: TensorHandle, long: TensorHandle, short: TensorHandle) -> Any:
    """Padding g instead would cost the square of the length, for two signals that are alike."""
    return lambda: correlate(g, short, "full"), lambda: conj(correlate(long, g, "valid"))[::-1]


def _of_convolution(g: TensorHandle, a: TensorHandle, v: TensorHandle, mode: str, late: Any) -> Any:
    """`late` says which of two middles the mode "same" takes."""
    m, n = length(a, 0), length(v, 0)
    if mode == "valid" and are_known(m, n):
        return _of_valid_convolution(g, a, v) if m >= n else _of_valid_convolution(g, v, a)[::-1]
    if mode != "full":
        overhang = shorter(m, n) - 1
        g = resized(g, 0, m + n - 1, overhang if mode == "valid" else (overhang + late) // 2)
    return of_full_convolution(g, a, v)


def _signal(x: Any, y: TensorHandle) -> TensorHandle:
    return flat(cast_like(x, y))


@gradient(ops.convolve)
def _convolve(g: TensorHandle, y: TensorHandle, a: Any, v: Any, *, mode: str) -> Any:
    return _of_convolution(g, _signal(a, y), _signal(v, y), mode, late=False)


@gradient(ops.correlate)
def _correlate(g: TensorHandle, y: TensorHandle, a: Any, v: Any, *, mode: str) -> Any:
    a, v = _signal(a, y), _signal(v, y)
    of_a, of_kernel = _of_convolution(g, a, conj(v)[::-1], mode, late=length(a, 0) < length(v, 0))
    return of_a, lambda: conj(of_kernel())[::-1]
