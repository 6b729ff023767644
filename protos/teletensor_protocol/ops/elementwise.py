"""Ops that work element by element. NumPy itself is asked for each result's dtype."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from teletensor_protocol import dtypes, layout, shapes, specs
from teletensor_protocol.dtypes import Array, DType
from teletensor_protocol.errors import InvalidValueError, NumberOverflowError
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops import _sizing
from teletensor_protocol.ops._mirror import mirrored, ranked, sized
from teletensor_protocol.ops._op import CATALOGUE, Op, op
from teletensor_protocol.ops._traits import Errors, Keywords, Signals, can_raise, is_array, may_be
from teletensor_protocol.specs import Spec

BY_UFUNC: dict[np.ufunc, Op] = {}
_MAX_DECIMALS = 100_000  # NumPy multiplies by ten that many times, and is at infinity after 308


def _each(**traits: Any) -> dict[str, Any]:
    """The traits of an elementwise op, which broadcasts its inputs unless it says otherwise."""
    return {"is_elementwise": True, "sizing": _sizing.broadcasting, **traits}


@functools.lru_cache(maxsize=4096)
def _result_dtypes(function: Callable[..., Any], *inputs: tuple[DType, str]) -> list[DType]:
    results = function(*(Spec((), dtype, (), form).stand_in() for dtype, form in inputs))
    return [dtypes.canonical(x.dtype) for x in (results if type(results) is tuple else [results])]


def _broadcast(function: Callable[..., Any], *inputs: Spec) -> list[Spec]:
    results = _result_dtypes(function, *[(x.dtype, x.form) for x in inputs])
    shape = shapes.broadcast(*[x.shape for x in inputs])
    order = specs.iteration_order(shape, *inputs)
    return [specs.computed(shape, dtype, order) for dtype in results]


def _ufunc(name: str, portable: str = "", **traits: Any) -> Op:
    """NumPy's ufunc of this name, which decides what dtypes it takes."""
    ufunc = getattr(np, name)

    def rule(*inputs: Spec) -> list[Spec]:
        is_kept = dtypes.KINDS[inputs[0].dtype] in declared.identity_on
        return _broadcast(np.asarray if is_kept else ufunc, *inputs)

    declared = BY_UFUNC[ufunc] = Op(
        name,
        rule,
        inputs=["x"] if ufunc.nin == 1 else ["x1", "x2"],
        accepts=dtypes.ANY_KIND,
        probe=ufunc,
        ufunc=ufunc,
        portable=portable,
        **_each(**{"kernel": ufunc, "kernel_into": ufunc, **traits}),
    )
    return declared


def _arithmetic(name: str, portable: str, python: Callable[..., Any], **traits: Any) -> Op:
    return _ufunc(
        name, portable, operator=python, signals=Signals.SCALARS, rounds_once=True, **traits
    )


def _dividing(name: str, portable: str = "", **traits: Any) -> Op:
    return _ufunc(name, portable, signals=Signals.INTEGERS, **traits)


def _rounding(name: str) -> Op:
    """NumPy 2.0 rounds integers to floats and later versions do not. Both ends must agree."""
    ufunc = getattr(np, name)

    def kernel(x: Any) -> Any:
        return np.array(x) if np.result_type(x).kind in "biu" else ufunc(x)

    return _ufunc(name, "f", identity_on="biu", kernel=kernel, kernel_into=None)


def _has_integer_exponents(inputs: Sequence[Spec], attrs: Keywords) -> bool:
    base, exponent = inputs[0], inputs[-1]
    return may_be(base, "biu") and may_be(exponent, "i") and is_array(exponent)


def raised_by_combiner(inputs: Sequence[Spec], attrs: Keywords) -> Errors:
    """For an op that applies the one in its `combine` attribute."""
    combiner = CATALOGUE.get(attrs.get("combine", ""))
    operands = inputs[:3:2]  # an update's base and operand, or what is reduced
    return combiner.raises(operands, {}) if combiner and combiner.ufunc else ()


# The letters are the `portable` kinds.
abs = _arithmetic("abs", "iufc", operator.abs, identity_on="bu")
acos = _ufunc("acos", "f")
acosh = _ufunc("acosh", "f")
add = _arithmetic("add", "iufc", operator.add)
asin = _ufunc("asin", "f")
asinh = _ufunc("asinh", "f")
atan = _ufunc("atan", "f")
atan2 = _ufunc("atan2", "f")
atanh = _ufunc("atanh", "f")
bitwise_and = _ufunc("bitwise_and", "biu", operator=operator.and_)
bitwise_count = _ufunc("bitwise_count")
bitwise_invert = _ufunc("bitwise_invert", "biu", operator=operator.invert)
bitwise_left_shift = _ufunc("bitwise_left_shift")
bitwise_or = _ufunc("bitwise_or", "biu", operator=operator.or_)
bitwise_right_shift = _ufunc("bitwise_right_shift")
bitwise_xor = _ufunc("bitwise_xor", "biu", operator=operator.xor)
cbrt = _ufunc("cbrt")
ceil = _rounding("ceil")
conj = _ufunc("conj", identity_on="iuf")
copysign = _ufunc("copysign", "f")
cos = _ufunc("cos", "fc")
cosh = _ufunc("cosh")
deg2rad = _ufunc("deg2rad", "f")
degrees = _ufunc("degrees", "f", portable_name="rad2deg")
divide = _ufunc("divide", "fc", operator=operator.truediv, rounds_once=True)
divmod = _dividing("divmod")
equal = _ufunc("equal", "biufc", operator=operator.eq)
exp = _ufunc("exp", "fc")
exp2 = _ufunc("exp2", "f")
expm1 = _ufunc("expm1", "f")
fabs = _ufunc("fabs", "f", portable_name="abs")
float_power = _ufunc("float_power", portable_name="pow")
floor = _rounding("floor")
floor_divide = _dividing("floor_divide", operator=operator.floordiv)
fmax = _ufunc("fmax", "f")
fmin = _ufunc("fmin", "f")
fmod = _dividing("fmod")
frexp = _ufunc("frexp")
gcd = _ufunc("gcd")
greater = _ufunc("greater", "biuf", operator=operator.gt)
greater_equal = _ufunc("greater_equal", "biuf", operator=operator.ge)
heaviside = _ufunc("heaviside")
hypot = _ufunc("hypot", "f")
isfinite = _ufunc("isfinite", "fc")
isinf = _ufunc("isinf", "fc")
isnan = _ufunc("isnan", "fc")
isnat = _ufunc("isnat")
lcm = _ufunc("lcm")
ldexp = _ufunc("ldexp")
less = _ufunc("less", "biuf", operator=operator.lt)
less_equal = _ufunc("less_equal", "biuf", operator=operator.le)
log = _ufunc("log", "f")
log10 = _ufunc("log10", "f")
log1p = _ufunc("log1p", "f")
log2 = _ufunc("log2", "f")
logaddexp = _ufunc("logaddexp", "f")
logaddexp2 = _ufunc("logaddexp2")
logical_and = _ufunc("logical_and", "b")
logical_not = _ufunc("logical_not", "b")
logical_or = _ufunc("logical_or", "b")
logical_xor = _ufunc("logical_xor", "b")
maximum = _ufunc("maximum", "iuf")
minimum = _ufunc("minimum", "iuf")
modf = _ufunc("modf")
multiply = _arithmetic("multiply", "iufc", operator.mul)
negative = _arithmetic("negative", "iuf", operator.neg)
nextafter = _ufunc("nextafter")
not_equal = _ufunc("not_equal", "biufc", operator=operator.ne)
positive = _ufunc("positive", operator=operator.pos, identity_on="iufc")
pow = _ufunc("pow", raises=can_raise(InvalidValueError, when=_has_integer_exponents))
rad2deg = _ufunc("rad2deg", "f")
radians = _ufunc("radians", "f", portable_name="deg2rad")
reciprocal = _dividing("reciprocal", "fc")
remainder = _dividing("remainder", operator=operator.mod)
rint = _ufunc("rint")
sign = _ufunc("sign")
signbit = _ufunc("signbit", "f")
sin = _ufunc("sin", "fc")
sinh = _ufunc("sinh")
spacing = _ufunc("spacing")
sqrt = _ufunc("sqrt", "f", rounds_once=True)
square = _ufunc("square", "iufc", rounds_once=True)
subtract = _arithmetic("subtract", "iufc", operator.sub)
tan = _ufunc("tan", "f")
tanh = _ufunc("tanh", "f")
trunc = _rounding("trunc")


def _on_scalars(*inputs: Any, combine: str) -> Any:
    python: Any = CATALOGUE[combine].operator
    return python(*(x[()] if isinstance(x, np.ndarray) else x for x in inputs))


@ranked(_on_scalars, sizing=_sizing.broadcasting)
def on_scalars(*inputs: Spec, combine: str) -> list[Spec]:
    """`abs(z)` or `z * w` of NumPy's complex scalars, which round otherwise than its ufuncs."""
    if combine not in ("abs", "multiply") or any(x.shape != () for x in inputs):
        raise InvalidValueError("takes scalars, to combine with 'abs' or 'multiply'")
    return CATALOGUE[combine].infer(inputs, ())


@op(probe=np.where, kernel=np.where, **_each(accepts=dtypes.ANY_KIND, rounds_once=True))
def where(condition: Spec, x1: Spec, x2: Spec) -> Spec:
    return _broadcast(np.where, condition, x1, x2)[0]._replace(form=specs.ARRAY)


@op(probe=np.clip, kernel=np.clip, **_each(accepts=dtypes.ANY_KIND))
def clip(x: Spec, min: Spec, max: Spec) -> list[Spec]:
    return _broadcast(np.clip, x, min, max)


@op(probe=np.isclose, kernel=np.isclose, **_each(sizing=_sizing.below_rank_two))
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


def _round(x: Array, *, decimals: int = 0) -> Any:
    return x.copy("K") if x.dtype.kind in "iu" and decimals >= 0 else np.round(x, decimals)


@op(kernel=_round, computes_in_out=True, **_each(sizing=_sizing.below_rank_two))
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


@op(
    kernel=lambda x: x.real.copy("K"),
    signals=Signals.NEVER,
    **_each(accepts=dtypes.ANY_KIND, sizing=_sizing.like_copy),
)
def real(x: Spec) -> Spec:
    return specs.compacted(x._replace(dtype=x.stand_in().real.dtype))


def _imag(x: Array) -> Array:
    return x.imag.copy("K") if x.dtype.kind == "c" else np.zeros_like(x)


@op(kernel=_imag, signals=Signals.NEVER, **_each(accepts=dtypes.ANY_KIND, sizing=_sizing.like_copy))
def imag(x: Spec) -> Spec:
    return specs.compacted(x._replace(dtype=x.stand_in().imag.dtype))


@op(
    kernel=lambda x, dtype: x.astype(dtype),
    kernel_into=lambda x, dtype, out: np.copyto(out, x, "unsafe"),
    **_each(accepts=dtypes.ANY_KIND, rounds_once=True, sizing=_sizing.like_copy),
)
def astype(x: Spec, *, dtype: DType) -> Spec:
    if dtypes.is_time(dtype):  # it may have no unit, or one that NumPy cannot convert to
        dtype = dtypes.canonical(np.empty(0, x.dtype).astype(dtype).dtype)
    return specs.compacted(x._replace(dtype=dtype))


def _as_element(x: Any, *, dtype: DType) -> Any:
    slot = np.empty(1, dtype)
    slot[0] = np.asarray(x)[()]
    return slot[0]


@op(
    reference=_as_element,
    accepts=dtypes.ANY_KIND,
    raises=can_raise(InvalidValueError, NumberOverflowError),
)
def as_element(x: Spec, *, dtype: DType) -> Spec:
    """A scalar, as NumPy writes it into an element. NaN or an overflow fails, unlike in a cast."""
    if x.shape not in ((), None):
        raise InvalidValueError("setting an array element with a sequence")
    return specs.computed((), dtype)


@sized(lambda x, dtype: np.array(x, order="C").view(dtype), accepts=dtypes.ANY_KIND)
def reinterpret(x: Spec, *, dtype: DType) -> Spec:
    """The same bytes as another dtype. If its size differs, so does the last dimension."""
    if dtype.itemsize == x.dtype.itemsize:
        return specs.dense(x.shape, dtype)
    if not x.shape or x.shape[-1] * x.dtype.itemsize % dtype.itemsize:
        raise InvalidValueError(f"the last axis of {x.describe()} does not divide into {dtype}")
    return specs.dense((*x.shape[:-1], x.shape[-1] * x.dtype.itemsize // dtype.itemsize), dtype)


@mirrored(
    lambda x: np.asarray(x).byteswap(), **_each(accepts=dtypes.ANY_KIND, sizing=_sizing.like_copy)
)
def byteswap(x: Spec) -> None:
    """Each number with its bytes reversed."""


@mirrored(np.sinc, **_each(sizing=_sizing.like_copy))
def sinc(x: Spec) -> None:
    """`sin(pi * x) / (pi * x)`."""


@mirrored(np.i0, **_each(sizing=_sizing.like_copy))
def i0(x: Spec) -> None:
    """The modified Bessel function of the first kind and order 0."""


@mirrored(np.nan_to_num, **_each(accepts=dtypes.ANY_KIND, sizing=_sizing.like_copy))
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
