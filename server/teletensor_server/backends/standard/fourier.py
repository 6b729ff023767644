"""Fourier transforms."""

import math
from typing import Any

import numpy as np

from teletensor_protocol.ops import CATALOGUE
from teletensor_server.backends.standard.call import LibraryCall, decline_if, kernel


@kernel("fft ifft rfft irfft hfft ihfft fftn ifftn rfftn")
def _transform(c: LibraryCall, x: Any, **options: Any) -> Any:
    real = np.finfo(c.dtype).dtype
    decline_if(c.dtype_of(x) == np.float16 or len(set(options.get("axes", ()))) > 3)
    if "axes" in options:
        axes = options["axes"] = tuple(a % x.ndim for a in options["axes"])
        decline_if(not axes or len(set(axes)) < len(axes) or -1 in options.get("s", ()))
    op = CATALOGUE[c.name]
    x = c.cast(x, real if op.gives_half_spectrum else np.result_type(real, np.complex64))
    decline_if(math.prod(x.shape) == 1)
    c.expect(c.xp.isfinite(x))  # each library spreads infinities and NaNs in its own way
    if op.takes_half_spectrum:
        x = _with_real_ends(c, x, options.get("axis", -1) % x.ndim)
    return getattr(c.xp.fft, c.name)(x, **options)


def _with_real_ends(c: LibraryCall, half: Any, axis: int) -> Any:
    """NumPy ignores the imaginary parts of the zero and Nyquist terms, and cuFFT may not."""
    terms = c.xp.reshape(c.arange(half.shape[axis]), (-1, *[1] * (half.ndim - 1 - axis)))
    is_end = (terms == 0) | (2 * terms == c.shape[axis])
    return c.xp.where(is_end, c.cast(c.xp.real(half), c.dtype_of(half)), half)
