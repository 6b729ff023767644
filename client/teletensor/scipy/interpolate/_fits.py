"""Fits interpolators on the server. Each function takes a call that has a handle in it."""

from typing import Any

from teletensor._array.fallback import Declined
from teletensor._handles.handle import TensorHandle
from teletensor.scipy._serving import Call
from teletensor.scipy._shapes import as_array, of_rank, scalar, spec_of
from teletensor.scipy.interpolate import _remote
from teletensor.scipy.interpolate._remote import FLOAT, VECTOR, widened
from teletensor_protocol import specs
from teletensor_protocol.errors import InvalidAxisError, InvalidValueError
from teletensor_protocol.specs import Spec

_EXTENSIONS = {"extrapolate": 0, "zeros": 1, "raise": 2, "const": 3}
_KINDS = {"zero": 0, "slinear": 1, "quadratic": 2, "cubic": 3}
_GRID_DEGREES = {"slinear": 1, "cubic": 3, "quintic": 5}
_SOLVERS = ("spsolve", "gcrotmk", "gmres", "lgmres", "bicgstab")


def _name(call: Call) -> str:
    return call.name.rpartition(".")[2]


def _array(call: Call, parameter: str) -> Any:
    call.given[parameter] = as_array(call[parameter])
    return call[parameter]


def _is_periodic(call: Call) -> bool:
    return isinstance(call.get("bc_type"), str) and call["bc_type"] == "periodic"


def _extrapolation(extrapolate: Any) -> Any:
    return (
        "periodic"
        if isinstance(extrapolate, str) and extrapolate == "periodic"
        else bool(extrapolate)
    )


def _columns(call: Call, parameter: str, *, wraps: bool = False) -> tuple[int, Any, Any]:
    """The call's axis, the lengths of the array's other axes, and the dtype of coefficients."""
    y, axis = _array(call, parameter), int(call.get("axis", 0))
    if not y.ndim:
        raise InvalidValueError(f"{_name(call)}: {parameter} must have at least one dimension")
    if not (wraps or -y.ndim <= axis < y.ndim):
        raise InvalidAxisError(f"axis {axis} is out of bounds for array of dimension {y.ndim}")
    found, axis = spec_of(y), axis % y.ndim
    return axis, (*found.shape[:axis], *found.shape[axis + 1 :]), widened(found.dtype)


def cubic(call: Call) -> Any:
    shape = spec_of(_array(call, "x")).shape
    n = shape[0] if shape and len(shape) == 1 and shape[0] else None
    axis, others, dtype = _columns(call, "y", wraps=True)
    if "dydx" in call.given and widened(spec_of(call["dydx"]).dtype) is not dtype:
        dtype = None
    c, x = call.run((specs.dense((4, n and n - 1, *others), dtype), specs.dense((n,), FLOAT)))
    if (extrapolate := call.get("extrapolate")) is None:
        extrapolate = "periodic" if _is_periodic(call) else _name(call) != "Akima1DInterpolator"
    extrapolate = _extrapolation(extrapolate)
    return _remote.Polynomial(_name(call), c=c, x=x, extrapolate=extrapolate, axis=axis)


def polynomial(call: Call) -> Any:
    given, axis = spec_of(_array(call, "c")), int(call["axis"])
    shape = given.shape and (*given.shape[axis:][:2], *given.shape[:axis], *given.shape[axis:][2:])
    c, x = call.run((specs.dense(shape, widened(given.dtype)), VECTOR))
    c, x = _unless_same(call["c"], c, axis == 0), _unless_same(call["x"], x)
    extrapolate = call["extrapolate"] is None or _extrapolation(call["extrapolate"])
    return _remote.Polynomial(_name(call), c=c, x=x, extrapolate=extrapolate, axis=axis)


def _unless_same(given: Any, checked: TensorHandle, is_unmoved: bool = True) -> Any:
    """SciPy keeps the caller's array where it can, and so sees later writes into it."""
    if not (is_unmoved and isinstance(given, TensorHandle) and given._spec.is_known):
        return checked
    is_kept = given.dtype is widened(given.dtype) and given.flags.c_contiguous
    return given if is_kept else checked


def _spline_specs(others: Any, dtype: Any) -> tuple[Spec, Spec]:
    return VECTOR, specs.dense((None, *others), dtype)


def bspline(call: Call) -> Any:
    axis, others, dtype = _columns(call, "c")
    t, c = call.run(_spline_specs(others, dtype))
    c, extrapolate = _unless_same(call["c"], c, axis == 0), _extrapolation(call["extrapolate"])
    return _remote.Spline("BSpline", t=t, c=c, k=int(call["k"]), extrapolate=extrapolate, axis=axis)


def fitted_spline(call: Call) -> Any:
    if _name(call) == "make_splrep" and _is_periodic(call) and call["s"] != 0:
        raise Declined  # the data decide whether it extrapolates periodically
    _array(call, "x")
    (axis, others, dtype), k = _columns(call, "y"), int(call.get("k", 3))
    # Some of the fits drop an imaginary part.
    t, c = call.run(_spline_specs(others, FLOAT if dtype is FLOAT else None))
    is_periodic = _is_periodic(call) and (k > 1 or call["t"] is not None)
    extrapolate = "periodic" if is_periodic else True
    return _remote.Spline("BSpline", t=t, c=c, k=k, extrapolate=extrapolate, axis=axis)


def fitted_curve(call: Call) -> Any:
    if _is_periodic(call):
        raise Declined  # SciPy's versions differ on how it extrapolates
    (t, c), u = call.run((_spline_specs((len(call["x"]),), FLOAT), of_rank(1)))
    return _remote.Spline("BSpline", t=t, c=c, k=int(call["k"]), extrapolate=True, axis=1), u


def tensor_spline(call: Call) -> Any:
    given, rank = spec_of(_array(call, "c")), len(call["t"])
    t, c = call.run(((VECTOR,) * rank, specs.dense(given.shape, widened(given.dtype))))
    k = call["k"]
    degrees = tuple(map(int, k)) if spec_of(k).shape else (int(k),) * rank
    extrapolate = call["extrapolate"] is None or bool(call["extrapolate"])
    c = _unless_same(call["c"], c)
    return _remote.TensorSpline("NdBSpline", t=t, c=c, k=degrees, extrapolate=extrapolate)


def univariate(call: Call) -> Any:
    _array(call, "x"), _array(call, "y")
    ext = _EXTENSIONS.get(call["ext"], call["ext"])
    spline = _remote.Univariate(_name(call), _k=int(call["k"]), ext=ext)
    if _name(call) == "UnivariateSpline":
        spline._smooth(dict(call.given), [])
        return spline
    spline._t, spline._c, spline._residual = call.run((VECTOR, VECTOR, scalar(FLOAT)))
    if "t" not in call.given:
        spline._recipe = {**call.given, "s": 0}, []
    return spline


def bivariate(call: Call) -> Any:
    _array(call, "z")
    tck, fp = call.run(((VECTOR,) * 3, scalar(FLOAT)))
    return _remote.Bivariate(
        _name(call), tck=tck, fp=fp, degrees=(int(call["kx"]), int(call["ky"]))
    )


def grid(call: Call) -> Any:
    if (solver := call["solver"]) is not None:
        name, module = getattr(solver, "__name__", ""), getattr(solver, "__module__", "")
        if name not in _SOLVERS or "scipy.sparse.linalg" not in module:
            raise Declined
        call.given["solver"] = name
    points = call.given["points"] = tuple(map(as_array, call["points"]))
    values, rank = _array(call, "values"), len(points)
    if (dtype := spec_of(values).dtype) is not None and dtype.kind in "biu":
        values = call.given["values"] = values.copy()  # as SciPy turns them into floats
    degree = _GRID_DEGREES.get(call["method"])
    spline = degree and ((VECTOR,) * rank, specs.dense(spec_of(values).shape, None))
    ascending, spline = call.run(((of_rank(1),) * rank, spline))
    return _remote.Grid(
        _name(call),
        grid=ascending,
        _points=points,
        _values=values,
        _fit=spline and {"t": spline[0], "c": spline[1], "k": (degree,) * rank},
        **{name: call[name] for name in ("method", "bounds_error", "fill_value")},
    )


def line(call: Call) -> Any:
    x, y, kind = spec_of(_array(call, "x")), spec_of(_array(call, "y")), call["kind"]
    axis, others, _ = _columns(call, "y")
    degree = kind if isinstance(kind, int) else _KINDS.get(kind)
    dtype = FLOAT if y.dtype is not None and y.dtype.kind in "biu" else y.dtype
    spline = None if degree is None else (VECTOR, of_rank(2))
    sorted_y = specs.dense(y.shape, None if others else dtype)
    x, y, spline = call.run((specs.dense(x.shape, x.dtype), sorted_y, spline))
    if not call["copy"] and call["assume_sorted"]:
        x, y = call["x"], call["y"]
    fill_value, bounds_error = call["fill_value"], call["bounds_error"]
    return _remote.Line(
        "interp1d",
        x=x,
        y=y,
        axis=axis,
        fill_value=fill_value,
        bounds_error=not isinstance(fill_value, str) if bounds_error is None else bounds_error,
        _kind_given=kind,
        _fit=spline and {"t": spline[0], "c": spline[1], "k": degree},
    )
