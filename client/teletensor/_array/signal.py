"""Differences, integrals, interpolation and convolution."""

from __future__ import annotations

from typing import Any

import numpy as np

from teletensor._array import manipulation
from teletensor._array.creation import Input, as_handle
from teletensor._array.manipulation import flat
from teletensor._array.table import NOT_GIVEN, implements
from teletensor._handles.apply import apply
from teletensor._handles.handle import TensorHandle
from teletensor_protocol import attributes, shapes
from teletensor_protocol.errors import InvalidTypeError, InvalidValueError
from teletensor_protocol.ops import signal as ops


@implements
def diff(
    a: Input, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None
) -> TensorHandle:
    """The n-th differences along an axis, after joining `prepend` and `append` to its ends."""
    x, n = as_handle(a, prepend, append), attributes.as_int(n)
    if n == 0:
        return x
    if n < 0 or x.ndim == 0:
        raise InvalidValueError("diff takes an order of 0 or more, and at least one dimension")
    axis = shapes.axis_index(axis, x.ndim)
    lead = (slice(None),) * axis

    def edge(given: Any) -> list[TensorHandle]:
        if given is None or given is NOT_GIVEN:
            return []
        end = as_handle(given, x)
        if end.ndim:
            return [end]
        return [
            manipulation.broadcast_to(end, [1 if i == axis else x.shape[i] for i in range(x.ndim)])
        ]

    if len(parts := [*edge(prepend), x, *edge(append)]) > 1:
        x = manipulation.concat(parts, axis)
    for _ in range(n):
        later, earlier = x[(*lead, slice(1, None))], x[(*lead, slice(-1))]
        x = later != earlier if x.dtype.kind == "b" else later - earlier
    return x


@implements
def ediff1d(ary: Input, to_end: Any = None, to_begin: Any = None) -> TensorHandle:
    x = flat(ary, to_end, to_begin)
    begin, end = (
        [] if given is None else [flat(given, x).astype(x.dtype, casting="same_kind")]
        for given in (to_begin, to_end)
    )
    steps = x[1:] - x[:-1]
    return manipulation.concat([*begin, steps, *end]) if begin or end else steps


@implements
def gradient(f: Input, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    x = as_handle(f, *varargs)
    axes = manipulation.chosen_axes(x, axis)
    if len(varargs) == 1 and np.ndim(varargs[0]) == 0:
        varargs *= len(axes)
    if len(varargs) not in (0, len(axes)):
        raise InvalidTypeError(f"{len(axes)} axes do not take {len(varargs)} spacings")
    slopes = tuple(
        apply(ops.gradient, x, *varargs[i : i + 1], axis=along, edge_order=edge_order)
        for i, along in enumerate(axes)
    )
    return slopes[0] if len(slopes) == 1 else slopes


@implements
def convolve(a: Input, v: Input, mode: str = "full") -> TensorHandle:
    return apply(ops.convolve, a, v, mode=mode)


@implements
def correlate(a: Input, v: Input, mode: str = "valid") -> TensorHandle:
    return apply(ops.correlate, a, v, mode=mode)


@implements
def trapezoid(y: Input, x: Any = None, dx: Any = None, axis: int = -1) -> TensorHandle:
    return apply(ops.trapezoid, y, x=x, dx=dx, axis=attributes.as_int(axis))


@implements
def interp(
    x: Input, xp: Input, fp: Input, left: Any = None, right: Any = None, period: Any = None
) -> TensorHandle:
    return apply(ops.interp, x, xp, fp, left=left, right=right, period=period)


@implements
def unwrap(p: Input, discont: Any = None, axis: int = -1, *, period: Any = None) -> TensorHandle:
    return apply(ops.unwrap, p, discont=discont, axis=attributes.as_int(axis), period=period)
