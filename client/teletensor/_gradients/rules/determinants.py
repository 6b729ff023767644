"""Gradients of `det` and `slogdet`."""

import math
from typing import Any

import numpy as np

from teletensor import linalg
from teletensor._array import elementwise as xp
from teletensor._array.manipulation import stack
from teletensor._gradients.registry import gradient
from teletensor._gradients.rules._arithmetic import is_complex, nonzero
from teletensor._gradients.rules._matrices import (
    adjoint,
    inverse_unless,
    on_diagonal,
    per_matrix,
    total,
)
from teletensor._gradients.shaping import conj
from teletensor._gradients.transforms import stop_gradient
from teletensor._handles.handle import TensorHandle
from teletensor_protocol.ops import decompositions as ops


def _adjugates_without_inverse(x: TensorHandle, diagonal: TensorHandle) -> TensorHandle:
    """For singular matrices, and right to second order.

    The adjugate is linear along any change of rank one. So it is the mean of the adjugates of
    four matrices, in which x's two smallest singular values are moved up and down, away from
    zero. If a third is zero, then so are the adjugate and its derivative.
    """
    u, s, vh = linalg.svd(stop_gradient(x))
    step = 2 * nonzero(s[:, -3:][:, None, :1])
    first = step * u[..., -1:] * vh[:, -1:]
    second = 2 * step * u[..., -2:][..., :1] * vh[:, -2:][:, :1]
    moved = x + stack([first + second, first - second, second - first, -first - second])
    determinants = linalg.det(moved)
    inverses = inverse_unless(moved, determinants == 0, diagonal)
    mean: TensorHandle = (per_matrix(determinants) * inverses).mean(0)
    return mean


@gradient(ops.det)
def _det(g: TensorHandle, y: TensorHandle, x: TensorHandle) -> TensorHandle:
    x, y = x[None], y[None]  # a mask needs an axis to pick along
    diagonal = on_diagonal(x)
    inverse = inverse_unless(x, y == 0, diagonal)
    adjugate = per_matrix(y) * inverse
    # Near a singular matrix that product is still right, but its derivative is lost to rounding.
    limit = np.finfo(y.dtype or float).eps ** -0.5
    is_singular = (y == 0) | (abs(x * inverse.mT).max((-2, -1), initial=0) > limit)
    adjugate[is_singular] = _adjugates_without_inverse(x[is_singular], diagonal)
    return per_matrix(g) * adjoint(adjugate[0])


@gradient(ops.slogdet)
def _slogdet(g: Any, y: Any, x: TensorHandle) -> TensorHandle | None:
    (g_sign, g_log), (sign, _) = g, y
    is_turning = g_sign is not None and is_complex(x)
    weight = total(g_log, 1j * xp.imag(conj(sign) * g_sign) if is_turning else None)
    if weight is None:
        return None
    is_singular = sign == 0
    weight = xp.where(is_singular, math.nan, weight)
    return per_matrix(weight) * adjoint(inverse_unless(x, is_singular, on_diagonal(x)))
