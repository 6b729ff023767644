"""Products and factorisations."""

import re
from typing import Any

import numpy as np

from teletensor_protocol.dtypes import FLOAT64
from teletensor_protocol.layout import Ints
from teletensor_server.backends.standard.call import LibraryCall, decline_if, kernel

# Below this ratio of pivots, whether a matrix is singular is for NumPy to say.
_LEAST_PIVOT = 1e-11


def _factors(c: LibraryCall, *arrays: Any) -> list[Any]:
    decline_if(not c.library.multiplies(c.dtype) or not all(x.ndim for x in arrays))
    factors = [c.cast(x, c.dtype) for x in arrays]
    for x in factors if c.dtype.kind == "c" else ():
        c.expect(c.xp.isfinite(x))
    return factors


@kernel("matmul")
def _matmul(
    c: LibraryCall, x1: Any, x2: Any, *, transpose_a: bool = False, transpose_b: bool = False
) -> Any:
    x1, x2 = _factors(c, x1, x2)
    return (x1.mT if transpose_a else x1) @ (x2.mT if transpose_b else x2)


@kernel("tensordot")
def _tensordot(c: LibraryCall, x1: Any, x2: Any, *, axes1: Ints, axes2: Ints) -> Any:
    axes = [a % x1.ndim for a in axes1], [a % x2.ndim for a in axes2]
    return c.xp.tensordot(*_factors(c, x1, x2), axes=axes)


@kernel("dot inner_product")
def _dot(c: LibraryCall, x1: Any, x2: Any) -> Any:
    decline_if(not (x1.ndim and x2.ndim))
    along = -2 if c.name == "dot" and x2.ndim > 1 else -1
    return _tensordot(c, x1, x2, axes1=(-1,), axes2=(along,))


@kernel("vecdot")
def _vecdot(c: LibraryCall, x1: Any, x2: Any, *, axis: int = -1) -> Any:
    x1, x2 = (c.xp.moveaxis(x, axis, -1) for x in _factors(c, x1, x2))
    return (c.conjugate(x1)[..., None, :] @ x2[..., None])[..., 0, 0]


@kernel("einsum")
def _einsum(c: LibraryCall, *operands: Any, subscripts: str, **options: Any) -> Any:
    """Another order of summing would turn infinities into NaNs, or the reverse."""
    decline_if("dtype" in options or c.dtype.char not in "fdFD" or len(operands) > 8)
    decline_if(not re.fullmatch(r"[a-zA-Z.,]*->[a-zA-Z.]*", subscripts))
    factors = _factors(c, *operands)
    decline_if(any(1 in x.shape for x in factors))  # libraries broadcast those differently
    result = c.xp.einsum(subscripts, *factors)
    c.expect(c.xp.isfinite(result))
    return result


def _matrices(c: LibraryCall, x: Any, *others: Any) -> Any:
    """In double precision, as NumPy factorises. LAPACK may never end on what is not finite."""
    x = c.cast(x, np.result_type(FLOAT64, *map(c.dtype_of, (x, *others))))
    is_finite = c.xp.isfinite(x)
    c.expect(is_finite)
    return x if c.conditions is None else c.xp.where(is_finite, x, 0)


def _expect_regular(c: LibraryCall, triangle: Any, least: float) -> None:
    pivots = c.xp.abs(c.xp.linalg.diagonal(triangle))
    c.expect(pivots > least * c.xp.max(pivots, axis=-1, keepdims=True))


@kernel("solve inv")
def _solve(c: LibraryCall, x: Any, b: Any = None) -> Any:
    x = _matrices(c, x, x if b is None else b)
    identity = c.arange(x.shape[-1]) == c.arange(x.shape[-1])[:, None]
    b = c.cast(identity if b is None else b[:, None] if b.ndim == 1 else b, c.dtype_of(x))
    c.expect(c.xp.isfinite(b))
    batch = np.broadcast_shapes(tuple(x.shape[:-2]), tuple(b.shape[:-2]))
    x, b = (c.xp.broadcast_to(each, (*batch, *each.shape[-2:])) for each in (x, b))
    factors = c.library.lu(x)
    _expect_regular(c, factors[0], _LEAST_PIVOT)
    return c.xp.reshape(c.library.lu_solve(factors, b), c.shape)


@kernel("det slogdet")
def _determinant(c: LibraryCall, x: Any) -> Any:
    xp, x = c.xp, _matrices(c, x)
    triangles, _ = c.library.lu(x)
    _expect_regular(c, triangles, _LEAST_PIVOT)
    sign, logarithm = xp.linalg.slogdet(x)
    return sign * xp.exp(logarithm) if c.name == "det" else [sign, logarithm]


@kernel("cholesky")
def _cholesky(c: LibraryCall, x: Any, *, upper: bool = False) -> Any:
    x = _matrices(c, x)
    lower = c.library.cholesky(c.conjugate(x.mT) if upper else x)
    _expect_regular(c, lower, _LEAST_PIVOT**0.5)
    return c.conjugate(lower.mT) if upper else lower


@kernel("qr")
def _qr(c: LibraryCall, x: Any, *, mode: str = "reduced") -> Any:
    decline_if(mode not in ("reduced", "complete", "r"))
    q, r = c.xp.linalg.qr(_matrices(c, x), mode="complete" if mode == "complete" else "reduced")
    _expect_regular(c, r, _LEAST_PIVOT)  # or some of Q's columns could be any
    return r if mode == "r" else [q, r]


@kernel("svd")
def _svd(
    c: LibraryCall,
    x: Any,
    *,
    full_matrices: bool = True,
    compute_uv: bool = True,
    hermitian: bool = False,
) -> Any:
    decline_if(hermitian)
    if not compute_uv:
        return c.xp.linalg.svdvals(_matrices(c, x))
    return list(c.xp.linalg.svd(_matrices(c, x), full_matrices=full_matrices))


@kernel("eigh eigvalsh")
def _eigh(c: LibraryCall, x: Any, *, UPLO: str = "L") -> Any:
    values, vectors = c.library.eigh(_matrices(c, x), UPLO.upper())
    return [values, vectors] if c.name == "eigh" else values
