"""NumPy's elementwise functions that are neither ufuncs nor in the Array API."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from teletensor._array import creation, elementwise
from teletensor._array.creation import Input, as_handle
from teletensor._array.outputs import into
from teletensor._array.table import NOT_GIVEN, implements, register
from teletensor._handles import views
from teletensor._handles.apply import apply, has_data
from teletensor._handles.handle import TensorHandle
from teletensor_protocol.errors import InvalidTypeError, InvalidValueError
from teletensor_protocol.ops import elementwise as ops
from teletensor_protocol.specs import SCALAR_SPECS


@implements
def sinc(x: Input) -> TensorHandle:
    return apply(ops.sinc, x)


@implements
def i0(x: Input) -> TensorHandle:
    return apply(ops.i0, x)


@implements
def real_if_close(a: Input, tol: float = 100) -> TensorHandle:
    """NumPy gives the array itself or a view of it. For complex numbers it waits to learn which."""
    x = creation.asarray(a)
    if x._spec.dtype is not None and x.dtype.kind != "c":
        return x
    result = apply(ops.real_if_close, x, tol=tol)
    if not has_data(x):
        return views.read_only(result, "whether it is a view of the real parts depends on the data")
    return x if result.dtype == x.dtype else x.real


@implements
def angle(z: Input, deg: bool = False) -> TensorHandle:
    z = as_handle(z)
    radians = elementwise.atan2(*(z.imag, z.real) if z.dtype.kind == "c" else (0, z))
    return radians * (180 / math.pi) if deg else radians


@implements
def fix(x: Input, out: Any = None) -> Any:
    return np.trunc(as_handle(x, out), out)


def _cast_for_clip(x: TensorHandle, *bounds: Any, **loop: Any) -> list[Any]:
    """NumPy is asked about empty arrays, to check the casts and to choose the dtype."""
    given = [y if y is None or type(y) in SCALAR_SPECS else as_handle(y, x) for y in (x, *bounds)]
    empty: list[Any] = [np.empty(0, y.dtype) if isinstance(y, TensorHandle) else y for y in given]
    dtype = np.clip(*empty, **loop).dtype
    return [y.astype(dtype, copy=False) if isinstance(y, TensorHandle) else y for y in given]


@implements
def numpy_clip(
    a: Input,
    a_min: Any = NOT_GIVEN,
    a_max: Any = NOT_GIVEN,
    out: Any = None,
    *,
    min: Any = NOT_GIVEN,
    max: Any = NOT_GIVEN,
    **kwargs: Any,
) -> Any:
    if a_min is NOT_GIVEN and a_max is NOT_GIVEN:
        a_min, a_max = (None if bound is NOT_GIVEN else bound for bound in (min, max))
    elif a_min is NOT_GIVEN or a_max is NOT_GIVEN:
        raise InvalidTypeError("clip takes both `a_min` and `a_max`, of which one can be None")
    elif min is not NOT_GIVEN or max is not NOT_GIVEN:
        raise InvalidValueError("`min` and `max` cannot be given with `a_min` and `a_max`")
    if out is None and not kwargs:
        return elementwise.clip(a, a_min, a_max)
    if loop := {key: kwargs[key] for key in ("dtype", "casting", "signature") if key in kwargs}:
        a, a_min, a_max = _cast_for_clip(as_handle(a, a_min, a_max), a_min, a_max, **loop)
        kwargs.pop("signature", None)
    clipped = elementwise.clip(a, a_min, a_max)
    return np.maximum(clipped, clipped, out=out, **kwargs)


@implements
def nan_to_num(
    x: Input, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None
) -> Any:
    result = apply(ops.nan_to_num, x, nan=nan, posinf=posinf, neginf=neginf)
    is_array = isinstance(x, np.ndarray) or (isinstance(x, TensorHandle) and not views.is_scalar(x))
    if copy or not is_array:
        return result
    into(x, result)
    return x if result.ndim else result


def _complex_where_needed(ufunc: Any, is_outside: Callable[[Any], Any]) -> Callable[..., Any]:
    """A function of `np.emath`: its result is complex if any input is outside the real domain."""

    def function(x: Input) -> Any:
        x = as_handle(x)
        return ufunc(apply(ops.complex_if, x, is_outside(x.real)))

    return function


for _name in ("sqrt", "log", "log2", "log10"):
    register(_name, _complex_where_needed(getattr(np, _name), lambda x: x < 0), np.emath)
for _name in ("arccos", "arcsin", "arctanh"):
    register(_name, _complex_where_needed(getattr(np, _name), lambda x: abs(x) > 1), np.emath)
