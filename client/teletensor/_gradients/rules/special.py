"""Gradients of the ufuncs of `scipy.special`. A rule's name is like "scipy.special.erf"."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from teletensor._array import elementwise as xp
from teletensor._array.special import call
from teletensor._gradients import registry
from teletensor._gradients.registry import Use, joint_gradient
from teletensor._gradients.rules._arithmetic import cast_like, is_complex, masked, nonzero
from teletensor._gradients.shaping import conj
from teletensor._handles.handle import TensorHandle
from teletensor_protocol import ops
from teletensor_protocol.errors import NoGradientError

# Takes the result, or the list of them, and the inputs. Gives the same of derivatives.
Derivative: TypeAlias = Callable[..., Any]

_PREFIX = "scipy.special."
_ERF_SLOPE, _ROOT_2, _ROOT_2_PI = 2 / math.sqrt(math.pi), math.sqrt(2), math.sqrt(2 * math.pi)
_DEGREE = math.pi / 180
_SERIES_BELOW, _SERIES_TERMS = 0.1, 12  # nearer to zero, the closed forms cancel


@joint_gradient(ops.special.scipy_special)
def _special(use: Use) -> Sequence[Any]:
    name = _PREFIX + dict(use.attrs)["function"]
    rule = registry.RULES.get(name)
    return rule(use) if rule else registry.missing_rule(name, use)


def _chained(name: str, derivatives: Sequence[Derivative | None], use: Use) -> Sequence[Any]:
    ys = use.outputs
    # A Python number or an integer array would take a derivative to another dtype.
    like = xp.real(ys[0]) if is_complex(ys[0]) else ys[0]
    inputs = [cast_like(x, ys[0] if _is_complex(x) else like) for x in use.inputs]

    def of_input(position: int) -> Any:
        if (derivative := derivatives[position]) is None:
            raise NoGradientError(
                f"{name} has no gradient for its input {position}: pass that through "
                "tt.stop_gradient, or use tt.custom_gradient"
            )
        slopes = derivative(ys, *inputs) if len(ys) > 1 else [derivative(ys[0], *inputs)]
        terms = [g * conj(x) for g, x in zip(use.gradients, slopes, strict=True) if g is not None]
        return sum(terms[1:], terms[0])

    return [functools.partial(of_input, i) for i in range(len(inputs))]


def _is_complex(x: Any) -> bool:
    return is_complex(x) if isinstance(x, TensorHandle) else isinstance(x, complex)


def _derive(function: str, *derivatives: Derivative | None) -> None:
    """One for each input, or None."""
    name = _PREFIX + function
    registry.RULES[name] = functools.partial(_chained, name, derivatives)


def _near_zero(x: TensorHandle, term: Callable[[int], float], closed: Derivative) -> TensorHandle:
    """`closed(x)`, or for a small x the power series with these coefficients."""
    is_small = abs(x) < _SERIES_BELOW
    small = masked(x, is_small)
    series: Any = 0
    for k in reversed(range(_SERIES_TERMS)):
        series = series * small + term(k)
    return xp.where(is_small, series, closed(xp.where(is_small, 1, x)))


def _ratio(x: TensorHandle, y: TensorHandle) -> TensorHandle:
    """`x / y`, with 0 for 0 / 0."""
    return x / xp.where((x == 0) & (y == 0), 1, y)


# ---- The error function and the normal distribution

_derive("erf", lambda y, x: _ERF_SLOPE * xp.exp(-x * x))
_derive("erfc", lambda y, x: -_ERF_SLOPE * xp.exp(-x * x))
_derive("erfcx", lambda y, x: 2 * x * y - _ERF_SLOPE)
_derive("erfi", lambda y, x: _ERF_SLOPE * xp.exp(x * x))
_derive("erfinv", lambda y, x: xp.exp(y * y) / _ERF_SLOPE)
_derive("erfcinv", lambda y, x: -xp.exp(y * y) / _ERF_SLOPE)
_derive("dawsn", lambda y, x: 1 - 2 * x * y)
_derive("wofz", lambda y, x: 1j * _ERF_SLOPE - 2 * x * y)
_derive("ndtr", lambda y, x: xp.exp(-x * x / 2) / _ROOT_2_PI)
_derive("ndtri", lambda y, x: xp.exp(y * y / 2) * _ROOT_2_PI)
_derive("ndtri_exp", lambda y, x: call("erfcx", -y / _ROOT_2) * (_ROOT_2_PI / 2))
_derive("fresnel", lambda y, x: [f(x * x * (math.pi / 2)) for f in (xp.sin, xp.cos)])


def _log_ndtr(y: TensorHandle, x: TensorHandle) -> TensorHandle:
    """On the left the density and the distribution both underflow, and on the right `erfcx`."""
    is_left = xp.real(x) < 0
    left, right = masked(x, is_left), xp.where(is_left, 0, x)
    of_right = xp.exp(-right * right / 2 - xp.where(is_left, 0, y))
    return xp.where(is_left, 2 / call("erfcx", -left / _ROOT_2), of_right) / _ROOT_2_PI


_derive("log_ndtr", _log_ndtr)

# ---- The gamma and beta functions


def _trigamma(y: TensorHandle, x: TensorHandle) -> TensorHandle:
    if x._spec.dtype is not None and is_complex(x):
        raise NoGradientError("scipy.special.psi has no gradient for complex numbers")
    return call("_zeta", 2, x)  # type: ignore[no-any-return]


def _psi_gap(a: TensorHandle, b: TensorHandle) -> Any:
    return call("psi", a) - call("psi", b)


def _gamma_density(a: TensorHandle, x: TensorHandle) -> TensorHandle:
    return xp.exp(call("xlogy", a - 1, x) - x - call("gammaln", a))


def _beta_density(a: TensorHandle, b: TensorHandle, x: TensorHandle) -> TensorHandle:
    return xp.exp(call("xlogy", a - 1, x) + call("xlog1py", b - 1, -x) - call("betaln", a, b))


def _student_density(y: TensorHandle, n: TensorHandle, t: TensorHandle) -> TensorHandle:
    return xp.exp(-(n + 1) / 2 * xp.log1p(t * t / n) - call("betaln", n / 2, 0.5)) / xp.sqrt(n)


_derive("gamma", lambda y, x: y * call("psi", x))
_derive("gammaln", lambda y, x: call("psi", x))
_derive("loggamma", lambda y, x: call("psi", x))
_derive("psi", _trigamma)
_derive("_zeta", None, lambda y, s, q: -s * call("_zeta", s + 1, q))
_derive("beta", lambda y, a, b: y * _psi_gap(a, a + b), lambda y, a, b: y * _psi_gap(b, a + b))
_derive("betaln", lambda y, a, b: _psi_gap(a, a + b), lambda y, a, b: _psi_gap(b, a + b))
_derive("poch", lambda y, z, m: y * _psi_gap(z + m, z), lambda y, z, m: y * call("psi", z + m))
_derive("gammainc", None, lambda y, a, x: _gamma_density(a, x))
_derive("gammaincc", None, lambda y, a, x: -_gamma_density(a, x))
_derive("gammaincinv", None, lambda y, a, p: 1 / _gamma_density(a, y))
_derive("gammainccinv", None, lambda y, a, p: -1 / _gamma_density(a, y))
_derive("chdtr", None, lambda y, n, x: _gamma_density(n / 2, x / 2) / 2)
_derive("chdtrc", None, lambda y, n, x: -_gamma_density(n / 2, x / 2) / 2)
_derive("betainc", None, None, lambda y, a, b, x: _beta_density(a, b, x))
_derive("betaincc", None, None, lambda y, a, b, x: -_beta_density(a, b, x))
_derive("betaincinv", None, None, lambda y, a, b, p: 1 / _beta_density(a, b, y))
_derive("betainccinv", None, None, lambda y, a, b, p: -1 / _beta_density(a, b, y))
_derive("stdtr", None, _student_density)

# ---- Logarithms, powers and losses


def _exprel_slope(x: TensorHandle) -> TensorHandle:
    def closed(x: TensorHandle) -> Any:
        return (xp.exp(x) - call("exprel", x)) / x

    return _near_zero(x, lambda k: (k + 1) / math.factorial(k + 2), closed)


def _boxcox_by_power(log: TensorHandle, power: TensorHandle) -> TensorHandle:
    """The transform is `log * exprel(power * log)`."""
    return log * log * _exprel_slope(power * log)


def _log_of_inverse_by_power(x: TensorHandle, power: TensorHandle) -> TensorHandle:
    """Of `log1p(power * x) / power`."""

    def closed(t: TensorHandle) -> TensorHandle:
        return (1 / (1 + t) - xp.log1p(t) / t) / t

    return x * x * _near_zero(power * x, lambda k: (-1) ** (k + 1) * (k + 1) / (k + 2), closed)


def _pseudo_huber_by_delta(y: TensorHandle, delta: TensorHandle, r: TensorHandle) -> TensorHandle:
    return (y / delta) ** 2 / xp.hypot(delta, r)


_derive("expit", lambda y, x: y * call("expit", -x))  # 1 - y cancels for a large x
_derive("log_expit", lambda y, x: call("expit", -x))
_derive("logit", lambda y, x: 1 / (x * (1 - x)))
_derive("xlogy", lambda _, x, y: xp.log(y), lambda _, x, y: _ratio(x, y))
_derive("xlog1py", lambda _, x, y: xp.log1p(y), lambda _, x, y: _ratio(x, 1 + y))
_derive("entr", lambda y, x: -1 - xp.log(x))
_derive("rel_entr", lambda _, x, y: xp.log(x / y) + 1, lambda _, x, y: -_ratio(x, y))
_derive("kl_div", lambda _, x, y: xp.log(x / y), lambda _, x, y: 1 - _ratio(x, y))
_derive("expm1", lambda y, x: xp.exp(x))
_derive("log1p", lambda y, x: 1 / (1 + x))
_derive("exp2", lambda y, x: y * math.log(2))
_derive("exp10", lambda y, x: y * math.log(10))
_derive("exprel", lambda y, x: _exprel_slope(x))
_derive("cbrt", lambda y, x: 1 / (3 * y * y))
_derive("powm1", lambda y, x, p: p * x ** (p - 1), lambda y, x, p: call("xlogy", x**p, x))
_derive("cosm1", lambda y, x: -xp.sin(x))
_derive("sindg", lambda y, x: call("cosdg", x) * _DEGREE)
_derive("cosdg", lambda y, x: call("sindg", x) * -_DEGREE)
_derive("tandg", lambda y, x: (1 + y * y) * _DEGREE)
_derive("cotdg", lambda y, x: (1 + y * y) * -_DEGREE)
_derive("boxcox", lambda y, x, p: x ** (p - 1), lambda y, x, p: _boxcox_by_power(xp.log(x), p))
_derive(
    "boxcox1p", lambda y, x, p: (1 + x) ** (p - 1), lambda y, x, p: _boxcox_by_power(xp.log1p(x), p)
)
_derive(
    "inv_boxcox",
    lambda y, x, p: y / (1 + p * x),
    lambda y, x, p: y * _log_of_inverse_by_power(x, p),
)
_derive(
    "inv_boxcox1p",
    lambda y, x, p: (1 + y) / (1 + p * x),
    lambda y, x, p: (1 + y) * _log_of_inverse_by_power(x, p),
)
_derive("huber", lambda y, d, r: xp.maximum(abs(r) - d, 0), lambda y, d, r: xp.clip(r, -d, d))
_derive("pseudo_huber", _pseudo_huber_by_delta, lambda y, d, r: d * r / nonzero(xp.hypot(d, r)))
_derive("_lambertw", lambda y, z, k, tol: xp.exp(-y) / (1 + y), None, None)
_derive("wrightomega", lambda y, x: y / (1 + y))

# ---- Integrals

_derive("exp1", lambda y, x: -xp.exp(-x) / x)
_derive("expi", lambda y, x: xp.exp(x) / x)
_derive("ellipk", lambda y, m: (call("ellipe", m) / (1 - m) - y) / (2 * m))
_derive("ellipe", lambda y, m: (y - call("ellipk", m)) / (2 * m))

# ---- Bessel and Airy functions


def _over_x(x: TensorHandle, sign: int, first_order: str) -> TensorHandle:
    """`j1(x) / x` or `i1(x) / x`."""

    def term(k: int) -> float:
        half = k // 2
        return 0 if k % 2 else sign**half / (2 ** (k + 1) * math.factorial(half) ** 2 * (half + 1))

    return _near_zero(x, term, lambda x: call(first_order, x) / x)


def _i1e(y: TensorHandle, x: TensorHandle) -> Any:
    is_small = abs(x) < 1
    small, large = masked(x, is_small), xp.where(is_small, 1, x)
    over_x = xp.where(is_small, _over_x(small, 1, "i1") * xp.exp(-abs(small)), y / large)
    return call("i0e", x) - over_x - xp.sign(x) * y


def _by_neighbours(function: str, below: float, above: float) -> None:
    """A Bessel function's derivative is a sum of those of the next orders."""

    def derivative(y: TensorHandle, v: TensorHandle, x: TensorHandle) -> Any:
        return below * call(function, v - 1, x) + above * call(function, v + 1, x)

    _derive(function, None, derivative)


def _spherical(kind: str, sign: int) -> None:
    """The second derivative comes from the differential equation."""
    function = f"_spherical_{kind}n"

    def first(y: TensorHandle, n: TensorHandle, x: TensorHandle) -> Any:
        return call(f"{function}_d", n.astype(int), x)

    def second(y: TensorHandle, n: TensorHandle, x: TensorHandle) -> Any:
        return (n * (n + 1) / (x * x) + sign) * call(function, n.astype(int), x) - 2 * y / x

    _derive(function, None, first)
    _derive(f"{function}_d", None, second)


_derive("j0", lambda y, x: -call("j1", x))
_derive("j1", lambda y, x: call("j0", x) - _over_x(x, -1, "j1"))
_derive("y0", lambda y, x: -call("y1", x))
_derive("y1", lambda y, x: call("y0", x) - y / x)
_derive("i0", lambda y, x: call("i1", x))
_derive("i1", lambda y, x: call("i0", x) - _over_x(x, 1, "i1"))
_derive("i0e", lambda y, x: call("i1e", x) - xp.sign(x) * y)
_derive("i1e", _i1e)
_derive("k0", lambda y, x: -call("k1", x))
_derive("k1", lambda y, x: -call("k0", x) - y / x)
_derive("k0e", lambda y, x: y - call("k1e", x))
_derive("k1e", lambda y, x: y - call("k0e", x) - y / x)
_derive("kve", None, lambda y, v, x: y - (call("kve", v - 1, x) + call("kve", v + 1, x)) / 2)
_derive("airy", lambda y, x: [y[1], x * y[0], y[3], x * y[2]])
_by_neighbours("jv", 0.5, -0.5)
_by_neighbours("yv", 0.5, -0.5)
_by_neighbours("hankel1", 0.5, -0.5)
_by_neighbours("hankel2", 0.5, -0.5)
_by_neighbours("iv", 0.5, 0.5)
_by_neighbours("kv", -0.5, -0.5)
_spherical("j", -1)
_spherical("y", -1)
_spherical("i", 1)
_spherical("k", 1)
