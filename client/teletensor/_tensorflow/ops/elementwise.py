"""Ops that work element by element."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from teletensor import nn
from teletensor._gradients.transforms import stop_gradient
from teletensor._tensorflow.data_types import (
    ARRAY,
    COMPLEX,
    FLOAT,
    INEXACT,
    INTEGER,
    NUMBER,
    REAL,
    VARIANT,
    TypeName,
)
from teletensor._tensorflow.ops._op import Attrs, Takes, op
from teletensor._tensorflow.ops.lists import add_lists
from teletensor._tensorflow.values import Value, is_local, is_small, remote, require
from teletensor_protocol import shapes
from teletensor_protocol.errors import InvalidValueError

_UNARY = "x: T -> y: T"
_BINARY = "x: T, y: T -> z: T"
_COMPARISON = "x: T, y: T -> z: bool"
_BACKPROP = "y: T, dy: T -> z: T"


def _unary(names: str, function: Callable[[Any], Any], allowed: Sequence[str]) -> None:
    op(names, _UNARY, T=allowed)(lambda x: function(x))


def _operands(x: Value, y: Value) -> list[Any]:
    """Beside a handle, a known scalar goes as a Python number, which takes no op of its own."""
    if is_small(x) and is_small(y):
        return [x, y]
    return [z.item() if is_local(z) and not z.ndim else remote(z) for z in (x, y)]


def _binary(names: str, ufunc: np.ufunc, signature: str = _BINARY, **allowed: Any) -> None:
    op(names, signature, takes=Takes.ANYTHING, **allowed)(lambda x, y: ufunc(*_operands(x, y)))


def _conj(x: Value) -> Value:
    return np.conj(x) if x.dtype.kind == "c" else x


_unary("Abs", np.abs, REAL)
_unary("Neg", np.negative, NUMBER)
_unary("Sign", np.sign, NUMBER)
_unary("Square", np.square, NUMBER)
_unary("Reciprocal Inv", np.reciprocal, INEXACT)
_unary("Sqrt", np.sqrt, INEXACT)
_unary("Rsqrt", lambda x: 1 / np.sqrt(x), INEXACT)
_unary("Exp", np.exp, INEXACT)
_unary("Expm1", np.expm1, INEXACT)
_unary("Log", np.log, INEXACT)
_unary("Log1p", np.log1p, INEXACT)
_unary("Sin", np.sin, INEXACT)
_unary("Cos", np.cos, INEXACT)
_unary("Tan", np.tan, INEXACT)
_unary("Asin", np.arcsin, INEXACT)
_unary("Acos", np.arccos, INEXACT)
_unary("Atan", np.arctan, INEXACT)
_unary("Sinh", np.sinh, INEXACT)
_unary("Cosh", np.cosh, INEXACT)
_unary("Tanh", np.tanh, INEXACT)
_unary("Asinh", np.arcsinh, INEXACT)
_unary("Acosh", np.arccosh, INEXACT)
_unary("Atanh", np.arctanh, INEXACT)
_unary("Floor", np.floor, FLOAT)
_unary("Ceil", np.ceil, FLOAT)
_unary("Round Rint", lambda x: x if x.dtype.kind in "iu" else np.rint(x), NUMBER)
_unary("Invert", np.invert, INTEGER)
_unary("Erf", lambda x: nn.erf(remote(x)), FLOAT)
_unary("Erfc", lambda x: nn.erfc(remote(x)), FLOAT)
_unary(
    "Sigmoid",
    lambda x: 1 / (1 + np.exp(-x)) if x.dtype.kind == "c" else nn.sigmoid(remote(x)),
    INEXACT,
)

op("IsNan", "x: T -> y: bool", T=FLOAT)(lambda x: np.isnan(x))
op("IsInf", "x: T -> y: bool", T=FLOAT)(lambda x: np.isinf(x))
op("IsFinite", "x: T -> y: bool", T=FLOAT)(lambda x: np.isfinite(x))
op("LogicalNot", "x: bool -> y: bool")(lambda x: ~x)

_binary("Add AddV2", np.add, T=NUMBER)
_binary("Sub", np.subtract, T=NUMBER)
_binary("Mul", np.multiply, T=NUMBER)
_binary("Pow", np.power, T=NUMBER)
_binary("Maximum", np.maximum, T=REAL)
_binary("Minimum", np.minimum, T=REAL)
_binary("Atan2", np.arctan2, "y: T, x: T -> z: T", T=FLOAT)
_binary("BitwiseAnd", np.bitwise_and, T=INTEGER)
_binary("BitwiseOr", np.bitwise_or, T=INTEGER)
_binary("BitwiseXor", np.bitwise_xor, T=INTEGER)
_binary("Less", np.less, _COMPARISON, T=REAL)
_binary("LessEqual", np.less_equal, _COMPARISON, T=REAL)
_binary("Greater", np.greater, _COMPARISON, T=REAL)
_binary("GreaterEqual", np.greater_equal, _COMPARISON, T=REAL)
_binary("LogicalAnd", np.logical_and, "x: bool, y: bool -> z: bool")
_binary("LogicalOr", np.logical_or, "x: bool, y: bool -> z: bool")

op("TanhGrad", _BACKPROP, T=INEXACT)(lambda y, dy: dy * (1 - y * y))
op("SigmoidGrad", _BACKPROP, T=INEXACT)(lambda y, dy: dy * y * (1 - y))
op("SqrtGrad", _BACKPROP, T=INEXACT)(lambda y, dy: 0.5 * dy / _conj(y))
op("RsqrtGrad", _BACKPROP, T=INEXACT)(lambda y, dy: -0.5 * dy * _conj(y * y * y))
op("ReciprocalGrad InvGrad", _BACKPROP, T=INEXACT)(lambda y, dy: -dy * _conj(y * y))


def _can_broadcast(x: Value, y: Value) -> bool:
    try:
        shapes.broadcast(x.shape, y.shape)
    except InvalidValueError:
        return False
    return True


@op("Equal", _COMPARISON)
def _equal(x: Value, y: Value, *, incompatible_shape_error: bool = True) -> Value:
    return np.equal(x, y) if incompatible_shape_error or _can_broadcast(x, y) else False


@op("NotEqual", _COMPARISON)
def _not_equal(x: Value, y: Value, *, incompatible_shape_error: bool = True) -> Value:
    return np.not_equal(x, y) if incompatible_shape_error or _can_broadcast(x, y) else True


def _division(names: str, divide: Callable[[Any, Any, bool], Any], allowed: Sequence[str]) -> None:
    """`divide` is also told whether the operands are integers, whose division by zero fails."""

    @op(names, _BINARY, takes=Takes.ANYTHING, T=allowed)
    def kernel(x: Value, y: Value, *, T: TypeName) -> Value:
        x, y = _operands(x, y)
        if T in INTEGER:
            require(y != 0, "integer division by zero")
        return divide(x, y, T in INTEGER)


def truncated_quotient(x: Value, y: Value) -> Value:
    """Of integers. NumPy's `//` rounds down, and TensorFlow's division towards zero."""
    return (x - np.fmod(x, y)) // y


_division("RealDiv Div", lambda x, y, exact: truncated_quotient(x, y) if exact else x / y, NUMBER)
_division(
    "TruncateDiv", lambda x, y, exact: truncated_quotient(x, y) if exact else np.trunc(x / y), REAL
)
_division("FloorDiv", lambda x, y, exact: x // y if exact else np.floor(x / y), REAL)
_division("FloorMod", lambda x, y, _: x % y, REAL)
_division("Mod TruncateMod", lambda x, y, _: np.fmod(x, y), REAL)


@op("DivNoNan", _BINARY, takes=Takes.HANDLES, T=INEXACT)
def _div_no_nan(x: Value, y: Value) -> Value:
    return nn.divide_no_nan(x, y)


@op("MulNoNan", _BINARY, T=INEXACT)
def _mul_no_nan(x: Value, y: Value) -> Value:
    return np.where((y == 0) & ~np.isfinite(x), 0, x) * y


# These give 0 where x is 0, whatever y is.
op("Xdivy", _BINARY, T=INEXACT)(lambda x, y: x / np.where((x == 0) & ~(abs(y) > 0), 1, y))
op("Xlogy", _BINARY, T=INEXACT)(lambda x, y: x * np.log(np.where(x == 0, 1, y)))
op("Xlog1py", _BINARY, T=INEXACT)(lambda x, y: x * np.log1p(np.where(x == 0, 0, y)))


@op("SquaredDifference", _BINARY, T=NUMBER)
def _squared_difference(x: Value, y: Value) -> Value:
    difference = x - y
    return _conj(difference) * difference


def _shift_count(x: Value, count: Value) -> Value:
    return np.clip(count, 0, 8 * x.dtype.itemsize - 1)


op("LeftShift", _BINARY, T=INTEGER)(lambda x, y: x << _shift_count(x, y))
op("RightShift", _BINARY, T=INTEGER)(lambda x, y: x >> _shift_count(x, y))


def check_same_shapes(*arrays: Value) -> None:
    for x in arrays[1:]:
        if not shapes.compatible(x.shape, arrays[0].shape):
            raise InvalidValueError(f"the shapes {arrays[0].shape} and {x.shape} must be equal")


@op("AddN", "inputs: N*T -> sum: T", takes=Takes.ANYTHING, T=(*NUMBER, VARIANT))
def _add_n(inputs: list[Value], *, T: TypeName) -> Value:
    if T == VARIANT:
        return reduce(add_lists, inputs)
    if not all(map(is_small, inputs)):
        inputs = list(map(remote, inputs))
    check_same_shapes(*inputs)
    return reduce(np.add, inputs)


@op("SelectV2", "condition: bool, t: T, e: T -> output: T")
def _select_v2(condition: Value, t: Value, e: Value) -> Value:
    return np.where(condition, t, e)


@op("Select", "condition: bool, t: T, e: T -> output: T")
def _select(condition: Value, t: Value, e: Value) -> Value:
    """A vector chooses among rows."""
    check_same_shapes(t, e)
    if condition.shape not in ((), t.shape, t.shape[:1]):
        raise InvalidValueError(f"a condition of shape {condition.shape} does not fit {t.shape}")
    return np.where(condition[(..., *[None] * (t.ndim - condition.ndim))], t, e)


@op("ClipByValue", "t: T, clip_value_min: T, clip_value_max: T -> output: T", T=REAL)
def _clip_by_value(t: Value, low: Value, high: Value) -> Value:
    return np.maximum(np.minimum(t, high), low)


@op("CheckNumerics", "tensor: T -> output: T", takes=Takes.HANDLES, is_stateful=True, T=FLOAT)
def _check_numerics(tensor: Value, *, message: str) -> Value:
    return nn.check_numerics(tensor, message)


@op("Cast", "x: SrcT -> y: DstT")
def _cast(x: Value, *, DstT: TypeName, Truncate: bool = False) -> Value:
    if x.dtype.kind == "c" and DstT not in COMPLEX:
        x = x.real
    if Truncate and x.dtype.kind in "fc" and DstT in INEXACT:
        if x.dtype.kind == "c":
            return _complex(_truncated(x.real, DstT), _truncated(x.imag, DstT))
        return _truncated(x, DstT)
    return x


def _truncated(x: Value, narrower: str) -> Value:
    """x without the bits that the narrower type has no room for."""
    spare = np.finfo(x.dtype).nmant - np.finfo(narrower).nmant
    if spare <= 0:
        return x
    x = remote(x)
    fixed = stop_gradient(x)
    kept = (fixed.view(f"int{8 * x.itemsize}") & (-1 << spare)).view(x.dtype)
    return x - np.where(np.isfinite(fixed), fixed - kept, 0)


def _complex(real: Value, imag: Value) -> Value:
    return real + imag * 1j


def _of_complex(name: str, signature: str, function: Callable[[Any], Any]) -> None:
    def check(attrs: Attrs) -> None:
        attrs.setdefault("Tout", np.finfo(attrs["T"]).dtype.name)

    op(name, signature, check=check, T=COMPLEX, Tout=FLOAT)(lambda x: function(x))


_of_complex("Real", "input: T -> output: Tout", np.real)
_of_complex("Imag", "input: T -> output: Tout", np.imag)
_of_complex("Angle", "input: T -> output: Tout", np.angle)
_of_complex("ComplexAbs", "x: T -> y: Tout", np.abs)
op("Conj", "input: T -> output: T", T=ARRAY)(_conj)


@op("Complex", "real: T, imag: T -> out: Tout", T=FLOAT, Tout=COMPLEX)
def _make_complex(real: Value, imag: Value, *, Tout: TypeName = "complex64") -> Value:
    return _complex(real, imag)
