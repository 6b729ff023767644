"""NumPy's tests of numbers' kinds, and its comparisons of whole arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from teletensor._array import elementwise
from teletensor._array.creation import Input, as_handle, as_handles
from teletensor._array.table import implements
from teletensor._handles.handle import TensorHandle
from teletensor_protocol import shapes
from teletensor_protocol.errors import InvalidValueError


@implements
def iscomplex(x: Input) -> TensorHandle:
    return elementwise.imag(x).astype(bool)


@implements
def isreal(x: Input) -> TensorHandle:
    return elementwise.imag(x) == 0


@implements
def iscomplexobj(x: Any) -> bool:
    return as_handle(x).dtype.kind == "c"


@implements
def isrealobj(x: Any) -> bool:
    return not iscomplexobj(x)


@implements
def isposinf(x: Input, out: Any = None) -> Any:
    x = as_handle(x)
    return np.logical_and(elementwise.isinf(x), ~elementwise.signbit(x), out)


@implements
def isneginf(x: Input, out: Any = None) -> Any:
    x = as_handle(x)
    return np.logical_and(elementwise.isinf(x), elementwise.signbit(x), out)


@implements
def allclose(a: Input, b: Input, *args: Any, **kwargs: Any) -> bool:
    return bool(elementwise.isclose(a, b, *args, **kwargs).all())


@implements
def array_equal(a1: Input, a2: Input, equal_nan: bool = False) -> bool:
    if a1 is None or a2 is None or np.shape(a1) != np.shape(a2):
        return False
    a1, a2 = as_handles(a1, a2)
    same = a1 == a2
    return bool((same | (a1 != a1) & (a2 != a2) if equal_nan else same).all())


@implements
def array_equiv(a1: Input, a2: Input) -> bool:
    a1, a2 = as_handles(a1, a2)
    try:
        shapes.broadcast(a1.shape, a2.shape)
    except InvalidValueError:
        return False
    return bool((a1 == a2).all())
