"""Linear algebra: the Array API's extension, with the rest of `numpy.linalg`.

Most functions work on the last two axes, and take any others as a stack of matrices.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

from teletensor._array import table
from teletensor._array.creation import Input, as_handle, as_handles
from teletensor._array.linear_algebra import into_exactly, matmul, tensordot, vecdot
from teletensor._array.manipulation import matrix_transpose, moveaxis
from teletensor._handles.apply import apply, apply_all
from teletensor._handles.handle import TensorHandle
from teletensor_protocol.errors import InvalidValueError, LinearAlgebraError
from teletensor_protocol.ops import decompositions as ops
from teletensor_protocol.ops import linear_algebra as products

__all__ = [
    "LinAlgError", "cholesky", "cond", "cross", "det", "diagonal", "eig", "eigh", "eigvals",
    "eigvalsh", "inv", "lstsq", "matmul", "matrix_norm", "matrix_power", "matrix_rank",
    "matrix_transpose", "multi_dot", "norm", "outer", "pinv", "qr", "slogdet", "solve", "svd",
    "svdvals", "tensordot", "tensorinv", "tensorsolve", "trace", "vecdot", "vector_norm",
]  # fmt: skip


class EigResult(NamedTuple):
    """What `eig` and `eigh` return."""

    eigenvalues: TensorHandle
    eigenvectors: TensorHandle


class QRResult(NamedTuple):
    """What `qr` returns."""

    Q: TensorHandle
    R: TensorHandle


class SlogdetResult(NamedTuple):
    """What `slogdet` returns."""

    sign: TensorHandle
    logabsdet: TensorHandle


class SVDResult(NamedTuple):
    """What `svd` returns."""

    U: TensorHandle
    S: TensorHandle
    Vh: TensorHandle


def cholesky(a: Input, /, *, upper: bool = False) -> TensorHandle:
    """The lower, or upper, triangular factor of a positive definite matrix."""
    return apply(ops.cholesky, a, upper=upper)


def qr(a: Input, mode: str = "reduced") -> Any:
    """An orthonormal and an upper triangular factor. The modes are NumPy's."""
    results = apply_all(ops.qr, a, mode=mode)
    return results[0] if len(results) == 1 else QRResult(*results)


def svd(
    a: Input, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    """The singular value decomposition, with the largest value first."""
    options = {"full_matrices": bool(full_matrices), "compute_uv": bool(compute_uv)}
    results = apply_all(ops.svd, a, hermitian=hermitian, **options)
    return SVDResult(*results) if compute_uv else results[0]


def svdvals(x: Input, /) -> TensorHandle:
    """The singular values, with the largest first."""
    return apply(ops.svd, x, compute_uv=False)


def _as_complex(result: TensorHandle, x: TensorHandle) -> TensorHandle:
    is_single = x.dtype in (np.float32, np.complex64)
    return result.astype(np.complex64 if is_single else np.complex128, copy=False)


def eig(a: Input) -> EigResult:
    """The eigenvalues and eigenvectors. Unlike `np.linalg.eig`'s, they are always complex."""
    x = as_handle(a)
    return EigResult(*(_as_complex(result, x) for result in apply_all(ops.eig, x)))


def eigvals(a: Input) -> TensorHandle:
    """The eigenvalues. Unlike `np.linalg.eigvals`'s, they are always complex."""
    x = as_handle(a)
    return _as_complex(apply(ops.eigvals, x), x)


def eigh(a: Input, UPLO: str = "L") -> EigResult:
    """The eigenvalues, ascending, and eigenvectors of a symmetric or Hermitian matrix."""
    return EigResult(*apply_all(ops.eigh, a, UPLO=UPLO))


def eigvalsh(a: Input, UPLO: str = "L") -> TensorHandle:
    """The eigenvalues, ascending, of a symmetric or Hermitian matrix."""
    return apply(ops.eigvalsh, a, UPLO=UPLO)


def det(a: Input) -> TensorHandle:
    """The determinant."""
    return apply(ops.det, a)


def slogdet(a: Input) -> SlogdetResult:
    """The determinant's sign, and the natural logarithm of its magnitude."""
    return SlogdetResult(*apply_all(ops.slogdet, a))


def inv(a: Input) -> TensorHandle:
    """The inverse. For a singular matrix, reading it raises LinAlgError."""
    return apply(ops.inv, a)


def _numpy_pinv(
    a: Input, rcond: Any = None, hermitian: bool = False, *, rtol: Any = table.NOT_GIVEN
) -> TensorHandle:
    x = as_handle(a, rcond, rtol)
    if rcond is not None and rtol is not table.NOT_GIVEN:
        raise InvalidValueError("`rtol` and `rcond` cannot both be given")
    if rtol is None:
        rtol = max(x.shape[-2:], default=0) * np.finfo(np.result_type(x.dtype, 1.0)).eps
    cutoff = rcond if rtol is table.NOT_GIVEN else rtol
    return apply(ops.pinv, x, rcond=cutoff, hermitian=hermitian)


def pinv(a: Input, /, *, rtol: Any = None, hermitian: bool = False) -> TensorHandle:
    """The pseudo-inverse. Singular values up to `rtol` times the largest count as zero."""
    return _numpy_pinv(a, hermitian=hermitian, rtol=rtol)


def solve(a: Input, b: Input) -> TensorHandle:
    """The x for which `a @ x` is b."""
    return apply(ops.solve, a, b)


def lstsq(a: Input, b: Input, rcond: float | None = None) -> tuple[TensorHandle, ...]:
    """The least-squares solution, the residuals, a's rank and its singular values."""
    return tuple(apply_all(ops.lstsq, a, b, rcond=rcond))


def tensorinv(a: Input, ind: int = 2) -> TensorHandle:
    """The inverse with respect to `tensordot` over `ind` axes."""
    x = as_handle(a)
    if ind <= 0:
        raise InvalidValueError("tensorinv: ind must be positive")
    inverse = inv(x.reshape(math.prod(x.shape[ind:]), -1))
    return inverse.reshape(x.shape[ind:] + x.shape[:ind])


def tensorsolve(a: Input, b: Input, axes: Any = None) -> TensorHandle:
    """The x for which `tensordot(a, x, x.ndim)` is b, once `axes` of a are moved to its end."""
    a, b = as_handles(a, b)
    if axes is not None:
        a = moveaxis(a, axes, range(-len(axes), 0))
    shape = a.shape[b.ndim :]
    if a.size != math.prod(shape) ** 2:
        raise LinearAlgebraError(
            f"tensorsolve: shapes {a.shape} and {b.shape} are no square system"
        )
    return solve(a.reshape(math.prod(shape), -1), b.reshape(-1)).reshape(shape)


def matrix_power(a: Input, n: int) -> TensorHandle:
    """The matrix to an integer power."""
    x = as_handle(a)
    if type(n) is int and n == 1:  # NumPy gives the matrix itself
        ops.matrix_power.infer([x._spec], (("n", n),))
        return x
    return apply(ops.matrix_power, x, n=n)


def matrix_rank(
    A: Input, tol: Any = None, hermitian: bool = False, *, rtol: Any = None
) -> TensorHandle:
    """The number of singular values above `tol`, or above `rtol` times the largest."""
    return apply(ops.matrix_rank, A, tol=tol, hermitian=hermitian, rtol=rtol)


def cond(x: Input, p: Any = None) -> TensorHandle:
    """The condition number in the norm p."""
    return apply(ops.condition_number, x, p=p)


def norm(x: Input, ord: Any = None, axis: Any = None, keepdims: bool = False) -> TensorHandle:
    """A vector norm over one axis, or a matrix norm over two."""
    return apply(ops.norm, x, ord=ord, axis=axis, keepdims=keepdims)


def matrix_norm(x: Input, /, *, keepdims: bool = False, ord: Any = "fro") -> TensorHandle:
    """A matrix norm."""
    return norm(x, ord, (-2, -1), keepdims)


def vector_norm(
    x: Input, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2
) -> TensorHandle:
    """A vector norm over the axes, or over all of them."""
    return apply(ops.vector_norm, x, axis=axis, keepdims=keepdims, ord=ord)


def multi_dot(arrays: Any, *, out: Any = None) -> Any:
    """The product of two or more matrices, taken in the cheapest order."""
    return into_exactly(out, apply(products.multi_dot, *arrays))


def cross(x1: Input, x2: Input, /, *, axis: int = -1) -> TensorHandle:
    """The cross products of the 3-element vectors along an axis."""
    x1, x2 = as_handles(x1, x2)
    if any(moveaxis(x, axis, 0)._spec.shape[0] not in (3, None) for x in (x1, x2)):
        raise InvalidValueError("cross: both inputs must hold vectors of 3 elements")
    return apply(products.cross, x1, x2, axisa=axis, axisb=axis, axisc=axis)


def outer(x1: Input, x2: Input, /) -> TensorHandle:
    """The outer product of two vectors."""
    x1, x2 = as_handles(x1, x2)
    if x1.ndim != 1 or x2.ndim != 1:
        raise InvalidValueError("outer: both inputs must be 1-dimensional")
    return x1[:, None] * x2


def diagonal(x: Input, /, *, offset: int = 0) -> TensorHandle:
    """A read-only view of a diagonal."""
    return as_handle(x).diagonal(offset, -2, -1)


def trace(x: Input, /, *, offset: int = 0, dtype: Any = None) -> TensorHandle:
    """The sum of a diagonal."""
    return diagonal(x, offset=offset).sum(-1, dtype)


for _name in __all__:
    if _name != "LinAlgError":
        table.register(_name, globals()[_name], np.linalg)
# Here NumPy differs from the standard.
table.register("eig", lambda a: EigResult(*apply_all(ops.eig, a)), np.linalg)
table.register("eigvals", lambda a: apply(ops.eigvals, a), np.linalg)
table.register("pinv", _numpy_pinv, np.linalg)


def __dir__() -> list[str]:
    return __all__
