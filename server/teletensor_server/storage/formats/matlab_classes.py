"""MATLAB's classes of numbers, which are the same in every version of its files."""

import numpy as np

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES = {name: np.dtype(name) for name in ("double", "single", *_INTEGERS)}
DTYPES["logical"] = np.dtype(bool)
