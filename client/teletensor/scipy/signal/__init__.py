"""`scipy.signal`: convolution, filters, resampling, spectra and peaks.

What designs or describes a filter runs here, and fetches the handles that it is given.
"""

from typing import Any

import numpy as np

from teletensor.scipy import _fetching, _serving
from teletensor.scipy._serving import Call
from teletensor.scipy._shapes import of_rank
from teletensor.scipy.signal import _peaks, _results, _short_time, _spectra
from teletensor.scipy.signal._results import along, array, data, dtype_of, integer, length
from teletensor_protocol import specs

_module = _serving.Module(globals())


def _first(call: Call) -> str:
    return next(iter(call.bound.signature.parameters))


@_module.serves("convolve correlate fftconvolve oaconvolve convolve2d correlate2d")
def _convolve(call: Call) -> Any:
    x, y = data(call, "in1"), data(call, "in2")
    if x.shape is None or y.shape is None or len(x.shape) != len(y.shape):
        return call.run(specs.UNKNOWN)
    rank, axes = len(x.shape), call.get("axes")

    def convolved(axis: int) -> int:
        m, n = x.shape[axis], y.shape[axis]
        listed = axes if isinstance(axes, list | tuple | range) else [axes]
        if call["mode"] == "same":
            return integer(m)
        if axes is not None and axis not in [integer(i) % rank for i in listed]:
            return integer(max(m, n))
        return integer({"full": m + n - 1, "valid": abs(m - n) + 1}[call["mode"]])

    shape = tuple(length(lambda axis=axis: convolved(axis)) for axis in range(rank))  # type: ignore[misc]
    return call.run(specs.dense(shape, dtype_of(call, x, y) if _results.is_row_major(y) else None))


@_module.serves("lfilter sosfilt filtfilt sosfiltfilt")
def _filter(call: Call) -> Any:
    names = [name for name in ("b", "a", "sos", "zi") if call.get(name) is not None]
    x, others = data(call, "x"), [array(call, name) for name in names]
    dtype = dtype_of(call, x, *others, keeps_single="zi" in call.bound.signature.parameters)
    filtered = specs.dense(x.shape, None if call.get("method") == "gust" else dtype)
    if call.get("zi") is None:
        return call.run(filtered)
    if "sos" in names:
        return call.run((filtered, specs.dense(others[-1].shape, dtype)))
    taps = [y.shape for y in others[:2]]
    return call.run((filtered, along(call, x, lambda _: max(y[0] for y in taps) - 1, dtype)))


@_module.serves("medfilt medfilt2d order_filter detrend savgol_filter")
def _same_dtype(call: Call) -> Any:
    x = data(call, _first(call))
    is_real = x.dtype is not None and x.dtype.kind == "f"
    is_turned = call.name.endswith("detrend") and len(x.shape or ()) > 1
    return call.run(specs.dense(x.shape, dtype_of(call, x) if is_real and not is_turned else None))


@_module.serves("wiener")
def _same_shape(call: Call) -> Any:
    return call.run(specs.dense(data(call, _first(call)).shape, None))


@_module.serves("resample")
def _resample(call: Call) -> Any:
    x = data(call, "x")
    is_plain = call["domain"] == "time" and isinstance(call["window"], str | tuple | None)
    resampled = along(
        call, x, lambda _: integer(call["num"]), dtype_of(call, x) if is_plain else None
    )
    return call.run(resampled if call["t"] is None else (resampled, of_rank(1)))


@_module.serves("resample_poly decimate")
def _by_ratio(call: Call) -> Any:
    x, up, down = data(call, "x"), call.get("up", 1), call.get("down", call.get("q"))
    is_designed = isinstance(call.get("window", ""), str | tuple)
    dtype = dtype_of(call, x, keeps_single=False) if is_designed else None
    return call.run(along(call, x, lambda n: -(-n * integer(up) // integer(down)), dtype))


@_module.serves("upfirdn")
def _upfirdn(call: Call) -> Any:
    x, h = data(call, "x"), array(call, "h")

    def count(n: int) -> int:
        return ((n - 1) * integer(call["up"]) + integer(h.shape[0]) - 1) // integer(
            call["down"]
        ) + 1

    return call.run(along(call, x, count, dtype_of(call, x, h)))


@_module.serves("hilbert czt zoom_fft")
def _transform(call: Call) -> Any:
    x, count = data(call, "x"), call.get("N", call.get("m"))
    dtype = _results.complex_(dtype_of(call, x)) if call.name.endswith("hilbert") else None
    return call.run(along(call, x, lambda n: integer(n if count is None else count), dtype))


@_module.serves("hilbert2")
def _hilbert2(call: Call) -> Any:
    shape = data(call, "x").shape
    is_same = call["N"] is None and shape and len(shape) > 1
    return call.run(specs.dense(shape if is_same else None, None))


@_module.serves("lombscargle")
def _lombscargle(call: Call) -> Any:
    array(call, "x"), array(call, "y")
    shape = data(call, "freqs").shape
    is_vector = shape and len(shape) == 1 and shape[0] not in (None, 1)  # one may be squeezed
    return call.run(specs.dense(shape if is_vector else None, None))


@_module.serves(
    "envelope find_peaks_cwt cspline1d qspline1d cspline1d_eval qspline1d_eval gauss_spline "
    "chirp sawtooth square"
)
def _one_array(call: Call) -> Any:
    array(call, _first(call))
    return call.run(specs.UNKNOWN)


@_module.serves("deconvolve vectorstrength")
def _two_arrays(call: Call) -> Any:
    array(call, _first(call))
    return call.run((specs.UNKNOWN, specs.UNKNOWN))


@_module.serves("sweep_poly")
def _sweep_poly(call: Call) -> Any:
    if isinstance(call["poly"], np.poly1d):
        call.given["poly"] = call["poly"].coeffs
    return _one_array(call)


@_module.serves("gausspulse")
def _gausspulse(call: Call) -> Any:
    count = 1 if isinstance(call["t"], str) else 1 + bool(call["retquad"]) + bool(call["retenv"])
    return call.run(specs.UNKNOWN if count == 1 else (specs.UNKNOWN,) * count)


_module.serves("welch periodogram")(_spectra.power)
_module.serves("csd coherence")(_spectra.cross_power)
_module.serves("spectrogram stft")(_spectra.over_time)
_module.serves("istft")(_spectra.inverse)
_module.serves("find_peaks")(_peaks.find)
_module.serves("peak_prominences peak_widths")(_peaks.measure)
_module.serves("argrelmax argrelmin argrelextrema")(_peaks.extrema)
_module.add("ShortTimeFFT", _short_time.ShortTimeFFT)
_fetching.wrap_methods(
    _module.original.StateSpace, "__add__ __radd__ __sub__ __rsub__ __mul__ __rmul__ __truediv__"
)
_fetching.add_the_rest(globals(), _module.original)
