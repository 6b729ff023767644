"""Gradients of polynomial arithmetic and fits. The highest power comes first."""

from typing import Any

import numpy as np

from teletensor import linalg
from teletensor._array import creation
from teletensor._array import elementwise as xp
from teletensor._array.manipulation import flat, moveaxis
from teletensor._array.signal import correlate
from teletensor._gradients.registry import gradient, no_rule
from teletensor._gradients.rules._arithmetic import cast_like, masked
from teletensor._gradients.rules._composite import composite_gradient
from teletensor._gradients.rules._lengths import Length, length, positions, resized, shorter
from teletensor._gradients.rules._matrices import adjoint, column, on_diagonal, total
from teletensor._gradients.rules.signal import inexact, of_full_convolution
from teletensor._gradients.shaping import conj, sum_like
from teletensor._handles.apply import apply, apply_all
from teletensor._handles.handle import TensorHandle
from teletensor_protocol.errors import UnsupportedError
from teletensor_protocol.ops import signal as ops

no_rule(ops.roots)


def _with_terms(p: TensorHandle, count: Length) -> TensorHandle:
    """The lowest `count` coefficients, with leading zeros if there are fewer."""
    return resized(p, 0, count, count - length(p, 0))


@gradient(ops.polyval)
def _polyval(g: TensorHandle, y: TensorHandle, p: TensorHandle, x: Any) -> Any:
    x = cast_like(x, y)
    exponents = cast_like(positions(p, 0)[::-1], y)

    def of_coefficients() -> TensorHandle:
        terms = column(g) * column(conj(x)) ** flat(exponents)
        return moveaxis(sum_like(terms, moveaxis(p, 0, -1)), -1, 0)

    return of_coefficients, lambda: g * conj(apply(ops.polyval, (p * exponents)[:-1], x))


@gradient(ops.vander)
def _vander(g: TensorHandle, y: TensorHandle, x: Any, *, increasing: bool = False, **_: Any) -> Any:
    if not increasing:
        g, y = g[:, ::-1], y[:, ::-1]
    return (g[:, 1:] * cast_like(positions(y, 1)[1:], y) * conj(y[:, :-1])).sum(1)


@gradient(ops.polymul)
def _polymul(g: TensorHandle, y: TensorHandle, a: Any, b: Any) -> Any:
    a, b = flat(cast_like(a, y)), flat(cast_like(b, y))
    if (0,) in (a._spec.shape, b._spec.shape):  # no coefficients stand for zero
        return creation.zeros_like(a), creation.zeros_like(b)
    return of_full_convolution(_with_terms(g, length(a, 0) + length(b, 0) - 1), a, b)


@gradient(ops.polydiv)
def _polydiv(g: Any, y: Any, dividend: Any, divisor: Any) -> Any:
    (g_quotient, g_remainder), (quotient, _) = g, y
    u, v = flat(cast_like(dividend, quotient)), flat(cast_like(divisor, quotient))
    m, n = length(u, 0), length(v, 0)
    count = m + n - shorter(m, n)
    if g_remainder is not None:  # the remainder is `u - quotient * v`
        g_remainder = _with_terms(g_remainder, count)
        g_quotient = total(g_quotient, -correlate(g_remainder, v, "valid"))
    # Long division solves a triangular system. Run backwards, it solves the transposed one.
    solved = apply_all(ops.polydiv, resized(g_quotient[::-1], 0, count), conj(v))[0][::-1]
    result = total(resized(solved, 0, count), g_remainder)
    return lambda: _with_terms(result, m), lambda: -correlate(result, quotient, "valid")


@gradient(ops.poly_from_roots)
def _poly_from_roots(g: TensorHandle, y: TensorHandle, x: TensorHandle) -> TensorHandle:
    """The derivative by a root is minus the quotient by its factor, a polynomial in that root."""
    n = length(x, 0)
    coefficients = -resized(correlate(g, y, "full")[::-1], 0, n)
    if x.ndim == 1:
        return apply(ops.polyval, coefficients, conj(x))
    if isinstance(n, TensorHandle):
        raise UnsupportedError("the gradient of poly needs to know the size of its matrix")
    result, x_h, diagonal = creation.zeros_like(x), adjoint(x), on_diagonal(x)
    for i in range(n):
        result = result @ x_h + masked(coefficients[i], diagonal)
    return result


@composite_gradient(ops.polyfit)
def _polyfit(
    x: TensorHandle,
    y: TensorHandle,
    *,
    deg: int,
    rcond: float | None = None,
    full: bool = False,
    w: Any = None,
    cov: str | None = None,
) -> list[TensorHandle]:
    x, count = inexact(x), deg + 1
    if rcond is None:
        rcond = (x.shape[0] or count) * float(np.finfo(x.dtype or float).eps)
    design, per_row = apply(ops.vander, x, N=count), (slice(None), *[None] * (y.ndim - 1))
    if w is not None:
        design, y = design * column(w), y * w[per_row]
    scale = xp.sqrt((design * design).sum(0))  # as NumPy's: its singular values depend on it
    design = design / scale
    solution, residuals, rank, s = linalg.lstsq(design, y, rcond)
    coefficients = solution / scale[per_row]
    if full or not cov:
        return [coefficients, residuals, rank, s]
    covariance = linalg.inv(design.mT @ design) / (column(scale) * scale)
    covariance = covariance if y.ndim == 1 else column(covariance)
    if cov == "scaled":
        covariance = covariance * residuals / (length(x, 0) - count)
    return [coefficients, covariance]
