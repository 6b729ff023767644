"""Gradients of factorisations.

NumPy does not say which phase a complex eigenvector of `eigh` or a singular vector has, which
basis it picks for a repeated value, or how `svd` fills out a full matrix. The gradient of a result
that depends on such a choice fails. So does one that weights vectors by their repeated
value, since what their mixing adds cannot be had from the vectors' gradient.
"""

from typing import Any

import numpy as np

from teletensor import linalg
from teletensor._array import elementwise as xp
from teletensor._array.joining import triu
from teletensor._array.manipulation import concat
from teletensor._array.selection import take_along_axis
from teletensor._gradients.registry import gradient, no_gradient
from teletensor._gradients.rules._arithmetic import cast_like, masked
from teletensor._gradients.rules._lengths import length, positions, resized, shorter
from teletensor._gradients.rules._matrices import (
    adjoint,
    column,
    diagonal_matrix,
    on_diagonal,
    onto_triangle,
    over,
    row,
    skew,
    total,
    triangle,
)
from teletensor._gradients.shaping import conj
from teletensor._handles.apply import apply_all
from teletensor._handles.handle import TensorHandle
from teletensor._tracing.control import cond
from teletensor_protocol.errors import UnsupportedError
from teletensor_protocol.ops import control
from teletensor_protocol.ops import decompositions as ops

no_gradient(ops.matrix_rank)


@gradient(ops.cholesky)
def _cholesky(g: TensorHandle, y: TensorHandle, x: Any, *, upper: bool = False) -> TensorHandle:
    if upper:
        g, y = adjoint(g), adjoint(y)
    inverse = linalg.inv(y)
    return onto_triangle(adjoint(inverse) @ triangle(adjoint(y) @ g) @ inverse, upper=upper)


def _without_completion(g: Any, full: TensorHandle, count: Any) -> tuple[Any, TensorHandle]:
    """The gradient and the value of the first `count` columns of a unitary matrix.

    The other columns move only as far as they must to stay orthogonal to those.
    """
    thin = resized(full, -1, count)
    if g is None or thin is full:
        return g, thin
    rest, g_rest = (resized(x, -1, length(full, -1) - count, -count) for x in (full, g))
    return resized(g, -1, count) - rest @ (adjoint(g_rest) @ thin), thin


def _turn_of_completion(g: TensorHandle, q: TensorHandle, count: Any) -> TensorHandle:
    """What Q's first columns gain because the others also turn among themselves.

    Q is a product of `count` reflections, so Q - I has that rank, and its first columns
    W = Q1 - I fix the others: Q2 = I + W Z, where Z solves W1^H Z = W2^H for W's two blocks.
    """
    extra = length(q, -1) - count
    rest, g_rest = (resized(x, -1, extra, -count) for x in (q, g))
    g_turn = rest @ skew(adjoint(rest) @ g_rest) * 0.5
    w = resized(q, -1, count)
    w = xp.where(on_diagonal(w), w - 1, w)
    inverse = linalg.pinv(adjoint(resized(w, -2, count)), rtol=1e-15)
    z = inverse @ adjoint(resized(w, -2, extra, -count))
    below = adjoint(g_turn) @ w @ inverse
    return g_turn @ adjoint(z) + concat([-z @ below, below], -2)


@gradient(ops.qr)
def _qr(g: Any, y: Any, x: TensorHandle, *, mode: str = "reduced") -> Any:
    if mode not in ("reduced", "complete", "r"):
        raise UnsupportedError(
            f"qr has no gradient in mode {mode!r}: use 'reduced', 'complete' or 'r'"
        )
    (g_q, g_r), (q, r) = ((None, g), linalg.qr(x)) if mode == "r" else (g, y)
    count = shorter(length(x, -2), length(x, -1))
    if mode == "complete":
        g_thin, thin = _without_completion(g_q, q, count)
        if g_q is not None and thin is not q:
            g_thin = g_thin + _turn_of_completion(g_q, q, count)
        g_q, q, r = g_thin, thin, resized(r, -2, count)
        g_r = None if g_r is None else resized(g_r, -2, count)
    g_r = None if g_r is None else triu(g_r)
    within = None if g_q is None else adjoint(q) @ g_q
    turn = triangle(skew(total(within, None if g_r is None else r @ adjoint(g_r))))
    moved = q @ turn if g_q is None else g_q + q @ (turn - within)
    # Q depends only on the leading square of a wide matrix.
    of_leading = adjoint(linalg.solve(resized(r, -1, count), adjoint(moved)))
    return total(resized(of_leading, -1, length(x, -1)), None if g_r is None else q @ g_r)


def _gaps(values: TensorHandle) -> TensorHandle:
    return row(values) - column(values)


def _size(*gradients: Any) -> Any:
    return total(*(None if g is None else _sum(abs(g)) for g in gradients))


def _sum(x: TensorHandle) -> TensorHandle:
    return x.sum((-2, -1))


def _unless_arbitrary(name: str, result: TensorHandle, lost: Any, size: Any) -> TensorHandle:
    """The result, which fails if the part of the gradient that it leaves out is more than noise."""
    noise = float(np.finfo(result.dtype or np.float32).eps) ** 0.5

    def fail() -> TensorHandle:
        message = (
            f"{name} has no gradient here: the result depends on a complex vector's phase, on the "
            "extra vectors of full_matrices=True, or on the vectors of a repeated value. Write it "
            "without those, or use tt.custom_gradient"
        )
        apply_all(control.assert_, np.False_, message=message)
        return result

    checked: TensorHandle = cond((lost > noise * size).any(), fail, lambda: result)
    return checked


def _left_out(within: TensorHandle, values: TensorHandle, g_values: Any) -> TensorHandle:
    """How much of the vectors' gradient, in their own basis, the rules cannot follow."""
    is_free = _gaps(values) == 0  # a vector's phase, and the turning of those with equal values
    lost = _sum(masked(abs(skew(within)), is_free))
    if g_values is None:
        return lost
    # If the values weight the vectors, turning those matters as soon as the values part.
    is_weighted = is_free & ~on_diagonal(within)
    return lost + _sum(masked(abs(within), is_weighted))


def _of_completion(g: Any, full: TensorHandle, count: Any) -> Any:
    if g is None or resized(full, -1, count) is full:
        return None
    rest, g_rest = (resized(x, -1, length(full, -1) - count, -count) for x in (full, g))
    return _sum(abs(skew(adjoint(rest) @ g_rest)))


def of_singular_values(g: TensorHandle, x: TensorHandle, hermitian: bool = False) -> TensorHandle:
    u, _, vh = linalg.svd(x, full_matrices=False, hermitian=hermitian)
    result: TensorHandle = (u * row(g)) @ vh
    return result


def _of_singular_triples(g: Any, y: Any, x: TensorHandle, full_matrices: bool) -> Any:
    (g_u, g_s, g_vh), (u, s, vh) = g, y
    g_v, v = None if g_vh is None else adjoint(g_vh), adjoint(vh)
    size, lost = _size(g_u, g_v), None
    if full_matrices:
        count = shorter(length(x, -2), length(x, -1))
        lost = total(_of_completion(g_u, u, count), _of_completion(g_v, v, count))
        (g_u, u), (g_v, v) = _without_completion(g_u, u, count), _without_completion(g_v, v, count)
    if g_u is None and g_v is None:
        return (u * row(g_s)) @ adjoint(v)
    left, right = (None if h is None else adjoint(w) @ h for h, w in ((g_u, u), (g_v, v)))
    # U and V turning together is what a small gap magnifies. Turning apart, they feel no gap.
    together = skew(total(left, right))
    apart = skew(total(left, None if right is None else -right))
    core = (over(together, _gaps(s)) + over(apart, row(s) + column(s))) * 0.5
    before = u @ total(core, None if g_s is None else diagonal_matrix(g_s))
    # The vectors of the longer side can also leave the space that they span.
    m, n = x.shape[-2:]
    is_open = m is None or n is None
    if g_u is not None and (is_open or m > n):
        before = before + over(g_u - u @ left, row(s))
    result = before @ adjoint(v)
    if g_v is not None and (is_open or m < n):
        result = result + u @ adjoint(over(g_v - v @ right, row(s)))
    lost = total(lost, _left_out(total(left, right), s, g_s))
    return _unless_arbitrary("svd", result, lost, size)


@gradient(ops.svd)
def _svd(
    g: Any,
    y: Any,
    x: TensorHandle,
    *,
    full_matrices: bool = True,
    compute_uv: bool = True,
    hermitian: bool = False,
) -> TensorHandle:
    if compute_uv:
        result = _of_singular_triples(g, y, x, full_matrices)
    else:
        result = of_singular_values(g, x, hermitian)
    return onto_triangle(result) if hermitian else result


@gradient(ops.eigh)
def _eigh(g: Any, y: Any, x: Any, *, UPLO: str = "L") -> TensorHandle:
    (g_w, g_v), (w, v) = g, y
    stretched: Any = None if g_w is None else v * row(g_w)
    upper = UPLO.upper() == "U"
    if g_v is None:
        return onto_triangle(stretched @ adjoint(v), upper=upper)
    within = adjoint(v) @ g_v
    turned = v @ over(skew(within) * 0.5, _gaps(w))
    result = onto_triangle(total(stretched, turned) @ adjoint(v), upper=upper)
    return _unless_arbitrary("eigh", result, _left_out(within, w, g_w), _size(g_v))


@gradient(ops.eigvalsh)
def _eigvalsh(g: TensorHandle, y: Any, x: TensorHandle, *, UPLO: str = "L") -> TensorHandle:
    return _eigh([g, None], linalg.eigh(x, UPLO), x, UPLO=UPLO)


def _before_scaling(g: TensorHandle, v: TensorHandle) -> TensorHandle:
    """LAPACK gives each eigenvector length 1, and makes its largest element real."""
    along_itself = (conj(v) * g).sum(-2, keepdims=True)
    is_largest = positions(v, -2) == abs(xp.real(v)).argmax(-2, keepdims=True)
    largest = masked(xp.real(v), is_largest).sum(-2, keepdims=True)
    return g - v * xp.real(along_itself) - masked(1j * xp.imag(along_itself) / largest, is_largest)


@gradient(ops.eig)
def _eig(g: Any, y: Any, x: TensorHandle) -> TensorHandle:
    if x.shape[-1] == 0:
        return x
    # The results of a real matrix are real or complex, as its values have it.
    dtype = np.result_type(x.dtype or float, 1j)
    g_w, g_v = (None if h is None else h.astype(dtype, copy=False) for h in g)
    w, v = (h.astype(dtype, copy=False) for h in y)
    stretched = None if g_w is None else column(g_w) * adjoint(v)
    turned = None
    if g_v is not None:
        turned = over(adjoint(v) @ _before_scaling(g_v, v), conj(_gaps(w))) @ adjoint(v)
    return linalg.solve(adjoint(v), total(stretched, turned))


@gradient(ops.eigvals)
def _eigvals(g: TensorHandle, y: TensorHandle, x: TensorHandle) -> TensorHandle:
    if x.shape[-1] == 0:
        return x
    w, v = linalg.eig(x)
    g, y = cast_like(g, w), cast_like(y, w)
    # For a large matrix, LAPACK finds the values in another order when it finds the vectors too.
    distances = abs(column(w) - row(y))
    has_moved = abs(w - y) > distances.min(-1)
    indices = xp.where(has_moved, distances.argmin(-1), positions(w, -1))
    return _eig([take_along_axis(g, indices, -1), None], [w, v], x)
