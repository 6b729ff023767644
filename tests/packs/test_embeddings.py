"""top_k, nearest neighbours and k-means, against NumPy, SciPy and scikit-learn."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import teletensor as tt
from support import assert_equal_arrays

pytestmark = pytest.mark.usefixtures("shared_ctx")


def ranked(x, k, axis, largest):
    """By Python's stable sort, with NaN as the largest."""

    def best(lane):
        keys = [(v != v, 0 if v != v else v) for v in lane.tolist()]
        return np.array(sorted(range(len(lane)), key=keys.__getitem__, reverse=largest)[:k], int)

    indices = np.apply_along_axis(best, axis, x)
    return np.take_along_axis(x, indices, axis), indices


@pytest.mark.parametrize("dtype", ["f8", "f2", "u1", "i8", "?"])
@pytest.mark.parametrize("largest", [True, False])
def test_top_k_breaks_ties_by_position(dtype, largest):
    rng = np.random.default_rng(0)
    x = rng.integers(0, 30, (3, 40, 5)).astype(dtype)
    if dtype[0] == "f":
        x[rng.random(x.shape) < 0.1] = np.nan
    for k, axis in [(1, 0), (3, 1), (9, -2), (40, 1), (5, -1)]:
        found = tt.top_k(tt.asarray(x), k, axis=axis, largest=largest)
        for got, expected in zip(tt.resolve(*found), ranked(x, k, axis, largest), strict=True):
            assert_equal_arrays(got, expected)


def test_top_k_on_threads_and_of_nothing():
    x = np.random.default_rng(1).integers(0, 5000, (300, 2000)).astype("f4")
    values, indices = tt.top_k(x, 7)
    assert_equal_arrays(indices.resolve(), np.argsort(-x, kind="stable")[:, :7])
    assert_equal_arrays(values.resolve(), np.sort(x)[:, :-8:-1])
    assert tt.top_k(x[:3], 0).values.resolve().shape == (3, 0)
    assert tt.top_k(x[:0], 2).indices.resolve().shape == (0, 2)


def test_top_k_has_a_gradient_and_is_traced(wrap):
    f = wrap(lambda x: (tt.top_k(x, 2, axis=0).values ** 2).sum())
    assert tt.grad(f)(tt.asarray([[1.0], [3], [2]])).tolist() == [[0], [6], [4]]


def point_sets():
    rng = np.random.default_rng(2)
    x = rng.normal(size=(900, 6))
    yield "plain", x
    yield "float32", x.astype("f4")
    yield "far from the origin", x + 1e7
    yield "tight clusters far apart", x * 1e-4 + 1e4 * rng.integers(0, 2, (900, 1))
    yield "an outlier", np.vstack([x, np.full(6, 1e12)])
    yield "tiny", x * 1e-100
    yield "huge", x * 1e100
    yield "many ties", rng.integers(0, 2, (900, 6))
    yield "sorted", np.sort(x[:, :1], 0)


@pytest.mark.parametrize("x", [pytest.param(x, id=name) for name, x in point_sets()])
def test_neighbors_are_exact(x):
    all_pairs = cdist(x, x)
    expected = np.argsort(all_pairs[:50], kind="stable")[:, :8]
    distances, indices = tt.resolve(*tt.nearest_neighbors(x, x[:50], k=8))
    assert_equal_arrays(indices, expected)
    assert distances.dtype == (x.dtype if x.dtype == "f4" else "f8")
    rtol = 4 * np.finfo(distances.dtype).eps
    np.testing.assert_allclose(distances, np.take_along_axis(all_pairs[:50], expected, 1), rtol)

    np.fill_diagonal(all_pairs, np.inf)
    expected = np.argsort(all_pairs, kind="stable")[:, :8]
    assert_equal_arrays(tt.nearest_neighbors(x, k=8).indices.resolve(), expected)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_neighbors_are_those_of_scikit_learn(metric):
    neighbors = pytest.importorskip("sklearn.neighbors")
    rng = np.random.default_rng(3)
    points, queries = rng.normal(size=(60, 4)), rng.normal(size=(20, 4))
    points[7] = 0
    fitted = neighbors.NearestNeighbors(metric=metric).fit(points)
    for k in (1, 60):
        distances, indices = tt.resolve(*tt.nearest_neighbors(points, queries, k=k, metric=metric))
        expected = fitted.kneighbors(queries, k)
        np.testing.assert_allclose(distances, expected[0], atol=1e-14)
        assert_equal_arrays(indices, expected[1])


def blobs(dtype="f8"):
    rng = np.random.default_rng(4)
    labels = rng.integers(0, 6, 1200)
    return (20 * np.eye(6)[labels] + rng.normal(size=(1200, 6)) + 1000).astype(dtype), labels


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_kmeans_finds_the_clusters(dtype, wrap):
    x, truth = blobs(dtype)
    centers, labels, inertia = tt.resolve(*wrap(lambda x: tt.kmeans(x, 6))(tt.asarray(x)))
    assert len(set(zip(labels, truth, strict=True))) == len(set(labels)) == 6
    assert centers.dtype == dtype
    np.testing.assert_allclose(centers, [x[labels == i].mean(0, "f8") for i in range(6)], 1e-6)
    np.testing.assert_allclose(inertia, ((x - centers[labels]) ** 2).sum(dtype="f8"), 1e-5)


def test_kmeans_from_a_start_is_that_of_scikit_learn():
    cluster = pytest.importorskip("sklearn.cluster")
    x = np.random.default_rng(5).normal(size=(500, 3))
    for start in (x[:7], np.vstack([x[:6], [99, 99, 99]])):  # the last begins empty
        expected = cluster.KMeans(7, init=start, n_init=1).fit(x)
        centers, labels, inertia = tt.resolve(*tt.kmeans(x, 7, init=start))
        assert labels.tolist() == expected.labels_.tolist()
        np.testing.assert_allclose(centers, expected.cluster_centers_, atol=1e-12)
        np.testing.assert_allclose(inertia, expected.inertia_)


def test_kmeans_is_seeded_and_copes_with_repeated_points(shared_ctx):
    x = tt.asarray(np.random.default_rng(6).normal(size=(200, 2)))
    one, again, other = (float(tt.kmeans(x, 9, seed=seed).inertia) for seed in (0, 0, 1))
    assert one == again == float(shared_ctx.ops.kmeans(x, 9).inertia) != other
    assert float(tt.kmeans(x, 9, n_init=8).inertia) < one
    centers, _, inertia = tt.resolve(*tt.kmeans(np.ones((5, 2), int), 3))
    assert (centers.tolist(), inertia) == ([[1, 1]] * 3, 0)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: tt.top_k(x, 3), ValueError, "k is 3.* 2 elements"),
        (lambda x: tt.top_k(x[x > 0], 9), ValueError, "k is 9.* 8 elements"),
        (lambda x: tt.top_k(x, 1, axis=2), np.exceptions.AxisError, "axis 2"),
        (lambda x: tt.top_k(x * 1j, 1), TypeError, "no order"),
        (lambda x: tt.nearest_neighbors(x, k=4), ValueError, "3 points"),
        (lambda x: tt.nearest_neighbors(x, x[0], k=1), ValueError, "a row for each point"),
        (lambda x: tt.nearest_neighbors(x, x.T, k=1), ValueError, "2 columns"),
        (lambda x: tt.nearest_neighbors(x * np.nan, k=1), ValueError, "NaN"),
        (lambda x: tt.nearest_neighbors(x, k=1, metric="l1"), TypeError, "cosine"),
        (lambda x: tt.kmeans(x, 5), ValueError, "4 points"),
        (lambda x: tt.kmeans(x, 2, init=x), ValueError, "4 centres"),
        (lambda x: tt.kmeans(x.cumsum(0) * 1e200, 2), OverflowError, "scale"),
    ],
)
def test_bad_input_names_the_cause(call, error, words):
    with pytest.raises(error, match=words):
        tt.resolve(*call(tt.ones((4, 2))))
