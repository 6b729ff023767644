"""Handles beside SciPy's own objects, and in the functions that the server lacks."""

import importlib
import io
import operator

import numpy as np
import pytest
import scipy.interpolate
import scipy.io.wavfile
import scipy.ndimage
import scipy.sparse
import scipy.sparse.linalg
import scipy.spatial.distance

import teletensor as tt
import teletensor.scipy
from teletensor.scipy import interpolate, ndimage, sparse
from teletensor.scipy.spatial import distance

pytestmark = pytest.mark.usefixtures("shared_ctx")

DENSE = np.array([[4.0, 1, 0], [1, 3, 7], [0, 2, 5]])
OTHER = np.array([[4.0, 1, 0], [1, 3, 0], [0, 2, 6]])


def assert_same(found, expected):
    assert type(found) is type(expected)
    assert found.dtype == expected.dtype
    if scipy.sparse.issparse(expected):
        found, expected = found.toarray(), expected.toarray()
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("kind", ["csr_matrix", "csc_array", "lil_matrix"])
def test_a_local_sparse_array_combines_with_a_handle(kind):
    local, x = getattr(scipy.sparse, kind)(OTHER), tt.asarray(DENSE)
    for combine in (operator.add, operator.sub, operator.eq, operator.ne, operator.matmul):
        assert_same(combine(local, x), combine(local, DENSE))
        assert_same(combine(x, local), combine(DENSE, local))
    for combine in (operator.mul, operator.truediv, operator.gt, operator.eq, operator.imul):
        assert_same(combine(local.copy(), x[2, 1]), combine(local.copy(), DENSE[2, 1]))
    assert local.toarray(out=x) is x
    assert_same(x.resolve(), OTHER)


def test_a_large_or_traced_handle_stays_beside_a_local_sparse_array():
    total = tt.ones((400, 400)) + scipy.sparse.eye_array(400)
    assert isinstance(total, tt.TensorHandle)
    assert total.sum().item() == 400 * 401
    local = scipy.sparse.csr_array(OTHER)
    product = tt.function(lambda x: local @ x)
    assert_same(product(tt.asarray(DENSE)).resolve(), OTHER @ DENSE)
    local.data *= 2
    assert_same(product(tt.asarray(DENSE)).resolve(), 2 * OTHER @ DENSE)


def test_a_local_sparse_array_takes_a_mask():
    local = scipy.sparse.lil_array((3, 3))
    local[tt.arange(3) > 0, 0] = 7
    assert local.toarray().tolist() == [[0, 0, 0], [7, 0, 0], [7, 0, 0]]


def test_operators_and_systems_are_scaled():
    two, linear = tt.ones(2).sum(), sparse.linalg.aslinearoperator(DENSE)
    assert_same((two * linear * two / two) @ np.eye(3), 2 * DENSE)
    system = teletensor.scipy.signal.StateSpace(1.0, 3.0, 1.0, 0.0)
    assert (system * two).B.tolist() == [[6]]


def test_graphs():
    graph = sparse.csr_matrix(np.array([[0, 5], [0, 0]], "i4"))
    assert sparse.csgraph.maximum_flow(graph, 0, 1).flow_value == 5
    graph, expected = sparse.csr_matrix(OTHER), scipy.sparse.csr_matrix(OTHER)
    tree = scipy.sparse.csgraph.minimum_spanning_tree(expected, overwrite=True)
    assert_same(sparse.csgraph.minimum_spanning_tree(graph, overwrite=True), tree)
    assert_same(graph.resolve(), expected)


def test_an_operator_follows_its_handle():
    x = tt.asarray(DENSE)
    linear = sparse.linalg.aslinearoperator(x)
    x *= 2
    assert_same(linear @ np.ones(3), 2 * DENSE.sum(1))
    assert np.allclose(2 * DENSE @ sparse.linalg.lgmres(x, tt.ones(3), atol=0)[0], 1)


def test_outputs_are_filled():
    x, out = tt.asarray(DENSE), tt.zeros((3, 3))
    assert ndimage.generic_filter(x, np.ptp, 2, output=out) is out
    assert_same(out.resolve(), scipy.ndimage.generic_filter(DENSE, np.ptp, 2))
    assert distance.cdist(x, OTHER, out=out) is out
    assert_same(out.resolve(), scipy.spatial.distance.cdist(DENSE, OTHER))
    with pytest.raises(ValueError, match="out has to be"):
        distance.pdist(x, out=out)


def test_a_sound_is_written():
    files = io.BytesIO(), io.BytesIO()
    teletensor.scipy.io.wavfile.write(files[0], 8000, tt.asarray(DENSE))
    scipy.io.wavfile.write(files[1], 8000, DENSE)
    assert files[0].getvalue() == files[1].getvalue()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_deprecated_module_has_the_served_functions():
    filters = importlib.import_module("teletensor.scipy.ndimage.filters")
    assert filters.gaussian_filter is ndimage.gaussian_filter
    assert scipy.ndimage.filters is not filters


def test_the_sparse_classes_stand_for_scipys():
    class Doubled(sparse.csr_matrix):
        def __init__(self, x):
            sparse.csr_matrix.__init__(self, x)

        def sum(self):
            return 2 * sparse.csr_matrix.sum(self)

    assert Doubled(tt.asarray(OTHER)).sum() == 2 * OTHER.sum()
    assert issubclass(Doubled, sparse.csr_matrix)
    assert scipy.sparse.csr_matrix in {sparse.csr_matrix}


@pytest.mark.skipif(np.lib.NumpyVersion(scipy.__version__) < "1.15.0", reason="SciPy refuses it")
def test_the_norm_of_a_vector():
    assert sparse.linalg.norm(sparse.coo_array(DENSE[0]), 1, 0).tolist() == [5]


def test_offsets_and_class_methods():
    banded = sparse.dia_array((tt.ones((2, 3)), tt.arange(2)), shape=(3, 3))
    assert_same(banded.offsets.resolve(), np.arange(2, dtype=np.int32))
    x = np.arange(6.0)
    ours, theirs = (
        m.make_interp_spline(x, y)
        for m, y in ((interpolate, tt.asarray(x)), (scipy.interpolate, x))
    )
    assert_same(ours.design_matrix(x, ours.t, 3), theirs.design_matrix(x, theirs.t, 3))


@pytest.mark.parametrize(
    "line", ["m - x", "x + m", "x > m", "x @ m", "m @ x[0]", "m * x[0, 1]", "np.maximum(m, x)"]
)
def test_a_local_matrix_and_a_handle_give_a_matrix(line):
    m = scipy.sparse.csr_matrix(OTHER).todense()
    found, expected = (eval(line, {"np": np, "m": m, "x": x}) for x in (tt.asarray(DENSE), DENSE))
    assert (found * found.T).A1.tolist() == (expected * expected.T).A1.tolist()


def test_a_handle_is_compared_with_a_dok_array():
    dok = scipy.sparse.dok_array(OTHER)
    assert (tt.asarray(DENSE) == dok).tolist() == (dok == DENSE).tolist()
