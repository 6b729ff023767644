"""`scipy.linalg`: decompositions, solvers and functions of matrices."""

from collections.abc import Callable
from typing import Any

import numpy as np

from teletensor._handles.apply import has_data
from teletensor._packs.calling import map_specs
from teletensor.scipy import _fetching, _serving
from teletensor.scipy._serving import Call
from teletensor.scipy._shapes import as_array, spec_of
from teletensor.scipy.linalg._miniatures import Mend, MiniatureError, results_of
from teletensor_protocol import specs
from teletensor_protocol.errors import translate
from teletensor_protocol.specs import Spec

_module = _serving.Module(globals())


def _run(call: Call, mend: Mend | None = None, edit: Callable[[Any], Any] | None = None) -> Any:
    """`edit` opens or corrects what the miniatures cannot tell."""
    try:
        results = results_of(call, mend)
    except MiniatureError as failure:
        refusal = failure.error
    else:
        return call.run(edit(results) if edit else results)
    # The server's complaint is about the real lengths, so it is worth a wait.
    result = call.run(specs.UNKNOWN)
    if not has_data(result):
        raise translate(refusal, call.name.rpartition(".")[2])
    result._known_spec()
    return result


def _each(change: Callable[[Spec], Spec]) -> Callable[[Any], Any]:
    return lambda results: map_specs(results, change)


def _with_columns(n: int | None) -> Callable[[Any], Any]:
    return _each(lambda x: specs.dense(x.shape and (*x.shape[:-1], n), x.dtype, x.order))


_module.serves(
    "solve solve_triangular cho_solve solve_toeplitz matmul_toeplitz solve_circulant inv det norm "
    "lu lu_factor cholesky ldl qr rq qr_multiply qr_update svd svdvals polar pinv pinvh schur qz "
    "rsf2csf hessenberg matrix_balance orthogonal_procrustes fiedler "
    "expm expm_frechet expm_cond cosm sinm tanm coshm sinhm tanhm "
    "solve_sylvester solve_continuous_lyapunov solve_lyapunov "
    "bandwidth issymmetric ishermitian"
)(_run)


@_module.serves("eig eigvals ordqz sqrtm logm signm fractional_matrix_power")
@_module.serves("solve_discrete_lyapunov")
def _of_open_dtype(call: Call) -> Any:
    """The values decide between real and complex, or the size chooses a method."""
    return _run(call, edit=_each(Spec.of_any_dtype))


@_module.serves("cho_factor")
def _cho_factor(call: Call) -> Any:
    factored = _run(call)
    # For a batch SciPy gives an array of flags.
    return factored if factored[1]._spec.shape else (factored[0], call["lower"])


def _mend_pivots(given: dict[str, Any]) -> None:
    lu, pivots = given["lu_and_piv"]
    given["lu_and_piv"] = lu, np.zeros(np.shape(pivots)[: np.ndim(lu) - 1], np.int32)


@_module.serves("lu_solve")
def _lu_solve(call: Call) -> Any:
    return _run(call, _mend_pivots)


def _mend_bands(given: dict[str, Any]) -> None:
    """The matrix becomes the identity."""
    bands, lower = given.get("cb_and_lower") or (given["ab"], given.get("lower"))
    diagonal = 0 if np.all(lower) else -1
    if "l_and_u" in given:
        rows, (_, above) = bands.shape[-2], given["l_and_u"]
        diagonal = min(max(above, 0), rows - 1)
        given["l_and_u"] = rows - 1 - diagonal, diagonal
    bands[...] = 0
    bands[..., diagonal, :] = 1


@_module.serves("solve_banded solveh_banded cholesky_banded cho_solve_banded")
def _banded(call: Call) -> Any:
    return _run(call, _mend_bands)


@_module.serves("lstsq")
def _lstsq(call: Call) -> Any:
    """There are residues only if the matrix has full rank."""
    return _run(call, edit=lambda x: type(x)([x[0], specs.UNKNOWN, *x[2:]]))


@_module.serves("null_space orth subspace_angles")
def _basis(call: Call) -> Any:
    return _run(call, edit=_with_columns(None))


def _mend_subset(given: dict[str, Any]) -> None:
    for name in ("subset_by_index", "eigvals"):
        if given.get(name) is not None:
            given[name] = 0, min(1, np.shape(given["a"])[-1] - 1)
    if given.get("subset_by_value") is not None:
        given["subset_by_value"] = -np.inf, np.inf
    if given.get("select_range") is not None:
        given["select_range"] = (0, 0) if given.get("select") in ("i", "index", 2) else (-1e3, 1e3)
    if "d" in given:
        given["e"] = np.ones_like(given["d"][..., 1:], given["e"].dtype)


@_module.serves("eigh eigvalsh eig_banded eigvals_banded eigh_tridiagonal eigvalsh_tridiagonal")
def _eigh(call: Call) -> Any:
    def edit(results: Any) -> Any:
        if (indices := call.get("subset_by_index")) is not None and len(indices) == 2:
            count = int(indices[1]) - int(indices[0]) + 1
            return _with_columns(count if count > 0 else None)(results)
        subsets = ("subset_by_index", "subset_by_value", "select_range", "eigvals")
        is_subset = any(call.given.get(name) is not None for name in subsets)
        return _with_columns(None)(results) if is_subset else results

    return _run(call, _mend_subset, edit)


@_module.serves("toeplitz hankel circulant")
def _from_vectors(call: Call) -> Any:
    """Some of SciPy's versions flatten a matrix, and others take it for a batch."""
    vectors = [call.spec(name).shape for name in ("c", "r") if call.get(name) is not None]
    return _run(call) if all(x and len(x) == 1 for x in vectors) else call.run(specs.UNKNOWN)


@_module.serves("block_diag")
def _block_diag(call: Call) -> Any:
    call.given["arrs"] = tuple(map(as_array, call["arrs"]))
    blocks = list(map(spec_of, call["arrs"]))
    if not all(x.is_known and len(x.shape) <= 2 for x in blocks):
        return call.run(specs.UNKNOWN)
    rows, columns = zip(*((1, 1, *x.shape)[-2:] for x in blocks), strict=True)
    return call.run(
        specs.dense((sum(rows), sum(columns)), np.result_type(*(x.dtype for x in blocks)))
    )


@_module.serves(
    "kron khatri_rao companion fiedler_companion leslie convolution_matrix diagsvd "
    "solve_continuous_are solve_discrete_are"
)
def _one_matrix(call: Call) -> Any:
    return call.run(specs.UNKNOWN)


def _unknowns(count: int, first: Any) -> Any:
    """For a batch SciPy gives a list."""
    is_batch = len(spec_of(first).shape or ()) > 2
    return (list if is_batch else tuple)([specs.UNKNOWN] * count)


@_module.serves("qr_insert qr_delete")
def _changed_qr(call: Call) -> Any:
    return call.run(_unknowns(2, call["Q"]))


@_module.serves("cdf2rdf")
def _cdf2rdf(call: Call) -> Any:
    return call.run((specs.UNKNOWN, specs.UNKNOWN))


@_module.serves("cossin")
def _cossin(call: Call) -> Any:
    first = call["X"] if call["p"] or call["q"] else call["X"][0]
    results = _unknowns(3, first)
    if call["separate"]:
        pair = specs.UNKNOWN, specs.UNKNOWN
        results = type(results)([pair, specs.UNKNOWN, pair])
    return call.run(results)


funm = _fetching.wrap(_module.original.funm)
