"""Fourier transforms."""

import math
from typing import Any

import numpy as np

from teletensor_server.backends.standard.call import Call, decline_if, kernel


@kernel("fft ifft rfft irfft hfft ihfft fftn ifftn rfftn")
def _transform(c: Call, x: Any, **options: Any) -> Any:
    real = np.finfo(c.dtype).dtype
    decline_if(c.dtype_of(x) == np.float16 or len(set(options.get("axes", ()))) > 3)
    if "axes" in options:
        axes = options["axes"] = tuple(a % x.ndim for a in options["axes"])
        decline_if(not axes or len(set(axes)) < len(axes) or -1 in options.get("s", ()))
    is_real = c.name in ("rfft", "rfftn", "ihfft")
    x = c.cast(x, real if is_real else np.result_type(real, np.complex64))
    decline_if(math.prod(x.shape) == 1)
    c.expect(c.xp.isfinite(x))  # each library spreads infinities and NaNs in its own way
    return getattr(c.xp.fft, c.name)(x, **options)
