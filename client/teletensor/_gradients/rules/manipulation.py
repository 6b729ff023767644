"""Gradients of views, copies, joins and `x[key]`."""

import functools
import itertools
from typing import Any

from teletensor._array import creation, manipulation
from teletensor._gradients import shaping
from teletensor._gradients.registry import gradient
from teletensor._gradients.rules._positions import other_axes
from teletensor._gradients.totals import GatherGradient, WindowGradient
from teletensor._handles.apply import apply
from teletensor._handles.handle import TensorHandle
from teletensor_protocol import indexing, layout, ops
from teletensor_protocol.layout import Ints

_moves = ops.manipulation

# The backward pass itself undoes a broadcast or a cast.
gradient(
    *(_moves.copy, _moves.broadcast_to, ops.elementwise.astype),
    lambda g, y, x, **_: g,
)

gradient(_moves.reshape, lambda g, y, x, **_: shaping.reshape_like(g, x))
gradient(_moves.reshape_like, lambda g, y, x, like: (lambda: shaping.reshape_like(g, x), None))
gradient(_moves.sum_like, lambda g, y, x, like: (g, None))
gradient(
    ops.strided.strided_view, lambda g, y, x, offset, **window: WindowGradient(g, offset, **window)
)
gradient(ops.selection.gather, lambda g, y, x, *indices, index: GatherGradient(g, index, indices))


@gradient(_moves.permute_dims)
def _permute_dims(g: TensorHandle, y: Any, x: Any, *, axes: Ints | None = None) -> TensorHandle:
    return manipulation.permute_dims(g, axes and layout.inverse([a % len(axes) for a in axes]))


@gradient(_moves.getitem)
def _getitem(g: TensorHandle, y: Any, x: Any, *, index: tuple[str, ...]) -> GatherGradient:
    terms, integers = indexing.with_inputs(indexing.from_text(index))
    return GatherGradient(g, terms, integers)


@gradient(_moves.unstack)
def _unstack(g: Any, y: Any, x: Any, *, axis: int = 0) -> TensorHandle:
    pairs = zip(g, y, strict=True) if isinstance(y, list) else [(g, y)]
    return manipulation.stack([creation.zeros_like(y) if g is None else g for g, y in pairs], axis)


def _along(g: TensorHandle, axis: int, key: Any) -> TensorHandle:
    """Unlike `along`, it needs no rank."""
    return g[(..., key, *[slice(None)] * (-axis - 1)) if axis < 0 else (*[slice(None)] * axis, key)]


@gradient(_moves.stack)
def _stack(g: TensorHandle, y: Any, *arrays: Any, axis: int = 0) -> list[Any]:
    return [functools.partial(_along, g, axis, i) for i in range(len(arrays))]


@gradient(_moves.concat)
def _concat(g: TensorHandle, y: Any, *arrays: TensorHandle, axis: int = 0) -> list[Any]:
    lengths = [x._spec.shape and x._spec.shape[axis] for x in arrays]
    if None not in lengths:
        bounds = itertools.pairwise(itertools.accumulate(lengths, initial=0))
        return [functools.partial(_along, g, axis, slice(*ends)) for ends in bounds]
    # Where each piece lies is not known yet, so the server works it out.
    others = other_axes(g, axis)
    lanes = [apply(ops.statistical.any, x, axis=others) for x in arrays]
    owners = manipulation.concat([creation.full_like(x, i, int) for i, x in enumerate(lanes)])
    return [lambda i=i: _along(g, axis, owners == i) for i in range(len(arrays))]
