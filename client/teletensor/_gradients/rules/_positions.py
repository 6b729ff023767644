"""Where elements lie, for the rules that send a gradient back there. Dimensions may be unknown."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from teletensor._array import creation, manipulation
from teletensor._gradients.shaping import reshape_like
from teletensor._gradients.totals import GatherGradient
from teletensor._handles.handle import TensorHandle
from teletensor_protocol import shapes
from teletensor_protocol.indexing import ARRAY_TERM
from teletensor_protocol.layout import Ints


def other_axes(x: TensorHandle, *axes: int) -> Ints:
    given = shapes.axis_indices(axes, x.ndim)
    return tuple(axis for axis in range(x.ndim) if axis not in given)


def indices_along(x: TensorHandle, axis: int, *, keepdims: bool = False) -> TensorHandle:
    """`arange(x.shape[axis])`. With `keepdims` it lies along that axis."""
    others = other_axes(x, axis)
    if (length := x._spec.shape[axis]) is None:
        indices = creation.ones_along(x, axis).cumsum() - 1
    else:
        indices = creation.arange(length, device=x.device)
    return manipulation.expand_dims(indices, others) if keepdims else indices


def as_lanes(x: TensorHandle, axes: Ints) -> TensorHandle:
    """x with these axes merged into one, which comes last."""
    kept = other_axes(x, *axes)
    moved = manipulation.permute_dims(x, (*kept, *axes))
    if len(axes) == 1:
        return moved
    if (shape := shapes.known(moved._spec.shape)) is not None:
        return moved.reshape(*shape[: len(kept)], math.prod(shape[len(kept) :]))
    return reshape_like(moved, x.any(axes)[..., None] & manipulation.flat(x.any(kept)))


def picked_slices(g: TensorHandle, indices: Any, axis: int) -> GatherGradient:
    """The gradient of `take(x, indices, axis)`, for an axis that is not negative."""
    return GatherGradient(g, (*[":"] * axis, ARRAY_TERM), (indices,))


def picked_in_lanes(
    g: TensorHandle, x: TensorHandle, indices: TensorHandle, axis: int
) -> GatherGradient:
    """The gradient of `take_along_axis(x, indices, axis)`."""
    key = (
        indices if i == axis % x.ndim else indices_along(x, i, keepdims=True) for i in range(x.ndim)
    )
    return GatherGradient(g, (ARRAY_TERM,) * x.ndim, tuple(key))


def moved_back(
    g: TensorHandle, x: TensorHandle, move: Callable[[TensorHandle], TensorHandle]
) -> TensorHandle:
    """The gradient of any `move(x)` whose elements are copies of x's, or zeros.

    It moves the elements' numbers, which start at 1, to see where each goes.
    """
    numbers = creation.ones_like(x, np.int64).cumsum()
    zero = creation.zeros(1, g.dtype, device=g.device)
    totals = manipulation.concat([zero, creation.zeros_like(numbers, g.dtype)])
    sources = manipulation.flat(move(reshape_like(numbers, x)))
    return reshape_like(picked_slices(manipulation.flat(g), sources, 0).added_to(totals)[1:], x)
