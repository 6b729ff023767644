"""The methods of interpolators, as the ops `FAMILY_METHOD(state, given)`."""

import math
import operator
import types
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import interpolate

from teletensor_protocol.errors import InvalidValueError
from teletensor_server.backends.on_numpy.stoppable import NOTICEABLE_SECONDS
from teletensor_server.bundled.scipy.guards import APART, arrays_in, is_tame, lent
from teletensor_server.bundled.scipy.interpolate import states
from teletensor_server.bundled.scipy.table import Arguments, served
from teletensor_server.packs import PackOp

_STEP = 2e-8  # for a coefficient that a point meets
_SEARCH = 3e-7  # for a point
_SCAN = 2e-9  # for each knot that a linear search passes
_Seconds = Callable[[Arguments, Arguments], float]


def _size(x: Any) -> int:
    return sum(y.size for y in arrays_in(x))


def _points(x: Any) -> int:
    """A tuple's arrays are broadcast against one another."""
    if isinstance(x, tuple):
        return len(x) * math.prod(np.broadcast_shapes(*map(np.shape, x)))
    return np.size(x)


def _order(given: Arguments) -> int:
    return sum(int(np.abs(given[name]).sum()) for name in ("nu", "n", "m") if name in given)


# ---- How long they take


def _polynomial_at(state: Arguments, given: Arguments) -> float:
    order, _, *others = map(int, np.shape(state["c"]))
    each = order**2 * math.prod(others) * _STEP * (10 if state["basis"] == "bernstein" else 0.25)
    return (
        np.size(given["x"]) * (_SEARCH + each)
        + _size(state) * _SCAN
        + order * abs(int(given.get("nu", 0))) * _STEP
    )


def _spline_at(state: Arguments, given: Arguments) -> float:
    order, columns = int(state["k"]) + 1, math.prod(np.shape(state["c"])[1:])
    each = np.size(state["t"]) * _SCAN + order * (order + columns) * _STEP
    return np.size(given["x"]) * each + _size(state) * _SCAN


def _tensor_at(state: Arguments, given: Arguments) -> float:
    terms = math.prod(int(k) + 1 for k in state["k"]) * len(state["k"])
    columns = math.prod(np.shape(state["c"])[len(state["k"]) :])
    each = _size(state["t"]) * _SCAN + (terms * columns + max(state["k"]) ** 2) * _STEP
    return float((_points(given["xi"]) + 1) * each + _size(state) * _SCAN)


def _surface_at(state: Arguments, given: Arguments) -> float:
    x, y = np.shape(given["x"]), np.shape(given["y"])
    count = math.prod(x + y if given.get("grid", True) else np.broadcast_shapes(x, y))
    return count * (36 * _STEP + _size(state["tck"][:2]) * _SCAN) + _size(state) * 10 * _STEP


def _grid_at(state: Arguments, given: Arguments) -> float:
    method, rank = given.get("method") or state["method"], len(state["points"])
    setup = _size(state["points"]) * _STEP + np.size(state["values"]) * _SCAN
    if method in ("linear", "nearest"):
        columns = math.prod(np.shape(state["values"])[rank:])
        each = _SEARCH + 2**rank * columns * _STEP
        return float(_points(given["xi"]) * each + 2**rank * rank * 1e-5 + setup)
    is_fitted = method == state["method"] and state["spline"] is not None
    return _tensor_at(state["spline"], given) + setup if is_fitted else APART


def _line_at(state: Arguments, given: Arguments) -> float:
    columns = np.size(state["y"]) // np.size(state["x"])
    seconds = np.size(given["x"]) * (_SEARCH + 5 * columns * _STEP) + _size(state) * _STEP
    return seconds + (0 if state["spline"] is None else _spline_at(state["spline"], given))


def _going_over(state: Arguments, given: Arguments) -> float:
    """For what visits every piece, in Python or in FITPACK."""
    degrees = [len(state["c"])] if "basis" in state else state.get("degrees") or state["k"]
    order = int(np.max(degrees)) + _order(given) + 1
    size = _size(state) + _size(given)
    seconds = order**2 * (size * _STEP + 2e-5) + size * 1e-6
    numbers = [x for x in given.values() if isinstance(x, float | np.number | np.ndarray)]
    is_safe = seconds >= NOTICEABLE_SECONDS or is_tame([state, [np.asarray(x) for x in numbers]])
    return seconds if is_safe else APART


def _solving(state: Arguments, given: Arguments) -> float:
    return _going_over(state, given) * 10


# ---- What their kernels take on trust


def _spline_call(spline: Any, x: Any, nu: Any = 0, extrapolate: Any = None) -> Any:
    """Beyond the first that vanishes, a derivative would overrun the kernel's work array."""
    if operator.index(nu) < 0:
        raise InvalidValueError("the order of a derivative cannot be negative")
    return spline(x, min(nu, spline.k + 1), extrapolate)


def _tensor_orders(nu: Any, degrees: Any) -> Any:
    is_valid = nu is not None and np.shape(nu) == np.shape(degrees)
    return np.minimum(nu, np.add(degrees, 1)) if is_valid else nu


def _tensor_call(spline: Any, xi: Any, nu: Any = None, extrapolate: Any = None) -> Any:
    return spline(xi, nu=_tensor_orders(nu, spline.k), extrapolate=extrapolate)


def _grid_call(grid: Any, xi: Any, method: Any = None, nu: Any = None) -> Any:
    degree = states.GRID_DEGREES.get(method or grid.method, 0)
    if degree and method in (None, grid.method):
        degree = min(grid._spline.k)
    return grid(xi, method, nu=_tensor_orders(nu, [degree] * len(grid.grid)))


def _spline_integrate(spline: Any, a: Any, b: Any, extrapolate: Any = None) -> Any:
    if spline.c.ndim == 1 and not (spline.extrapolate if extrapolate is None else extrapolate):
        states.check_degree(spline.k)
    return spline.integrate(a, b, extrapolate)


def _spline_pieces(spline: Any) -> Any:
    states.tck(spline.t, spline.c.real, spline.k)  # FITPACK evaluates it
    return interpolate.PPoly.from_spline(spline)


def _of_low_degree(method: Callable[..., Any]) -> Callable[..., Any]:
    def checked(spline: Any, **given: Any) -> Any:
        states.check_degree(spline._eval_args[2])
        return method(spline, **given)

    return checked


def _extend(polynomial: Any, c: Any, x: Any) -> Any:
    polynomial.extend(c, x)
    return polynomial


def _on_tck(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda tck, **given: function(tck=tck, **given)


def _low_tck(t: Any, c: Any, k: Any) -> Any:
    return states.tck(t, c, k, states.FITPACK_DEGREE)


def _any_tck(t: Any, c: Any, k: Any) -> Any:
    """For what SciPy does in NumPy."""
    return np.asarray(t), np.asarray(c), operator.index(k)


def _without_degree(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda tck, **given: function(tck=tck, **given)[:2]


def _roots(state: Arguments, given: Arguments) -> float:
    return _solving(state, given) + abs(int(given.get("mest", 0))) * _STEP


def _pieces(state: Arguments, given: Arguments) -> float:
    return _going_over(state, given) * (int(state["k"]) + 1)


def _family(
    name: str, build: Callable[..., Any], **methods: tuple[Callable[..., Any], _Seconds]
) -> dict[str, PackOp]:
    def op(method: Callable[..., Any], seconds: _Seconds) -> PackOp:
        def run(state: Arguments, given: Arguments) -> Any:
            given = {key: lent(x) for key, x in given.items()}
            return states.arrays_of(method(build(**state), **given))

        holder: Any = types.SimpleNamespace(run=run)
        return served(holder, "run", lambda x: seconds(x["state"], x["given"]))["run"]

    return {f"{name}_{key}": op(*method) for key, method in methods.items()}


OPS = {
    **_family(
        "polynomial",
        states.polynomial,
        call=(lambda p, **given: p(**given), _polynomial_at),
        derivative=(lambda p, **given: p.derivative(**given), _going_over),
        antiderivative=(lambda p, **given: p.antiderivative(**given), _going_over),
        integrate=(lambda p, **given: p.integrate(**given), _going_over),
        solve=(lambda p, **given: p.solve(**given), _solving),
        extend=(_extend, _going_over),
    ),
    **_family(
        "bspline",
        states.bspline,
        call=(_spline_call, _spline_at),
        derivative=(lambda s, **given: s.derivative(**given), _going_over),
        antiderivative=(lambda s, **given: s.antiderivative(**given), _going_over),
        integrate=(_spline_integrate, _going_over),
        pieces=(_spline_pieces, _pieces),
        insert_knot=(lambda s, **given: s.insert_knot(**given), _going_over),
    ),
    **_family(
        "tensor",
        states.tensor_spline,
        call=(_tensor_call, _tensor_at),
        derivative=(lambda s, **given: s.derivative(**given), _going_over),
    ),
    **_family(
        "univariate",
        states.univariate,
        call=(lambda s, **given: s(**given), _spline_at),
        derivative=(lambda s, **given: s.derivative(**given), _going_over),
        antiderivative=(lambda s, **given: s.antiderivative(**given), _going_over),
        integral=(_of_low_degree(interpolate.UnivariateSpline.integral), _going_over),
        derivatives=(_of_low_degree(interpolate.UnivariateSpline.derivatives), _going_over),
        roots=(interpolate.UnivariateSpline.roots, _solving),
    ),
    **_family(
        "bivariate",
        states.bivariate,
        call=(lambda s, **given: s(**given), _surface_at),
        integral=(interpolate.BivariateSpline.integral, _going_over),
        partial_derivative=(interpolate.BivariateSpline.partial_derivative, _going_over),
    ),
    **_family("grid", states.grid, call=(_grid_call, _grid_at)),
    **_family("line", states.line, call=(lambda f, x: f(x), _line_at)),
    **_family(
        "tck",
        states.tck,
        splev=(_on_tck(interpolate.splev), _spline_at),
        pieces=(interpolate.PPoly.from_spline, _pieces),
    ),
    **_family(
        "tck",
        _low_tck,
        splint=(_on_tck(interpolate.splint), _going_over),
        sproot=(_on_tck(interpolate.sproot), _roots),
    ),
    **_family(
        "tck",
        _any_tck,
        splder=(_without_degree(interpolate.splder), _going_over),
        splantider=(_without_degree(interpolate.splantider), _going_over),
    ),
}
