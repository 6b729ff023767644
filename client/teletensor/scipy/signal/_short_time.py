"""`ShortTimeFFT`, whose window stays here and is sent with each transform of a handle."""

import functools
import inspect
from typing import Any

from scipy import signal

from teletensor._array import fallback
from teletensor._packs import calling
from teletensor.scipy import _fetching
from teletensor.scipy._serving import Function, is_remote
from teletensor.scipy._shapes import of_rank, spec_of
from teletensor_protocol.packs.arguments import NotDataError

_SETTINGS = ("win", "hop", "fs", "fft_mode", "mfft", "scaling", "phase_shift")


def _served(original: Function, added_axes: int) -> Function:
    name = original.__name__

    @functools.wraps(original)
    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        if not any(map(is_remote, (*args, *kwargs.values()))):
            return original(self, *args, **kwargs)
        _, (first, x), *others = (
            inspect.signature(original).bind(self, *args, **kwargs).arguments.items()
        )
        given = dict(others)
        if given.get("y") is x:
            del given["y"]  # which SciPy takes to mean the same
        settings = {key: getattr(self, key) for key in _SETTINGS}
        settings["dual_win"] = self.dual_win if name == "istft" else None
        shape = spec_of(x).shape if given.get("y") is None else None
        result = of_rank(len(shape) + added_axes if shape else None)
        try:
            op = f"scipy.signal.short_time_{name}"
            return calling.call(op, (settings, {first: x, **given}), {}, result)
        except NotDataError:
            label = f"ShortTimeFFT.{name} with these arguments"
            return fallback.run_locally(label, original, (self, *args), kwargs)

    return method


class ShortTimeFFT(signal.ShortTimeFFT):  # type: ignore[misc]
    __doc__ = signal.ShortTimeFFT.__doc__
    __module__ = "teletensor.scipy.signal"
    _sends_its_state = True  # so a traced function has to watch all of it

    __init__ = _fetching.wrap(signal.ShortTimeFFT.__init__)
    from_window: Any = classmethod(_fetching.wrap(signal.ShortTimeFFT.from_window.__func__))
    stft = _served(signal.ShortTimeFFT.stft, 1)
    stft_detrend = _served(signal.ShortTimeFFT.stft_detrend, 1)
    spectrogram = _served(signal.ShortTimeFFT.spectrogram, 1)
    istft = _served(signal.ShortTimeFFT.istft, -1)
