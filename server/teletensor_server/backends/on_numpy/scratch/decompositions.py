"""`numpy.linalg`. It computes in double precision, on LAPACK's own copy of each matrix in turn."""

import math
from typing import Any

from teletensor_protocol.dtypes import COMPLEX128
from teletensor_protocol.layout import Ints
from teletensor_protocol.specs import Spec
from teletensor_server.backends.on_numpy.scratch.linear_algebra import for_matmul
from teletensor_server.backends.on_numpy.scratch.model import (
    INDEX,
    Operand,
    SizedCall,
    double,
    estimates,
    inexact,
)

_PANEL = 80  # columns of workspace that the blocked routines ask for, with the pivots


def _widened(call: SizedCall, *inputs: Operand) -> int:
    """The results and, unless they are doubles already, the doubles for them and the inputs."""
    dtype = double(*inputs)
    narrow = [x for x in call.outputs if x.is_known and x.dtype.char in "fF"]
    return call.out + sum(2 * x.nbytes for x in narrow) + sum(x.cast(dtype) for x in inputs)


def _squares(x: Operand, count: float) -> float:
    """So many of its matrices, and a panel."""
    n = x.shape[-1]
    return n * (count * n + _PANEL) * double(x).itemsize


@estimates("cholesky det slogdet eigvalsh")
def _in_one_copy(call: SizedCall, x: Operand, **_: Any) -> float:
    return _widened(call, x) + _squares(x, 1)


@estimates("inv")
def _inv(call: SizedCall, x: Operand) -> float:
    return _widened(call, x) + _squares(x, 2)


@estimates("eigh")
def _eigh(call: SizedCall, x: Operand, **_: Any) -> float:
    return _widened(call, x) + _squares(x, 3)


@estimates("solve")
def _solve(call: SizedCall, x1: Operand, x2: Operand) -> float:
    n = x1.shape[-1]
    work = n * (n + 1) + math.prod(x2.shape[-2:])
    return _widened(call, x1, x2) + work * double(x1, x2).itemsize


def eigenvalues(x: Operand) -> float:
    count = math.prod(x.shape[:-1])
    return x.cast(double(x)) + x.size + _squares(x, 1) + 2 * count * COMPLEX128.itemsize


@estimates("eigvals")
def _eigvals(call: SizedCall, x: Operand) -> float:
    return eigenvalues(x)


@estimates("eig")
def _eig(call: SizedCall, x: Operand) -> float:
    """The vectors are complex until it is known that they need not be."""
    work = _squares(x, 1 if x.dtype.kind == "c" else 3)
    narrowed = 0 if x.dtype == COMPLEX128 else 8 * x.size
    return eigenvalues(x) + x.copy_as(COMPLEX128) + max(work, narrowed)


@estimates("qr")
def _qr(call: SizedCall, x: Operand, *, mode: str = "reduced") -> float:
    m, n = x.shape[-2:]
    q = 0 if mode in ("r", "raw") else m * (m if mode == "complete" else min(m, n))
    panel = min(_PANEL, m, n) * (n + m * (mode == "complete"))
    scales = math.prod(x.shape[:-2]) * min(m, n)
    work = (x.size + m * n + q + panel + scales) * double(x).itemsize
    return _widened(call, x) - x.cast(double(x)) + work + m * n + INDEX * (m + n)


def _svd_panels(m: int, n: int) -> int:
    """A matrix that is far from square is first reduced to one that is."""
    return _PANEL * min(m + n, 3 * min(m, n)) + max(m, n)


def _singular_values(x: Operand) -> float:
    m, n = x.shape[-2:]
    count = math.prod(x.shape[:-2]) * min(m, n)
    return x.cast(double(x)) + (m * n + _svd_panels(m, n)) * double(x).itemsize + 2 * 8 * count


def svd_work(x: Operand, *, is_full: bool) -> float:
    """What LAPACK holds while it finds the vectors too."""
    m, n = x.shape[-2:]
    k = min(m, n)
    vectors = m * (m + _PANEL) + n * (n + _PANEL) if is_full else k * (m + n)
    work = 4 * k * k + (m * n if x.dtype.kind == "c" else 0)
    return (m * n + vectors + work + _svd_panels(m, n)) * double(x).itemsize


@estimates("svd")
def _svd(
    call: SizedCall,
    x: Operand,
    *,
    full_matrices: bool = True,
    compute_uv: bool = True,
    hermitian: bool = False,
) -> float:
    if not compute_uv:
        return _singular_values(x) + 2 * call.out * hermitian
    if hermitian:
        return _widened(call, x) + max(_squares(x, 3), call.out)
    return _widened(call, x) + svd_work(x, is_full=full_matrices)


@estimates("pinv")
def _pinv(call: SizedCall, x: Operand, **_: Any) -> float:
    (m, n), dtype = x.shape[-2:], double(x)
    vectors = math.prod(x.shape[:-2]) * min(m, n) * (m + n + 3) * dtype.itemsize
    conjugate = x.nbytes * (x.dtype.kind == "c")
    factoring = x.cast(dtype) + svd_work(x, is_full=False)
    return conjugate + vectors + max(factoring, vectors + call.out)


def least_squares(m: int, n: int, columns: int, width: int) -> int:
    """The solution, and what LAPACK holds."""
    k = min(m, n)
    work = k * (k * (m < n) + 4 * _PANEL + 3 * columns) + _svd_panels(m, n) + _PANEL * columns
    return (m * n + (max(m, n) + n + 1) * max(columns, 1) + work) * width


@estimates("lstsq")
def _lstsq(call: SizedCall, x1: Operand, x2: Operand, **_: Any) -> float:
    work = least_squares(*x1.shape, math.prod(x2.shape[1:]), double(x1, x2).itemsize)  # type: ignore[call-arg]
    return _widened(call, x1, x2) + work


def _inverse(x: Operand) -> float:
    return x.copy_as(double(x)) + x.cast(double(x)) + _squares(x, 2)


@estimates("matrix_power")
def _matrix_power(call: SizedCall, x: Operand, *, n: int) -> float:
    held = min(max(abs(n) - 1, 1), 3) * call.out
    if n < 0:
        return max(_inverse(x) + call.out, held + call.out)
    return held + (2 * for_matmul(x, x.dtype) if n else x.shape[-1] ** 2 * x.itemsize)


@estimates("matrix_rank")
def _matrix_rank(call: SizedCall, x: Operand, **_: Any) -> float:
    if len(x.shape) < 2:
        return x.size
    return call.out + call.size * min(x.shape[-2:]) + _singular_values(x)


@estimates("condition_number")
def _condition_number(call: SizedCall, x: Operand, *, p: Any = None) -> float:
    if p in (None, 2, -2):
        return 3 * call.out + _singular_values(x)
    return 3 * call.out + max(_inverse(x), 3 * x.copy_as(double(x)) + _squares(x, 1))


@estimates("norm")
def _norm(
    call: SizedCall, x: Operand, *, ord: Any = None, axis: Ints | None = None, **_: Any
) -> float:
    dtype, rank = inexact(x), len(x.shape)
    if axis is None and (ord is None or (ord, rank) in (("fro", 2), ("f", 2), (2, 1))):
        return x.cast(dtype) or (0 if x.is_gapless else x.nbytes)
    axes = [a % rank for a in (range(rank) if axis is None else axis)]
    if len(axes) == 2 and ord in (2, -2, "nuc"):
        shape = (*(n for a, n in enumerate(x.shape) if a not in axes), *(x.shape[a] for a in axes))
        return call.out + x.cast(dtype) + _singular_values(Operand(Spec(shape, dtype, None)))
    sums = max((x.size // max(x.shape[a], 1) for a in axes), default=0) * dtype.itemsize
    return 2 * call.out + sums + _magnitudes(x, ord)


@estimates("vector_norm")
def _vector_norm(
    call: SizedCall, x: Operand, *, ord: Any = 2, axis: Ints | None = None, **_: Any
) -> float:
    flattened = x.packed() if axis is None else x.nbytes
    if axis is not None:
        axes = [a % len(x.shape) for a in axis]
        rest = [a for a in range(len(x.shape)) if a not in axes]
        shape = (math.prod(x.shape[a] for a in axes), *(x.shape[a] for a in rest))
        flattened = x.transposed(axes + rest).reshaped(shape)
    return 2 * call.out + flattened + _magnitudes(x, ord)


def _magnitudes(x: Operand, ord: Any) -> int:
    dtype = inexact(x)
    copies = 2 if dtype.kind == "c" and ord in (None, 2, "fro", "f") else 1
    return x.cast(dtype) + copies * x.copy_as(dtype) + (x.size if ord == 0 else 0)
