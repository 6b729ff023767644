"""Counting values into bins. Counts can be added in any order, and weights cannot."""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from teletensor_protocol.dtypes import INT64, Array
from teletensor_protocol.layout import Ints
from teletensor_server.backends.on_numpy.scratch.histograms import BLOCK
from teletensor_server.backends.on_numpy.threaded import copies
from teletensor_server.backends.on_numpy.threaded.table import Call, first_input, kernel, weighted
from teletensor_server.backends.on_numpy.threaded.team import Team, cut, require

_VALUES_PER_BIN = 8  # in a piece, or else adding up the pieces' counts would be most of the work
# In rounding errors. NumPy computes a value's bin, and corrects that by one bin at most.
_LEAST_WIDTH = 32
_SINGLE = np.dtype(np.float32)
_MOST_TIES = 16  # comparing with so many limits takes as long as sorting


def _extremes(team: Team, x: Array) -> Array:
    """The least and the greatest, along the first axis."""
    found = np.array(team.map(lambda p: (x[p].min(0), x[p].max(0)), team.pieces(len(x))))
    return np.array([found[:, 0].min(0), found[:, 1].max(0)])


def _total(
    team: Team, count: Callable[[slice], Array], size: int, bins: int, each: int, step: int = 0
) -> Array:
    """Adds up the counts of pieces. `count` holds `each` bytes for an element."""
    step = max(step or team.piece_size(size), _VALUES_PER_BIN * bins)
    pieces = cut(0, size, step)
    require(len(pieces) > 1)
    team.reserve(min(team.threads, len(pieces)) * (step * each + 4 * bins * INT64.itemsize))
    totals: list[Array] = []

    def add(piece: slice) -> None:
        counts = count(piece)
        with contextlib.suppress(IndexError):  # other threads have all the totals
            counts += totals.pop()
        totals.append(counts)

    team.map(add, pieces)
    return functools.reduce(np.add, totals)


@kernel("histogram")
def _histogram(
    call: Call,
    x: Array,
    *,
    count: int = 10,
    estimator: str | None = None,
    edges: Array | None = None,
    low: Any = None,
    high: Any = None,
    weights: Array | None = None,
    density: bool = False,
) -> list[Any]:
    team, reference = call.team, call.op.reference
    require(estimator is None and x.dtype.kind in "iuf" and (weights is None or edges is None))
    bins = count if edges is None else len(edges)
    require(0 < bins * _VALUES_PER_BIN < x.size)
    team.reserve(4 * bins * INT64.itemsize)
    flat = copies.unordered(team, x) if weights is None else copies.flattened(team, x)
    is_even = edges is None
    if is_even and low is None:
        low, high = _extremes(team, flat)
        if high == 0 and x.dtype.kind == "f":  # its sign depends on the order of the search
            require(x.flags.c_contiguous)
            high = flat.max()
    assert reference
    _, edges = reference(flat[:1], count=count, edges=edges, low=low, high=high)
    assert edges is not None
    require(edges.dtype.kind in "iuf" and (not is_even or _edges_decide(edges, low, high)))
    if weights is not None:
        counts = _with_weights(team, flat, copies.flattened(team, weights), edges)
    else:
        counts = _by_sorting(team, flat, edges)
    if density:
        return [counts / np.array(np.diff(edges), float) / counts.sum(), edges]
    return [counts, edges]


def _edges_decide(edges: Array, low: Any, high: Any) -> bool:
    """Whether NumPy's arithmetic is sure to put each value between the edges that it returns."""
    given = [np.asarray(end).dtype for end in (low, high)]
    coarsest = np.finfo(min((t for t in (edges.dtype, *given) if t.kind == "f"), key=_itemsize))
    first, last = float(edges[0]), float(edges[-1])
    reach = max(abs(first), abs(last), float(coarsest.tiny))
    is_wide = (last - first) / (len(edges) - 1) > _LEAST_WIDTH * float(coarsest.eps) * reach
    is_exact = edges[0] == low and edges[-1] == high and reach < 2 ** np.finfo(float).nmant
    return bool(is_wide and is_exact and 2 * reach < float(coarsest.max))


def _itemsize(dtype: Any) -> int:
    return int(dtype.itemsize)


def _by_sorting(team: Team, x: Array, edges: Array) -> Array:
    """That takes a few calls for a piece, and is quicker than computing each value's bin."""
    dtype = np.result_type(x, edges)
    limits = edges.astype(dtype)
    # NumPy's vector code can misorder float16, and its counts then depend on its own blocks.
    require(x.dtype != np.float16 and not np.isnan(limits).any())
    count_below = _below_by_singles if dtype.itemsize > _SINGLE.itemsize else _below

    def count(piece: slice) -> Array:
        return count_below(x[piece].astype(dtype, copy=False), limits)

    return np.diff(_total(team, count, len(x), len(edges), 2 * dtype.itemsize))


def _below(x: Array, limits: Array) -> Array:
    """How many values are below each limit, or at the last."""
    ordered = np.sort(x)
    below = ordered.searchsorted(limits)
    below[-1] = ordered.searchsorted(limits[-1], "right")
    return below


def _below_by_singles(x: Array, limits: Array) -> Array:
    """The same from float32, which sorts twice as fast. Rounding keeps the order, but for ties."""
    ordered, rounded = x.astype(_SINGLE), limits.astype(_SINGLE)
    ordered.sort()
    below = ordered.searchsorted(rounded)
    tied = np.flatnonzero(ordered.take(below, mode="clip") == rounded)
    del ordered
    if len(tied) > _MOST_TIES:
        return _below(x, limits)
    for i in tied:
        below[i] = np.count_nonzero(x <= limits[i] if i == len(limits) - 1 else x < limits[i])
    return below


def _with_weights(team: Team, x: Array, weights: Array, edges: Array) -> Array:
    """NumPy sums each of its blocks apart, and then those sums in order."""
    bins = len(edges) - 1
    require(weights.dtype.kind in "iuf" and bins * _VALUES_PER_BIN <= BLOCK < len(x))
    step = BLOCK * max(team.piece_size(len(x)) // BLOCK, 1)
    team.reserve(team.threads * step * 4 * INT64.itemsize + (len(x) // BLOCK + 1) * bins * 8)
    width = (edges[-1] - edges[0]) / bins
    limits = np.append(edges[:-1], np.nextafter(edges[-1], np.inf))

    def sums_in(piece: slice) -> list[Array]:
        values = x[piece].astype(edges.dtype, copy=False)
        work = values - (edges[0] - width / 2)
        work /= width
        # The nearest edge, and then the bin before or after it. The first and last are outside.
        slots = work.clip(0, bins, out=work).astype(INT64)
        slots.clip(0, bins, out=slots)  # for NaNs
        slots += values >= limits.take(slots, out=work, mode="clip")
        blocks, given = cut(0, len(slots), BLOCK), weights[piece]
        return [np.bincount(slots[b], given[b], bins + 2)[1:-1].astype(given.dtype) for b in blocks]

    total = np.zeros(bins, weights.dtype)
    for sums in itertools.chain(*team.map(sums_in, cut(0, len(x), step))):
        total += sums
    return total


@kernel("histogramdd")
def _histogramdd(
    call: Call,
    sample: Array,
    *edges: Array,
    counts: Ints,
    limits: Array | None = None,
    weights: Array | None = None,
    density: bool = False,
) -> list[Any]:
    team, reference = call.team, call.op.reference
    cells = math.prod(n + 2 for n in call.outputs[0].shape)
    require(weights is None and not density and sample.dtype.kind in "iuf")
    require(cells * _VALUES_PER_BIN < len(sample))
    team.reserve(3 * cells * INT64.itemsize)
    ends = sample[:1]
    if limits is None and any(counts):
        ends = np.stack([_extremes(team, column) for column in sample.T], axis=1)
        require(sample.dtype.kind != "f" or ends[1].all())  # or the sign of a zero would be open
    assert reference
    _, *all_edges = reference(ends, *edges, counts=counts, limits=limits)

    def count(piece: slice) -> Array:
        return np.histogramdd(sample[piece], all_edges)[0]

    each = INT64.itemsize * (len(counts) + 4)
    return [_total(team, count, len(sample), cells, each), *all_edges]


@kernel("bincount", weighted(first_input, 1 / 2))
def _bincount(
    call: Call, x: Array, *, weights: Array | None = None, minlength: int = 0
) -> list[Any]:
    team = call.team
    require(weights is None and np.can_cast(x.dtype, INT64))
    step, unsigned = team.stretch_size(len(x)), x.view(f"u{x.itemsize}")
    most = int(max(team.map(lambda part: unsigned[part].max(), cut(0, len(x), step))))
    require(x.dtype.kind != "i" or most <= np.iinfo(x.dtype).max)  # or some are negative
    bins = max(most + 1, minlength)

    def count(piece: slice) -> Array:
        counts = np.zeros(bins, INT64)
        np.add.at(counts, x[piece].astype(INT64, copy=False), 1)
        return counts

    return [_total(team, count, len(x), bins, INT64.itemsize, step)]
