"""`teletensor.scipy.linalg`, against SciPy's."""

import subprocess
import sys

import numpy as np
import pytest
import scipy
import scipy.linalg

import teletensor as tt
from support.scipy_calls import (
    assert_same,
    cases,
    check_call,
    check_traced,
    computing,
    noise,
    skip_between_versions,
)
from teletensor._packs import calling
from teletensor.scipy import linalg
from teletensor_protocol import specs

pytestmark = pytest.mark.usefixtures("shared_ctx")

N = 9
CALLS = cases(
    scipy.linalg,
    """
    lu(tall)
    lu(wide, permute_l=True)
    lu(a, p_indices=True, overwrite_a=True)
    lu_factor(tall)
    lu_solve(lu_factor(a), v)
    lu_solve(lu_factor(local_a), b, trans=1, overwrite_b=True)
    cholesky(pos, lower=True)
    cho_factor(pos, True)
    cho_solve(cho_factor(pos), b)
    cho_solve(cho_factor(local_pos, lower=True), v, check_finite=False)
    solve(a, v)
    solve(local_a, b, assume_a="gen")
    solve(pos, b, assume_a="pos", lower=True)
    solve_triangular(a, b, "T", True, True)
    solve_triangular(a, v)
    solve_banded((2, 3), bands, b)
    solve_banded([1, 1], bands[..., :3, :], v)
    solveh_banded(upper_bands, b)
    cholesky_banded(upper_bands[..., ::-1, :], lower=True)
    cho_solve_banded((cholesky_banded(upper_bands), False), v)
    solve_toeplitz(v, b)
    solve_toeplitz((v, v * 2), v)
    matmul_toeplitz((v, short), tall.mT[..., :2])
    solve_circulant(v, b)
    inv(a)
    det(a)
    norm(v)
    norm(tall, 2, (-2, -1))
    norm(tall, axis=-2, keepdims=True)
    ldl(pos)
    qr(tall)
    qr(wide, mode="economic", pivoting=True)
    qr(tall, mode="r")
    qr(tall, mode="raw")
    rq(tall)
    qr_multiply(a, b, "left")
    qr_update(*qr(a), v, v)
    qr_insert(*qr(a), v, 2, "col")
    qr_delete(*qr(a), 1, 2)
    svd(tall)
    svd(wide, full_matrices=False, lapack_driver="gesvd")
    svd(tall, compute_uv=False)
    svdvals(wide)
    lstsq(tall, v)
    lstsq(tall, b, lapack_driver="gelss")
    pinv(tall, return_rank=True)
    pinvh(pos)
    polar(tall, "left")
    null_space(wide)
    orth(tall)
    subspace_angles(tall, b)
    orthogonal_procrustes(tall, tall * tall)
    eig(a)
    eig(a, pos, left=True, homogeneous_eigvals=True)
    eigvals(a)
    eigh(pos)
    eigh(pos, subset_by_index=[2, 7])
    eigh(pos, subset_by_index=(8, 8), eigvals_only=True)
    eigh(pos, pos @ pos, subset_by_value=(-np.inf, 0.02))
    eigvalsh(pos, subset_by_index=(0, 2))
    eigvalsh(pos, subset_by_value=[60, 1e9], driver="evx")
    eig_banded(upper_bands, select="i", select_range=(5, 7))
    eigvals_banded(upper_bands)
    eigh_tridiagonal(v.real, v.real[1:], select="v", select_range=(0, 9))
    eigvalsh_tridiagonal(v.real, v.real[1:])
    schur(a)
    schur(a, "complex", sort="lhp")
    rsf2csf(*schur(a))
    cdf2rdf(*eig(a.real))
    qz(a, pos)
    ordqz(a, pos)
    hessenberg(a, calc_q=True)
    matrix_balance(a, separate=True)
    cossin(qr(a)[0], 4, 3)
    cossin(qr(a)[0], 4, 4, separate=True)
    expm(a)
    expm_frechet(a, pos / 100)
    expm_cond(a[..., :3, :3])
    cosm(a)
    sinm(a)
    tanm(a)
    coshm(a)
    sinhm(a)
    tanhm(a / 10)
    sqrtm(a)
    sqrtm(pos)
    signm(pos)
    fractional_matrix_power(a, 2)
    solve_sylvester(a, pos[..., :3, :3], b)
    solve_continuous_lyapunov(a, pos)
    solve_discrete_lyapunov(a / 100, pos)
    solve_continuous_are(a, b, pos, np.eye(3))
    solve_discrete_are(a / 20, b, pos, np.eye(3))
    bandwidth(a)
    issymmetric(pos, atol=1e-3)
    ishermitian(a)
    block_diag(a, v, [[1, 2]], 3)
    toeplitz(v)
    toeplitz(v, short)
    hankel(v, short)
    circulant(v)
    fiedler(v)
    companion(v)
    leslie(v, v[1:])
    convolution_matrix(v, 4, "same")
    diagsvd(short, 9, 6)
    khatri_rao(a, wide)
    kron(b, tall)
    """,
)
REFUSED = cases(
    scipy.linalg,
    """
    solve(tall, v)
    solve(a, short)
    solve(a * 0, v)
    solve_triangular(a * 0, v)
    cholesky(-pos)
    cho_solve(cho_factor(pos), short)
    lu(v)
    lu_factor(a * np.nan)
    expm(tall)
    eigh(pos, subset_by_index=(5, 9))
    eigh(pos, subset_by_index=(5, 3))
    solve_banded((1, 1), bands, v)
    qr(a, mode="none")
    """,
)


def arrays(dtype=float, order="C", batch=()):
    def made(*shape):
        return noise(*batch, *shape, dtype=dtype, order=order)

    a, upper_bands = made(N, N), made(3, N)
    upper_bands[..., -1, :] = 60
    pos = a @ a.conj().mT + np.eye(N, dtype=dtype)
    return {
        "a": a,
        "pos": np.asarray(pos, order=order),
        "b": made(N, 3),
        "tall": made(N, 6),
        "wide": made(6, N),
        "bands": made(6, N),
        "upper_bands": upper_bands,
        "v": noise(N, dtype=dtype),
        "short": noise(6, dtype=dtype),
    }


@pytest.mark.parametrize("line", CALLS)
def test_a_call_gives_scipys_results(line, shared_ctx):
    skip_between_versions(line, "kron")
    assert check_call(linalg, scipy.linalg, computing(line, arrays()), shared_ctx)


@pytest.mark.parametrize("line", REFUSED)
def test_a_bad_call_raises_scipys_error(line):
    assert not check_call(linalg, scipy.linalg, computing(line, arrays()))


@pytest.mark.large
@pytest.mark.parametrize("line", CALLS)
def test_other_dtypes_orders_and_batches(line):
    is_recent = scipy.__version__ >= "1.16"  # before, sqrtm gave long doubles and none took batches
    complex_ = "c16" if is_recent or not line.startswith("sqrtm") else "c8"
    kinds = [("f4", "F", ()), (complex_, "C", ()), ("i8", "C", ())]
    for kind in kinds + [("f8", "C", (5,))] * is_recent:
        check_call(linalg, scipy.linalg, computing(line, arrays(*kind)))


@pytest.mark.large
@pytest.mark.parametrize("line", CALLS)
def test_in_a_function_of_any_lengths(line):
    check_traced(linalg, scipy.linalg, computing(line, arrays()))


def test_every_served_function_is_tried():
    untried = set(linalg._served) - {line.partition("(")[0] for line in CALLS}
    assert untried == {"logm", "solve_lyapunov", "fiedler_companion"}


def test_logm():
    """SciPy estimates a norm with random vectors, so its own bits vary."""
    a = arrays()["pos"]
    np.testing.assert_allclose(
        linalg.logm(tt.asarray(a)).resolve(), scipy.linalg.logm(a), atol=1e-9
    )


def test_factors_pass_to_solvers_without_waiting(shared_ctx):
    pos, b = (tt.asarray(arrays()[name]) for name in ("pos", "b"))
    tt.resolve(pos, b)
    before = shared_ctx.stats().round_trips
    factor = linalg.cho_factor(pos, lower=True)
    x = linalg.lu_solve(linalg.lu_factor(pos), linalg.cho_solve(factor, b))
    w, v = linalg.eigh(pos, subset_by_index=(1, 5))
    assert factor[1] is True
    assert (x.shape, x.dtype, w.shape, v.shape) == ((N, 3), np.float64, (5,), (N, 5))
    assert shared_ctx.stats().round_trips == before


def test_a_handler_catches_a_failed_factorisation():
    try:
        linalg.cholesky(tt.asarray(-np.eye(3)))
    except linalg.LinAlgError as error:
        assert str(error).startswith("cholesky: ")
    else:
        pytest.fail("nothing was raised")


def test_a_shape_error_is_raised_at_the_call_with_the_real_lengths():
    with pytest.raises(ValueError, match=r"\(30, 30\).*\(20,\)"):
        linalg.solve_triangular(tt.eye(30), tt.ones(20))


@pytest.mark.parametrize("pivots", [[0, 1, 3], [0, -1, 2], [2**32, 1, 2], [0, 1], [0.0, 1.0, 2.0]])
def test_bad_pivots_are_refused(pivots):
    arguments = (tt.eye(3), tt.asarray(pivots)), tt.ones(3)
    with pytest.raises((ValueError, TypeError), match="pivots"):
        calling.call("scipy.linalg.lu_solve", arguments, {}, specs.UNKNOWN).resolve()


def test_inputs_are_left_as_they_were():
    a = arrays(order="F")["a"]
    handle = tt.asarray(a)
    lu, pivots = linalg.lu_factor(handle, overwrite_a=True)
    linalg.lu_solve((lu, pivots), handle, overwrite_b=True).resolve()
    assert_same(handle.resolve(), a)
    assert_same(pivots.resolve(), scipy.linalg.lu_factor(a)[1])


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_unchecked_values_neither_hang_nor_crash(bad):
    a = arrays()["a"]
    a[0, 0] = a[4, 2] = bad
    for function in (linalg.svd, linalg.eig, linalg.eigh, linalg.pinv, linalg.schur):
        with pytest.raises(ValueError, match="infs or NaNs"):
            function(tt.asarray(a), check_finite=False)
    with pytest.raises(ValueError, match="infs or NaNs"):
        linalg.logm(tt.asarray(np.triu(a)))
    lu, _ = linalg.lu_factor(tt.asarray(a), check_finite=False)
    assert not np.isfinite(lu.resolve()).all()


def test_local_arrays_stay_here():
    assert type(linalg.expm(np.eye(2))) is np.ndarray
    assert linalg.LinAlgError is scipy.linalg.LinAlgError


def test_a_function_as_an_argument_runs_here():
    a = arrays()["a"]
    with pytest.warns(UserWarning, match="does not run on the server"):
        found = linalg.schur(tt.asarray(a), "complex", sort=lambda x: x.real > 0)
    assert_same(found[0], scipy.linalg.schur(a, "complex", sort=lambda x: x.real > 0)[0])


def test_the_gradients_are_not_loaded_with_it():
    code = "import sys, teletensor.scipy.linalg; sys.exit('teletensor._gradients' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


GRADIENTS = {
    "triangular": lambda a, b: linalg.solve_triangular(a, b),
    "triangular T": lambda a, b: linalg.solve_triangular(a, b[:, 0], "T", lower=True),
    "triangular C": lambda a, b: linalg.solve_triangular(a, b, 2, unit_diagonal=True),
    "cho_solve": lambda a, b: linalg.cho_solve((a, True), b),
    "cho_factor": lambda a, b: linalg.cho_solve(linalg.cho_factor(a), b[:, 0]),
    "cholesky": lambda a, b: linalg.cholesky(a, lower=True) @ b,
    "solve": lambda a, b: linalg.solve(a, b[:, 0]),
    "solve transposed": lambda a, b: linalg.solve(a.real, b.real, transposed=True),
    "solve sym": lambda a, b: linalg.solve(a, b, assume_a="sym", lower=True),
    "solve pos": lambda a, b: linalg.solve(a, b, assume_a="pos"),
    "expm": lambda a, b: linalg.expm(a / 10) @ b,
}


def _system(dtype):
    return noise(4, 4, dtype=dtype) / 3 + 6 * np.eye(4), noise(4, 2, dtype=dtype)


@pytest.mark.parametrize("name", GRADIENTS)
def test_gradients(name):
    tt.check_gradients(GRADIENTS[name], *_system(complex))


@pytest.mark.large
@pytest.mark.parametrize("name", GRADIENTS)
def test_second_gradients_in_a_function(name):
    tt.check_gradients(GRADIENTS[name], *_system(float), order=2, traced=True)
