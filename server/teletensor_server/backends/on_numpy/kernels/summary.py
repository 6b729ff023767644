"""A short text for an array of any size."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from teletensor_protocol.dtypes import Array
from teletensor_protocol.layout import Ints

THRESHOLD = 1000  # NumPy's: a larger array shows only its edges
EDGE_ITEMS = 3
_MAX_SHOWN = 1296  # the edges of four long axes


def summarize_far(shape: Ints, take: Callable[[Sequence[Array]], Array]) -> str:
    """The same text for a device's array. `take` indexes it with an array for each axis."""
    size = math.prod(shape)
    if size <= THRESHOLD:
        return summarize(take(np.ix_(*map(np.arange, shape))) if size else np.empty(shape))
    if math.prod(min(n, 2 * EDGE_ITEMS) for n in shape) > _MAX_SHOWN:
        ends = take(np.unravel_index(edges(size), shape))
    else:
        ends = take(np.ix_(*map(edges, shape)))
    return np.array2string(ends, threshold=0, edgeitems=EDGE_ITEMS)


def edges(length: int, count: int = EDGE_ITEMS) -> list[int]:
    """With one more than is shown, so that NumPy leaves a gap."""
    return sorted({*range(length)[: count + 1], *range(length)[-count:]})


def summarize(array: Array) -> str:
    """As `print` shows it. If even its edges are too many, the ends of the flattened array."""
    if math.prod(min(n, 2 * EDGE_ITEMS) for n in array.shape) > _MAX_SHOWN:
        ends = array[np.unravel_index(edges(array.size), array.shape)]
        return np.array2string(ends, threshold=0, edgeitems=EDGE_ITEMS)
    if array.ndim == 0:
        return str(array)
    return np.array2string(array, threshold=THRESHOLD, edgeitems=EDGE_ITEMS)
