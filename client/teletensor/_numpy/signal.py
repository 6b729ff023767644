"""NumPy's differences, integrals, interpolation, convolution and polynomials."""

from typing import Any

import numpy as np

from teletensor._array import creation, manipulation
from teletensor._array.creation import Input, as_handle
from teletensor._array.manipulation import flat
from teletensor._handles.apply import apply, apply_all
from teletensor._handles.handle import TensorHandle
from teletensor._numpy.fallback import Declined
from teletensor._numpy.shapes import atleast_1d
from teletensor._numpy.table import NOT_GIVEN, forward, implements
from teletensor_protocol import attributes, shapes
from teletensor_protocol.errors import InvalidTypeError, InvalidValueError
from teletensor_protocol.ops import signal as ops

forward(ops.trapezoid, ops.interp, ops.unwrap, ops.polyval, ops.vander, ops.roots)
forward(ops.polymul, ops.polydiv)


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
def polyfit(
    x: Input,
    y: Input,
    deg: Any,
    rcond: Any = None,
    full: bool = False,
    w: Any = None,
    cov: Any = False,
) -> Any:
    scaling = None if not cov else "unscaled" if cov == "unscaled" else "scaled"
    results = apply_all(ops.polyfit, x, y, deg=int(deg), rcond=rcond, full=full, w=w, cov=scaling)
    return results[0] if len(results) == 1 else tuple(results)


@implements
def poly(seq_of_zeros: Input) -> Any:
    zeros = as_handle(seq_of_zeros)
    return 1.0 if zeros._spec.shape == (0,) else apply(ops.poly_from_roots, zeros)


def _aligned(a1: Input, a2: Input) -> list[TensorHandle]:
    """Both polynomials, with as many coefficients as the longer."""
    if isinstance(a1, np.poly1d) or isinstance(a2, np.poly1d):
        raise Declined
    both = atleast_1d(a1, a2)
    missing = [max(map(len, both)) - len(x) for x in both]
    return [
        manipulation.concat([creation.zeros(n, x.dtype, device=x.device), x]) if n else x
        for n, x in zip(missing, both, strict=True)
    ]


@implements
def polyadd(a1: Input, a2: Input) -> TensorHandle:
    first, second = _aligned(a1, a2)
    return first + second


@implements
def polysub(a1: Input, a2: Input) -> TensorHandle:
    first, second = _aligned(a1, a2)
    return first - second


def _powers(p: TensorHandle, highest: int) -> TensorHandle:
    return creation.arange(highest, 0, -1, device=p.device)


@implements
def polyder(p: Input, m: int = 1) -> TensorHandle:
    if m < 0:
        raise InvalidValueError("the order of a derivative cannot be negative")
    p = as_handle(p)
    for _ in range(int(m)):
        p = p[:-1] * _powers(p, len(p) - 1)
    return p


@implements
def polyint(p: Input, m: int = 1, k: Any = None) -> TensorHandle:
    if m < 0:
        raise InvalidValueError("the order of an integral cannot be negative")
    p, constants = atleast_1d(p, 0.0 if k is None else k)
    if 1 < len(constants) < m:
        raise InvalidValueError("k must be one number, or one for each integration")
    for i in range(int(m)):
        constant = constants[i : i + 1] if len(constants) > 1 else constants
        p = manipulation.concat([p / _powers(p, len(p)), constant])
    return p
