"""A short text for an array of any size."""

import math

import numpy as np

from teletensor_protocol.dtypes import Array

_THRESHOLD = 1000  # NumPy's: a larger array shows only its edges
_EDGE = 3
_MAX_SHOWN = 1296  # the edges of four long axes


def summarize(array: Array) -> str:
    """As `print` shows it. If even its edges are too many, the ends of the flattened array."""
    if math.prod(min(n, 2 * _EDGE) for n in array.shape) > _MAX_SHOWN:
        picks = [*range(_EDGE + 1), *range(array.size - _EDGE, array.size)]
        ends = array[np.unravel_index(picks, array.shape)]
        return np.array2string(ends, threshold=0, edgeitems=_EDGE)
    if array.ndim == 0:
        return str(array)
    return np.array2string(array, threshold=_THRESHOLD, edgeitems=_EDGE)
