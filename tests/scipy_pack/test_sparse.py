"""Sparse arrays on the server give what SciPy's give: classes, dtypes, values and exceptions."""

import copy
import pickle

import numpy as np
import pytest
import scipy.sparse

import teletensor as tt
from support.sparse import KINDS, assert_same, compare_all, remote, sample, untidy
from teletensor.scipy import sparse

pytestmark = pytest.mark.usefixtures("shared_ctx")
QUICK = ("csr_array",)
each_kind = pytest.mark.parametrize(
    "kind", [pytest.param(x, marks=[] if x in QUICK else [pytest.mark.large]) for x in KINDS]
)


def arrays(kind, dtype=float):
    rng = np.random.default_rng(1)
    shapes = {"u": 6, "v": 5, "D": (6, 5), "W": (5, 3), "L": (2, 6)}
    return {
        **{name: rng.normal(size=shape) for name, shape in shapes.items()},
        "X": sample(kind, dtype=dtype),
        "Y": sample(kind, seed=1),
        "S": sample(kind, (5, 5), 2),
        "U": untidy(kind),
        "rows": np.array([4, 0, 0, -1]),
        "columns": np.array([1, 3, 2, 2]),
    }


ARITHMETIC = """
X @ v, X @ W, u @ X, L @ X, X @ v[:, None], X.dot(v), X.T @ u
X @ local_v, local_L @ X, X @ list(local_v), local_u @ X
X @ S, X.T @ Y, X @ local_S, local_X @ S, U @ U
X @ u
X @ Y
X @ 2
X * 2, 2.5 * X, X * np.float32(2), X * v[0], v[0] * X, X / 4, X / v[0], -X, abs(X), round(X, 1)
X * Y
X * S
X * v
local_u * X
u * X
local_X * Y
X + Y, X - Y, X + local_Y, local_X - Y, X + 0, sum([X, Y]), U + U
X + D, D - X, local_D + X, X - v
X + 1
X + S
X + "text"
X.multiply(Y), X.multiply(v), X.multiply(u[:, None]), X.multiply(D), X.multiply(3)
X.multiply(local_v), X.multiply(X.tocsr()[[0]])
X.multiply(u)
X / u[:, None]
X / Y
X.maximum(Y), X.minimum(0), X.maximum(1), X.minimum(D)
X > 0, X < Y, X != Y, X == 0, X >= 1, X > D, X != 0, 1 < X
X == S
X.power(2), X.power(2, dtype=np.float32), U.power(2), U.log1p(), U.sqrt(), Y.sign(), Y.expm1()
X.power(0)
np.log1p(abs(Y)), np.sqrt(U), np.abs(X), np.tanh(Y)
S**2
X**3
X.astype(np.float32), X.astype(int), U.astype(bool), X.conj(), X.real, X.imag, (X * 1j).conj()
X.astype(int, casting="safe")
sparse.diags(u) @ X, X @ sparse.diags_array(v), sparse.diags(local_u) * 2 @ X
"""
REDUCTIONS = """
X.sum(), X.sum(0), X.sum(axis=1), X.sum(-1, dtype=np.float32), np.sum(X), np.sum(X, axis=0), U.sum()
X.mean(), X.mean(0), X.mean(axis=1), np.mean(X)
X.max(2)
X.max(), X.min(), X.max(0), X.min(axis=1), U.max(1), X.nanmax(), X.argmax(0), X.argmin(axis=1)
X.argmax(), X.argmin()
X.nnz, X.size, U.nnz, int(U.count_nonzero()), X.shape, X.ndim, X.format, (X @ S).nnz
X.getnnz(0), X.getnnz(axis=1), X.getnnz()
X.count_nonzero(axis=0)
X.diagonal(), X.diagonal(2), X.diagonal(-9), S.trace(), U.trace(1), U.nonzero(), sparse.find(U)
X.toarray(), X.todense(), U.toarray(order="F"), X.toarray().flags.f_contiguous
out = D.astype(X.dtype); X.toarray(out=out), out
X.toarray(out=v)
out = sparse.csr_matrix(X).sum(0) * 0; sparse.csr_matrix(X).sum(0, out=out) is out, out
X.max(0, out=v)
"""
SHAPES = """
X.T, X.transpose(copy=True), X.tocsr(), X.tocsc(), X.tocoo(), X.copy(), U.tocsr(), U.tocoo()
X.todia(), X.todia() @ v, X.todia().T, X.todia().nnz, X.asformat("csc"), X.todia() + Y
X.asformat("other")
X.transpose((0, 0))
X.reshape(3, 10), X.reshape((-1, 2), order="F"), X.reshape(6, 5)
X.reshape(4, 4)
X.resize(3, 7); X
X.getrow(2), X.getcol(-1), X.getH(), X.get_shape(), X.asfptype()
X.getrow(6)
X.shape = (5, 6); X
len(X)
bool(X)
U.sum_duplicates(); U, U.data, U.has_canonical_format
U.eliminate_zeros(); U, U.data
a = U.has_sorted_indices; U.sort_indices(); a, U.has_sorted_indices, U.indices, U.indptr
U.sorted_indices().data, U.data
X.row, X.col, X.coords
X.setdiag(7); S.setdiag(v[:3], k=1); X, S
sparse.hstack([X, Y]), sparse.vstack([X, local_Y, S], format="csc"), sparse.hstack([X, D])
sparse.vstack([X, X.T])
sparse.bmat([[X, None], [None, S]]), sparse.block_diag([X, S], format="csr")
sparse.kron(X, S, format="csr"), sparse.kronsum(S, S), sparse.tril(X, -1), sparse.triu(X, k=1)
sparse.issparse(X), sparse.isspmatrix(X), sparse.isspmatrix_csr(X), sparse.issparse(D)
isinstance(X, sparse.csr_matrix), isinstance(X, sparse.sparray), isinstance(local_X, type(X))
"""
INDEXING = """
X[1:4], X[:, 1:3], X[::-2, ::2], X[4:2], X[...], X[1:2, :]
X[2, 3], X[-1, -1], X[rows[0], 1], U[0, 3]
X[2], X[:, 1], X[2, 1:]
X[rows], X[:, columns], X[[1, 2]], X[local_rows, 1:], X[[]], U[[0, 0]], X[rows][:, columns]
X[rows, columns], X[rows[:, None], columns], X[np.ix_([0, 1], [2, 3, 4])]
X[u > 0], X[:, v > 0], X[local_u > 0], X[u > 9], X[u > 0][:, v < 0].sum(0)
Z = X[u > 0]; Z @ W, Z.T, Z + Z, Z.multiply(u[u > 0][:, None]), sparse.vstack([Z, X]), Z[1:]
X[D > 0]
X[Y > 0]
list(X.tocsr()[:2])
X[6]
X[:, -6]
X[rows + 3]
X[v > 0]
X[0, 0, 0]
X[1.5]
X[0, 1] = 4; X[2:4, 1:3] = W[:2, :2]; X[rows[:2], columns[:2]] = v[:2]; X
X[X > 1] = 1; X[u > 0] = 0; X
X[9, 0] = 1; X
"""
ALIASING = """
X.data = np.log1p(abs(X.data)); X
X.data *= 2; X.data[:2] = 1; np.log1p(abs(X.data), out=X.data); X
T, C, A = X.T, X.copy(), X.tocoo(); X.data *= 2; T, C, A
A, B = type(X)(X), type(X)(X, copy=True); X *= 3; X /= 2; X, A, B
A, B, C = X.astype(float, copy=False), X * 1, X.astype(float); X.data += 1; A is X, B, C
T = X.T; X.data = X.data * 2; X, T
T = X.T; X += Y; X, T
data = X.data; X.data = data; data += 1; X
A = X.real; A.data *= 2; X
A = X.reshape(3, 10); A.data *= 2; X
A = U.log1p(); A.data, U.data
data = U.data; U.sort_indices(); data *= 2; U, data
i, j = X.nonzero(); T = X.T; X[int(i[0]), int(j[0])] = 9; X.data *= 2; X, T
data = X.data; X[:2] = 1; X, data
A = X.tocsr(); A.data *= np.repeat(u, np.diff(A.indptr)); A.data /= v[A.indices]; A, X
X.data[X.data < 0] = 0; X.eliminate_zeros(); X
"""
MATRICES = """
m = X.sum(1); m.A1, m.A, m.T, m.ravel(), m.flatten(), np.ravel(m), m.reshape(-1), m.squeeze()
m = X.todense(); m[0], m[:, 1], m[1, 2], m[m > 0], m[rows], list(m)[1], m.copy(), m.astype(int)
m = X.todense(); m * W, L * m, local_L * m, 2 * m, m * 2, m @ v, m.T * m, np.multiply(local_D, m)
m = X.todense(); m + D, D - m, 1 / (m + 99), np.exp(m / 9), -m, m > 0, np.where(m > 0, m, 1)
m = X.todense(); m.sum(0), m.mean(axis=1), m.max(), np.sum(m, 1), m.argmax(1), m.cumsum(), m.std(0)
m = X.todense(); np.concatenate([m, m]), m.diagonal(), np.diag(m), np.dot(m, v), m.clip(0, 1)
m = S.todense(); m **= 2; m += 1; m *= m; m[0] = 3; m, m.H
X.todense() * D
X.multiply(1 / (X.sum(1) + 99)), X - X.mean(0), X @ S.sum(1), X.sum(0) * S, X.multiply(X.sum(0))
X[X.sum(1).A1 > 0], X[:, np.ravel(X.sum(0)) > 0]
"""


@each_kind
@pytest.mark.parametrize(
    "lines", ["ARITHMETIC", "REDUCTIONS", "SHAPES", "INDEXING", "ALIASING"], ids=str.lower
)
def test_lines_give_what_scipy_gives(kind, lines):
    compare_all(globals()[lines], arrays(kind))


@pytest.mark.large
@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.complex128, bool])
def test_other_dtypes(dtype):
    compare_all(ARITHMETIC + REDUCTIONS, arrays("csr_array", dtype), exact=False)


def test_dense_results_of_matrices_behave_as_np_matrix():
    compare_all(MATRICES, arrays("csr_matrix"), exact=False)
    x = sample("csr_matrix")
    totals = remote(x).sum(1)
    np.testing.assert_array_equal(np.asarray(totals).ravel(), x.sum(1).A1)
    assert type(tt.asarray(totals)) is tt.TensorHandle
    with pytest.warns(UserWarning, match="of a matrix"):
        assert np.ptp(totals) == np.ptp(x.sum(1))


@each_kind
def test_constructors(kind):
    lines = """
    new(D * (D > 0)), new(local_D), new(X), new(local_X.tolil()), new((3, 4), dtype=int)
    new(D, dtype=np.float32), new(X, dtype=complex), new([[1, 0], [0, 2]]), new(D.astype(int))
    new(v)
    new(D, shape=(2, 2)).toarray() if "coo" in new.__name__ else 0
    new((v[:4], (rows % 6, columns))), new((v[:4], (rows % 6, [0, 1, 1, 1])), (7, 7)).toarray()
    new((v[:4], (rows % 6 * 1.0, columns * 1.0)), shape=(7, 7))
    new((v[:4], (rows, columns)), shape=(7, 7))
    new((v[:4], (rows % 6, columns)), shape=(3, 3))
    new((v, (rows % 6, columns)))
    A = new((v[:4], (rows % 6, columns)), shape=(7, 7)); B = new(A, copy=True); v *= 2; A, B
    """
    if not kind.startswith("coo"):
        lines += """
        A = new((v[:4], columns, [0, 1, 1, 4])); v *= 2; A, A.indices, A.indptr
        A = new((v[:4], columns, np.array([0, 1, 4, 4, 4])), (4, 4), copy=True); v *= 2; A
        new((v[:4], columns, [0, 4]), shape=(4, 4))
        """
    compare_all(lines.replace("new", f"sparse.{kind}"), arrays(kind))


def test_builders():
    lines = """
    sparse.eye(4), sparse.eye_array(3, 5, k=1, dtype=int), sparse.identity(3, format="csr")
    sparse.diags([-1.0, 2, -1], [-1, 0, 1], shape=(5, 5))
    sparse.diags([v, u], [1, 0], format="csc")
    sparse.diags_array(v, offsets=-2), sparse.diags(v, dtype="f")
    sparse.diags([v, v], [0])
    sparse.diags(v, shape=(9, 9))
    sparse.dia_array((W.T, [0, 1, -9]), shape=(5, 5)).toarray(), sparse.eye(5) - S
    sparse.kron(sparse.eye(2), S).tocsr().toarray()
    """
    compare_all(lines, arrays("csr_array"))


def test_formats_that_the_server_lacks_are_scipys_own():
    x = sample("csr_array")
    for name in ("tolil", "todok", "tobsr"):
        local = getattr(remote(x), name)()
        assert type(local) is type(getattr(x, name)()) and (local != x).nnz == 0


@pytest.mark.parametrize("kind", ["csr_array", "csc_array"])
def test_a_product_in_pieces_has_scipys_bits(kind):
    x, rng = sample(kind, (1500, 1000), dtype=np.float32), np.random.default_rng(0)
    on_server = remote(x)
    for y in (rng.random(1000), rng.random((3, 1000), np.float32).T, rng.random((1000, 1))):
        assert_same(on_server @ remote(y), x @ y)
    assert_same(on_server[[7, 3, -1]], x[[7, 3, -1]])


def test_ops_do_not_wait_and_nothing_is_downloaded(shared_ctx):
    x, w = remote(sample("csr_matrix", (300, 200))), tt.ones((200, 2))
    before = shared_ctx.stats()
    kept = x[x.sum(1).A1 > 0][:, x.getnnz(0) > 1]
    scaled = (sparse.diags(1 / x.sum(1).A1) @ x).power(2).log1p()
    scaled.data *= 2
    scaled.eliminate_zeros()
    results = scaled @ w, kept.T @ kept, kept.multiply(kept.mean(0)).tocsr().sum(1)
    assert repr(x).startswith("csr_matrix(shape=(300, 200), dtype=float64, nnz=")
    assert "shape=(None, None)" in str(kept)
    assert (np.asarray(x).dtype, np.asarray(x).shape) == (object, ())  # as for SciPy's
    after = shared_ctx.stats()
    assert after.round_trips - before.round_trips == 0
    assert after.bytes_received - before.bytes_received < 5000
    assert results[1].resolve().shape == (200, 200)


def test_mistakes_are_raised_on_their_line_with_the_real_lengths():
    with pytest.raises(ValueError, match=r"matmul: .*mismatch") as caught:
        remote(sample("csr_array", (60, 50))) @ tt.ones(40)
    assert not {"37", "31", "29"} & set(str(caught.value).replace("=", " ").split())


def test_a_failed_assignment_destroys_nothing():
    x = remote(sample("csr_array"))
    with pytest.raises(IndexError):
        x[tt.asarray([99])] = 1.0
    assert_same(x, sample("csr_array"))


def test_copies_and_pickles():
    x = remote(sample("csr_array"))
    shallow, deep = copy.copy(x), copy.deepcopy(x)
    x.data *= 2
    assert_same((shallow, deep), (2 * sample("csr_array"), sample("csr_array")))
    with pytest.raises(TypeError, match="resolve"):
        pickle.dumps(x)


def test_a_densifying_comparison_warns_as_scipys_does():
    with pytest.warns(scipy.sparse.SparseEfficiencyWarning):
        assert (remote(sample("csr_array")) == 0).shape == (6, 5)
