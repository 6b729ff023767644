"""The results of the functions that cut a signal into segments."""

from typing import Any

from teletensor.scipy._serving import Call
from teletensor.scipy._shapes import of_rank
from teletensor.scipy.signal import _results
from teletensor.scipy.signal._results import integer, length
from teletensor_protocol import dtypes, specs
from teletensor_protocol.specs import Spec


def _segment(call: Call, n: int) -> int:
    if not isinstance(call["window"], str | tuple):
        return integer(_results.array(call, "window").shape[0])
    if "nperseg" not in call.bound.signature.parameters:
        return n
    return min(n, 256 if call["nperseg"] is None else integer(call["nperseg"]))


def _frequencies(call: Call, x: Spec, n: int) -> int:
    count = _segment(call, n) if call["nfft"] is None else integer(call["nfft"])
    is_onesided = call.get("return_onesided", True)
    if x.dtype is None or not isinstance(is_onesided, bool):
        raise TypeError("only the server knows it")
    return count // 2 + 1 if is_onesided and x.dtype.kind != "c" else count


def _times(call: Call, n: int) -> int:
    segment = _segment(call, n)
    default = segment // (2 if "padded" in call.bound.signature.parameters else 8)
    step = segment - (default if call["noverlap"] is None else integer(call["noverlap"]))
    if call.get("boundary") is not None:
        n += segment // 2 * 2
    if integer(call.get("padded", False)):
        n += -(n - segment) % step % segment
    return (n - segment) // step + 1


def _scale(call: Call, n: int | None) -> Spec:
    """The frequencies or the times."""
    return specs.dense((n,), dtypes.FLOAT64 if isinstance(call["fs"], int | float) else None)


def _averaged(call: Call, x: Spec, dtype: Any) -> Any:
    if (axis := _results.axis_of(call, x)) is None:
        return call.run((specs.UNKNOWN, specs.UNKNOWN))
    spectrum = _results.along(call, x, lambda n: _frequencies(call, x, n), dtype)
    return call.run((_scale(call, spectrum.shape[axis]), spectrum))


def power(call: Call) -> Any:
    x = _results.data(call, "x")
    return _averaged(call, x, _results.real(_results.dtype_of(call, x)))


def cross_power(call: Call) -> Any:
    if call["y"] is call["x"]:  # SciPy's result is then real, so the server has to know
        call.given["y"] = None
        return power(call)
    x, y = _results.data(call, "x"), _results.data(call, "y")
    if x.shape != y.shape or x.dtype is not y.dtype or None in (x.shape or ()):
        return call.run((specs.UNKNOWN, specs.UNKNOWN))
    dtype = _results.dtype_of(call, x) if _results.is_row_major(y) else None
    kind = _results.complex_ if call.name.endswith("csd") else _results.real
    return _averaged(call, x, kind(dtype))


def over_time(call: Call) -> Any:
    x = _results.data(call, "x")
    if (axis := _results.axis_of(call, x)) is None:
        return call.run((specs.UNKNOWN,) * 3)
    shape = _results.along(call, x, lambda n: _frequencies(call, x, n)).shape
    times = length(lambda: _times(call, x.shape[axis]))
    mode, dtype = call.get("mode", "complex"), _results.dtype_of(call, x)
    dtype = (_results.complex_ if mode == "complex" else _results.real)(dtype)
    order = (*range(axis), axis + 1, axis)  # each segment's spectrum is in one piece
    spectra = specs.dense((*shape, times), None if mode == "phase" else dtype, order)
    return call.run((_scale(call, shape[axis]), _scale(call, times), spectra))


def inverse(call: Call) -> Any:
    shape = _results.data(call, "Zxx").shape
    return call.run((of_rank(1), of_rank(shape and len(shape) - 1)))
