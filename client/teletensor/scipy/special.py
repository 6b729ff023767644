"""`scipy.special`. Its ufuncs reach the server by themselves, and the rest is made of them."""

import math
from typing import Any

import numpy as np

from teletensor._array import special
from teletensor._array.creation import as_handle
from teletensor._array.fallback import Declined
from teletensor._gradients.custom import custom_gradient
from teletensor._gradients.transforms import stop_gradient
from teletensor._handles import views
from teletensor._handles.apply import handles_in, is_remote
from teletensor._handles.handle import TensorHandle
from teletensor.scipy import _serving
from teletensor.scipy._serving import Call
from teletensor_protocol.errors import InvalidValueError
from teletensor_protocol.ops.special import ufuncs
from teletensor_protocol.specs import SCALAR_SPECS

_module = _serving.Module(globals())
_UFUNCS = ufuncs()
# SciPy's own code for these calls only ufuncs on its arrays.
_AS_THEY_ARE = ("assoc_laguerre", "h1vp", "h2vp", "ivp", "jvp", "kvp", "softplus", "yvp")
# At -z each has this sign if its order is even.
_PARITIES = {"spherical_in": 1, "spherical_jn": 1, "spherical_yn": -1}


def _add_what_needs_no_code() -> None:
    """With SCIPY_ARRAY_API, SciPy's own names would refuse a local array beside a handle."""
    for name in _module.original.__all__:
        if name in _UFUNCS:
            _module.add(name, _UFUNCS[name])
        elif name in _AS_THEY_ARE:
            _module.add(name, vars(_module.original)[name])
    _module.add("sinc", np.sinc)


_add_what_needs_no_code()


def _array(call: Call, parameter: str, dtype: Any = None) -> Any:
    """As `np.asarray`, so that even a Python number has a dtype. What is local stays so."""
    x = call[parameter]
    if not is_remote(x):
        return np.asarray(x, dtype)
    x = as_handle(x, *handles_in(x))
    return x if dtype is None else x.astype(dtype, copy=False)


def _is_complex(x: Any) -> bool:
    return x.dtype is not None and x.dtype.kind == "c"


def _where(condition: Any, x: Any, y: Any) -> Any:
    """It gives a scalar for scalars, as a ufunc does."""
    chosen = np.where(condition, x, y)
    return chosen[()] if as_handle(chosen)._spec.shape == () else chosen


# ---- Sums of exponentials


@_module.serves("softmax")
def _softmax(call: Call) -> Any:
    x, axis = _array(call, "x"), call["axis"]
    terms = np.exp(x - np.max(stop_gradient(x), axis, keepdims=True))
    return terms / np.sum(terms, axis, keepdims=True)


def _less_peak(x: Any, peak: Any) -> Any:
    return x - np.where(np.isfinite(peak), stop_gradient(peak), 0)


@_module.serves("log_softmax")
def _log_softmax(call: Call) -> Any:
    x, axis = _array(call, "x"), call["axis"]
    shifted = _less_peak(x, np.max(x, axis, keepdims=True))
    with np.errstate(divide="ignore"):
        return shifted - np.log(np.sum(np.exp(shifted), axis, keepdims=True))


@_module.serves("logsumexp")
def _logsumexp(call: Call) -> Any:
    given = [call[name] for name in "ab" if call[name] is not None]
    given = [x if type(x) in SCALAR_SPECS else as_handle(x, *handles_in(given)) for x in given]
    kinds = [x if type(x) in SCALAR_SPECS else x.dtype for x in given]
    is_known = all(x is not None for x in kinds)
    dtype = np.result_type(*kinds, 1.0) if is_known else None
    arrays: list[Any] = [np.atleast_1d(as_handle(x, *given)) for x in given]
    arrays = [x if dtype is None else x.astype(dtype, copy=False) for x in arrays]
    arrays = list(np.broadcast_arrays(*arrays)) if len(arrays) > 1 else arrays
    if _is_complex(arrays[0]) or 0 in (arrays[0]._spec.shape or ()):
        raise Declined
    axis, has_sign = call["axis"], bool(call["return_sign"])
    results = _log_of_sum(*arrays, axis=axis, has_sign=has_sign)
    if not call["keepdims"]:  # unlike `squeeze`, a reduction gives scalars
        results = [np.sum(x, axis, initial=-0.0) for x in results]
    return tuple(results) if has_sign else results[0]


@custom_gradient
def _log_of_sum(a: Any, b: Any = None, *, axis: Any, has_sign: bool) -> Any:
    """The largest terms stay out of the sum, so that `log1p` keeps the digits of the others."""

    def total(x: Any) -> Any:
        return np.sum(x if b is None else b * x, axis, a._spec.dtype, keepdims=True)

    def gradients(g: TensorHandle, *of_sign: TensorHandle) -> Any:
        terms = np.exp(_less_peak(a, peak))
        if b is None:
            return g / total(terms) * terms
        sound = np.where((b == 0) & ~np.isfinite(terms), 0, terms)
        share = g / total(sound)
        return share * b * sound, share * terms

    with np.errstate(all="ignore"):
        # A term of no weight adds nothing, even if it is infinite.
        counted = a if b is None else np.where(b == 0, -np.inf, a)
        peak = np.max(counted, axis, keepdims=True)
        is_peak = counted == peak
        weight = total(is_peak)
        rest = total(np.exp(np.where(is_peak, -np.inf, counted) - peak))
        rest = np.where(rest == 0, rest, rest / weight)
        sign = np.sign(rest + 1) * np.sign(weight)
        log = np.log1p(np.where(rest < -1, -rest - 2, rest)) + np.log(abs(weight)) + peak
        # Where that is not finite, the plain sum has the answer. Without weights the peak tells it.
        plain = np.exp(peak) if b is None else total(np.exp(a))
        is_sound = np.isfinite(log) if has_sign else np.isfinite(log) & (sign >= 0)
        results = [np.where(is_sound, log, np.log(abs(plain) if has_sign else plain))]
        results += [np.where(is_sound, sign, np.sign(plain))] if has_sign else []
    return results, gradients


# ---- Relatives of the gamma function


@_module.serves("zeta")
def _zeta(call: Call) -> Any:
    if call["q"] is None:
        return _UFUNCS["_riemann_zeta"](call["x"], call["out"])
    return _UFUNCS["_zeta"](call["x"], call["q"], call["out"])


@_module.serves("polygamma")
def _polygamma(call: Call) -> Any:
    n, x = _array(call, "n"), _array(call, "x")
    # The series is infinite for order 0, where it is not used but would spoil a gradient.
    series = _UFUNCS["_zeta"](np.where(n == 0, 2, n + 1), x)
    higher = (-1.0) ** (n + 1) * _UFUNCS["gamma"](n + 1.0) * series
    return np.where(n == 0, _UFUNCS["psi"](x), higher)


@_module.serves("multigammaln")
def _multigammaln(call: Call) -> Any:
    a, d = as_handle(_array(call, "a"), call["d"]), np.asarray(call["d"])[()]
    if np.ndim(d) or np.floor(d) != d:
        raise InvalidValueError("multigammaln: d should be a positive integer (dimension)")
    if np.any(a <= (d - 1) / 2):  # it waits
        raise InvalidValueError(f"multigammaln: a must be above (d - 1) / 2, {(d - 1) / 2}")
    terms = special.call("gammaln", np.stack([a - j / 2 for j in range(d)]))
    return d * (d - 1) * 0.25 * math.log(math.pi) + np.sum(terms, 0)


@_module.serves("factorial")
def _factorial(call: Call) -> Any:
    n = _array(call, "n")
    is_real = n.dtype is None or n.dtype.kind in "iuf"
    if call["exact"] or call.get("extend", "zero") != "zero" or not is_real:
        raise Declined
    if 0 in (n._spec.shape or ()):
        return n
    result = np.where(n < 0, 0, special.call("gamma", np.where(n < 0, 0, n) + 1))
    return result[()] if views.is_scalar(n) else result.astype(float, copy=False)


@_module.serves("comb perm")
def _choices(call: Call) -> Any:
    if call["exact"]:
        raise Declined
    n, k = _array(call, "N"), _array(call, "k")
    if call.get("repetition"):
        return _where((k == 0) & (n >= 0), 1, _UFUNCS["binom"](n + k - 1, k))
    is_ordered = call.name.endswith("perm")
    count = _UFUNCS["poch"](n - k + 1, k) if is_ordered else _UFUNCS["binom"](n, k)
    return _where((k <= n) & (n >= 0) & (k >= 0), count, 0)


# ---- Functions with a whole number among their arguments


@_module.serves("lambertw")
def _lambertw(call: Call) -> Any:
    return _UFUNCS["_lambertw"](call["z"], _array(call, "k", "long"), call["tol"])


@_module.serves("spherical_in spherical_jn spherical_kn spherical_yn")
def _spherical(call: Call) -> Any:
    name, is_derivative = call.function.__name__, bool(call["derivative"])
    ufunc = _UFUNCS[f"_{name}_d" if is_derivative else f"_{name}"]
    n, z = _array(call, "n", "long"), _array(call, "z")
    # The wrapper, which older versions of SciPy lack, extends them to negative numbers.
    if _is_complex(z) or not hasattr(call.function, "__wrapped__"):
        return ufunc(n, z)
    is_left = z < 0
    right = ufunc(n, np.where(is_left, -z, z))
    if name not in _PARITIES:
        return _where(is_left, ufunc(n, np.where(is_left, z, 1) + 0j).real, right)
    is_negated = (n % 2 == 0) != (_PARITIES[name] > 0) ^ is_derivative
    return right * np.where(is_left & is_negated, -1, 1)
