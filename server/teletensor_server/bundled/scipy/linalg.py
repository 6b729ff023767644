"""The ops of `scipy.linalg`."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import linalg

from teletensor_protocol.errors import InvalidTypeError, InvalidValueError
from teletensor_server.backends.on_numpy import durations
from teletensor_server.backends.on_numpy.stoppable import NOTICEABLE_SECONDS
from teletensor_server.bundled.scipy.guards import APART, arrays_in, copied, is_tame, lent
from teletensor_server.bundled.scipy.table import Arguments, served

# ---- How long they take

# Takes the rows and columns of each matrix, of which a vector has one row. Gives nanoseconds.
_Work = Callable[[list[tuple[int, int]]], float]
_SECONDS_PER_CALL = 3e-4  # SciPy goes through most batches in Python
_INDICES = ("subset_by_index", "subset_by_value", "select_range", "l_and_u", "axis")


def _seconds(work: _Work, *, takes_any_values: bool = False) -> Callable[[Arguments], float]:
    def estimate(given: Arguments) -> float:
        arrays = list(arrays_in({name: x for name, x in given.items() if name not in _INDICES}))
        count = math.prod(np.broadcast_shapes(*(x.shape[:-2] for x in arrays)))
        sides: list[Any] = [(1, 1, *x.shape)[-2:] for x in arrays]
        seconds = count * (_SECONDS_PER_CALL + work(sides) / 1e9)
        seconds += abs(given.get("lwork") or 0) / 1e8
        if seconds >= NOTICEABLE_SECONDS:
            return float(seconds)
        is_safe = all(x.size for x in arrays) if takes_any_values else is_tame(arrays)
        return float(seconds * durations.slowness_of(arrays)) if is_safe else APART

    return estimate


def _elements(sides: list[tuple[int, int]]) -> float:
    return sum(m * n for m, n in sides)


def _cubic(nanoseconds: float, *, is_full: bool = False) -> Callable[[Arguments], float]:
    """A full decomposition has a square factor of the longer side."""

    def work(sides: list[tuple[int, int]]) -> float:
        short, long = max(map(min, sides)), max(map(max, sides))
        return (nanoseconds * short + 50) * long * (long if is_full else short)

    return _seconds(work)


def _substituting(sides: list[tuple[int, int]]) -> float:
    return 10 * _elements(sides) + sides[0][0] * sides[-1][0] * sides[-1][1]


def _banded(sides: list[tuple[int, int]]) -> float:
    return (40 + 10 * sides[0][0]) * _elements(sides)


def _of_vectors(power: int, nanoseconds: float) -> Callable[[Arguments], float]:
    """For matrices that are given by a row, a column or a few diagonals."""

    def work(sides: list[tuple[int, int]]) -> float:
        return float(nanoseconds * _elements(sides) ** power + 1e5 * math.prod(m for m, _ in sides))

    return _seconds(work)


def _building(given: Arguments) -> float:
    lengths = [x for x in given.values() if isinstance(x, int | np.integer) or np.ndim(x) == 0]
    extra = sum(abs(int(n)) for n in lengths if n is not None and not isinstance(n, str))
    return _of_vectors(2, 20)(given) + extra * (extra + sum(x.size for x in arrays_in(given))) / 1e7


def _side_by_side(sides: list[tuple[int, int]]) -> float:
    return 20 * sum(m for m, _ in sides) * sum(n for _, n in sides) + 1e4 * len(sides)


def _is_spectral(given: Arguments) -> bool:
    axes = np.ndim(given["a"]) if given["axis"] is None else np.size(given["axis"])
    return axes == 2 and given["ord"] in (2, -2, "nuc")


def _norm(given: Arguments) -> float:
    if _is_spectral(given):
        return _cubic(20)(given) if given["axis"] is None else APART
    return np.size(given["a"]) * (1e-8 if given["ord"] is None else 1e-7)


# ---- What LAPACK takes on trust


def _check_pivots(given: Arguments) -> None:
    lu, pivots = given["lu_and_piv"]
    pivots = np.array(pivots)  # the wrapper counts them from 1 in place
    if pivots.size and pivots.dtype.kind not in "iu":
        raise InvalidTypeError(f"the pivots have to be integers, not {pivots.dtype}")
    n = np.shape(lu)[-1] if np.ndim(lu) else 1
    if pivots.shape[-1:] != (n,) or (pivots.size and not 0 <= pivots.min() <= pivots.max() < n):
        raise InvalidValueError(f"there have to be {n} pivots, each from 0 to {n - 1}")
    given["lu_and_piv"] = lu, pivots


def _check_iterating(given: Arguments) -> None:
    """With a value that is not finite, some of LAPACK's iterations never end."""
    if "check_finite" in given:
        given["check_finite"] = True
    if "max_ev" in given:  # if it is too small, the eigenvectors overrun their array
        given["max_ev"] = 0


def _check_finite(given: Arguments) -> None:
    """SciPy would take square roots of an infinite triangular matrix for ever."""
    given["A"] = lent(np.asarray_chkfinite(given["A"]))


def _check_norm(given: Arguments) -> None:
    if _is_spectral(given):
        _check_iterating(given)


def _check_bands(given: Arguments) -> None:
    if any(np.any(np.less(n, 0)) for n in given["l_and_u"]):
        raise InvalidValueError("the numbers of diagonals cannot be negative")


def _one_thread(given: Arguments) -> None:
    given["workers"] = None


def _giving(change: Callable[[Any], Any]) -> Callable[[Arguments], None]:
    return lambda given: given.update({name: change(x) for name, x in given.items()})


_SUBSTITUTING = _seconds(_substituting, takes_any_values=True)
_SINGULAR = "svdvals lstsq pinv orth polar subspace_angles orthogonal_procrustes"

OPS = {
    **served(linalg, "lu_solve", _SUBSTITUTING, _check_pivots),
    **served(linalg, "cho_solve solve_triangular", _SUBSTITUTING),
    **served(linalg, "lu_factor cholesky cho_factor det matrix_balance", _cubic(1)),
    **served(linalg, "solve inv", _cubic(2)),
    **served(linalg, "lu qr rq qr_multiply hessenberg", _cubic(4, is_full=True)),
    **served(linalg, "ldl cdf2rdf rsf2csf", _cubic(100, is_full=True)),
    **served(linalg, "solve_banded", _seconds(_banded), _check_bands),
    **served(linalg, "solveh_banded cholesky_banded cho_solve_banded", _seconds(_banded)),
    **served(linalg, "solve_toeplitz", _of_vectors(2, 10), _giving(copied)),
    **served(linalg, "solve_circulant", _of_vectors(2, 10)),
    **served(linalg, "matmul_toeplitz", _of_vectors(2, 10), _one_thread),
    **served(linalg, _SINGULAR, _cubic(20), _check_iterating),
    **served(linalg, "svd null_space", _cubic(20, is_full=True), _check_iterating),
    **served(linalg, "eigh eigvalsh pinvh", _cubic(20), _check_iterating),
    **served(linalg, "eig eigvals schur qz ordqz", _cubic(200), _check_iterating),
    **served(linalg, "eig_banded eigvals_banded", _of_vectors(3, 20), _check_iterating),
    **served(linalg, "eigh_tridiagonal eigvalsh_tridiagonal", _of_vectors(3, 5), _check_iterating),
    # A tame matrix is squared about a hundred times at most.
    **served(linalg, "expm cosm sinm tanm coshm sinhm tanhm", _cubic(100), _giving(lent)),
    **served(linalg, "sqrtm expm_frechet", _cubic(200), _giving(lent)),
    **served(linalg, "solve_sylvester solve_continuous_lyapunov solve_lyapunov", _cubic(400)),
    **served(linalg, "norm", _norm, _check_norm),
    **served(
        linalg,
        "bandwidth issymmetric ishermitian",
        _seconds(lambda sides: 50 * _elements(sides), takes_any_values=True),
        _giving(lent),
    ),
    **served(linalg, "block_diag", _seconds(_side_by_side, takes_any_values=True)),
    **served(linalg, "kron khatri_rao", _of_vectors(2, 10)),
    **served(linalg, "toeplitz hankel circulant fiedler", _of_vectors(2, 20)),
    **served(linalg, "companion fiedler_companion leslie convolution_matrix diagsvd", _building),
    # The values decide how long these take, or they are too rare to be trusted in the worker.
    **served(linalg, "logm fractional_matrix_power", None, _check_finite),
    **served(linalg, "signm expm_cond cossin", None, _giving(lent)),
    **served(linalg, "solve_discrete_lyapunov solve_continuous_are solve_discrete_are"),
    **served(linalg, "qr_update qr_insert qr_delete", None, _giving(copied)),
}
