"""Arithmetic that several families' rules need. Dimensions may be unknown."""

import math
from typing import Any

import numpy as np

from teletensor._array import creation, elementwise, manipulation, statistical
from teletensor._handles.handle import TensorHandle
from teletensor_protocol import shapes
from teletensor_protocol.layout import Ints


def is_complex(x: TensorHandle) -> bool:
    """A dtype that is not known yet may turn out to be."""
    return x.dtype is None or x.dtype.kind == "c"


def cast_like(x: Any, y: TensorHandle) -> TensorHandle:
    """x, which may be a Python number, in the dtype that y was computed in."""
    if not isinstance(x, TensorHandle):
        return creation.full((), x, y.dtype, device=y.device)
    return x if y.dtype is None else x.astype(y.dtype, copy=False)


def nonzero(x: TensorHandle) -> TensorHandle:
    """A divisor for a numerator that is zero wherever x is."""
    return elementwise.where(x == 0, 1, x)


def masked(g: TensorHandle, mask: Any) -> TensorHandle:
    """Unlike a product, it lets no NaN or infinity through. No mask keeps everything."""
    return g if mask is None else elementwise.where(mask, g, 0)


def at_least(count: Any, least: int) -> Any:
    """Costs no op for a count that is known."""
    is_remote = isinstance(count, TensorHandle)
    return elementwise.maximum(count, least) if is_remote else max(count, least)


def divided(g: TensorHandle, count: Any, correction: float = 0) -> TensorHandle:
    """`g / (count - correction)` in g's dtype, even for a count that float16 cannot hold."""
    if g._spec.dtype is not None and g.dtype == np.float16:
        return divided(g.astype(np.float32), count, correction).astype(np.float16)
    count = cast_like(count, g) if isinstance(count, TensorHandle) else count
    return elementwise.divide(g, at_least(count - correction, 0) if correction else count)


def axes_of(x: TensorHandle, axis: Ints | None) -> Ints:
    is_all = axis is None or not x.ndim  # NumPy lets a 0-d array have an axis
    return tuple(range(x.ndim)) if is_all else shapes.axis_indices(axis or (), x.ndim)


def with_axes(y: TensorHandle, axis: Ints | None, keepdims: bool) -> TensorHandle:
    """A reduction's result, or its gradient, in a shape that broadcasts against the input."""
    return y if keepdims or not axis else manipulation.expand_dims(y, axis)


def count_of(x: TensorHandle, axis: Ints | None, mask: Any = None) -> Any:
    """How many elements each result of a reduction is made of."""
    if mask is None and (shape := x._spec.shape) is not None:
        lengths = shapes.known(tuple(shape[a] for a in axes_of(x, axis)))
        if lengths is not None:
            return math.prod(lengths)
    counted = creation.full_like(x, True if mask is None else mask, bool)
    return statistical.sum(counted, axis, keepdims=axis is not None)


def along(x: TensorHandle, axis: int, key: Any) -> TensorHandle:
    return x[(*[slice(None)] * (axis % x.ndim), key)]
