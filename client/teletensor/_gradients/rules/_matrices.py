"""Arithmetic on stacks of matrices, for the rules of `linalg`."""

import functools
import operator
from typing import Any

from teletensor import linalg
from teletensor._array.elementwise import where
from teletensor._gradients.rules._arithmetic import masked, nonzero
from teletensor._gradients.rules._lengths import positions
from teletensor._gradients.shaping import conj
from teletensor._handles.handle import TensorHandle


def adjoint(x: TensorHandle) -> TensorHandle:
    transposed: TensorHandle = conj(x).mT
    return transposed


def row(vector: TensorHandle) -> TensorHandle:
    return vector[..., None, :]


def column(vector: TensorHandle) -> TensorHandle:
    return vector[..., None]


def per_matrix(number: TensorHandle) -> TensorHandle:
    return number[..., None, None]


def total(*terms: TensorHandle | None) -> Any:
    """The sum of the terms that there are, or None."""
    given = [term for term in terms if term is not None]
    return functools.reduce(operator.add, given) if given else None


def on_diagonal(x: TensorHandle) -> TensorHandle:
    return positions(x, -2) == positions(x, -1)


def diagonal_matrix(vector: TensorHandle) -> TensorHandle:
    indices = positions(vector, -1)
    return masked(row(vector), column(indices) == indices)


def triangle(x: TensorHandle, *, upper: bool = False) -> TensorHandle:
    """One triangle with half of the diagonal, so that the two add up to x."""
    i, j = positions(x, -2), positions(x, -1)
    return where(i < j if upper else i > j, x, masked(x * 0.5, i == j))


def from_lower_triangle(x: TensorHandle) -> TensorHandle:
    """The Hermitian matrix that NumPy takes x's lower triangle to stand for."""
    half = triangle(x)
    return half + adjoint(half)


def onto_triangle(g: TensorHandle, *, upper: bool = False) -> TensorHandle:
    """Turns the gradient of a Hermitian matrix into that of the triangle it was read from."""
    return triangle(g + adjoint(g), upper=upper)


def skew(x: TensorHandle) -> TensorHandle:
    """Twice the part of x that changes sign in the adjoint."""
    return x - adjoint(x)


def over(x: TensorHandle, divisor: TensorHandle) -> TensorHandle:
    """The quotient, and zero where the divisor is."""
    return masked(x / nonzero(divisor), divisor != 0)


def inverse_unless(x: TensorHandle, is_singular: TensorHandle, diagonal: TensorHandle) -> Any:
    """A singular matrix gives the identity, since `inv` would fail for the whole stack."""
    return linalg.inv(where(per_matrix(is_singular), diagonal, x))
