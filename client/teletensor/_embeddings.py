"""Ranking, searching and clustering, by the server's bundled pack `embeddings`."""

from typing import Any, NamedTuple

from teletensor._array.creation import as_handle, as_handles
from teletensor._handles.handle import TensorHandle
from teletensor._packs import calling
from teletensor_protocol import dtypes, shapes, specs
from teletensor_protocol.attributes import as_int
from teletensor_protocol.errors import InvalidTypeError, InvalidValueError, translating


class TopKResult(NamedTuple):
    """What `top_k` gives, as a named tuple."""

    values: TensorHandle
    indices: TensorHandle


class NeighborsResult(NamedTuple):
    """What `nearest_neighbors` gives, as a named tuple with a row for each query."""

    distances: TensorHandle
    indices: TensorHandle


class KMeansResult(NamedTuple):
    """What `kmeans` gives, as a named tuple."""

    centers: TensorHandle
    labels: TensorHandle
    inertia: TensorHandle


def _refuse_sparse(name: str, *arrays: Any) -> None:
    if any(hasattr(type(x), "tocsr") for x in arrays):
        raise InvalidTypeError(f"{name}: it takes dense arrays, such as a sparse one's .toarray()")


def _count(k: Any, least: int, most: int | None, things: str) -> int:
    number = as_int(k)
    if number < least or (most is not None and number > most):
        bounds = f"at least {least}" + ("" if most is None else f", and there are {most} {things}")
        raise InvalidValueError(f"k is {number}: it has to be {bounds}")
    return number


def _rows_and_columns(name: str, x: TensorHandle) -> Any:
    shape = x._spec.shape
    if shape is not None and len(shape) != 2:
        raise InvalidValueError(f"{name} needs a row for each point, and has shape {shape}")
    return shape or (None, None)


def _floats(*arrays: TensorHandle) -> Any:
    given = [x._spec.dtype for x in arrays]
    if any(x is None for x in given):
        return None
    return dtypes.canonical("float32" if all(x.char in "ef" for x in given) else "float64")


def top_k(x: Any, /, k: int, *, axis: int = -1, largest: bool = True) -> TopKResult:
    """The k largest or smallest elements along an axis, best first, and their indices.

    Of equal elements the earlier comes first. NaN is the largest of all, as in `sort`.
    """
    _refuse_sparse("top_k", x)
    x = as_handle(x)
    shape, dtype = x._spec[:2]
    with translating("top_k"):
        if dtype is not None and dtype.kind == "c":
            raise InvalidTypeError("complex numbers have no order")
        at = shapes.axis_index(
            axis := as_int(axis), shapes.MAX_RANK if shape is None else len(shape)
        )
        k = _count(k, 0, shape and shape[at], "elements")
    shape = shape and (*shape[:at], k, *shape[at + 1 :])
    results = TopKResult._make([specs.dense(shape, dtype), specs.dense(shape, dtypes.INT64)])
    options = {"axis": axis, "largest": bool(largest)}
    found: TopKResult = calling.call(
        "embeddings.top_k", (x, k), options, results, has_gradient=True
    )
    return found


def nearest_neighbors(
    points: Any, queries: Any = None, *, k: int = 5, metric: str = "euclidean"
) -> NeighborsResult:
    """The distances and indices of each query's k nearest rows of `points`, nearest first.

    The search is exact, and the metric "euclidean" or "cosine". With no queries, each point is one,
    and is not its own neighbour. Of points that are equally far, the earlier comes first.
    """
    _refuse_sparse("nearest_neighbors", points, queries)
    arrays = as_handles(*([points] if queries is None else [points, queries]))
    with translating("nearest_neighbors"):
        count, width = _rows_and_columns("points", arrays[0])
        asked, asked_width = _rows_and_columns("queries", arrays[-1])
        if not shapes.agree(width, asked_width):
            raise InvalidValueError(f"the points have {width} columns, the queries {asked_width}")
        k = _count(k, 1, count and count - (queries is None), "points to choose from")
    results = NeighborsResult._make(
        specs.dense((asked, k), dtype) for dtype in (_floats(*arrays), dtypes.INT64)
    )
    options = {"k": k, "metric": metric}
    found: NeighborsResult = calling.call("embeddings.nearest_neighbors", arrays, options, results)
    return found


def kmeans(
    x: Any,
    k: int,
    *,
    seed: int = 0,
    n_init: int = 1,
    max_iter: int = 300,
    tol: float = 1e-4,
    init: Any = None,
) -> KMeansResult:
    """The centres of k clusters of x's rows, each row's cluster, and the sum of squared errors.

    It is the best of `n_init` runs from seeded k-means++ starts, or one run from the centres in
    `init`. `max_iter` and `tol` end a run as they do in scikit-learn.
    """
    _refuse_sparse("kmeans", x)
    x = as_handle(x, init)
    with translating("kmeans"):
        count, width = _rows_and_columns("x", x)
        k = _count(k, 1, count, "points")
    results = KMeansResult._make(
        [
            specs.dense((k, width), _floats(x)),
            specs.dense((count,), dtypes.INT64),
            specs.computed((), dtypes.FLOAT64),
        ]
    )
    options = {"seed": seed, "n_init": n_init, "max_iter": max_iter, "tol": tol, "init": init}
    found: KMeansResult = calling.call("embeddings.kmeans", (x, k), options, results)
    return found
