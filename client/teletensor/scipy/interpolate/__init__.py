"""`scipy.interpolate`: splines and regular grids, fitted once and called many times.

`_fits` fits them on the server, `_remote` has what that gives, `_classes` has the subclasses of
SciPy's classes, and `_tck` FITPACK's functions.
"""

from typing import Any

from teletensor.scipy import _fetching, _serving
from teletensor.scipy._serving import Call, is_remote
from teletensor.scipy._shapes import as_array
from teletensor.scipy.interpolate import _classes, _fits, _remote, _tck
from teletensor_protocol import specs

_module = _serving.Module(globals())

for _names, _family, _fit in (
    ("PPoly BPoly", _remote.Polynomial, _fits.polynomial),
    ("CubicSpline CubicHermiteSpline", _remote.Polynomial, _fits.cubic),
    ("PchipInterpolator Akima1DInterpolator", _remote.Polynomial, _fits.cubic),
    ("BSpline", _remote.Spline, _fits.bspline),
    ("NdBSpline", _remote.TensorSpline, _fits.tensor_spline),
    ("UnivariateSpline InterpolatedUnivariateSpline", _remote.Univariate, _fits.univariate),
    ("LSQUnivariateSpline", _remote.Univariate, _fits.univariate),
    ("BivariateSpline", _remote.Bivariate, None),
    ("RectBivariateSpline SmoothBivariateSpline", _remote.Bivariate, _fits.bivariate),
    ("LSQBivariateSpline", _remote.Bivariate, _fits.bivariate),
    ("RegularGridInterpolator", _remote.Grid, _fits.grid),
    ("interp1d", _remote.Line, _fits.line),
):
    for _name in _names.split():
        _module.add(_name, _classes.subclass(getattr(_module.original, _name), _family, _fit))
pchip = globals()["PchipInterpolator"]
# What a local bivariate spline's `partial_derivative` gives.
_DerivedBivariateSpline = _classes.subclass(
    _module.original._fitpack2._DerivedBivariateSpline, _remote.Bivariate, None
)


def _from_spline(cls: Any, tck: Any, extrapolate: Any = None) -> Any:
    if is_remote(tck):
        return _tck.pieces(tck, extrapolate)
    return _module.original.PPoly.from_spline.__func__(cls, tck, extrapolate)


globals()["PPoly"].from_spline = classmethod(_from_spline)

_module.serves("splrep")(_tck.splrep)
_module.serves("splprep")(_tck.splprep)
_module.serves("splev")(_tck.splev)
_module.serves("splint")(_tck.splint)
_module.serves("sproot")(_tck.sproot)
_module.serves("splder splantider")(_tck.derive)

_MAKERS = "make_interp_spline make_lsq_spline make_smoothing_spline make_splrep"
_module.serves(_MAKERS)(_fits.fitted_spline)
_module.serves("make_splprep")(_fits.fitted_curve)
for _name in {*_MAKERS.split(), "make_splprep", "splder", "splantider"} & {*_module.served}:
    globals()[_name] = _classes.adopting(globals()[_name])


@_module.serves("interpn")
def _interpn(call: Call) -> Any:
    xi, values = call["xi"], call["values"]
    xi = call.given["xi"] = tuple(map(as_array, xi)) if isinstance(xi, tuple) else as_array(xi)
    result = _remote.grid_values(call["points"], values, xi)
    return call.run(result.of_any_dtype() if call["method"] == "splinef2d" else result)


@_module.serves("griddata")
def _griddata(call: Call) -> Any:
    return call.run(specs.UNKNOWN)


@_module.serves("pchip_interpolate")
def _pchip_interpolate(call: Call) -> Any:
    orders = as_array(call["der"])
    return call.run([specs.UNKNOWN] * len(orders) if orders.ndim else specs.UNKNOWN)


_fetching.add_the_rest(globals(), _module.original, _classes.run_here)
