"""An exact search for each query's nearest points.

A product of float32 matrices gives a bound under each distance, which rules out nearly all pairs.
Only the rest are measured, from their differences in float64, so no digits cancel.
"""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import numpy as np

from teletensor_protocol.dtypes import Array
from teletensor_server.backends.on_numpy.threaded.team import cut
from teletensor_server.bundled.embeddings.cores import on_all_cores
from teletensor_server.bundled.embeddings.points import check_points, result_dtype
from teletensor_server.packs import op

Metric = Literal["euclidean", "cosine"]

_QUERIES = 512  # in a task
_BLOCK_SIZE = 1 << 19  # of a product, which then stays in the cache
_GATHERED_SIZE = 1 << 16


class Neighbors(NamedTuple):
    distances: np.ndarray[Any, Any]
    indices: np.ndarray[Any, Any]


class _Rows:
    """For the cosine, the rows count as unit vectors, and a row of zeros is square to all."""

    def __init__(self, x: Array, metric: Metric) -> None:
        self.x, self.step = x, max(_GATHERED_SIZE // x.shape[1], 1)
        self.lengths: Array | None = None
        self.offsets = np.zeros(len(x))  # what a row adds to its squared distances
        if metric == "cosine":
            lengths = np.empty(len(x))
            for part in cut(0, len(x), self.step):
                rows = self[part]
                largest = np.maximum(abs(rows).max(1), np.finfo(float).tiny)
                lengths[part] = largest * np.linalg.norm(rows / largest[:, None], axis=1)
            self.offsets[lengths == 0] = 1
            self.lengths = lengths + self.offsets

    def __getitem__(self, which: Any) -> Array:
        rows: Array = self.x[which].astype(float, copy=False)
        return rows if self.lengths is None else rows / self.lengths[which, None]


class _Search:
    def __init__(self, points: Array, queries: Array | None, k: int, metric: Metric) -> None:
        self.k, self.skips_self = k, queries is None
        self.points = _Rows(points, metric)
        self.queries = self.points if queries is None else _Rows(queries, metric)
        count, width = points.shape
        # In a random order, each doubling of the points seen brings about k new best.
        self.order = np.random.default_rng(0).permutation(count)
        self.center = self.points[self.order[:1024]].mean(0)
        extremes = [f(x.x) for x in (self.points, self.queries) for f in (np.min, np.max)]
        extent = 2 if metric == "cosine" else float(max(extremes)) / 2 - float(min(extremes)) / 2
        if 0 < extent < 1e-150:
            raise OverflowError("the squared distances do not fit float64: scale the points up")
        self.scale = 1 / (extent or 1)
        self.slack = 1 - (width + 8) * 2.0**-22  # more than float32 can be wrong by
        self.terms = np.empty((count, width + 1), np.float32)
        for part in cut(0, count, self.points.step):
            rows, squares = self._placed(self.points, self.order[part])
            self.terms[part, :-1], self.terms[part, -1] = rows, squares

    def _placed(self, source: _Rows, which: Any) -> tuple[Array, Array]:
        rows = (source[which] - self.center) * self.scale
        squares = np.einsum("ij,ij->i", rows, rows) + source.offsets[which] * self.scale**2
        return rows, squares * self.slack

    def _squared_distances(self, queries: Array, points: Array) -> Array:
        squares: Array = self.queries.offsets[queries] + self.points.offsets[points]
        for part in cut(0, len(points), self.points.step):
            gaps = self.queries[queries[part]] - self.points[points[part]]
            squares[part] += np.einsum("ij,ij->i", gaps, gaps)
        return squares

    def _candidates(self, terms: Array, limits: Array, stage: slice) -> Iterator[Array]:
        """Pairs, as `point * len(terms) + query`, about a block's worth at a time at most."""
        found: list[Array] = []
        count = 0
        for part in cut(stage.start, stage.stop, _BLOCK_SIZE // len(terms)):
            found.append(np.flatnonzero(self.terms[part] @ terms.T <= limits))
            found[-1] += part.start * len(terms)
            count += len(found[-1])
            if count >= _BLOCK_SIZE // 2 or part.stop == stage.stop:
                yield np.concatenate(found)
                found, count = [], 0

    def run(self, part: slice) -> tuple[Array, Array]:
        """The squared distances and the indices, for some of the queries."""
        rows, squares = self._placed(self.queries, part)
        size, count = len(rows), len(self.order)
        terms = np.column_stack([-2 * rows, np.ones(size)]).astype(np.float32)
        best, indices = np.full((size, self.k), np.inf), np.full((size, self.k), count)
        stage = slice(0, min(2 * self.k, count))
        while stage.start < count:
            limits = (best[:, -1] * self.scale * self.scale - squares + 1e-30).astype(np.float32)
            for pairs in self._candidates(terms, np.nextafter(limits, np.inf), stage):
                places, queries = np.divmod(pairs, size)
                points = self.order[places]
                found = self._squared_distances(queries + part.start, points)
                last, last_index = best[queries, -1], indices[queries, -1]
                is_better = (found < last) | ((found == last) & (points < last_index))
                if self.skips_self:
                    is_better &= points != queries + part.start
                new = queries[is_better], found[is_better], points[is_better]
                best, indices = _merged(best, indices, *new)
            stage = slice(stage.stop, min(2 * stage.stop, count))
        return best, indices


def _merged(
    best: Array, indices: Array, queries: Array, found: Array, points: Array
) -> tuple[Array, Array]:
    """Each row's best, by distance and then by index, of the old and the new."""
    size, k = best.shape
    order = np.argsort(queries.astype(np.uint16), kind="stable")
    queries, counts = queries[order], np.bincount(queries, minlength=size)
    columns = k + np.arange(len(order)) - (np.cumsum(counts) - counts)[queries]
    # NumPy sorts complex numbers by one part and then by the other.
    rows = np.full((size, k + counts.max()), complex(np.inf, np.inf))
    rows.real[:, :k], rows.imag[:, :k] = best, indices
    rows.real[queries, columns], rows.imag[queries, columns] = found[order], points[order]
    rows.sort(kind="stable")
    return rows.real[:, :k], rows.imag[:, :k].astype(np.int64)


def _seconds(points: Array, queries: Array | None = None, **_: Any) -> float:
    count = np.shape(points if queries is None else queries)[:1] or (1,)
    return float((count[0] + 4) * (points.size * 1e-8 + sum(points.shape[:1]) * 2e-7))


@op(seconds=_seconds)
def nearest_neighbors(
    points: np.ndarray[Any, Any],
    queries: np.ndarray[Any, Any] | None = None,
    *,
    k: int = 5,
    metric: Metric = "euclidean",
) -> Neighbors:
    """The distances and indices of each query's k nearest points, nearest first. It is exact.

    With no queries, each point is one, and is not its own neighbour. Of points that are equally
    far, the earlier comes first.
    """
    check_points("points", points)
    asked = points if queries is None else queries
    check_points("queries", asked, points.shape[1])
    if not 0 < k <= (most := len(points) - (queries is None)):
        raise ValueError(f"k is {k}, and each query has {max(most, 0)} points to choose from")
    dtype, step = result_dtype(points, asked), min(max(_BLOCK_SIZE // (4 * k), 1), _QUERIES)
    result = Neighbors(np.empty((len(asked), k), dtype), np.empty((len(asked), k), np.int64))
    if not len(asked):
        return result
    search = _Search(points, queries, k, metric)

    @np.errstate(all="ignore")
    def fill(part: slice) -> None:
        squares, result.indices[part] = search.run(part)
        if np.isinf(squares).any():
            raise OverflowError("the squared distances do not fit float64: scale the points down")
        result.distances[part] = squares / 2 if metric == "cosine" else np.sqrt(squares)

    with on_all_cores(_seconds(points, queries)) as each:
        list(each(fill, cut(0, len(asked), step)))
    return result
