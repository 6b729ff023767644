"""Gradients of products of vectors, matrices and tensors."""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from teletensor._array.creation import zeros_like
from teletensor._array.linear_algebra import tensordot
from teletensor._array.manipulation import moveaxis, permute_dims, stack
from teletensor._gradients.registry import gradient
from teletensor._gradients.rules._lengths import length, resized
from teletensor._gradients.shaping import conj, sum_like
from teletensor._handles.apply import apply
from teletensor._handles.handle import TensorHandle
from teletensor_protocol import layout, shapes
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops import linear_algebra as ops

Pair: TypeAlias = tuple[Callable[[], TensorHandle], Callable[[], TensorHandle]]


def _product(a: TensorHandle, flip_a: bool, b: TensorHandle, flip_b: bool) -> TensorHandle:
    return apply(ops.matmul, a, b, transpose_a=flip_a or None, transpose_b=flip_b or None)


@gradient(ops.matmul)
def _matmul(
    g: TensorHandle,
    y: Any,
    a: TensorHandle,
    b: TensorHandle,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> Pair:
    # A vector becomes a row, so the axis that it gains is summed away like a broadcast one.
    if b.ndim == 1:
        g, b, transpose_b = g[..., None], b[None], True
    if a.ndim == 1:
        g, a = g[..., None, :], a[None]
    batch = range(g.ndim - 2)

    # One matrix against a stack sums as it multiplies, and never holds a copy for each member.
    def of_a() -> TensorHandle:
        if batch and a.ndim == 2:
            summed = [*batch, -1], [*batch, -2 if transpose_b else -1]
            total = tensordot(g, conj(b), summed)
            return total.mT if transpose_a else total
        if transpose_a:
            return _product(conj(b), transpose_b, g, True)
        return _product(g, False, conj(b), not transpose_b)

    def of_b() -> TensorHandle:
        if batch and b.ndim == 2:
            summed = [*batch, -1 if transpose_a else -2], [*batch, -2]
            total = tensordot(conj(a), g, summed)
            return total.mT if transpose_b else total
        if transpose_b:
            return _product(g, True, conj(a), transpose_a)
        return _product(conj(a), not transpose_a, g, False)

    return of_a, of_b


@gradient(ops.tensordot)
def _tensordot(
    g: TensorHandle, y: Any, a: TensorHandle, b: TensorHandle, *, axes1: Ints, axes2: Ints
) -> Pair:
    summed_a, summed_b = shapes.axis_indices(axes1, a.ndim), shapes.axis_indices(axes2, b.ndim)
    free_a = [axis for axis in range(a.ndim) if axis not in summed_a]
    free_b = [axis for axis in range(b.ndim) if axis not in summed_b]

    def of_a() -> TensorHandle:
        total = tensordot(g, conj(b), (range(len(free_a), g.ndim), free_b))
        partners = [axis for _, axis in sorted(zip(summed_b, summed_a, strict=True))]
        return _in_order(total, free_a + partners)

    def of_b() -> TensorHandle:
        total = tensordot(conj(a), g, (free_a, range(len(free_a))))
        partners = [axis for _, axis in sorted(zip(summed_a, summed_b, strict=True))]
        return _in_order(total, partners + free_b)

    return of_a, of_b


def _in_order(x: TensorHandle, indices: list[int]) -> TensorHandle:
    return x if indices == sorted(indices) else permute_dims(x, layout.inverse(indices))


def _over_one_axis(g: TensorHandle, y: Any, a: Any, b: Any, axis_of_b: int) -> Pair:
    if np.ndim(a) == 0 or np.ndim(b) == 0:
        return lambda: g * conj(b), lambda: g * conj(a)
    return _tensordot(g, y, a, b, axes1=(-1,), axes2=(max(axis_of_b, -b.ndim),))


gradient(ops.dot, lambda g, y, a, b: _over_one_axis(g, y, a, b, -2))
gradient(ops.inner_product, lambda g, y, a, b: _over_one_axis(g, y, a, b, -1))


def _moved_back(g: TensorHandle, moved: TensorHandle, axis: int) -> TensorHandle:
    """For an input whose vectors were moved from `axis` to the end, and broadcast there."""
    return moveaxis(sum_like(g, moved), -1, axis)


@gradient(ops.vecdot)
def _vecdot(g: TensorHandle, y: Any, a: TensorHandle, b: TensorHandle, *, axis: int = -1) -> Pair:
    g, a, b = g[..., None], moveaxis(a, axis, -1), moveaxis(b, axis, -1)
    return lambda: _moved_back(conj(g) * b, a, axis), lambda: _moved_back(g * a, b, axis)


def _matvec(g: TensorHandle, y: Any, matrix: TensorHandle, vector: TensorHandle) -> Pair:
    of_matrix, of_column = _matmul(g[..., None], y, matrix, vector[..., None])
    return of_matrix, lambda: of_column()[..., 0]


def _vecmat(g: TensorHandle, y: Any, vector: TensorHandle, matrix: TensorHandle) -> Pair:
    of_row, of_matrix = _matmul(g[..., None, :], y, conj(vector)[..., None, :], matrix)
    return lambda: conj(of_row()[..., 0, :]), of_matrix


if hasattr(ops, "matvec"):  # since NumPy 2.2
    gradient(ops.matvec, _matvec)
    gradient(ops.vecmat, _vecmat)


@gradient(ops.cross)
def _cross(
    g: TensorHandle,
    y: Any,
    a: TensorHandle,
    b: TensorHandle,
    *,
    axisa: int = -1,
    axisb: int = -1,
    axisc: int = -1,
) -> Pair:
    a, b = moveaxis(a, axisa, -1), moveaxis(b, axisb, -1)
    is_planar = g.ndim < max(a.ndim, b.ndim)  # the result is then only the third element
    g = stack([*[zeros_like(g)] * 2, g], -1) if is_planar else moveaxis(g, axisc, -1)

    def crossed(u: TensorHandle, v: TensorHandle, x: TensorHandle, axis: int) -> TensorHandle:
        # NumPy takes vectors of two elements to lie in a plane.
        whole = apply(ops.cross, resized(u, -1, 3), resized(v, -1, 3))
        return _moved_back(resized(whole, -1, length(x, -1)), x, axis)

    return lambda: crossed(conj(b), g, a, axisa), lambda: crossed(g, conj(a), b, axisb)


@gradient(ops.multi_dot)
def _multi_dot(g: TensorHandle, y: Any, *arrays: Any) -> Any:
    if len(arrays) == 2:  # NumPy hands these to `dot`, whatever their ranks
        return _over_one_axis(g, y, arrays[0], arrays[1], -2)
    first, *middle, last = arrays
    ends_in_vector = last.ndim == 1
    if ends_in_vector:
        g, last = g[..., None], last[:, None]
    if first.ndim == 1:
        g, first = g[None], first[None]
    adjoints = [conj(x).mT for x in (first, *middle, last)]

    def of_factor(i: int) -> TensorHandle:
        total = apply(ops.multi_dot, *adjoints[:i][::-1], g, *adjoints[:i:-1])
        return total[:, 0] if ends_in_vector and i == len(arrays) - 1 else total

    return [functools.partial(of_factor, i) for i in range(len(arrays))]
