"""Counting values into bins."""

from typing import Any

import numpy as np

from teletensor_protocol import dtypes, specs
from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import InvalidIndexError, InvalidValueError, NumberOverflowError
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops._guards import check_length
from teletensor_protocol.ops._mirror import mirror, mirrored, ranked
from teletensor_protocol.ops._traits import can_raise
from teletensor_protocol.specs import Spec


def _histogram(
    x: Array,
    *,
    count: int = 10,
    estimator: str | None = None,
    edges: Any = None,
    low: Any = None,
    high: Any = None,
    weights: Array | None = None,
    density: bool = False,
) -> Any:
    bins = edges if edges is not None else count if estimator is None else estimator
    ends = [end[()] if isinstance(end, np.ndarray) else end for end in (low, high)]
    limits: Any = None if low is None else ends
    return np.histogram(x, bins, limits, density, weights)


@ranked(
    _histogram,
    accepts=dtypes.ANY_KIND,
    raises=can_raise(InvalidValueError, InvalidIndexError, NumberOverflowError),
)
def histogram(
    x: Spec,
    *,
    count: int = 10,
    estimator: str | None = None,
    edges: Spec | None = None,
    low: Spec | None = None,
    high: Spec | None = None,
    weights: Spec | None = None,
    density: bool = False,
) -> list[Spec]:
    """The counts and the edges. The bins are `edges`, else the `estimator`'s, else `count`."""
    if edges is not None and len(edges.shape) != 1:
        raise InvalidValueError("`bins` must be 1-D, when it is an array")
    if (low is None) != (high is None):
        raise InvalidValueError("a range needs both of its ends")
    if edges is not None:
        n = edges.shape[0] and edges.shape[0] - 1
    else:
        n = count if estimator is None else None
    shapes = [(n,), edges.shape if edges else (n and n + 1,)]
    options: dict[str, Any] = {"estimator": estimator, "edges": edges}
    options |= {"weights": weights, "density": density}
    return mirror(_histogram, x, count=min(count, 1), low=low, high=high, shapes=shapes, **options)


def _histogramdd(
    sample: Array, *edges: Array, counts: Ints, limits: Array | None = None, **options: Any
) -> Any:
    given = iter(edges)
    bins = [count or next(given) for count in counts]
    histogram, edges = np.histogramdd(sample, bins, limits, **options)  # type: ignore[arg-type]
    return histogram, *edges


@ranked(_histogramdd, raises=can_raise(InvalidValueError, InvalidIndexError, NumberOverflowError))
def histogramdd(
    sample: Spec,
    *edges: Spec,
    counts: Ints,
    limits: Spec | None = None,
    weights: Spec | None = None,
    density: bool = False,
) -> list[Spec]:
    """The counts, then each axis's edges. A count of 0 takes the axis's from the next input."""
    if len(sample.shape) != 2 or sample.shape[1] not in (None, len(counts)):
        raise InvalidValueError(f"{len(counts)} sets of bins do not fit a sample of {sample.shape}")
    if counts.count(0) != len(edges) or any(len(x.shape) != 1 for x in edges):
        raise InvalidValueError("each axis needs a positive number of bins, or 1-D edges")
    if min(counts, default=-1) < 0:
        raise InvalidValueError("the number of bins must be positive")
    if limits is not None and limits.shape != (len(counts), 2):
        raise InvalidValueError("`range` must have two numbers for each dimension")
    given = iter(edges)
    end = (limits or sample).stand_in(1)[0]
    axes = [
        specs.dense((count + 1,), np.linspace(end, end, 0).dtype)
        if count
        else specs.compacted(next(given))
        for count in counts
    ]
    mirror(np.histogram, specs.dense(sample.shape[:1], np.dtype(float)), weights=weights)
    shape = tuple(x.shape[0] and x.shape[0] - 1 for x in axes)
    dtype = np.result_type(float, *(x.dtype for x in axes if density))
    return [specs.dense(shape, dtype), *axes]


def _bincount(x: Array, **options: Any) -> Any:
    if np.result_type(x).itemsize == 8:
        check_length(np.asarray(x).max(initial=0))
    return np.bincount(x, **options)


@ranked(_bincount, raises=can_raise(InvalidValueError))
def bincount(x: Spec, *, weights: Spec | None = None, minlength: int = 0) -> list[Spec]:
    return mirror(np.bincount, x, weights=weights, minlength=min(minlength, 1), shapes=[(None,)])


@mirrored(np.digitize, raises=can_raise(InvalidValueError))
def digitize(x: Spec, bins: Spec, *, right: bool = False) -> None:
    """The bin that each value falls in."""
