"""Gradients of `scipy.linalg`'s solvers, its Cholesky factor and its exponential."""

from typing import Any

from teletensor import linalg
from teletensor._array import elementwise as xp
from teletensor._array.manipulation import concat
from teletensor._gradients.rules._arithmetic import masked, nonzero
from teletensor._gradients.rules._lengths import length, positions, resized
from teletensor._gradients.rules._matrices import adjoint, column, onto_triangle, triangle
from teletensor._gradients.rules.packs import pack_gradient
from teletensor._gradients.shaping import conj
from teletensor._handles.apply import apply_all
from teletensor._handles.handle import TensorHandle
from teletensor._packs import calling
from teletensor_protocol import ops, specs

_HERMITIAN = ("her", "hermitian", "pos", "positive definite")
_SYMMETRIC = ("sym", "symmetric")
# The first and last diagonals that are read, counted upwards from the main one.
_BANDS = {
    "diagonal": (0, 0),
    "tridiagonal": (-1, 1),
    "upper triangular": (0, None),
    "lower triangular": (None, 0),
}


def _call(name: str, like: TensorHandle, *args: Any, **kwargs: Any) -> Any:
    result = specs.dense(like._spec.shape, like._spec.dtype)
    return calling.call(f"scipy.linalg.{name}", args, kwargs, result)


def _band(x: TensorHandle, first: int | None, last: int | None) -> TensorHandle:
    offsets = positions(x, -1) - positions(x, -2)
    x = x if first is None else masked(x, offsets >= first)
    return x if last is None else masked(x, offsets <= last)


def _half(x: TensorHandle, lower: Any, skipped: int = 0) -> TensorHandle:
    return _band(x, None, -skipped) if lower else _band(x, skipped, None)


def _as_columns(b: TensorHandle, *arrays: TensorHandle) -> Any:
    """The arrays as matrices, and what undoes that, if b is a vector."""
    if b.ndim > 1:
        return *arrays, lambda x: x
    return *map(column, arrays), lambda x: x[..., 0]


@pack_gradient("scipy.linalg.solve_triangular")
def _solve_triangular(
    g: Any, y: Any, a: Any, b: Any, trans: Any = 0, lower: Any = False, unit_diagonal: Any = False,
    *_: Any, **__: Any,
) -> Any:  # fmt: skip
    g, y, restore = _as_columns(b, g, y)
    trans = {"N": 0, "T": 1, "C": 2}.get(trans, trans)
    matrix = conj(a) if trans == 1 else a
    settings = 0 if trans else 2, lower, unit_diagonal
    of_b = _call("solve_triangular", g, matrix, g, *settings, check_finite=False)

    def of_a() -> TensorHandle:
        whole = -of_b @ adjoint(y)
        return _half((whole, whole.mT, adjoint(whole))[trans], lower, int(unit_diagonal))

    return (a, of_a), (b, restore(of_b))


@pack_gradient("scipy.linalg.cho_solve")
def _cho_solve(g: Any, y: Any, c_and_lower: Any, b: Any, *_: Any, **__: Any) -> Any:
    (c, lower), (g, y, restore) = c_and_lower, _as_columns(b, g, y)
    of_b = _call("cho_solve", g, (c, lower), g, check_finite=False)

    def of_c() -> TensorHandle:
        whole = -of_b @ adjoint(y)
        whole = whole + adjoint(whole)
        # A batch has a flag for each matrix.
        is_lower = lower[..., None, None] if isinstance(lower, TensorHandle) else bool(lower)
        if isinstance(is_lower, bool):
            return _half(whole @ _half(c, True) if is_lower else _half(c, False) @ whole, is_lower)
        below, above = _half(whole @ _half(c, True), True), _half(_half(c, False) @ whole, False)
        return xp.where(is_lower, below, above)

    return (c, of_c), (b, restore(of_b))


@pack_gradient("scipy.linalg.solve")
def _solve(
    g: Any, y: Any, a: Any, b: Any, lower: Any = False, overwrite_a: Any = False,
    overwrite_b: Any = False, check_finite: Any = True, assume_a: Any = None,
    transposed: Any = False,
) -> Any:  # fmt: skip
    g, y, restore = _as_columns(b, g, y)
    is_mirrored = assume_a in (*_HERMITIAN, *_SYMMETRIC)
    mirror = adjoint if assume_a in _HERMITIAN else lambda x: x.mT
    band = _BANDS.get(assume_a, (None, None))
    half = triangle(a, upper=not lower) if is_mirrored else None
    matrix = _band(a, *band) if half is None else half + mirror(half)
    of_b = linalg.solve(conj(matrix) if transposed else adjoint(matrix), g)

    def of_a() -> TensorHandle:
        whole = -of_b @ adjoint(y)
        whole = whole.mT if transposed else whole
        return (
            triangle(whole + mirror(whole), upper=not lower) if is_mirrored else _band(whole, *band)
        )

    return (a, of_a), (b, restore(of_b))


def _of_factored(g: TensorHandle, factor: TensorHandle, lower: Any) -> TensorHandle:
    g, factor = (g, factor) if lower else (adjoint(g), adjoint(factor))
    inverse = linalg.inv(factor)
    whole = adjoint(inverse) @ triangle(adjoint(factor) @ g) @ inverse
    return onto_triangle(whole, upper=not lower)


@pack_gradient("scipy.linalg.cholesky")
def _cholesky(g: Any, y: Any, a: Any, lower: Any = False, *_: Any, **__: Any) -> Any:
    return [(a, _of_factored(g, y, lower))]


@pack_gradient("scipy.linalg.cho_factor")
def _cho_factor(g: Any, y: Any, a: Any, lower: Any = False, *_: Any, **__: Any) -> Any:
    """SciPy says that the other triangle holds random data, so no gradient comes from there."""
    return [(a, _of_factored(_half(g[0], lower), _half(y[0], lower), lower))]


@pack_gradient("scipy.linalg.expm")
def _expm(g: Any, y: Any, A: Any) -> Any:
    """The exponential of [[X, E], [0, X]] has the derivative along E in its corner."""
    x, n = adjoint(A), length(A, -1)
    # A large g would cost squarings, and so precision.
    scale = nonzero(apply_all(ops.control.stop_gradient, abs(g).max(initial=0))[0])
    block = concat([concat([x, g / scale], axis=-1), concat([x * 0, x], axis=-1)], axis=-2)
    corner = resized(resized(_call("expm", block, block), -2, n), -1, n, -n)
    return [(A, corner * scale)]
