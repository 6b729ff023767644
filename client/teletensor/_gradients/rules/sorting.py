"""Gradients of sorting and of sets."""

from typing import Any

from teletensor._array.creation import as_handle
from teletensor._array.manipulation import concat, flat
from teletensor._array.sorting import argsort
from teletensor._gradients.registry import gradient, no_gradient, no_rule
from teletensor._gradients.rules._arithmetic import divided
from teletensor._gradients.rules._composite import composite_gradient
from teletensor._gradients.rules._positions import picked_in_lanes
from teletensor._gradients.totals import GatherGradient
from teletensor._handles.apply import apply, apply_all
from teletensor._handles.handle import TensorHandle
from teletensor_protocol.ops import selection
from teletensor_protocol.ops import sorting as ops

no_gradient(ops.argpartition, ops.argsort, ops.argwhere, ops.isin, ops.lexsort, ops.nonzero)
no_gradient(ops.searchsorted)
no_rule(ops.intersect1d)  # each of its elements is a tie that any step breaks


@gradient(ops.sort)
def _sort(g: TensorHandle, y: Any, x: TensorHandle, *, axis: int = -1, **_: Any) -> GatherGradient:
    return picked_in_lanes(g, x, argsort(x, axis), axis)


@gradient(ops.partition)
def _partition(
    g: TensorHandle, y: Any, x: TensorHandle, *, axis: int = -1, **_: Any
) -> GatherGradient:
    """`argpartition` may arrange the elements otherwise, so they are matched by their ranks."""
    by_rank = apply(selection.take_along_axis, g, argsort(y, axis), axis=axis)
    return _sort(by_rank, y, x, axis=axis)


@gradient(ops.unique)
def _unique(
    g: Any, y: Any, x: TensorHandle, *, axis: int | None = None, equal_nan: bool = True, **_: Any
) -> TensorHandle:
    """Equal elements share their value's gradient."""
    g = g[0] if isinstance(g, list) else g
    wanted = {"return_inverse": True, "return_counts": True}
    results = apply_all(ops.unique, x, axis=axis, equal_nan=equal_nan, **wanted)
    inverse, counts = results[1:]
    if axis is not None:
        counts = counts[(..., *[None] * (x.ndim - 1 - axis % x.ndim))]
    return apply(selection.take, divided(g, counts), inverse, axis=axis)


@composite_gradient(ops.setdiff1d)
def _difference(x1: Any, x2: Any, *, assume_unique: bool = False) -> TensorHandle:
    x = flat(as_handle(x1, x2))
    x = x if assume_unique else apply(ops.unique, x)
    return x[apply(ops.isin, x, x2, invert=True)]


@composite_gradient(ops.setxor1d)
def _symmetric_difference(x1: Any, x2: Any, **attrs: Any) -> TensorHandle:
    parts = [_difference(x1, x2, **attrs), _difference(x2, x1, **attrs)]
    return apply(ops.sort, concat(parts))
