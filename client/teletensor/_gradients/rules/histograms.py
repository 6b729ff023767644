"""Gradients of histograms. Counts follow only their weights, and edges what they were made from."""

from collections.abc import Sequence
from typing import Any

from teletensor._array import creation, manipulation
from teletensor._array import elementwise as xp
from teletensor._gradients.registry import gradient, no_gradient
from teletensor._gradients.rules._arithmetic import cast_like, masked
from teletensor._gradients.rules._composite import through
from teletensor._gradients.rules._positions import indices_along, other_axes
from teletensor._gradients.totals import GatherGradient
from teletensor._handles.apply import apply
from teletensor._handles.handle import TensorHandle
from teletensor_protocol.indexing import ARRAY_TERM
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops import histograms as ops
from teletensor_protocol.ops import sorting

no_gradient(ops.digitize)
gradient(ops.bincount, lambda g, y, x, **_: (None, lambda: g.take(x)))


def _even_edges(like: TensorHandle, x: TensorHandle, low: Any, high: Any) -> Any:
    ends = (x.min(), x.max()) if low is None else (low, high)
    low, high = (cast_like(end, like) for end in ends)
    margin = cast_like(low == high, like) / 2  # NumPy widens a range of nothing
    steps = cast_like(indices_along(like, 0), like)
    return low - margin + (high - low + 2 * margin) * (steps / steps.max())


def _binned(
    y: Sequence[TensorHandle],
    coordinates: Sequence[TensorHandle],
    edges: Sequence[TensorHandle],
    weights: Any,
    density: bool,
) -> list[TensorHandle]:
    """The op's results. y's own edges choose the bins, since `edges` may round otherwise."""
    counts = creation.zeros_like(y[0])
    if weights is None and not density:
        return [counts, *edges]
    bins, kept = [], cast_like(1 if weights is None else weights, counts)
    for x, bounds in zip(coordinates, y[1:], strict=True):
        bins.append(apply(sorting.searchsorted, bounds[1:-1], x, side="right"))
        kept = masked(kept, (x >= bounds[:1].sum()) & (x <= bounds[-1:].sum()))
    counts = GatherGradient(kept, (ARRAY_TERM,) * len(bins), tuple(bins)).added_to(counts)
    if density:
        counts = counts / counts.sum()
        for axis, bounds in enumerate(edges):
            widths = xp.subtract(bounds[1:], bounds[:-1])
            counts = counts / manipulation.expand_dims(widths, other_axes(counts, axis))
    return [counts, *edges]


@gradient(ops.histogram)
def _histogram(
    g: list[Any],
    y: list[TensorHandle],
    x: TensorHandle,
    *,
    edges: Any = None,
    low: Any = None,
    high: Any = None,
    weights: Any = None,
    density: bool = False,
    **_: Any,
) -> Any:
    def histogram(x: TensorHandle, edges: Any, low: Any, high: Any, weights: Any) -> Any:
        edges = _even_edges(y[1], x, low, high) if edges is None else edges
        return _binned(y, [x], [edges], weights, density)

    return through(histogram, g, x, edges, low, high, weights)


@gradient(ops.histogramdd)
def _histogramdd(
    g: list[Any],
    y: list[TensorHandle],
    sample: TensorHandle,
    *given_edges: TensorHandle,
    counts: Ints,
    limits: Any = None,
    weights: Any = None,
    density: bool = False,
) -> Any:
    def histogram(sample: TensorHandle, *rest: Any) -> Any:
        *given, limits, weights = rest
        coordinates, edges = [sample.take(axis, 1) for axis in range(len(counts))], []
        for axis, x in enumerate(coordinates):
            ends = (None, None) if limits is None else (limits[axis, 0], limits[axis, 1])
            edges.append(_even_edges(y[1 + axis], x, *ends) if counts[axis] else given.pop(0))
        return _binned(y, coordinates, edges, weights, density)

    return through(histogram, g, sample, *given_edges, limits, weights)
