"""JAX for the standard kernels. These only run while XLA traces."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from teletensor_protocol import layout
from teletensor_protocol.dtypes import Array, DType
from teletensor_protocol.layout import Ints
from teletensor_server.backends.resident import DeclinedError
from teletensor_server.backends.standard.call import Convolution, Library, Window

_SPECIAL = {"erf": lax.erf, "erfc": lax.erfc}


def _as_slices(base: Ints, window: Window) -> tuple[list[slice], list[int | None]] | None:
    """The slices of the base that hold the window, and which of them each axis runs along."""
    if type(window.offset) is not int:
        return None
    steps, axes = layout.dense_strides(base, window.order), list[int | None]()
    starts = [window.offset // step % n for step, n in zip(steps, base, strict=True)]
    key = [slice(start, start + 1) for start in starts]
    for n, stride in zip(window.shape, window.strides, strict=True):
        fitting = (a for a in window.order if base[a] > 1 and stride % steps[a] == 0)
        axes.append(axis := next(fitting, None) if stride else None)
        if not stride:
            continue
        if axis is None or axes.count(axis) > 1:
            return None
        step = stride // steps[axis]
        last = starts[axis] + step * (n - 1)
        if not 0 <= last < base[axis]:
            return None
        key[axis] = slice(starts[axis], last + 1 if step > 0 else last - 1 if last else None, step)
    return key, axes


def _positions(window: Window) -> Any:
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


class Jax(Library):
    xp = jnp
    place = None  # a traced function's arguments decide

    def dtype_of(self, x: Any) -> DType:
        dtype: DType = x.dtype
        return dtype

    def native(self, dtype: DType) -> Any:
        return dtype

    def constant(self, array: Array) -> Any:
        return jnp.asarray(array)

    def function(self, name: str) -> Callable[..., Any]:
        return _SPECIAL.get(name) or getattr(jnp, name)  # type: ignore[no-any-return]

    def nonzero(self, x: Any) -> Sequence[Any]:
        raise DeclinedError  # XLA has to know every shape

    def read(self, base: Any, window: Window) -> Any:
        if (found := _as_slices(base.shape, window)) is not None:
            key, axes = found
            along = [a for a in axes if a is not None]
            part = base[tuple(key)].transpose(*along, *(set(range(base.ndim)) - set(along)))
            stored = [1 if a is None else n for a, n in zip(axes, window.shape, strict=True)]
            return jnp.broadcast_to(part.reshape(stored), window.shape)
        if window.strides == _without_ones(window.shape):
            flat = base.transpose(window.order).reshape(-1)
            if flat.size == math.prod(window.shape) or list(window.order) == sorted(window.order):
                run = lax.dynamic_slice(flat, [window.offset], [math.prod(window.shape)])
                return run.reshape(window.shape)
        whole, key = _located(base, window.order, _positions(window))
        return whole.at[key].get(mode="clip", wrap_negative_indices=False)

    def write(self, base: Any, window: Window, values: Any) -> Any:
        if (found := _as_slices(base.shape, window)) is None:
            return self.put(base, window.order, _positions(window), values, adds=False)
        key, axes = found
        order = sorted(range(len(axes)), key=lambda i: axes[i] or 0)
        shape = [len(range(n)[part]) for n, part in zip(base.shape, key, strict=True)]
        return base.at[tuple(key)].set(values.transpose(order).reshape(shape))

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
        return lax.linalg.lu_solve(*factors, b)

    def cholesky(self, x: Any) -> Any:
        return jnp.linalg.cholesky(x, symmetrize_input=False)

    def eigh(self, x: Any, triangle: str) -> tuple[Any, Any]:
        values, vectors = jnp.linalg.eigh(x, triangle, symmetrize_input=False)
        return values, vectors


def _without_ones(shape: Ints) -> Ints:
    """Row-major strides, as a window has them."""
    return tuple(s if n > 1 else 0 for n, s in zip(shape, layout.dense_strides(shape), strict=True))


LIBRARY = Jax()
