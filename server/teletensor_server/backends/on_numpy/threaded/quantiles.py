"""Medians and quantiles."""

import math
from typing import Any

import numpy as np

from teletensor_protocol.dtypes import Array
from teletensor_protocol.layout import Ints
from teletensor_server.backends.on_numpy.threaded import copies, slices, vectors, windows
from teletensor_server.backends.on_numpy.threaded.slices import Axis
from teletensor_server.backends.on_numpy.threaded.table import Call, kernel
from teletensor_server.backends.on_numpy.threaded.team import require

# Those that skip NaNs take one lane at a time, in Python, so a short one is mostly under the GIL.
_LONG_LANES_PER_BLOCK = 4
_LEAST_SIZE_PER_QUANTILE = 256  # each is selected by calls of its own


@kernel("median nanmedian quantile nanquantile percentile nanpercentile")
def _quantile(
    call: Call,
    x: Array,
    *q: Any,
    axis: Ints | None = None,
    keepdims: bool = False,
    weights: Array | None = None,
    **options: Any,
) -> list[Any]:
    team, skips_nans = call.team, call.op.name.startswith("nan")
    kept = [] if axis is None else slices.other_axes(x, axis)
    lanes = math.prod(x.shape[a] for a in kept)
    require(weights is None)
    if lanes > 1:
        are_long = _LONG_LANES_PER_BLOCK * x.size >= lanes * team.block_size
        require(not skips_nans or are_long or windows.are_sliding(x, x.itemsize))
        first, whole = sum(map(np.ndim, q)), [None] * len(q)
        axes = [Axis([a, *whole], first + (a if keepdims else i)) for i, a in enumerate(kept)]
        return slices.run(call, axes)
    require(vectors.takes(x.dtype))
    require(sum(map(np.size, q)) * _LEAST_SIZE_PER_QUANTILE <= x.size)
    vector = vectors.Vector(team, copies.unordered(team, x))
    values = vector.values.view(_Selecting)
    values.vector = vector
    team.reserve(call.peak_bytes() - x.nbytes)  # NumPy then makes no copy of its own
    assert call.op.reference
    result = call.op.reference(values, *q, overwrite_input=True, **options)
    require(not (skips_nans and np.isnan(result).any()))  # it may be one of the copy's own NaNs
    return [np.array(result).reshape(call.outputs[0].shape)]


class _Selecting(np.ndarray):
    """A view that threads partition, so that ranks and interpolation stay NumPy's own."""

    vector: Any

    def __array_finalize__(self, source: Any) -> None:
        self.vector = getattr(source, "vector", None)

    def partition(self, kth: Any, *arguments: Any, **options: Any) -> None:
        ranks = np.asarray(kth)
        require(self.ndim == 1 and np.all((-len(self) <= ranks) & (ranks < len(self))))
        self.vector.select(np.asarray(self), (ranks % len(self)).tolist())
