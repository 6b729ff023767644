"""NumPy's polynomials, whose coefficients begin with that of the highest power."""

from __future__ import annotations

from typing import Any

import numpy as np

from teletensor._array import creation, manipulation
from teletensor._array.creation import Input, as_handle
from teletensor._array.fallback import Declined
from teletensor._array.manipulation import atleast_1d
from teletensor._array.outputs import one_or_tuple
from teletensor._array.table import implements
from teletensor._handles.apply import apply, apply_all
from teletensor._handles.handle import TensorHandle
from teletensor_protocol.errors import InvalidValueError
from teletensor_protocol.ops import signal as ops


@implements
def polyval(p: Input, x: Input) -> TensorHandle:
    return apply(ops.polyval, p, x)


@implements
def vander(x: Input, N: int | None = None, increasing: bool = False) -> TensorHandle:
    return apply(ops.vander, x, N=N, increasing=increasing or None)


@implements
def roots(p: Input) -> TensorHandle:
    return apply(ops.roots, p)


@implements
def polymul(a1: Input, a2: Input) -> TensorHandle:
    return apply(ops.polymul, a1, a2)


@implements
def polydiv(u: Input, v: Input) -> tuple[TensorHandle, ...]:
    return tuple(apply_all(ops.polydiv, u, v))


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
    return one_or_tuple(results)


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
