"""Gradients of the ops that work element by element."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from teletensor._array import creation
from teletensor._array import elementwise as xp
from teletensor._gradients.registry import gradient, no_gradient, no_rule
from teletensor._gradients.rules._arithmetic import cast_like, is_complex, masked, nonzero
from teletensor._gradients.shaping import conj
from teletensor._handles.apply import apply
from teletensor._handles.handle import TensorHandle
from teletensor_protocol.errors import NoGradientError
from teletensor_protocol.ops import Op
from teletensor_protocol.ops import elementwise as ops

_LN2, _LN10 = math.log(2), math.log(10)
_SINC_SERIES_BELOW = 0.08  # nearer to zero, the closed form cancels
_BESSEL_TERMS = 44  # enough for double precision at any x

no_gradient(ops.ceil, ops.floor, ops.floor_divide, ops.rint, ops.round, ops.spacing, ops.trunc)
no_gradient(ops.equal, ops.greater, ops.greater_equal, ops.less, ops.less_equal, ops.not_equal)
no_gradient(ops.isclose, ops.isfinite, ops.isinf, ops.isnan, ops.isnat, ops.signbit)
no_gradient(ops.logical_and, ops.logical_not, ops.logical_or, ops.logical_xor)
no_gradient(ops.bitwise_and, ops.bitwise_count, ops.bitwise_invert, ops.bitwise_or, ops.bitwise_xor)
no_gradient(ops.bitwise_left_shift, ops.bitwise_right_shift, ops.gcd, ops.lcm)
no_rule(ops.byteswap)

# ---- Arithmetic

gradient(ops.positive, ops.real, ops.real_if_close, lambda g, y, x, **_: g)
gradient(ops.complex_if, ops.nextafter, lambda g, y, x, other: (g, None))
gradient(ops.negative, lambda g, y, x: -g)
gradient(ops.conj, lambda g, y, x: conj(g))
gradient(ops.imag, lambda g, y, x: g * 1j if is_complex(x) else None)
gradient(ops.add, lambda g, y, a, b: (g, g))
gradient(ops.subtract, lambda g, y, a, b: (g, lambda: -g))
gradient(ops.multiply, lambda g, y, a, b: (lambda: g * conj(b), lambda: g * conj(a)))
gradient(ops.reciprocal, lambda g, y, x: -g * conj(y) * conj(y))
gradient(ops.deg2rad, ops.radians, lambda g, y, x: g * (math.pi / 180))
gradient(ops.rad2deg, ops.degrees, lambda g, y, x: g * (180 / math.pi))
gradient(ops.ldexp, lambda g, y, x, n: (apply(ops.ldexp, g, n), None))
gradient(ops.frexp, lambda g, y, x: apply(ops.ldexp, g[0], -y[1]))
gradient(ops.modf, lambda g, y, x: g[0])
gradient(ops.remainder, lambda g, y, a, b: (g, lambda: -g * (a // b)))
gradient(ops.fmod, lambda g, y, a, b: (g, lambda: g * xp.round((y - a) / b)))


@gradient(ops.divide)
def _divide(g: TensorHandle, y: TensorHandle, a: Any, b: Any) -> Any:
    of_a = g / conj(b)
    return of_a, lambda: -(of_a * conj(y))


@gradient(ops.divmod)
def _divmod(g: list[Any], y: list[TensorHandle], a: Any, b: Any) -> Any:
    return (None, None) if g[1] is None else (g[1], lambda: -g[1] * y[0])


@gradient(ops.reinterpret)
def _reinterpret(g: TensorHandle, y: TensorHandle, x: TensorHandle, **_: Any) -> TensorHandle:
    if np.finfo(x.dtype).dtype != np.finfo(y.dtype).dtype:
        raise NoGradientError(
            f"a view of {x.dtype} as {y.dtype} has no gradient: use astype, or tt.stop_gradient"
        )
    return apply(ops.reinterpret, g, dtype=x.dtype)


# ---- Powers and logarithms

gradient(ops.square, lambda g, y, x: g * conj(x + x))
gradient(ops.sqrt, lambda g, y, x: g / conj(y + y))
gradient(ops.cbrt, lambda g, y, x: g / (3 * y * y))
gradient(ops.exp, lambda g, y, x: g * conj(y))
gradient(ops.exp2, lambda g, y, x: g * conj(y) * _LN2)
gradient(ops.expm1, lambda g, y, x: g * conj(xp.exp(x)))  # y + 1 cancels for a negative x
gradient(ops.log, lambda g, y, x: g / conj(x))
gradient(ops.log2, lambda g, y, x: g / conj(x) / _LN2)
gradient(ops.log10, lambda g, y, x: g / conj(x) / _LN10)
gradient(ops.log1p, lambda g, y, x: g / conj(x + 1))


@gradient(ops.pow, ops.float_power)
def _pow(g: TensorHandle, y: TensorHandle, base: Any, exponent: Any) -> Any:
    x = cast_like(base, y)

    def of_base() -> Any:
        if isinstance(exponent, TensorHandle):
            p = cast_like(exponent, y)
            return g * conj(p * xp.where((x == 0) & (p == 0), 1, x) ** (p - 1))
        return g * conj(exponent * x ** (exponent - 1)) if exponent else creation.zeros_like(g)

    return of_base, lambda: g * conj(y * xp.log(nonzero(x)))


def _log_of_sum(op: Op, exp: Op) -> None:
    @gradient(op)
    def rule(g: TensorHandle, y: TensorHandle, a: Any, b: Any) -> Any:
        gap = a - b  # `exp(a - y)` would lose it in the rounding of a large y
        if all(isinstance(x, TensorHandle) or math.isinf(x) for x in (a, b)):
            gap = xp.where((a == b) & xp.isinf(y), 0, gap)

        def share(deficit: TensorHandle) -> TensorHandle:
            return g * apply(exp, -apply(op, 0, deficit))

        return lambda: share(-gap), lambda: share(gap)


_log_of_sum(ops.logaddexp, ops.exp)
_log_of_sum(ops.logaddexp2, ops.exp2)

# ---- Trigonometric and special functions

gradient(ops.sin, lambda g, y, x: g * conj(xp.cos(x)))
gradient(ops.cos, lambda g, y, x: -g * conj(xp.sin(x)))
gradient(ops.tan, lambda g, y, x: g * conj(1 + y * y))
gradient(ops.sinh, lambda g, y, x: g * conj(xp.cosh(x)))
gradient(ops.cosh, lambda g, y, x: g * conj(xp.sinh(x)))
gradient(ops.tanh, lambda g, y, x: g * conj(1 - y * y))
gradient(ops.asin, lambda g, y, x: g / conj(xp.sqrt((1 - x) * (1 + x))))
gradient(ops.acos, lambda g, y, x: -g / conj(xp.sqrt((1 - x) * (1 + x))))
gradient(ops.atan, lambda g, y, x: g / conj(1 + x * x))
gradient(ops.asinh, lambda g, y, x: g / conj(xp.cosh(y) if is_complex(x) else xp.hypot(x, 1)))
gradient(ops.acosh, lambda g, y, x: g / conj(xp.sqrt(x - 1) * xp.sqrt(x + 1)))
gradient(ops.atanh, lambda g, y, x: g / conj((1 - x) * (1 + x)))


@gradient(ops.atan2)
def _atan2(g: TensorHandle, y: TensorHandle, a: Any, b: Any) -> Any:
    radius = nonzero(xp.hypot(a, b))
    return lambda: g * (b / radius) / radius, lambda: -g * (a / radius) / radius


@gradient(ops.hypot)
def _hypot(g: TensorHandle, y: TensorHandle, a: Any, b: Any) -> Any:
    radius = nonzero(y)
    return lambda: g * (a / radius), lambda: g * (b / radius)


@gradient(ops.sinc)
def _sinc(g: TensorHandle, y: TensorHandle, x: TensorHandle) -> Any:
    is_small = abs(x) < _SINC_SERIES_BELOW
    t = masked(x, is_small) * math.pi
    s = t * t
    series = math.pi * t * (-1 / 3 + s * (1 / 30 + s * (-1 / 840 + s / 45360)))
    closed = (xp.cos(x * math.pi) - y) / xp.where(is_small, 1, x)
    return g * conj(xp.where(is_small, series, closed))


@gradient(ops.i0)
def _i0(g: TensorHandle, y: TensorHandle, x: TensorHandle) -> Any:
    """No op gives I1, so Perron's continued fraction gives I1 / I0."""
    size = abs(x)
    twice, tail = size + size, creation.zeros_like(x)
    for k in range(_BESSEL_TERMS, 0, -1):
        tail = (2 * k + 1) * size / (twice + (k + 2) - tail)
    return g * y * (x / (size + 2 - tail))


# ---- Signs and choices

gradient(ops.abs, ops.fabs, lambda g, y, x: g * apply(ops.sign, x))
gradient(ops.copysign, lambda g, y, a, b: (lambda: g * xp.sign(a) * xp.sign(y), None))
gradient(ops.heaviside, lambda g, y, x, at_zero: (None, lambda: masked(g, x == 0)))
gradient(ops.where, lambda g, y, c, a, b: (None, lambda: masked(g, c), lambda: xp.where(c, 0, g)))


@gradient(ops.sign)
def _sign(g: TensorHandle, y: TensorHandle, x: TensorHandle) -> TensorHandle | None:
    """The sign of a complex number turns with it."""
    return 1j * y * xp.imag(g * conj(y)) / nonzero(abs(x)) if is_complex(x) else None


def _larger(g: TensorHandle, a: Any, b: Any) -> tuple[Callable[[], TensorHandle], ...]:
    """The gradients of `maximum(a, b)`, and so of `minimum(b, a)` the other way round."""
    share = xp.where(a == b, g * 0.5, g)
    return lambda: xp.where(a < b, 0, share), lambda: xp.where(b < a, 0, share)


gradient(ops.maximum, lambda g, y, a, b: _larger(g, a, b))
gradient(ops.minimum, lambda g, y, a, b: _larger(g, b, a))


@gradient(ops.fmax, ops.fmin)
def _extreme_number(g: TensorHandle, y: TensorHandle, a: Any, b: Any) -> Any:
    share = xp.where(a == b, g * 0.5, g)
    return lambda: masked(share, y == a), lambda: masked(share, y == b)


@gradient(ops.clip)
def _clip(g: TensorHandle, y: TensorHandle, x: Any, low: Any, high: Any) -> Any:
    """As `minimum(maximum(x, low), high)`, which is what runs when a bound is left out."""
    of_raised, of_high = _larger(g, high, xp.maximum(cast_like(x, y), low))
    return *_larger(of_raised(), x, low), of_high


@gradient(ops.nan_to_num)
def _nan_to_num(g: TensorHandle, y: Any, x: TensorHandle, **_: Any) -> Any:
    def where_it(holds: Callable[[TensorHandle], TensorHandle]) -> TensorHandle:
        real = masked(xp.real(g), holds(xp.real(x)))
        if not is_complex(x):
            return real
        imag = masked(xp.imag(g), holds(xp.imag(x)))
        return real + (1j * imag if holds is xp.isfinite else imag)  # one fill serves both parts

    tests = (xp.isfinite, xp.isnan, lambda part: part == math.inf, lambda part: part == -math.inf)
    return [functools.partial(where_it, test) for test in tests]
