"""Upper bounds on the seconds that `scipy.signal`'s functions take.

Each is infinite for the odd shapes and values that its kernel may not survive.
"""

import math
from typing import Any

import numpy as np

from teletensor_server.backends.on_numpy.stoppable import NOTICEABLE_SECONDS
from teletensor_server.bundled.scipy.guards import APART, arrays_in, is_tame
from teletensor_server.bundled.scipy.table import Arguments

_TAP = 5e-9  # a product and a sum
_PASS = 5e-8  # for an element: copies, padding and a few ufuncs
_TRANSFORM = 4e-7  # for an element: there and back, at a prime length
_SEGMENT = 2e-4  # a turn of a loop in Python
# The others have a parameter that costs time, or solve an eigenproblem.
_QUICK_WINDOWS = ("kaiser", "tukey", "tukey_periodic", "gaussian", "exponential")


def _first(given: Arguments) -> Any:
    return np.asarray(next(iter(given.values())))


def _lanes(given: Arguments, x: Any) -> tuple[int, int]:
    """How many signals there are, and their length. An empty one raises."""
    n = np.shape(x)[given.get("axis", -1)]
    return np.size(x) // n, n


def _count(x: Any) -> int:
    """Of a length or a factor, which SciPy may take as a float."""
    return 0 if x is None else abs(int(x))


def _window(window: Any, n: int) -> float:
    is_slow = isinstance(window, tuple) and window[0] not in _QUICK_WINDOWS
    return APART if is_slow else n * _TRANSFORM


def _if_tame(seconds: float, x: Any) -> float:
    return seconds if seconds >= NOTICEABLE_SECONDS or is_tame(x) else APART


def convolving(given: Arguments) -> float:
    x, y = np.asarray(given["in1"]), np.asarray(given["in2"])
    if not (x.size and y.size):
        return APART
    size = math.prod(m + n - 1 for m, n in zip(x.shape, y.shape, strict=True))
    method = "direct" if "boundary" in given else given.get("method", "fft")
    if method == "fft" or (method == "auto" and "f" in (x.dtype.kind, y.dtype.kind)):
        return float(size * _TRANSFORM * max(x.ndim, 1))
    if given.get("boundary", "fill") != "fill" and np.greater(y.shape, x.shape).any():
        return APART
    return float(size * y.size * 4 * _TAP)


def filtering(given: Arguments) -> float:
    lanes, n = _lanes(given, given["x"])
    sizes = [np.size(given[name]) for name in ("b", "a", "sos") if name in given]
    if not (lanes and all(sizes)) or given.get("method") == "gust":
        return APART
    taps = sum(sizes)
    seconds = lanes * (n * (_PASS + taps * _TAP) + 2e-5)
    if "padtype" not in given:
        return seconds
    # Both ways over up to three times the length, from a steady state that takes a solve.
    start = taps * _SEGMENT if "sos" in given else _if_tame(taps**3 / 1e9, [given["b"], given["a"]])
    padding = 3 * taps if given["padlen"] is None else _count(given["padlen"])
    return 2 * seconds * (1 + 2 * padding / n) + start


def ranking(given: Arguments) -> float:
    x = _first(given)
    size = np.shape(given["domain"]) if "domain" in given else given["kernel_size"]
    sides = np.broadcast_to(3 if size is None else size, x.ndim).tolist()
    if not all(0 < side <= n for side, n in zip(sides, x.shape, strict=True)):
        return APART
    count = math.prod(sides)
    return _if_tame(count * (x.size + count) * _PASS, x)


def wiener(given: Arguments) -> float:
    x, size = _first(given), given["mysize"]
    sides = np.broadcast_to(3 if size is None else size, x.ndim).tolist()
    padded = math.prod(n + _count(side) for side, n in zip(sides, x.shape, strict=True))
    return float(padded * 3 * _TRANSFORM * x.ndim) if x.size else APART


def savgol(given: Arguments) -> float:
    x, window, order = _first(given), _count(given["window_length"]), _count(given["polyorder"])
    lanes, n = _lanes(given, x)
    fitting = window * (order + 1) * (order + 1 + lanes) * _PASS
    fitting += (_count(given["deriv"]) + order) * _SEGMENT
    if not 0 < window <= n or order * math.log10(window) > 30:
        return APART
    return _if_tame(x.size * (_PASS + window * _TAP) + fitting, x)


def detrending(given: Arguments) -> float:
    return _if_tame(np.size(given["data"]) * 4 * _PASS + np.size(given["bp"]) * 1e-3, given["data"])


def transforming(given: Arguments) -> float:
    lanes, n = _lanes(given, _first(given))
    n += sum(_count(given.get(name)) for name in ("num", "N", "m", "n_out"))
    return 2 * lanes * n * _TRANSFORM + _window(given.get("window"), n)


def transforming_planes(given: Arguments) -> float:
    added = int(np.max(np.abs(0 if given["N"] is None else given["N"])))
    return float(math.prod(n + added for n in _first(given).shape) * 2 * _TRANSFORM)


def polyphase(given: Arguments) -> float:
    lanes, n = _lanes(given, given["x"])
    if n < 2 or not lanes:  # some modes of extension divide by n - 1
        return APART
    up, down = _count(given.get("up", 1)), _count(given.get("down", given.get("q")))
    window = given.get("h", given.get("window"))
    taps = max(20 * max(up, down) + 1, _count(given.get("n")), *(x.size for x in arrays_in(window)))
    design = _window(window, taps) + _count(given.get("n")) * 1e-3
    count = (n * up + taps) // down + 1
    filtered = count * (_PASS + (taps / up + 1) * _TAP)
    if given.get("ftype") == "iir":
        filtered = 2 * n * (_PASS + 3 * (_count(given["n"]) or 8) * _TAP)
    return lanes * (n * _PASS + filtered) + design


def segmenting(given: Arguments) -> float:
    signals = [np.shape(given[name]) for name in ("x", "y") if name in given]
    n = max(shape[given["axis"]] for shape in signals)
    lanes = math.prod(np.broadcast_shapes(*(np.delete(x, given["axis"]).tolist() for x in signals)))
    if not isinstance(given["window"], str | tuple):
        segment = len(given["window"])
    else:
        segment = min(n, _count(given.get("nperseg", n)) or 256)
    overlap = given.get("noverlap", 0)
    count = (n + segment) // max(segment - (segment // 2 if overlap is None else int(overlap)), 1)
    each = lanes * max(segment, _count(given["nfft"])) * _TRANSFORM / 2
    each += _SEGMENT * (3 if given["detrend"] in ("linear", "l") else 1)
    return float(count * each * (2 * len(signals) - 1) + _window(given["window"], segment))


def joining_segments(given: Arguments) -> float:
    shape = np.shape(given["Zxx"])
    n = max(2 * shape[given["freq_axis"]], _count(given["nperseg"]), _count(given["nfft"]))
    step = n + _count(given["noverlap"])
    each = step * _TRANSFORM * math.prod(shape) / shape[given["freq_axis"]]
    return float(
        each + shape[given["time_axis"]] * _SEGMENT + _window(given["window"], n) + n * 1e-5
    )


def lombscargle(given: Arguments) -> float:
    return np.size(given["x"]) * np.size(given["freqs"]) * 4 * _PASS


def peaks(given: Arguments) -> float:
    """At worst each peak's base is at the far end of the signal."""
    n = np.size(given["x"])
    count = np.size(given["peaks"]) if "peaks" in given else n // 2
    reach = min(n, _count(given.get("distance")))
    if "peaks" in given or given["prominence"] is not None or given["width"] is not None:
        is_bounded = given["wlen"] is not None and given.get("prominence_data") is None
        reach += min(n, _count(given["wlen"])) if is_bounded else n
    return (n + count) * _PASS + count * reach * 2e-9


def extrema(given: Arguments) -> float:
    size, order = np.size(given["data"]), _count(given["order"])
    return (size * _PASS + 2e-5) * (order + 1) * (1 if given["mode"] == "clip" else order + 1)


def waveform(given: Arguments) -> float:
    shapes = [x.shape for x in arrays_in({**given, "poly": None})]
    size = math.prod(map(math.prod, shapes) if "period" in given else np.broadcast_shapes(*shapes))
    return (size * 2 * _TRANSFORM + _SEGMENT) * (
        np.size(given.get("poly", 0)) + _count(given.get("n"))
    )


def deconvolving(given: Arguments) -> float:
    sizes = np.size(given["signal"]), np.size(given["divisor"])
    return sizes[0] * (_PASS + 2 * sizes[1] * _TAP) if all(sizes) else APART


def short_time(given: Arguments) -> float:
    settings, call = given["settings"], given["given"]
    hop, count = _count(settings["hop"]), max(_count(settings["mfft"]), np.size(settings["win"]))
    if "S" in call:
        shape = np.shape(call["S"])
        slices = shape[call.get("t_axis", -1)]
        lanes = math.prod(shape) // slices // shape[call.get("f_axis", -2)]
    else:
        signals = [_lanes(call, call[name]) for name in ("x", "y") if call.get(name) is not None]
        lanes, slices = math.prod(2 * m for m, _ in signals), max(n for _, n in signals) // hop
    slices += (count + sum(_count(call.get(name)) for name in ("k0", "k1", "k_offset"))) // hop
    slices += sum(_count(call.get(name)) for name in ("p0", "p1")) + 2
    return float(slices * (3 * _SEGMENT + lanes * (count + hop) * _TRANSFORM) + count * 1e-6)
