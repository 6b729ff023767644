"""Sparse arrays in traced functions, under names, and in the hands of other libraries."""

import json
import runpy
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.csgraph

import teletensor as tt
from support import Server
from support.sparse import assert_same, remote, sample, untidy
from teletensor import _compound
from teletensor._session import nests
from teletensor.scipy import sparse
from teletensor_protocol.errors import NoGradientError

pytestmark = pytest.mark.usefixtures("shared_ctx")


@pytest.fixture(autouse=True)
def _no_function_falls_back():
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "the traced function")
        yield


def normalised(x, v):
    kept = x[np.ravel(abs(x).sum(1)) > 9]
    scaled = kept.multiply(1 / np.ravel(abs(kept).sum(1))[:, None]).tocsr()
    return {"x": abs(scaled).log1p(), "products": (kept.T @ (kept @ v), x.sum(0), x.T)}


@pytest.mark.parametrize("kind", ["csr_array", "csc_matrix"])
def test_arguments_and_results(kind):
    traced, v = tt.function(normalised), np.arange(5.0)
    for factor in (1, 2):
        x = sample(kind) * factor
        found, expected = traced(remote(x), remote(v)), normalised(x, v)
        assert len(traced._traces) == 1
        assert_same([found["x"], found["products"]], [expected["x"], expected["products"]])


def test_a_result_shares_what_scipys_would():
    x = remote(sample("csr_array"))
    transposed = tt.function(lambda x: x.T)(x)
    x.data *= 2
    assert_same(transposed, 2 * sample("csr_array").T)


def test_a_capture_is_read_at_each_call():
    local, v = sample("csr_array"), np.arange(5.0)
    x = remote(local)
    product = tt.function(lambda v: x @ v)
    assert_same(product(v), local @ v)
    x.data *= 2
    assert_same(product(v), 2 * local @ v)
    x.data = -x.data
    assert_same(product(v), -2 * local @ v)
    x.resize(3, 5)
    assert_same(product(v), -2 * local[:3] @ v)


def scale(x):
    x.data *= 2


def rebind(x):
    x.data = x.data + 1


def prune(x):
    x.data[:] = np.where(x.data > 2, x.data - 2, 0)
    x.eliminate_zeros()


def assign(x):
    x[0, :2] = x.sum()


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("change", [scale, rebind, prune, assign])
def test_a_change_to_an_argument_reaches_the_caller(change):
    local, traced = sample("csr_array"), tt.function(change)
    x = remote(local)
    for _ in range(3):
        change(local)
        traced(x)
        assert_same(x, local)


def test_a_change_to_a_capture_reaches_it():
    local = sample("csr_array")
    x = remote(local)
    traced = tt.function(lambda: rebind(x))
    with pytest.warns(UserWarning, match="keeps a traced array in a csr_array"):
        for _ in range(4):
            rebind(local)
            traced()
            assert_same(x, local)


def test_loops_and_jobs(shared_ctx):
    local = sample("csr_array", (5, 5)) / 9
    x, v = remote(local), tt.ones(5)
    turned = tt.function(
        lambda x, v: tt.while_loop(lambda i, v: i < 3, lambda i, v: (i + 1, x @ v), (0, v))
    )
    expected = local @ (local @ (local @ np.ones(5)))
    assert_same(turned(x, v)[1], expected)

    def step(x, v):
        v[...] = x @ v

    shared_ctx.submit(step, x, v, name="power", steps=3).wait()
    assert_same(v, expected)


def test_gradients_of_a_product():
    local, w = sample("csr_array"), np.arange(10.0).reshape(5, 2)
    x = remote(local)

    def loss(data, w):
        return ((sparse.csr_array((data, x.indices, x.indptr), x.shape) @ w) ** 2).sum()

    of_data, of_w = tt.grad(loss, argnums=(0, 1))(x.data, remote(w))
    np.testing.assert_allclose(of_w, 2 * local.T @ (local @ w))
    np.testing.assert_allclose(of_data, (2 * (local @ w) @ w.T)[local.nonzero()])
    with pytest.raises(NoGradientError, match="gradient"):
        tt.grad(lambda w: x.maximum(w[:, 0] * tt.ones((6, 1))).sum())(remote(w))


# ---- Names


def test_names_outlive_the_server(tmp_path):
    arrays = {kind: untidy(kind) for kind in ("csr_array", "csc_matrix", "coo_array")}
    with (
        Server("--state-dir", str(tmp_path)) as server,
        tt.connect(server.url, name="a", new=True) as ctx,
    ):
        ctx["all"] = {kind: remote(x) for kind, x in arrays.items()}
        ctx["kept"] = remote(arrays["csr_array"])[tt.arange(5) < 2]
        ctx["kept"].data *= 2
        ctx.checkpoint()
    with (
        Server("--state-dir", str(tmp_path)) as server,
        tt.connect(server.url, name="a", new=True) as ctx,
    ):
        assert_same(list(ctx["all"].values()), list(arrays.values()))
        assert_same(ctx["kept"], 2 * arrays["csr_array"][:2])


def test_the_named_form_stays_readable():
    """As checkpoints hold it."""
    text = (
        '{"version":1,"nest":{"kind":"dict","items":[["class","csr_matrix"],["shape",{"kind":'
        '"list","items":[1,3]}],["parts",{"kind":"list","items":[{"leaf":0},{"leaf":1},'
        '{"leaf":2}]}]]}}'
    )
    parts = [tt.asarray(x) for x in ([5.0], [2], [0, 1])]
    x = _compound.rebuild("sparse", nests.rebuild(text, parts.__getitem__))
    assert_same(x, scipy.sparse.csr_matrix([[0, 0, 5.0]]))
    positions = {id(part): i for i, part in enumerate(parts)}
    assert json.loads(nests.describe(x._parts(), lambda y: positions[id(y)])) == json.loads(text)


def test_an_assignment_through_a_name_is_kept_or_refused(shared_ctx):
    shared_ctx["x"] = sparse.csr_array([[1.0, 0], [0, 2]])
    shared_ctx["x"][1, 1] = 5
    with pytest.raises(NotImplementedError, match="named sparse array"):
        shared_ctx["x"][0, 1] = 7
    assert shared_ctx["x"].toarray().tolist() == [[1, 0], [0, 5]]


# ---- Libraries


def test_scipys_own_functions_take_it():
    local = abs(sample("csr_array", (6, 6)))
    x = remote(local)
    assert scipy.sparse.issparse(x) and isinstance(x, scipy.sparse.csr_array)
    np.testing.assert_array_equal(*map(scipy.sparse.csgraph.dijkstra, (x, local)))
    assert (scipy.sparse.lil_array(x) != local).nnz == 0
    assert (local.multiply(x) != local.multiply(local)).nnz == 0
    assert_same(x, local)


@pytest.mark.large
def test_scikit_learn_takes_it_and_its_writes_arrive():
    preprocessing = pytest.importorskip("sklearn.preprocessing")
    local = sample("csr_matrix")
    x, expected = remote(local), preprocessing.normalize(local)
    transposed = x.T
    assert (preprocessing.normalize(x) != expected).nnz == 0
    assert_same(x, local)
    preprocessing.normalize(x, copy=False)
    assert_same((x, transposed), (expected, expected.T))
    x.data *= 2
    assert (preprocessing.binarize(x, threshold=1) != (expected > 0.5)).nnz == 0


SCRIPT = """
import pickle
import sys

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components, laplacian
from scipy.sparse.linalg import cg, spsolve, splu
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split

rng = np.random.default_rng(0)
X = sp.csr_matrix(rng.poisson(0.3, (60, 20)).astype(float))
y = np.asarray(X[:, :5].sum(axis=1)).ravel() > 1
print(repr(X), X[:1], X.sum(0)[0, :3], np.sum(X.sum(1), axis=0), np.squeeze(X.sum(1)).shape)
print(np.squeeze(np.asarray(X.sum(1))).shape, np.array(X.mean(0)).flatten().shape, np.log1p(X).nnz)
print(repr(X.sum(0)[:, :2]), np.asanyarray(X.sum(0)).ravel().shape, isinstance(X.sum(0), np.matrix))
train, test, a, b = train_test_split(X, y, random_state=0)
print(round(LogisticRegression().fit(train, a).score(test, b), 6))
weighted = TfidfTransformer().fit_transform(X)
print(TruncatedSVD(2, random_state=0).fit_transform(weighted).round(5)[:2])
print(connected_components(X.T @ X)[0], laplacian(X.T @ X).sum(), sp.issparse(X))
A = sp.lil_matrix((20, 20))
A.setdiag(np.arange(1.0, 21))
A[0, 1] = A[1, 0] = 0.5
A = A.tocsc() + X.T @ X + sp.eye(20)
rhs = np.ones(20)
print(np.allclose(cg(A, rhs, rtol=1e-9)[0], spsolve(A, rhs)), splu(A.tocsc()).solve(rhs).round(6))
for seed in (0, np.random.RandomState(0), np.random.default_rng(0)):
    print(sp.linalg.svds(X, 2, random_state=seed)[1].round(8))
B = sp.coo_matrix(([1, 2], ([0, 1], [1, 0])))
print(isinstance(B, sp.coo_matrix), isinstance(X, sp.spmatrix), B.todense(), B @ np.ones(2))
sp.save_npz(sys.argv[0] + ".npz", X)
print((sp.load_npz(sys.argv[0] + ".npz") != pickle.loads(pickle.dumps(X))).nnz)
for i, j, value in zip(*sp.find(X[:1])):
    print(i, j, value)
"""


@pytest.mark.large
def test_the_example_finds_the_kinds_of_cell(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["single_cell.py"])
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "single_cell.py"))
    assert f"{[250] * 8}" in capsys.readouterr().out


@pytest.mark.large
def test_an_ordinary_script_prints_the_same(tmp_path, server):
    pytest.importorskip("sklearn")
    (script := tmp_path / "script.py").write_text(SCRIPT)
    ours = ["-m", "teletensor_server", "run", "--address", server.url]
    outputs = [
        subprocess.run([sys.executable, *x, script], capture_output=True, text=True, timeout=100)
        for x in ([], ours)
    ]
    assert [x.returncode for x in outputs] == [0, 0], outputs[1].stderr
    assert outputs[1].stdout == outputs[0].stdout
