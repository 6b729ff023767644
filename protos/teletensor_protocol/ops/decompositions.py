"""Factorisations, solvers and norms: the ops behind `numpy.linalg`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from teletensor_protocol.attributes import NormOrder
from teletensor_protocol.errors import LinearAlgebraError
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops._guards import check_decomposable
from teletensor_protocol.ops._mirror import identities, mirror, mirrored, ranked, sized
from teletensor_protocol.ops._traits import Keywords, Needs, ReductionTraits, can_raise
from teletensor_protocol.specs import Spec


@mirrored(np.linalg.cholesky, fill=identities, raises=can_raise(LinearAlgebraError))
def cholesky(x: Spec, *, upper: bool = False) -> None:
    """Fails unless x is positive definite."""


@mirrored(np.linalg.qr, needs=Needs.SHAPES)
def qr(x: Spec, *, mode: str = "reduced") -> None:
    """Q and R, or what `mode` asks for."""


def _svd(x: Any, **options: Any) -> Any:
    if options.get("compute_uv", True) and not options.get("hermitian"):
        check_decomposable(x)
    return np.linalg.svd(x, **options)


@mirrored(_svd, needs=Needs.SHAPES, raises=can_raise(LinearAlgebraError))
def svd(
    x: Spec, *, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> None:
    """U, S and Vh, or S alone."""


def _real_if_possible(x: Spec, results: list[Spec]) -> list[Spec]:
    return results if x.dtype.kind == "c" else [result.of_any_dtype() for result in results]


@ranked(np.linalg.eig, raises=can_raise(LinearAlgebraError))
def eig(x: Spec) -> list[Spec]:
    """Whether a real matrix has complex results depends on its values."""
    return _real_if_possible(x, mirror(np.linalg.eig, x))


@ranked(np.linalg.eigvals, raises=can_raise(LinearAlgebraError))
def eigvals(x: Spec) -> list[Spec]:
    return _real_if_possible(x, mirror(np.linalg.eigvals, x))


@mirrored(np.linalg.eigh, raises=can_raise(LinearAlgebraError))
def eigh(x: Spec, *, UPLO: str = "L") -> None:
    """The eigenvalues, in ascending order, and the eigenvectors."""


@mirrored(np.linalg.eigvalsh, raises=can_raise(LinearAlgebraError))
def eigvalsh(x: Spec, *, UPLO: str = "L") -> None:
    """In ascending order."""


@mirrored(np.linalg.det)
def det(x: Spec) -> None:
    """The determinant."""


@mirrored(np.linalg.slogdet)
def slogdet(x: Spec) -> None:
    """The determinant's sign, and the logarithm of its magnitude."""


@mirrored(np.linalg.inv, fill=identities, raises=can_raise(LinearAlgebraError))
def inv(x: Spec) -> None:
    """Fails if x is singular."""


def _pinv(x: Any, *, hermitian: bool = False, **options: Any) -> Any:
    if not hermitian:
        check_decomposable(x)
    return np.linalg.pinv(x, hermitian=hermitian, **options)


@mirrored(_pinv, raises=can_raise(LinearAlgebraError))
def pinv(x: Spec, *, rcond: Spec | None = None, hermitian: bool = False) -> None:
    """The pseudo-inverse."""


@mirrored(np.linalg.solve, fill=identities, raises=can_raise(LinearAlgebraError))
def solve(x1: Spec, x2: Spec) -> None:
    """Fails if x1 is singular."""


def _lstsq(x1: Any, x2: Any, **options: Any) -> Any:
    check_decomposable(x1)
    return np.linalg.lstsq(x1, x2, **options)


@sized(_lstsq, raises=can_raise(LinearAlgebraError))
def lstsq(x1: Spec, x2: Spec, *, rcond: float | None = None) -> list[Spec]:
    """The solution, the residuals (none unless x1 has full rank), the rank and singular values."""
    solution, residuals, *rest = mirror(np.linalg.lstsq, x1, x2)
    return [solution, Spec((None,), residuals.dtype, None), *rest]


@mirrored(
    np.linalg.matrix_power,
    fill=identities,
    raises=can_raise(LinearAlgebraError, when=lambda _, attrs: attrs["n"] < 0),
)
def matrix_power(x: Spec, *, n: int) -> None:
    """A negative power fails if x is singular."""


@mirrored(np.linalg.matrix_rank, raises=can_raise(LinearAlgebraError))
def matrix_rank(
    x: Spec, *, tol: Spec | None = None, hermitian: bool = False, rtol: Spec | None = None
) -> None:
    """The number of singular values above the tolerance."""


def _real_condition(x: Any, p: Any = None) -> Any:
    """Older versions of NumPy give it a complex dtype, and the two ends have to agree."""
    return np.linalg.cond(x, p).real


@mirrored(_real_condition, fill=identities, raises=can_raise(LinearAlgebraError))
def condition_number(x: Spec, *, p: NormOrder | None = None) -> None:
    """In the norm p."""


def _takes_singular_values(inputs: Sequence[Spec], attrs: Keywords) -> bool:
    is_vector = len(inputs[0].shape or ()) < 2 or len(attrs.get("axis", (0, 1))) < 2
    return attrs.get("ord") in (2, -2, "nuc") and not is_vector


@mirrored(
    np.linalg.norm,
    raises=can_raise(LinearAlgebraError, when=_takes_singular_values),
    reduction=ReductionTraits(takes_one_axis=True),
)
def norm(
    x: Spec, *, ord: NormOrder | None = None, axis: Ints | None = None, keepdims: bool = False
) -> None:
    """A vector norm over one axis, or a matrix norm over two."""


@mirrored(np.linalg.vector_norm, reduction=ReductionTraits(takes_one_axis=True))
def vector_norm(
    x: Spec, *, axis: Ints | None = None, keepdims: bool = False, ord: NormOrder = 2
) -> None:
    """A vector norm over any axes."""
