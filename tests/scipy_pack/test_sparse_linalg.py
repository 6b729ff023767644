"""The solvers of `scipy.sparse.linalg`, on sparse arrays and dense handles."""

import inspect

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg

import teletensor as tt
from support.sparse import assert_same, compare_all, remote, sample, untidy
from teletensor.scipy.sparse import linalg

pytestmark = pytest.mark.usefixtures("shared_ctx")
SEED = "rng" if "rng" in inspect.signature(scipy.sparse.linalg.svds).parameters else "random_state"


def arrays(kind="csr_array", dtype=float):
    rng, x = np.random.default_rng(0), sample("csr_array", (12, 12))
    definite = getattr(scipy.sparse, kind)(x @ x.T + 50 * scipy.sparse.eye(12)).astype(dtype)
    return {
        "A": definite,
        "D": definite.toarray(),
        "X": sample(kind, (12, 9), 1, dtype),
        "U": untidy(kind),
        "b": rng.normal(size=12).astype(dtype),
        "B": rng.normal(size=(12, 2)).astype(dtype),
    }


MAIN = f"""
linalg.cg(A, b), linalg.cg(D, b, rtol=1e-9), linalg.cg(local_A, b, b)
linalg.cg(A, local_b, maxiter=2)
linalg.cg(A, b, M=sparse.diags(1 / A.diagonal())), linalg.cg(A, B[:, :1])
linalg.cg(X, b)
linalg.cg(A, b[1:])
linalg.spsolve(A, b), linalg.spsolve(A, B), linalg.spsolve(A.tocsc(), X.tocsc())
linalg.spsolve(D, b)
linalg.spsolve(A, b[1:])
linalg.eigsh(A, 3, v0=b), linalg.eigsh(D, k=2, v0=local_b, which="SA", return_eigenvectors=False)
linalg.eigsh(A, 12)
linalg.svds(X, 3, v0=b[:9]), linalg.svds(D, 2, {SEED}=1)
linalg.svds(X.T, 2, {SEED}=np.random.default_rng(2))
linalg.svds(X, 9)
linalg.norm(X), linalg.norm(U), linalg.norm(X, 1), linalg.norm(X, axis=0)
"""
OTHERS = f"""
linalg.gmres(A, b, restart=5), linalg.bicgstab(A, b), linalg.minres(A, b), linalg.qmr(A, b)
linalg.bicg(A, b), linalg.cgs(A, b), linalg.tfqmr(A, b)
linalg.lsqr(X, b, damp=0.5)[:3], linalg.lsmr(X, b)[:3]
len(linalg.lsqr(X, b)), len(linalg.lsmr(X, b))
linalg.spsolve_triangular(sparse.tril(A, format="csr"), b), linalg.inv(A.tocsc())
linalg.expm(A.tocsc() / 1000).toarray(), linalg.matrix_power(A, 5)
linalg.spsolve(U + sparse.eye(5), b[:5], permc_spec="NATURAL")
linalg.eigsh(A, 2, sigma=0, v0=b), linalg.eigs(A, 2, v0=b), linalg.eigsh(D, 12)
linalg.svds(X, 2, v0=b[:9], return_singular_vectors=False)
linalg.svds(X, 2, v0=b[:9], return_singular_vectors="vh")
linalg.svds(X, 2, {SEED}=np.random.RandomState(3)), linalg.svds(X, 2, solver="lobpcg", {SEED}=0)
linalg.svds(X, 2, which="other")
"""


def test_the_main_solvers():
    compare_all(MAIN, arrays(), exact=False)


@pytest.mark.large
@pytest.mark.parametrize(("kind", "dtype"), [("csc_matrix", np.float32), ("coo_array", float)])
def test_all_the_solvers(kind, dtype):
    compare_all(MAIN + OTHERS, arrays(kind, dtype), exact=False)


def test_a_call_with_a_callback_or_an_operator_runs_here():
    given, turns = arrays(), []
    matrix, b = given["A"], given["b"]
    expected = scipy.sparse.linalg.cg(matrix, b)[0]
    with pytest.warns(UserWarning, match="cg with these arguments"):
        found, _ = linalg.cg(remote(matrix), remote(b), callback=turns.append)
    np.testing.assert_array_equal(found, expected)
    operator = linalg.LinearOperator(matrix.shape, lambda v: v)
    np.testing.assert_array_equal(linalg.cg(remote(matrix), b, M=operator)[0], expected)
    assert len(turns) > 2


def test_solvers_do_not_wait_and_can_be_traced(shared_ctx):
    given = arrays()
    matrix, b = remote(given["A"]), remote(given["b"])

    def work(matrix, b, linalg=linalg):
        return linalg.cg(matrix, b)[0], linalg.svds(matrix, 2, v0=b)[1] * 2

    before = shared_ctx.stats().round_trips
    assert [x.dtype for x in work(matrix, b)] == [float, float]
    assert shared_ctx.stats().round_trips == before
    expected = work(given["A"], given["b"], scipy.sparse.linalg)
    assert_same(tt.function(work)(matrix, b), expected, exact=False)
