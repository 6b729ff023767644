"""JAX for the standard kernels. These only run while XLA traces."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from teletensor_protocol import layout
from teletensor_protocol.dtypes import Array, DType
from teletensor_protocol.indexing import slices_of
from teletensor_protocol.layout import Ints
from teletensor_server.backends import view_plans
from teletensor_server.backends.resident import DeclinedError
from teletensor_server.backends.standard.library import ArrayLibrary, Convolution, StridedWindow
from teletensor_server.backends.view_plans import Move


def _rounded_correctly(function: Callable[..., Any], growth: int) -> Callable[..., Any]:
    """On a GPU, XLA's float32 quotients and roots are approximate, so that `x / x` is not 1.

    Doubles round right. LLVM would narrow them again, but for scaling the first operand by 4,
    which scales the result by `growth`.
    """

    def in_doubles(x: Any, *others: Any) -> Any:
        result = function(x.astype(float) * 4, *(y.astype(float) for y in others))
        return (result * (1 / growth)).astype(x.dtype)

    def run(*operands: Any) -> Any:
        if jnp.result_type(*operands) != np.float32:
            return function(*operands)
        return lax.platform_dependent(*operands, cpu=function, default=in_doubles)

    return run


_divide = _rounded_correctly(jnp.divide, 4)
_SPECIAL = {
    "divide": _divide,
    "reciprocal": lambda x: _divide(jnp.ones((), x.dtype), x),
    "sqrt": _rounded_correctly(jnp.sqrt, 2),
}


def _moves(base: Any, window: StridedWindow) -> list[Move] | None:
    return view_plans.plan(base.shape, *window) if type(window.offset) is int else None


def _moved(x: Any, move: Move) -> Any:
    if isinstance(move, view_plans.Slice):
        return x[slices_of(move.ranges)]
    if isinstance(move, view_plans.Transpose | view_plans.Flip):
        return (jnp.flip if isinstance(move, view_plans.Flip) else jnp.transpose)(x, move.axes)
    return (jnp.reshape if isinstance(move, view_plans.Reshape) else jnp.broadcast_to)(
        x, move.shape
    )


def _assigned(x: Any, moves: list[Move], values: Any) -> Any:
    """x, with the values in the part of it that the moves lead to."""
    if not moves:
        return values
    move, part = moves[0], _assigned(_moved(x, moves[0]), moves[1:], values)
    if isinstance(move, view_plans.Slice):
        return x.at[slices_of(move.ranges)].set(part)
    if isinstance(move, view_plans.Transpose):
        return part.transpose(layout.inverse(move.axes))
    return _moved(part, move) if isinstance(move, view_plans.Flip) else part.reshape(x.shape)


def _positions(window: StridedWindow) -> Any:
    positions = jnp.full(window.shape, window.offset, np.int64)
    for axis, stride in enumerate(window.strides):
        positions += lax.broadcasted_iota(np.int64, window.shape, axis) * stride
    return positions


def _located(base: Any, order: Ints, positions: Any) -> tuple[Any, Any]:
    """An array of the base's elements, and their index in it. Neither takes a copy."""
    if list(order) == sorted(order):
        return base.reshape(-1), positions
    steps = layout.dense_strides(base.shape, order)
    return base, tuple(positions // step % n for step, n in zip(steps, base.shape, strict=True))


class Jax(ArrayLibrary):
    xp = jnp
    device = None  # a traced function's arguments decide

    def dtype_of(self, x: Any) -> DType:
        dtype: DType = x.dtype
        return dtype

    def native(self, dtype: DType) -> Any:
        return dtype

    def constant(self, array: Array) -> Any:
        return jnp.asarray(array)

    def function(self, name: str) -> Callable[..., Any]:
        return _SPECIAL.get(name) or getattr(jnp, name, None) or self.found(name, jax.scipy.special)

    def nonzero(self, x: Any) -> Sequence[Any]:
        raise DeclinedError  # XLA has to know every shape

    def read(self, base: Any, window: StridedWindow) -> Any:
        if (moves := _moves(base, window)) is not None:
            return functools.reduce(_moved, moves, base)
        whole, key = _located(base, window.order, _positions(window))
        return whole.at[key].get(mode="clip", wrap_negative_indices=False)

    def write(self, base: Any, window: StridedWindow, values: Any) -> Any:
        if (moves := _moves(base, window)) is not None:
            return _assigned(base, moves, values)
        return self.put(base, window.order, _positions(window), values, adds=False)

    def put(self, base: Any, order: Ints, positions: Any, values: Any, *, adds: bool) -> Any:
        whole, key = _located(base, order, positions)
        return (whole.at[key].add(values) if adds else whole.at[key].set(values)).reshape(
            base.shape
        )

    def pad(self, x: Any, widths: Sequence[tuple[int, int]], value: float) -> Any:
        return lax.pad(x, np.array(value, x.dtype), [(*pair, 0) for pair in widths])

    def convolve(self, x: Any, filters: Any, how: Convolution) -> Any:
        return lax.conv_general_dilated(
            x, filters, how.strides, "VALID", None, how.dilations, feature_group_count=how.groups
        )

    def transposed(self, linear: Callable[[Any], Any], like: Any, g: Any) -> Any:
        return jax.vjp(linear, like)[1](g)[0]

    def lu(self, x: Any) -> tuple[Any, Any]:
        factors, _, permutation = lax.linalg.lu(x)
        return factors, permutation

    def lu_solve(self, factors: tuple[Any, Any], b: Any) -> Any:
        triangles, permutation = factors
        solve = functools.partial(lax.linalg.triangular_solve, triangles, left_side=True)
        permuted = jnp.take_along_axis(b, permutation[..., None], axis=-2)
        return solve(solve(permuted, lower=True, unit_diagonal=True))

    def cholesky(self, x: Any) -> Any:
        return jnp.linalg.cholesky(x, symmetrize_input=False)

    def eigh(self, x: Any, triangle: str) -> tuple[Any, Any]:
        values, vectors = jnp.linalg.eigh(x, triangle, symmetrize_input=False)
        return values, vectors


LIBRARY = Jax()
