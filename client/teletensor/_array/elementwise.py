"""Functions that work element by element, with NumPy's broadcasting and promotion."""

from __future__ import annotations

import builtins
import functools
from typing import Any, overload

import numpy as np
from numpy.typing import DTypeLike

from teletensor._array.creation import Input, as_handle
from teletensor._array.outputs import apply_into
from teletensor._array.table import NOT_GIVEN, implements, register
from teletensor._core.scope import overrides_scope
from teletensor._handles import views
from teletensor._handles.apply import apply, apply_on, find_target
from teletensor._handles.handle import TensorHandle
from teletensor_protocol import dtypes
from teletensor_protocol.dtypes import DType
from teletensor_protocol.errors import InvalidValueError, UnsupportedDTypeError
from teletensor_protocol.ops import elementwise as ops
from teletensor_protocol.specs import SCALAR_SPECS


def _is_kind(x: TensorHandle, kinds: str) -> bool:
    return x._spec.dtype is not None and x._spec.dtype.kind in kinds


def abs(x: Input, /) -> TensorHandle:
    """Absolute value of each element."""
    return apply(ops.abs, x)


def acos(x: Input, /) -> TensorHandle:
    """Inverse cosine of each element."""
    return apply(ops.acos, x)


def acosh(x: Input, /) -> TensorHandle:
    """Inverse hyperbolic cosine of each element."""
    return apply(ops.acosh, x)


def add(x1: Input, x2: Input, /) -> TensorHandle:
    """`x1 + x2`."""
    return apply(ops.add, x1, x2)


def asin(x: Input, /) -> TensorHandle:
    """Inverse sine of each element."""
    return apply(ops.asin, x)


def asinh(x: Input, /) -> TensorHandle:
    """Inverse hyperbolic sine of each element."""
    return apply(ops.asinh, x)


def atan(x: Input, /) -> TensorHandle:
    """Inverse tangent of each element."""
    return apply(ops.atan, x)


def atan2(x1: Input, x2: Input, /) -> TensorHandle:
    """The angle of the point (x2, x1)."""
    return apply(ops.atan2, x1, x2)


def atanh(x: Input, /) -> TensorHandle:
    """Inverse hyperbolic tangent of each element."""
    return apply(ops.atanh, x)


def bitwise_and(x1: Input, x2: Input, /) -> TensorHandle:
    """`x1 & x2`."""
    return apply(ops.bitwise_and, x1, x2)


def bitwise_invert(x: Input, /) -> TensorHandle:
    """Bitwise NOT of each element."""
    return apply(ops.bitwise_invert, x)


def bitwise_left_shift(x1: Input, x2: Input, /) -> TensorHandle:
    """`x1 << x2`."""
    return apply(ops.bitwise_left_shift, x1, x2)


def bitwise_or(x1: Input, x2: Input, /) -> TensorHandle:
    """`x1 | x2`."""
    return apply(ops.bitwise_or, x1, x2)


def bitwise_right_shift(x1: Input, x2: Input, /) -> TensorHandle:
    """`x1 >> x2`."""
    return apply(ops.bitwise_right_shift, x1, x2)


def bitwise_xor(x1: Input, x2: Input, /) -> TensorHandle:
    """`x1 ^ x2`."""
    return apply(ops.bitwise_xor, x1, x2)


def ceil(x: Input, /) -> TensorHandle:
    """Ceiling of each element."""
    return apply(ops.ceil, x)


def conj(x: Input, /) -> TensorHandle:
    """Complex conjugate of each element."""
    return apply(ops.conj, x)


def copysign(x1: Input, x2: Input, /) -> TensorHandle:
    """The magnitude of x1 with the sign of x2."""
    return apply(ops.copysign, x1, x2)


def cos(x: Input, /) -> TensorHandle:
    """Cosine of each element."""
    return apply(ops.cos, x)


def cosh(x: Input, /) -> TensorHandle:
    """Hyperbolic cosine of each element."""
    return apply(ops.cosh, x)


def divide(x1: Input, x2: Input, /) -> TensorHandle:
    """`x1 / x2`."""
    return apply(ops.divide, x1, x2)


def equal(x1: Input, x2: Input, /) -> TensorHandle:
    """`x1 == x2`."""
    return apply(ops.equal, x1, x2)


def exp(x: Input, /) -> TensorHandle:
    """Exponential of each element."""
    return apply(ops.exp, x)


def expm1(x: Input, /) -> TensorHandle:
    """`exp(x) - 1`, accurate for small x."""
    result = apply(ops.expm1, x)
    if not _is_kind(result, "c"):
        return result
    # At complex zeros and infinities the standard asks for other values than NumPy gives.
    x = as_handle(x, result)
    return where(isfinite(x) & (x != 0), result, exp(x) - 1)


def floor(x: Input, /) -> TensorHandle:
    """Floor of each element."""
    return apply(ops.floor, x)


def floor_divide(x1: Input, x2: Input, /) -> TensorHandle:
    """`x1 // x2`, but with the standard's values where an operand is infinite."""
    result = apply(ops.floor_divide, x1, x2)
    if not _is_kind(result, "f"):
        return result
    x1, x2 = (astype(as_handle(x, result), result.dtype, copy=False) for x in (x1, x2))
    return where(isinf(x1) | isinf(x2), x1 / x2, result)


def greater(x1: Input, x2: Input, /) -> TensorHandle:
    """`x1 > x2`."""
    return apply(ops.greater, x1, x2)


def greater_equal(x1: Input, x2: Input, /) -> TensorHandle:
    """`x1 >= x2`."""
    return apply(ops.greater_equal, x1, x2)


def hypot(x1: Input, x2: Input, /) -> TensorHandle:
    """`sqrt(x1**2 + x2**2)`, without overflow."""
    return apply(ops.hypot, x1, x2)


def isfinite(x: Input, /) -> TensorHandle:
    """Whether each element is neither infinite nor NaN."""
    return apply(ops.isfinite, x)


def isinf(x: Input, /) -> TensorHandle:
    """Whether each element is infinite."""
    return apply(ops.isinf, x)


def isnan(x: Input, /) -> TensorHandle:
    """Whether each element is NaN."""
    return apply(ops.isnan, x)


def less(x1: Input, x2: Input, /) -> TensorHandle:
    """`x1 < x2`."""
    return apply(ops.less, x1, x2)


def less_equal(x1: Input, x2: Input, /) -> TensorHandle:
    """`x1 <= x2`."""
    return apply(ops.less_equal, x1, x2)


def log(x: Input, /) -> TensorHandle:
    """Natural logarithm of each element."""
    return apply(ops.log, x)


def log10(x: Input, /) -> TensorHandle:
    """Base-10 logarithm of each element."""
    return apply(ops.log10, x)


def log1p(x: Input, /) -> TensorHandle:
    """`log(1 + x)`, accurate for small x."""
    return apply(ops.log1p, x)


def log2(x: Input, /) -> TensorHandle:
    """Base-2 logarithm of each element."""
    return apply(ops.log2, x)


def logaddexp(x1: Input, x2: Input, /) -> TensorHandle:
    """`log(exp(x1) + exp(x2))`, without overflow."""
    return apply(ops.logaddexp, x1, x2)


def logical_and(x1: Input, x2: Input, /) -> TensorHandle:
    """Whether both elements are true."""
    return apply(ops.logical_and, x1, x2)


def logical_not(x: Input, /) -> TensorHandle:
    """Logical NOT of each element."""
    return apply(ops.logical_not, x)


def logical_or(x1: Input, x2: Input, /) -> TensorHandle:
    """Whether either element is true."""
    return apply(ops.logical_or, x1, x2)


def logical_xor(x1: Input, x2: Input, /) -> TensorHandle:
    """Whether exactly one element is true."""
    return apply(ops.logical_xor, x1, x2)


def maximum(x1: Input, x2: Input, /) -> TensorHandle:
    """The larger of each pair. NaN wins."""
    return apply(ops.maximum, x1, x2)


def minimum(x1: Input, x2: Input, /) -> TensorHandle:
    """The smaller of each pair. NaN wins."""
    return apply(ops.minimum, x1, x2)


def multiply(x1: Input, x2: Input, /) -> TensorHandle:
    """`x1 * x2`."""
    return apply(ops.multiply, x1, x2)


def negative(x: Input, /) -> TensorHandle:
    """Negation of each element."""
    return apply(ops.negative, x)


def nextafter(x1: Input, x2: Input, /) -> TensorHandle:
    """The float next to x1, in the direction of x2."""
    return apply(ops.nextafter, x1, x2)


def not_equal(x1: Input, x2: Input, /) -> TensorHandle:
    """`x1 != x2`."""
    return apply(ops.not_equal, x1, x2)


def positive(x: Input, /) -> TensorHandle:
    """`+x`, which is a copy."""
    return apply(ops.positive, x)


def pow(x1: Input, x2: Input, /) -> TensorHandle:
    """`x1 ** x2`."""
    return apply(ops.pow, x1, x2)


def reciprocal(x: Input, /) -> TensorHandle:
    """Reciprocal of each element."""
    return apply(ops.reciprocal, x)


def remainder(x1: Input, x2: Input, /) -> TensorHandle:
    """`x1 % x2`."""
    return apply(ops.remainder, x1, x2)


def sign(x: Input, /) -> TensorHandle:
    """Sign of each element."""
    return apply(ops.sign, x)


def signbit(x: Input, /) -> TensorHandle:
    """Whether each element has its sign bit set."""
    return apply(ops.signbit, x)


def sin(x: Input, /) -> TensorHandle:
    """Sine of each element."""
    return apply(ops.sin, x)


def sinh(x: Input, /) -> TensorHandle:
    """Hyperbolic sine of each element."""
    return apply(ops.sinh, x)


def sqrt(x: Input, /) -> TensorHandle:
    """Square root of each element."""
    return apply(ops.sqrt, x)


def square(x: Input, /) -> TensorHandle:
    """Square of each element."""
    return apply(ops.square, x)


def subtract(x1: Input, x2: Input, /) -> TensorHandle:
    """`x1 - x2`."""
    return apply(ops.subtract, x1, x2)


def tan(x: Input, /) -> TensorHandle:
    """Tangent of each element."""
    return apply(ops.tan, x)


def tanh(x: Input, /) -> TensorHandle:
    """Hyperbolic tangent of each element."""
    result = apply(ops.tanh, x)
    if not _is_kind(result, "c"):
        return result
    # At an infinite real part the standard, unlike NumPy, keeps the sign of the imaginary one.
    x = as_handle(x, result)
    is_flipped = isinf(x.real) & (signbit(x.imag) != signbit(result.imag))
    return where(is_flipped, conj(result), result)


def trunc(x: Input, /) -> TensorHandle:
    """Each element, rounded towards zero."""
    return apply(ops.trunc, x)


def divmod(x1: Input, x2: Input, /) -> tuple[TensorHandle, TensorHandle]:
    """`x1 // x2` and `x1 % x2`."""
    quotient, rest = apply_on(find_target((x1, x2)), ops.divmod, (), (x1, x2))
    return quotient, rest


@overload
def where(condition: Input, /) -> tuple[TensorHandle, ...]: ...
@overload
def where(condition: Input, x1: Input, x2: Input, /) -> TensorHandle: ...
@implements
def where(condition: Input, x1: Input = NOT_GIVEN, x2: Input = NOT_GIVEN, /) -> Any:
    """Elements of x1 where the condition holds, and of x2 elsewhere. With neither, `nonzero`."""
    if x1 is not NOT_GIVEN and x2 is not NOT_GIVEN:
        return apply(ops.where, condition, x1, x2)
    if x1 is not x2:
        raise InvalidValueError("where: give both choices, or neither")
    return as_handle(condition).nonzero()


@implements
def isclose(
    a: Input, b: Input, rtol: Input = 1e-5, atol: Input = 1e-8, equal_nan: bool = False
) -> TensorHandle:
    """Whether `abs(a - b) <= atol + rtol * abs(b)`."""
    if type(rtol) in (int, float) and type(atol) in (int, float):
        return apply(ops.isclose, a, b, rtol=rtol, atol=atol, equal_nan=equal_nan)
    # Python's numbers stay as they are, so that they take the arrays' dtype.
    given: tuple[Any, ...] = (a, float(b) if isinstance(b, int) else b, rtol, atol)
    x, y, r, t = (z if type(z) in SCALAR_SPECS else as_handle(z, *given) for z in given)
    if isinstance(y, TensorHandle) and not _is_kind(y, "m"):
        y = astype(y, np.result_type(y.dtype, 1.0), copy=False)
    limit = add(t, multiply(r, builtins.abs(y)))
    close = less_equal(abs(subtract(x, y)), limit) & isfinite(y) | equal(x, y)
    return close | isnan(x) & isnan(y) if equal_nan else close


@functools.cache
def _integer_range(dtype: DType) -> tuple[int, int]:
    limits = np.iinfo(dtype)
    return limits.min, limits.max


def clip(x: Input, /, min: Input | None = None, max: Input | None = None) -> TensorHandle:
    """Each element, moved into the range from `min` to `max`. None is no bound."""
    x = as_handle(x, min, max)
    dtype = x._spec.dtype
    if dtype is not None and dtype.kind in "iu":
        # A bound beyond the dtype's range is no bound, and no overflow.
        least, most = _integer_range(dtype)
        min = None if type(min) is int and min <= least else min
        max = None if type(max) is int and max >= most else max
    if min is None:
        return positive(x) if max is None else minimum(x, max)
    return maximum(x, min) if max is None else apply(ops.clip, x, min, max)


@implements
def round(a: Input, decimals: int = 0, out: TensorHandle | None = None) -> TensorHandle:
    """Each element, rounded to `decimals` places. Halves go to the even neighbour."""
    return apply_into(out, ops.round, a, decimals=decimals)


register("around", round)


@implements
def real(val: Input) -> TensorHandle:
    """The real parts: the array itself, or a view if it is complex."""
    x = as_handle(val)
    if x._spec.dtype is not None and x.dtype.kind != "c":
        return x
    return views.part_of(ops.real, x)


@implements
def imag(val: Input) -> TensorHandle:
    """The imaginary parts: a view if the array is complex, and else read-only zeros."""
    x = as_handle(val)
    if x._spec.dtype is not None and x.dtype.kind != "c":
        return views.read_only(apply(ops.imag, x), "real numbers have no imaginary part")
    return views.part_of(ops.imag, x)


def native(dtype: DTypeLike) -> DType:
    """The dtype for a cast or a view. Whoever asks for another byte order there means the bytes."""
    wanted = dtypes.canonical(dtype)
    if dtype is not wanted and not np.dtype(dtype).isnative:
        raise UnsupportedDTypeError(
            f"a handle is always in the machine's byte order, not {np.dtype(dtype).str!r}: use "
            f"{wanted} and byteswap(), or resolve() first"
        )
    return wanted


@implements
@overrides_scope
def astype(
    x: Input, dtype: DTypeLike, /, *, copy: bool = True, device: str | None = None
) -> TensorHandle:
    """x, cast to `dtype`. With `copy=False` it is x itself if no cast is needed."""
    x, wanted = as_handle(x), native(dtype)
    x = x if device is None else x.to_device(device)
    if not copy and x._spec.dtype is not None and x.dtype == wanted:
        return x
    return apply(ops.astype, x, dtype=wanted)
