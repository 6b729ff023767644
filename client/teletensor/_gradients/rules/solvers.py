"""Gradients of inverses, powers and the solutions of linear systems."""

from typing import Any

from teletensor import linalg
from teletensor._array import creation
from teletensor._array import elementwise as xp
from teletensor._array.manipulation import concat
from teletensor._gradients.registry import gradient
from teletensor._gradients.rules._arithmetic import masked
from teletensor._gradients.rules._composite import composite_gradient
from teletensor._gradients.rules._lengths import length, positions, resized
from teletensor._gradients.rules._matrices import (
    adjoint,
    column,
    from_lower_triangle,
    onto_triangle,
    over,
    row,
    total,
)
from teletensor._gradients.rules.decompositions import of_singular_values
from teletensor._handles.apply import apply
from teletensor._handles.handle import TensorHandle
from teletensor_protocol.ops import decompositions as ops

gradient(ops.inv, lambda g, y, x: -(adjoint(y) @ g @ adjoint(y)))


@gradient(ops.solve)
def _solve(g: TensorHandle, y: TensorHandle, a: TensorHandle, b: TensorHandle) -> Any:
    is_vector = b.ndim == 1
    if is_vector:
        g, y = column(g), column(y)
    of_b = linalg.solve(adjoint(a), g)
    return lambda: -of_b @ adjoint(y), lambda: of_b[..., 0] if is_vector else of_b


@composite_gradient(ops.matrix_power)
def _matrix_power(x: TensorHandle, *, n: int) -> TensorHandle:
    if n == 0:
        return masked(x, False)  # a constant, but one whose gradient is zero and not None
    result = base = linalg.inv(x) if n < 0 else x
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ base if bit == "1" else result @ result
    return result


def _at_constant_rank(g: TensorHandle, y: TensorHandle, x: TensorHandle) -> TensorHandle:
    """The gradient of the pseudo-inverse y, if the singular values that it drops are zero."""
    m, n = x.shape[-2:]
    if m is not None and (n is None or m < n):  # no product below is then of the longer side
        return adjoint(_at_constant_rank(adjoint(g), adjoint(y), adjoint(x)))
    g_h, y_h = adjoint(g), adjoint(y)
    left, right = g_h @ (y @ y_h), y @ g_h
    return left - x @ (y @ left) + y_h @ (right - right @ (y @ x) - g @ y_h)


def _for_dropped_values(g: TensorHandle, x: TensorHandle, rcond: Any) -> Any:
    """What `_at_constant_rank` leaves out: the pull between kept vectors and dropped ones."""
    u, s, vh = linalg.svd(x, full_matrices=False)
    is_kept = s > s[..., :1] * (column(rcond) if isinstance(rcond, TensorHandle) else rcond)
    is_pair = column(is_kept) & ~row(is_kept)
    kept = xp.where(is_pair, column(s), 1)
    ratio = masked(row(s), is_pair) / kept
    weight = ratio / kept / kept / (1 - ratio * ratio)
    core = adjoint(vh @ g @ u)
    upper = weight * (ratio * core + adjoint(core))
    lower = weight * (ratio * adjoint(core) + core)
    return u @ (upper + adjoint(lower)) @ vh


@gradient(ops.pinv)
def _pinv(
    g: TensorHandle, y: TensorHandle, x: TensorHandle, *, rcond: Any = None, hermitian: bool = False
) -> Any:
    x = from_lower_triangle(x) if hermitian else x
    result = _at_constant_rank(g, y, x)
    if rcond is not None:  # by default only rounding errors are dropped
        result = result + _for_dropped_values(g, x, rcond)
    return onto_triangle(result) if hermitian else result, None


def _cutoff_for(s: TensorHandle, rank: TensorHandle) -> TensorHandle:
    """An `rcond` midway between the values kept and dropped, where rounding cannot matter."""
    indices = positions(s, 0)
    middle = masked(s, (indices == rank - 1) | (indices == rank)).sum() / 2
    return over(middle, s.max(initial=0))


@gradient(ops.lstsq)
def _lstsq(g: Any, y: Any, a: TensorHandle, b: TensorHandle, **_: Any) -> Any:
    (g_solution, g_residuals, _rank, g_s), (solution, _residuals, rank, s) = g, y
    is_vector = b.ndim == 1
    if is_vector:
        b, solution = column(b), column(solution)
        g_solution = None if g_solution is None else column(g_solution)
    cutoff = _cutoff_for(s, rank)
    inverse = None if g_solution is None else apply(ops.pinv, a, rcond=cutoff)
    misfit = None
    if g_residuals is not None:  # there is one for each column, or none at all
        weights = concat([g_residuals, creation.zeros(1, s.dtype, device=s.device)])
        misfit = 2 * (b - a @ solution) * resized(weights, 0, length(b, 1))

    def of_a() -> Any:
        return total(
            None
            if inverse is None
            else _pinv(g_solution @ adjoint(b), inverse, a, rcond=cutoff)[0],
            None if misfit is None else -misfit @ adjoint(solution),
            None if g_s is None else of_singular_values(g_s, a),
        )

    def of_b() -> Any:
        result = total(None if inverse is None else adjoint(inverse) @ g_solution, misfit)
        return result[:, 0] if is_vector and result is not None else result

    return of_a, of_b
