"""What can be told of a result beforehand. Whatever is in doubt is left open, for the server."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from teletensor._handles.handle import TensorHandle
from teletensor.scipy._serving import Call
from teletensor.scipy._shapes import as_array, spec_of
from teletensor_protocol import dtypes, specs
from teletensor_protocol.specs import Spec

_LONGEST = 1 << 40


def array(call: Call, parameter: str) -> Spec:
    """A list is sent as an array, which is much shorter than its text."""
    if isinstance(call[parameter], list | tuple | range):
        call.given[parameter] = as_array(call[parameter])
    return spec_of(call[parameter])


def data(call: Call, parameter: str) -> Spec:
    """As `array`. SciPy's results for a number or an empty array follow no rule."""
    x = array(call, parameter)
    return x if x.shape and 0 not in x.shape else specs.UNKNOWN


def integer(x: Any) -> int:
    if isinstance(x, TensorHandle):
        raise TypeError("only the server knows it")
    return operator.index(x)


def length(rule: Callable[[], int]) -> int | None:
    """None if the rule meets a length that is unknown, or an argument that SciPy will refuse."""
    try:
        n = rule()
    except (TypeError, ValueError, LookupError, ArithmeticError):
        return None
    return n if n is not None and 0 < n < _LONGEST else None


def axis_of(call: Call, x: Spec) -> int | None:
    axis = call.get("axis", -1)
    is_valid = (
        x.shape and isinstance(axis, int | np.integer) and -len(x.shape) <= axis < len(x.shape)
    )
    return int(axis) % len(x.shape) if is_valid else None


def is_row_major(x: Spec) -> bool:
    return x.strides is None or x.order == tuple(range(len(x.shape)))


def dtype_of(call: Call, x: Spec, *others: Spec, keeps_single: bool = True) -> Any:
    """That of a filter's result, or None. A dtype also promises a row-major result.

    SciPy's versions differ on integers, and on the order of what they have had to transpose.
    """
    if x.dtype is None or any(y.dtype is None for y in others) or x.dtype.char not in "fdFD":
        return None
    if not is_row_major(x) or axis_of(call, x) != len(x.shape) - 1:
        return None
    all_dtypes = [y.dtype for y in (x, *others)]
    if x.dtype.char in "fF" and not (keeps_single and all(y.char in "fF" for y in all_dtypes)):
        return None
    return dtypes.canonical(np.result_type(*all_dtypes))


def real(dtype: Any) -> Any:
    return None if dtype is None else np.finfo(dtype).dtype


def complex_(dtype: Any) -> Any:
    return None if dtype is None else np.result_type(dtype, np.complex64)


def along(call: Call, x: Spec, rule: Callable[[int], int], dtype: Any = None) -> Spec:
    """Like x, but for the length of the call's axis, which the rule makes of x's."""
    if (axis := axis_of(call, x)) is None:
        return specs.UNKNOWN
    n = length(lambda: rule(x.shape[axis]))
    return specs.dense((*x.shape[:axis], n, *x.shape[axis + 1 :]), dtype)
