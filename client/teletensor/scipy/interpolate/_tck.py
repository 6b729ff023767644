"""FITPACK's functions, whose splines are tuples of knots, coefficients and a degree."""

from collections.abc import Callable
from typing import Any

from scipy import interpolate

from teletensor._array.fallback import Declined
from teletensor._handles.handle import TensorHandle
from teletensor._packs import calling
from teletensor.scipy._serving import Call
from teletensor.scipy._shapes import as_array, of_rank, scalar, spec_of
from teletensor.scipy.interpolate import _remote
from teletensor.scipy.interpolate._remote import FLOAT, VECTOR
from teletensor_protocol import specs
from teletensor_protocol.errors import InvalidValueError


def _run(name: str, tck: Any, results: Any, **given: Any) -> Any:
    t, c, k = tck
    state = {"t": as_array(t), "c": as_array(c), "k": int(k)}
    return calling.call(f"scipy.interpolate.tck_{name}", (state, given), {}, results)


def _for_each(tck: Any, function: Callable[[Any], Any]) -> Any:
    """A curve has a row of coefficients for each coordinate."""
    t, c, k = tck
    is_listed = isinstance(c, list | tuple) and c and spec_of(c[0]).shape != ()
    if is_listed or as_array(c).ndim > 1:
        return [function((t, c[i], k)) for i in range(len(c))]
    return function(tck)


def _as_object(call: Call) -> Any:
    """The `BSpline` that is given in place of a tuple, if any."""
    spline = call["tck"]
    if isinstance(spline, interpolate.BSpline):
        return _remote.Spline._of("BSpline", spline)
    return spline if isinstance(spline, _remote.Spline) else None


def _with_one_column(call: Call) -> Any:
    if (spline := _as_object(call)) and spline.c.ndim > 1:
        raise InvalidValueError(f"{call.name} takes no BSpline with c.ndim > 1: use its methods")
    return spline


def splrep(call: Call) -> Any:
    if call["full_output"] or call["task"] == 1:
        raise Declined
    return *call.run((VECTOR, VECTOR)), int(call["k"])


def splprep(call: Call) -> Any:
    if call["full_output"] or call["task"] == 1:
        raise Declined
    x = call["x"]
    (t, c), u = call.run(((VECTOR, [VECTOR] * len(x)), VECTOR))
    if call["per"] and isinstance(x, TensorHandle) and x.ndim == 2:
        x[:, -1] = x[:, 0]  # SciPy closes the caller's own curve
    return [t, c, int(call["k"])], u


def splev(call: Call) -> Any:
    x, der, ext = as_array(call["x"]), call["der"], call["ext"]
    if spline := _with_one_column(call):
        if ext != 0:
            raise InvalidValueError(f"splev: the extrapolation mode {ext} is not for a BSpline")
        return spline(x, der, extrapolate=True)
    values = specs.dense(spec_of(x).shape, FLOAT)
    return _for_each(call["tck"], lambda tck: _run("splev", tck, values, x=x, der=der, ext=ext))


def splint(call: Call) -> Any:
    limits, total = {"a": call["a"], "b": call["b"]}, scalar(FLOAT)
    if spline := _with_one_column(call):
        return spline.integrate(**limits, extrapolate=False)

    def integral(tck: Any) -> Any:
        is_full = bool(call["full_output"]) and tck is call["tck"]
        results = (total, VECTOR) if is_full else total
        return _run("splint", tck, results, **limits, full_output=is_full)

    return _for_each(call["tck"], integral)


def sproot(call: Call) -> Any:
    tck = spline.tck if (spline := _with_one_column(call)) else call["tck"]
    return _for_each(tck, lambda tck: _run("sproot", tck, VECTOR, mest=call["mest"]))


def derive(call: Call) -> Any:
    name, n = call.name.rpartition(".")[2], int(call["n"])
    if spline := _as_object(call):
        return spline.derivative(n) if name == "splder" else spline.antiderivative(n)
    _, c, k = call["tck"]
    results = of_rank(1), of_rank(as_array(c).ndim)
    return *_run(name, call["tck"], results, n=n), int(k) + (-n if name == "splder" else n)


def pieces(tck: Any, extrapolate: Any = None) -> Any:
    """`PPoly.from_spline`."""
    if isinstance(tck, _remote.Spline):
        c, x = tck._run("pieces", (specs.dense((tck.k + 1, None), tck._dtype()), VECTOR))
        extrapolate = tck.extrapolate if extrapolate is None else extrapolate
    else:
        c, x = _run("pieces", tck, (specs.dense((int(tck[2]) + 1, None), FLOAT), VECTOR))
    extrapolate = True if extrapolate is None else extrapolate
    return _remote.Polynomial("PPoly", c=c, x=x, extrapolate=extrapolate, axis=0)
