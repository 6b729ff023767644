"""The ops of `scipy.signal`. `durations` bounds their time, and `lanes` shares filters out."""

import types
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import signal

from teletensor_protocol.errors import InvalidValueError, quote
from teletensor_server.bundled.scipy.guards import copied, lent
from teletensor_server.bundled.scipy.signal import durations
from teletensor_server.bundled.scipy.signal.lanes import by_rows
from teletensor_server.bundled.scipy.table import Arguments, served

_COMPARATORS = {
    x.__name__: x
    for x in (np.greater, np.greater_equal, np.less, np.less_equal, np.equal, np.not_equal)
}


def _own_coefficients(given: Arguments) -> None:
    """The kernels want to be able to write into these, and some do."""
    given.update({name: copied(given[name]) for name in ("b", "a", "sos", "zi") if name in given})


def _lend(given: Arguments) -> None:
    given.update({name: lent(x) for name, x in given.items()})


def _check_peaks(given: Arguments) -> None:
    _lend(given)
    if given.get("prominence_data") is not None:
        given["prominence_data"] = copied(given["prominence_data"])


def _same_signal(given: Arguments) -> None:
    if given["y"] is None:
        given["y"] = given["x"]


def _find_comparator(given: Arguments) -> None:
    name = given["comparator"]
    if not isinstance(name, str) or name not in _COMPARATORS:
        raise InvalidValueError(f"there is no comparator {quote(name)}")
    given["comparator"] = _COMPARATORS[name]


def _short_time(method: Callable[..., Any]) -> Callable[..., Any]:
    def run(settings: dict[str, Any], given: dict[str, Any]) -> Any:
        scaling, mode = settings.pop("scaling"), settings.pop("fft_mode")
        transform = signal.ShortTimeFFT(**settings, fft_mode="twosided")
        transform._scaling = scaling  # `scale_to` would scale the window a second time
        transform.fft_mode = mode
        return method(transform, **given)

    return run


_ADAPTED: Any = types.SimpleNamespace(
    short_time_stft=_short_time(signal.ShortTimeFFT.stft),
    short_time_stft_detrend=_short_time(signal.ShortTimeFFT.stft_detrend),
    short_time_spectrogram=_short_time(signal.ShortTimeFFT.spectrogram),
    short_time_istft=_short_time(signal.ShortTimeFFT.istft),
)
_SHORT_TIME = "short_time_stft short_time_stft_detrend short_time_spectrogram short_time_istft"
_CONVOLUTIONS = "convolve correlate fftconvolve oaconvolve convolve2d correlate2d"
_FILTERS = "lfilter filtfilt sosfilt sosfiltfilt"

OPS = {
    **served(signal, _CONVOLUTIONS, durations.convolving),
    **by_rows(served(signal, _FILTERS, durations.filtering, _own_coefficients)),
    **by_rows(served(signal, "upfirdn resample_poly decimate", durations.polyphase, _lend)),
    **served(signal, "medfilt medfilt2d order_filter", durations.ranking),
    **served(signal, "wiener", durations.wiener),
    **served(signal, "savgol_filter", durations.savgol),
    **served(signal, "detrend", durations.detrending),
    **served(signal, "deconvolve", durations.deconvolving),
    **served(signal, "resample hilbert czt zoom_fft envelope", durations.transforming),
    **served(signal, "hilbert2", durations.transforming_planes),
    **served(signal, "welch periodogram spectrogram stft", durations.segmenting),
    **served(signal, "csd coherence", durations.segmenting, _same_signal),
    **served(signal, "istft", durations.joining_segments),
    **served(_ADAPTED, _SHORT_TIME, durations.short_time),
    **served(signal, "lombscargle", durations.lombscargle, _lend),
    **served(signal, "find_peaks peak_prominences peak_widths", durations.peaks, _check_peaks),
    **served(signal, "argrelmax argrelmin", durations.extrema),
    **served(signal, "argrelextrema", durations.extrema, _find_comparator),
    **served(signal, "chirp sawtooth square gausspulse sweep_poly", durations.waveform),
    **served(signal, "gauss_spline vectorstrength", durations.waveform),
    # These loop in Python or until they converge, so they always get a process of their own.
    **served(signal, "find_peaks_cwt cspline1d qspline1d cspline1d_eval qspline1d_eval"),
}
