"""Gradients of reductions and running totals."""

from typing import Any

from teletensor._array import elementwise as xp
from teletensor._gradients.registry import gradient, no_gradient
from teletensor._gradients.rules._shared import count_of, divided, masked, with_axes
from teletensor._handle import TensorHandle
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops import statistical as ops

no_gradient(ops.all, ops.any, ops.count_nonzero)
no_gradient(ops.argmax, ops.argmin, ops.nanargmax, ops.nanargmin)


def _at_least_one(count: Any) -> Any:
    return xp.maximum(count, 1) if isinstance(count, TensorHandle) else max(count, 1)


@gradient(ops.sum)
def of_sum(
    g: TensorHandle,
    y: TensorHandle,
    x: TensorHandle,
    *,
    axis: Ints | None = None,
    keepdims: bool = False,
    where: Any = None,
    **_: Any,
) -> Any:
    return lambda: masked(with_axes(g, axis, keepdims), where), g, None


@gradient(ops.mean)
def _mean(
    g: TensorHandle,
    y: TensorHandle,
    x: TensorHandle,
    *,
    axis: Ints | None = None,
    keepdims: bool = False,
    where: Any = None,
    **_: Any,
) -> Any:
    count = _at_least_one(count_of(x, axis, where))
    if isinstance(count, int):  # dividing first saves reading a view
        return with_axes(divided(g, count), axis, keepdims), None
    return masked(divided(with_axes(g, axis, keepdims), count), where), None


@gradient(ops.max, ops.min)
def of_extreme(
    g: TensorHandle,
    y: TensorHandle,
    x: TensorHandle,
    *,
    axis: Ints | None = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = None,
    **_: Any,
) -> Any:
    """The elements that tie share the gradient."""
    y = with_axes(y, axis, keepdims)
    wins = (x == y) | xp.isnan(x)
    wins = wins if where is None else wins & where
    ties = wins.sum(axis, keepdims=axis is not None)
    initial_wins = None if initial is None else y == initial
    ties = ties if initial is None else ties + initial_wins
    share = divided(with_axes(g, axis, keepdims), ties)
    return lambda: masked(share, wins), lambda: masked(share, initial_wins), None
