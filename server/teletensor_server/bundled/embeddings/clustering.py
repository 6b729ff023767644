"""k-means: greedy k-means++ for the start, and then Lloyd's iterations."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from teletensor_protocol.dtypes import Array
from teletensor_server.backends.on_numpy.threaded.team import cut
from teletensor_server.bundled.embeddings.cores import Map, on_all_cores
from teletensor_server.bundled.embeddings.points import check_points, result_dtype
from teletensor_server.packs import op

_BLOCK_SIZE = 1 << 18


class Clusters(NamedTuple):
    centers: np.ndarray[Any, Any]
    labels: np.ndarray[Any, Any]
    inertia: np.ndarray[Any, Any]


def _squares(x: Array) -> Array:
    squares: Array = np.einsum("ij,ij->i", x, x)
    return squares


def _start(x: Array, k: int, generator: np.random.Generator) -> Array:
    """Each new centre is the best of a few that are drawn by their squared distances."""
    squares = _squares(x)

    def squared_distances(rows: Any) -> Array:
        found: Array = (-2 * x[rows]) @ x.T
        found += squares
        found += squares[rows, None]
        return np.maximum(found, 0, out=found)

    chosen = [generator.integers(len(x))]
    [nearest] = squared_distances(chosen)
    while len(chosen) < k:
        totals = np.cumsum(nearest, dtype=float)
        draws = generator.random(2 + int(np.log(k))) * totals[-1]
        trials = np.minimum(np.searchsorted(totals, draws), len(x) - 1)
        outcomes = np.minimum(nearest, squared_distances(trials))
        winner = outcomes.sum(1).argmin()
        chosen.append(trials[winner])
        nearest = outcomes[winner]
    return x[chosen]


def _assign(x: Array, centers: Array, each: Map) -> tuple[Array, Array]:
    """Each point's nearest centre, and the sum of each centre's points."""
    k, halves = len(centers), _squares(centers) / 2
    labels = np.empty(len(x), np.int64)

    def assign(part: slice) -> Any:
        scores = x[part] @ centers.T
        scores -= halves
        scores.argmax(1, out=labels[part])
        members = np.ones(len(scores), x.dtype), labels[part], np.arange(len(scores) + 1)
        return sparse.csc_array(members, shape=(k, len(scores))) @ x[part]

    # In a longer sum, float32 would lose digits.
    parts = cut(0, len(x), min(max(_BLOCK_SIZE // k, k), 1 << 13))
    return labels, sum(each(assign, parts), np.zeros(centers.shape))


def _errors(x: Array, centers: Array, labels: Array) -> Array:
    parts = cut(0, len(x), max(_BLOCK_SIZE // x.shape[1], 1))
    return np.concatenate([_squares(x[part] - centers[labels[part]]) for part in parts])


def _means(x: Array, centers: Array, labels: Array, sums: Array) -> Array:
    """A cluster that has become empty takes a point that is far from its own centre."""
    sizes = np.bincount(labels, minlength=len(centers))
    if (empty := np.flatnonzero(sizes == 0)).size:
        errors = _errors(x, centers, labels)
        for cluster, far in zip(empty, np.argsort(errors, kind="stable")[::-1], strict=False):
            if errors[far] > 0:
                sums[labels[far]] -= x[far]
                sizes[labels[far]] -= 1
                sums[cluster], sizes[cluster] = x[far], 1
    sizes = sizes[:, None]
    return np.where(sizes, sums / np.maximum(sizes, 1), centers).astype(x.dtype)


def _iterate(x: Array, centers: Array, max_iter: int, least_shift: float, each: Map) -> Clusters:
    labels, sums = _assign(x, centers, each)
    for _ in range(max_iter):
        before, centers = centers, _means(x, centers, labels, sums)
        old, (labels, sums) = labels, _assign(x, centers, each)
        if np.array_equal(old, labels) or _squares(centers - before).sum() <= least_shift:
            break
    return Clusters(centers, labels, np.asarray(_errors(x, centers, labels).sum(dtype=float)))


def _seconds(x: Array, k: int, *, n_init: int = 1, max_iter: int = 300, **_: Any) -> float:
    return n_init * (max_iter + k) * (2e-4 + x.size * (k + 20) * 1e-9)


@op(seconds=_seconds)
def kmeans(
    x: np.ndarray[Any, Any],
    k: int,
    *,
    seed: int = 0,
    n_init: int = 1,
    max_iter: int = 300,
    tol: float = 1e-4,
    init: np.ndarray[Any, Any] | None = None,
) -> Clusters:
    """The centres of k clusters of x's rows, each row's cluster, and the sum of squared errors.

    It is the best of `n_init` runs from seeded starts, or one run from the centres in `init`. A run
    ends when the centres' squared moves add up to `tol` times the mean variance of the columns.
    """
    check_points("x", x)
    if not 0 < k <= len(x):
        raise ValueError(f"k is {k}, and there are {len(x)} points")
    if min(n_init, max_iter) < 1 or seed < 0 or not tol >= 0:
        raise ValueError("n_init and max_iter are at least 1, and seed and tol at least 0")
    if init is not None:
        check_points("init", init, x.shape[1])
        if len(init) != k:
            raise ValueError(f"k is {k}, and init has {len(init)} centres")
    dtype = result_dtype(x)
    mean = x.mean(0, dtype=float).astype(dtype)
    x = np.subtract(x, mean, dtype=dtype, order="C")  # or digits would cancel in the products
    spread = _squares(x).sum(dtype=float)
    if not spread < np.finfo(dtype).max / 4:
        raise OverflowError(f"the squared distances do not fit {dtype}: scale x down")
    if spread < np.finfo(dtype).tiny * x.size and x.any():
        raise OverflowError(f"the squared distances do not fit {dtype}: scale x up")
    generator = np.random.default_rng(seed)
    drawn = (_start(x, k, generator) for _ in range(n_init))
    starts = drawn if init is None else iter([(init - mean).astype(dtype)])
    with on_all_cores(_seconds(x, k, n_init=n_init, max_iter=max_iter)) as each:
        runs = (_iterate(x, start, max_iter, tol * spread / x.size, each) for start in starts)
        best = min(runs, key=lambda run: float(run.inertia))
    return best._replace(centers=best.centers + mean)
