"""Ops that work element by element. NumPy itself is asked for each result's dtype."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from teletensor_protocol import dtypes, layout, shapes, specs
from teletensor_protocol.dtypes import Array, DType
from teletensor_protocol.errors import InvalidValueError, NumberOverflowError
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops import _sizing
from teletensor_protocol.ops._mirror import mirrored, ranked, sized
from teletensor_protocol.ops._op import CATALOGUE, Op, op
from teletensor_protocol.specs import Spec

BY_UFUNC: dict[np.ufunc, Op] = {}
_MAX_DECIMALS = 100_000  # NumPy multiplies by ten that many times, and is at infinity after 308


def _broadcast(function: Callable[..., Any], *inputs: Spec) -> list[Spec]:
    results = function(*(x.stand_in() for x in inputs))
    shape = shapes.broadcast(*(x.shape for x in inputs))
    order = specs.iteration_order(shape, *inputs)
    return [
        specs.computed(shape, dtypes.canonical(result.dtype), order)
        for result in (results if isinstance(results, tuple) else [results])
    ]


def _ufunc(name: str, *, keeps_integers: bool = False) -> Op:
    ufunc = getattr(np, name)

    def rule(*inputs: Spec) -> list[Spec]:
        # NumPy 2.0 rounds integers to floats and later versions do not. Both ends must agree.
        keep = keeps_integers and inputs[0].dtype.kind in "biu"
        return _broadcast(np.asarray if keep else ufunc, *inputs)

    inputs = ["x"] if ufunc.nin == 1 else ["x1", "x2"]
    BY_UFUNC[ufunc] = Op(name, rule, probe=ufunc, inputs=inputs, sizing=_sizing.broadcasting)
    return BY_UFUNC[ufunc]


abs = _ufunc("abs")
acos = _ufunc("acos")
acosh = _ufunc("acosh")
add = _ufunc("add")
asin = _ufunc("asin")
asinh = _ufunc("asinh")
atan = _ufunc("atan")
atan2 = _ufunc("atan2")
atanh = _ufunc("atanh")
bitwise_and = _ufunc("bitwise_and")
bitwise_count = _ufunc("bitwise_count")
bitwise_invert = _ufunc("bitwise_invert")
bitwise_left_shift = _ufunc("bitwise_left_shift")
bitwise_or = _ufunc("bitwise_or")
bitwise_right_shift = _ufunc("bitwise_right_shift")
bitwise_xor = _ufunc("bitwise_xor")
cbrt = _ufunc("cbrt")
ceil = _ufunc("ceil", keeps_integers=True)
conj = _ufunc("conj")
copysign = _ufunc("copysign")
cos = _ufunc("cos")
cosh = _ufunc("cosh")
deg2rad = _ufunc("deg2rad")
degrees = _ufunc("degrees")
divide = _ufunc("divide")
divmod = _ufunc("divmod")
equal = _ufunc("equal")
exp = _ufunc("exp")
exp2 = _ufunc("exp2")
expm1 = _ufunc("expm1")
fabs = _ufunc("fabs")
float_power = _ufunc("float_power")
floor = _ufunc("floor", keeps_integers=True)
floor_divide = _ufunc("floor_divide")
fmax = _ufunc("fmax")
fmin = _ufunc("fmin")
fmod = _ufunc("fmod")
frexp = _ufunc("frexp")
gcd = _ufunc("gcd")
greater = _ufunc("greater")
greater_equal = _ufunc("greater_equal")
heaviside = _ufunc("heaviside")
hypot = _ufunc("hypot")
isfinite = _ufunc("isfinite")
isinf = _ufunc("isinf")
isnan = _ufunc("isnan")
lcm = _ufunc("lcm")
ldexp = _ufunc("ldexp")
less = _ufunc("less")
less_equal = _ufunc("less_equal")
log = _ufunc("log")
log10 = _ufunc("log10")
log1p = _ufunc("log1p")
log2 = _ufunc("log2")
logaddexp = _ufunc("logaddexp")
logaddexp2 = _ufunc("logaddexp2")
logical_and = _ufunc("logical_and")
logical_not = _ufunc("logical_not")
logical_or = _ufunc("logical_or")
logical_xor = _ufunc("logical_xor")
maximum = _ufunc("maximum")
minimum = _ufunc("minimum")
modf = _ufunc("modf")
multiply = _ufunc("multiply")
negative = _ufunc("negative")
nextafter = _ufunc("nextafter")
not_equal = _ufunc("not_equal")
positive = _ufunc("positive")
pow = _ufunc("pow")
rad2deg = _ufunc("rad2deg")
radians = _ufunc("radians")
reciprocal = _ufunc("reciprocal")
remainder = _ufunc("remainder")
rint = _ufunc("rint")
sign = _ufunc("sign")
signbit = _ufunc("signbit")
sin = _ufunc("sin")
sinh = _ufunc("sinh")
spacing = _ufunc("spacing")
sqrt = _ufunc("sqrt")
square = _ufunc("square")
subtract = _ufunc("subtract")
tan = _ufunc("tan")
tanh = _ufunc("tanh")
trunc = _ufunc("trunc", keeps_integers=True)


_OPERATORS: dict[str, Callable[..., Any]] = {"abs": operator.abs, "multiply": operator.mul}


def _on_scalars(*inputs: Any, combine: str) -> Any:
    return _OPERATORS[combine](*(x[()] if isinstance(x, np.ndarray) else x for x in inputs))


@ranked(_on_scalars, sizing=_sizing.broadcasting)
def on_scalars(*inputs: Spec, combine: str) -> list[Spec]:
    """`abs(z)` or `z * w` of NumPy's complex scalars, which round otherwise than its ufuncs."""
    if combine not in _OPERATORS or any(x.shape != () for x in inputs):
        raise InvalidValueError("takes scalars, to combine with 'abs' or 'multiply'")
    return CATALOGUE[combine].infer(inputs, ())


@op(probe=np.where, sizing=_sizing.broadcasting)
def where(condition: Spec, x1: Spec, x2: Spec) -> Spec:
    return _broadcast(np.where, condition, x1, x2)[0]._replace(form=specs.ARRAY)


@op(probe=np.clip, sizing=_sizing.broadcasting)
def clip(x: Spec, min: Spec, max: Spec) -> list[Spec]:
    return _broadcast(np.clip, x, min, max)


@op(probe=np.isclose, sizing=_sizing.below_rank_two)
def isclose(
    x1: Spec, x2: Spec, *, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> list[Spec]:
    # NumPy's is `(abs(x1 - x2) <= limit(x2)) & isfinite(x2) | (x1 == x2)`, whose steps
    # decide the memory order between them.
    x2 = x2 if x2.dtype.kind in "fc" else specs.compacted(x2)  # it is cast to floats first
    [both], [second] = _broadcast(np.equal, x1, x2), _broadcast(np.isfinite, x2)
    [near] = _broadcast(np.equal, both, second)
    [finite] = _broadcast(np.equal, near, second)
    return _broadcast(np.equal, finite, both)


@op(sizing=_sizing.below_rank_two)
def round(x: Spec, *, decimals: int = 0) -> Spec:
    if not -_MAX_DECIMALS <= decimals <= _MAX_DECIMALS:
        raise NumberOverflowError(f"cannot round to {decimals} decimals")
    dtype = np.round(x.stand_in(), decimals).dtype
    return specs.computed(x.shape, dtype, _rounded_order(x, decimals))


def _rounded_order(x: Spec, decimals: int) -> Ints | None:
    """NumPy rounds each kind of array by another route, and they differ in layout."""
    if x.strides is None or x.dtype.kind == "c" or (x.dtype.kind in "iu" and decimals >= 0):
        return x.order
    if decimals == 0:
        return specs.iteration_order(x.shape, x)
    backwards = tuple(reversed(range(len(x.shape))))
    return backwards if layout.is_row_major(x.shape[::-1], x.strides[::-1]) else None


@op(sizing=_sizing.like_copy)
def real(x: Spec) -> Spec:
    return specs.compacted(x._replace(dtype=x.stand_in().real.dtype))


@op(sizing=_sizing.like_copy)
def imag(x: Spec) -> Spec:
    return specs.compacted(x._replace(dtype=x.stand_in().imag.dtype))


@op(sizing=_sizing.like_copy)
def astype(x: Spec, *, dtype: DType) -> Spec:
    return specs.compacted(x._replace(dtype=dtype))


def _as_element(x: Any, *, dtype: DType) -> Any:
    slot = np.empty(1, dtype)
    slot[0] = np.asarray(x)[()]
    return slot[0]


@op(reference=_as_element)
def as_element(x: Spec, *, dtype: DType) -> Spec:
    """A scalar, as NumPy writes it into an element. NaN or an overflow fails, unlike in a cast."""
    if x.shape not in ((), None):
        raise InvalidValueError("setting an array element with a sequence")
    return specs.computed((), dtype)


@sized(lambda x, dtype: np.array(x, order="C").view(dtype))
def reinterpret(x: Spec, *, dtype: DType) -> Spec:
    """The same bytes as another dtype. If its size differs, so does the last dimension."""
    if dtype.itemsize == x.dtype.itemsize:
        return specs.dense(x.shape, dtype)
    if not x.shape or x.shape[-1] * x.dtype.itemsize % dtype.itemsize:
        raise InvalidValueError(f"the last axis of {x.describe()} does not divide into {dtype}")
    return specs.dense((*x.shape[:-1], x.shape[-1] * x.dtype.itemsize // dtype.itemsize), dtype)


@mirrored(lambda x: np.asarray(x).byteswap(), sizing=_sizing.like_copy)
def byteswap(x: Spec) -> None:
    """Each number with its bytes reversed."""


@mirrored(np.sinc, sizing=_sizing.like_copy)
def sinc(x: Spec) -> None:
    """`sin(pi * x) / (pi * x)`."""


@mirrored(np.i0, sizing=_sizing.like_copy)
def i0(x: Spec) -> None:
    """The modified Bessel function of the first kind and order 0."""


@mirrored(np.nan_to_num, sizing=_sizing.like_copy)
def nan_to_num(
    x: Spec, *, nan: Spec | None = None, posinf: Spec | None = None, neginf: Spec | None = None
) -> None:
    """Replaces NaN and the infinities."""


@ranked(np.real_if_close)
def real_if_close(x: Spec, *, tol: float = 100) -> Spec:
    copy = specs.dense(x.shape, x.dtype, x.order)
    return copy.of_any_dtype() if x.dtype.kind == "c" else copy


def _complex_if(x: Array, condition: Array) -> Array:
    return np.asarray(x, np.result_type(x, np.complex64) if np.any(condition) else None)


@ranked(_complex_if)
def complex_if(x: Spec, condition: Spec) -> Spec:
    """x, cast to complex numbers if the condition holds anywhere."""
    return specs.dense(x.shape, None)
