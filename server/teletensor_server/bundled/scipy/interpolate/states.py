"""Builds SciPy's interpolators from their states, which its kernels take on trust."""

import operator
from typing import Any

import numpy as np
from scipy import interpolate

from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import InvalidValueError, UnsupportedError, quote
from teletensor_server.bundled.scipy.guards import lent

# FITPACK's work arrays have fixed lengths.
FITPACK_DEGREE, _SPLEV_DEGREE = 5, 19
GRID_DEGREES = {"slinear": 1, "cubic": 3, "quintic": 5}
_POLYNOMIALS = {"power": interpolate.PPoly, "bernstein": interpolate.BPoly}


def _require(condition: Any, message: str) -> None:
    if not condition:
        raise InvalidValueError(message)


def _floats(x: Any, *, may_be_complex: bool = False) -> Array:
    dtype = complex if may_be_complex and np.iscomplexobj(x) else float
    return lent(np.ascontiguousarray(x, dtype))  # type: ignore[no-any-return]


def _knots(t: Any, k: Any, highest: int | None = None) -> tuple[Array, int]:
    t, k = _floats(t), operator.index(k)
    _require(k >= 0, "a spline's degree cannot be negative")
    _require(t.ndim == 1 and len(t) >= 2 * k + 2, f"degree {k} needs a vector of {2 * k + 2} knots")
    _require((t[1:] >= t[:-1]).all(), "the knots must be numbers in non-decreasing order")
    if highest is not None:
        check_degree(k, highest)
    return t, k


def check_degree(k: int, highest: int = FITPACK_DEGREE) -> None:
    if k > highest:
        raise UnsupportedError(f"FITPACK takes degrees up to {highest} here, and not {k}")


def _axis(axis: Any, count: int) -> int:
    _require(0 <= operator.index(axis) < count, f"there is no axis {axis}")
    return int(axis)


def polynomial(basis: str, c: Any, x: Any, extrapolate: Any, axis: Any) -> Any:
    c, x = _floats(c, may_be_complex=True), _floats(x)
    _require(basis in _POLYNOMIALS, f"there is no basis {quote(basis)}")
    _require(x.ndim == 1 and len(x) > 1, "x must be a vector of at least 2 breakpoints")
    fits = c.ndim > 1 and len(c) and c.shape[1] == len(x) - 1
    _require(fits, f"coefficients of shape {c.shape} do not fit {len(x)} breakpoints")
    made = _POLYNOMIALS[basis](c, x, extrapolate)  # SciPy 1.18's `construct_fast` ignores the basis
    made.axis = _axis(axis, c.ndim - 1)
    return made


def bspline(t: Any, c: Any, k: Any, extrapolate: Any, axis: Any) -> Any:
    (t, k), c = _knots(t, k), _floats(c, may_be_complex=True)
    _require(len(c) >= len(t) - k - 1, "the knots, coefficients and degree are inconsistent")
    return interpolate.BSpline.construct_fast(t, c, k, extrapolate, _axis(axis, c.ndim))


def tensor_spline(t: Any, c: Any, k: Any, extrapolate: Any) -> Any:
    t, k = zip(*(_knots(x, degree) for x, degree in zip(t, k, strict=True)), strict=True)
    return interpolate.NdBSpline(t, _floats(c, may_be_complex=True), k, extrapolate=extrapolate)


def tck(t: Any, c: Any, k: Any, highest: int = _SPLEV_DEGREE) -> tuple[Array, Array, int]:
    (t, k), c = _knots(t, k, highest), _floats(c)
    _require(c.ndim == 1 and len(c) >= len(t) - k - 1, "there are too few coefficients")
    # The Fortran declares as many as there are knots.
    return t, c if len(c) >= len(t) else np.pad(c, (0, len(t) - len(c))), k


def univariate(t: Any, c: Any, k: Any, ext: Any) -> Any:
    return interpolate.UnivariateSpline._from_tck(tck(t, c, k), ext)


def bivariate(tck: Any, degrees: Any) -> Any:
    (tx, ty, c), (kx, ky) = tck, degrees
    (tx, kx), (ty, ky) = _knots(tx, kx, FITPACK_DEGREE), _knots(ty, ky, FITPACK_DEGREE)
    count = (len(tx) - kx - 1) * (len(ty) - ky - 1)
    _require(np.shape(c) == (count,), f"the knots call for {count} coefficients")
    return interpolate.BivariateSpline._from_tck((tx, ty, _floats(c), kx, ky))


def grid(
    points: Any, values: Any, method: str, bounds_error: Any, fill_value: Any, spline: Any
) -> Any:
    """`spline` has the knots and coefficients that were fitted for the method, if it has any."""
    points, values = tuple(map(lent, points)), lent(values)
    fitted = method in GRID_DEGREES
    made = interpolate.RegularGridInterpolator(
        points, values, "linear" if fitted else method, bounds_error, fill_value
    )
    if fitted and spline is not None:
        made.method, made._spline = method, tensor_spline(**spline, extrapolate=True)
    else:
        _require(not fitted, f"the interpolator was not made with the method {quote(method)}")
    return made


def line(
    x: Any, y: Any, kind: Any, axis: Any, bounds_error: Any, fill_value: Any, spline: Any
) -> Any:
    """An `interp1d`, whose x is sorted."""
    made = interpolate.interp1d(
        x, y, kind if spline is None else "linear", axis, False, bounds_error, fill_value, True
    )
    if spline is not None:
        made._spline = bspline(**spline, extrapolate=True, axis=0)
        is_void = spline["k"] > 1 and (np.isnan(x).any() or np.isnan(y).any())
        made._call = type(made)._call_nan_spline if is_void else type(made)._call_spline
    return made


def arrays_of(x: Any) -> Any:
    """What a client keeps of an interpolator. Anything else is left as it is."""
    if isinstance(x, interpolate.PPoly | interpolate.BPoly):
        return x.c, x.x
    if isinstance(x, interpolate.BSpline | interpolate.NdBSpline):
        return x.t, x.c
    if isinstance(x, interpolate.UnivariateSpline):
        return *x._eval_args[:2], x.get_residual()
    if isinstance(x, interpolate.interp1d):
        return x.x, x.y, arrays_of(getattr(x, "_spline", None))
    if isinstance(x, interpolate.RegularGridInterpolator):
        return x.grid, arrays_of(x._spline) if x.method in GRID_DEGREES else None
    if hasattr(x, "degrees"):  # the bivariate splines have no public base
        return x.tck, getattr(x, "fp", None)
    return x
