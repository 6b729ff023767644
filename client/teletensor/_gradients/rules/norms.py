"""Gradients of norms and condition numbers. At a kink, such as zero, each takes the middle."""

import math
from typing import Any

from teletensor import linalg
from teletensor._array import creation
from teletensor._array import elementwise as xp
from teletensor._array.manipulation import moveaxis
from teletensor._gradients.registry import gradient
from teletensor._gradients.rules._arithmetic import axes_of, divided, masked, nonzero, with_axes
from teletensor._gradients.rules._composite import composite_gradient
from teletensor._gradients.rules._matrices import inverse_unless, on_diagonal, over, row
from teletensor._handles.handle import TensorHandle
from teletensor_protocol.attributes import NormOrder
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops import decompositions as ops


def _to_extremes(g: TensorHandle, sizes: TensorHandle, axes: Ints, order: float) -> TensorHandle:
    """g, shared among the largest sizes, or for a negative order the smallest."""
    if order > 0:
        extreme = sizes.max(axes, keepdims=True, initial=0)
    else:
        extreme = sizes.min(axes, keepdims=True, initial=math.inf)
    wins = (sizes == extreme) | xp.isnan(sizes)
    return masked(divided(g, wins.sum(axes, keepdims=True)), wins)


def _of_vectors(g: TensorHandle, y: TensorHandle, x: TensorHandle, axes: Ints, p: float) -> Any:
    if p == 0:  # it counts
        return creation.zeros_like(x)
    if p == 2:
        return x * over(g, y)
    if p == 1:
        return g * xp.sign(x)
    if math.isinf(p):
        return _to_extremes(g, abs(x), axes, p) * xp.sign(x)
    is_flat = (x == 0) | (y == 0)
    shares = xp.where(is_flat, 1, abs(x) / nonzero(y))
    return masked(g * shares ** (p - 1) * xp.sign(x), ~is_flat)


def _of_matrices(g: TensorHandle, x: TensorHandle, axes: Ints, order: Any) -> TensorHandle:
    if order in ("nuc", 2, -2):
        u, s, vh = linalg.svd(moveaxis(x, axes, (-2, -1)), full_matrices=False)
        g = moveaxis(g, axes, (-2, -1))[..., 0]
        weights = g if order == "nuc" else _to_extremes(g, s, (-1,), order)
        return moveaxis((u * row(masked(weights, s != 0))) @ vh, (-2, -1), axes)
    summed, compared = axes if abs(order) == 1 else axes[::-1]
    return _to_extremes(g, abs(x).sum(summed, keepdims=True), (compared,), order) * xp.sign(x)


@gradient(ops.vector_norm)
def _vector_norm(
    g: TensorHandle,
    y: TensorHandle,
    x: TensorHandle,
    *,
    axis: Ints | None = None,
    keepdims: bool = False,
    ord: Any = 2,
) -> Any:
    g, y = with_axes(g, axis, keepdims), with_axes(y, axis, keepdims)
    return _of_vectors(g, y, x, axes_of(x, axis), ord)


@gradient(ops.norm)
def _norm(
    g: TensorHandle,
    y: TensorHandle,
    x: TensorHandle,
    *,
    ord: NormOrder | None = None,
    axis: Ints | None = None,
    keepdims: bool = False,
) -> Any:
    if ord in (None, "fro", "f"):
        return _vector_norm(g, y, x, axis=axis, keepdims=keepdims)
    axes = axes_of(x, axis)
    if len(axes) == 1:
        return _vector_norm(g, y, x, axis=axis, keepdims=keepdims, ord=ord)
    return _of_matrices(with_axes(g, axes, keepdims), x, axes, ord)


@composite_gradient(ops.condition_number)
def _condition_number(x: TensorHandle, *, p: NormOrder | None = None) -> TensorHandle:
    if p in (None, 2, -2):
        s = linalg.svdvals(x)
        return s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
    is_singular = linalg.slogdet(x).sign == 0
    inverse = inverse_unless(x, is_singular, on_diagonal(x))
    product = linalg.matrix_norm(x, ord=p) * linalg.matrix_norm(inverse, ord=p)
    return product * xp.where(is_singular, math.nan, creation.ones_like(product))
