"""Fits interpolators, and gives their arrays. Also the functions that fit and evaluate at once."""

import inspect
import math
import types
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import interpolate
from scipy.sparse import linalg

from teletensor_protocol.errors import InvalidValueError, quote
from teletensor_server.backends.on_numpy.stoppable import NOTICEABLE_SECONDS
from teletensor_server.bundled.scipy.guards import APART, arrays_in, copied, is_tame, lent
from teletensor_server.bundled.scipy.interpolate.states import arrays_of
from teletensor_server.bundled.scipy.table import Arguments, served

_SOLVERS = {
    x.__name__: x
    for x in (linalg.spsolve, linalg.gcrotmk, linalg.gmres, linalg.lgmres, linalg.bicgstab)
}
_DATA = ("x", "y", "z", "w", "t", "c", "dydx", "xi", "yi")
_PIECEWISE = "CubicSpline PchipInterpolator Akima1DInterpolator CubicHermiteSpline PPoly BPoly"
_INTERPOLATING = "BSpline NdBSpline make_interp_spline interp1d InterpolatedUnivariateSpline"
_SMOOTHING = (
    "make_lsq_spline make_smoothing_spline make_splrep LSQUnivariateSpline "
    "SmoothBivariateSpline LSQBivariateSpline"
)


def _fit(make: Any, keep: Callable[[Any], Any] = arrays_of, give: Any = copied) -> Any:
    """Some of the kernels write into their arguments, and an interpolator may keep them."""

    def fit(*args: Any, **kwargs: Any) -> Any:
        return keep(make(*map(give, args), **{name: give(x) for name, x in kwargs.items()}))

    fit.__signature__ = inspect.signature(make)  # type: ignore[attr-defined]
    return fit


def _smoothed(given: Arguments, factors: list[float]) -> Any:
    """Each later smoothing factor goes on from the knots of the one before."""
    spline = interpolate.UnivariateSpline(**{name: copied(x) for name, x in given.items()})
    for factor in factors:
        spline.set_smoothing_factor(factor)
    return arrays_of(spline)


def _lend(x: Any) -> Any:
    return type(x)(map(lent, x)) if isinstance(x, list | tuple) else lent(x)


def _fitting(given: Arguments) -> float:
    """A smoothing fit iterates, and knots that the caller chose may be anything."""
    if given.get("s", 0) != 0 and not ("per" in given and given["s"] is given["w"] is None):
        return APART
    if "c" not in given and given.get("t") is not None:
        return APART
    arrays = list(arrays_in([given[name] for name in _DATA if name in given]))
    degrees = [given[name] for name in ("k", "kx", "ky", "kind") if name in given]
    order = max([3, *(int(np.max(k)) for k in degrees if not isinstance(k, str))]) + 1
    size = sum(x.size for x in arrays)
    seconds = 1e-3 + size * order**2 * 2e-8 + order**3 * 1e-6
    if isinstance(given.get("bc_type"), str) and given["bc_type"] == "periodic":
        seconds += np.size(given["y"]) // np.size(given["x"]) * 1e-3 + size * 1e-5
    return seconds if seconds >= NOTICEABLE_SECONDS or is_tame(arrays) else APART


def _smoothing(given: Arguments) -> float:
    return APART if given["factors"] else _fitting({"s": None, **given["given"]})


def _gridding(given: Arguments) -> float:
    if given["method"] not in ("linear", "nearest"):
        return APART
    rank, xi = len(given["points"]), given.get("xi", ())
    shape = np.broadcast_shapes(*map(np.shape, xi)) if isinstance(xi, tuple) else np.shape(xi)
    each = 3e-7 + 2**rank * math.prod(np.shape(given["values"])[rank:]) * 2e-8
    size = sum(x.size for x in arrays_in([given["points"], given["values"]]))
    return float(rank * (math.prod(shape) * each + 2**rank * 1e-5) + size * 1e-8)


def _find_solver(given: Arguments) -> None:
    if (name := given["solver"]) is not None:
        if not isinstance(name, str) or name not in _SOLVERS:
            raise InvalidValueError(f"there is no solver {quote(name)}")
        given["solver"] = _SOLVERS[name]


def _plain_output(given: Arguments) -> None:
    if given["full_output"] or given["task"] == 1:
        raise InvalidValueError("an op takes neither full_output nor task=1")


_FITS: Any = types.SimpleNamespace(
    **{
        name: _fit(vars(interpolate)[name])
        for name in f"{_PIECEWISE} {_INTERPOLATING} {_SMOOTHING} RectBivariateSpline".split()
        if name in vars(interpolate)
    },
    UnivariateSpline=_smoothed,
    RegularGridInterpolator=_fit(interpolate.RegularGridInterpolator, give=_lend),
    splrep=_fit(interpolate.splrep, lambda tck: tck[:2]),
    splprep=_fit(interpolate.splprep, lambda fitted: (fitted[0][:2], fitted[1])),
    interpn=_fit(interpolate.interpn, give=_lend),
    griddata=_fit(interpolate.griddata, give=_lend),
    pchip_interpolate=_fit(interpolate.pchip_interpolate),
)
if hasattr(interpolate, "make_splprep"):
    _FITS.make_splprep = _fit(interpolate.make_splprep, lambda x: (arrays_of(x[0]), x[1]))


def _pchip(given: Arguments) -> float:
    count = np.size(given["x"]) * np.size(given["yi"]) // np.size(given["xi"])
    orders = np.size(given["der"]) * (1 + int(np.max(np.abs(given["der"]))))
    return (_fitting(given) + count * 4e-7) * orders


OPS = {
    **served(_FITS, f"{_PIECEWISE} {_INTERPOLATING} RectBivariateSpline", _fitting),
    **served(_FITS, "UnivariateSpline", _smoothing),
    **served(_FITS, "splrep", _fitting, _plain_output),
    **served(_FITS, "splprep", None, _plain_output),
    **served(_FITS, f"{_SMOOTHING} make_splprep griddata"),
    **served(_FITS, "RegularGridInterpolator", _gridding, _find_solver),
    **served(_FITS, "interpn", _gridding),
    **served(_FITS, "pchip_interpolate", _pchip),
}
