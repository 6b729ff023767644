"""Kernels that copy, join and view arrays."""

from collections.abc import Sequence

import numpy as np

from teletensor_protocol import indexing
from teletensor_protocol.dtypes import Array
from teletensor_protocol.layout import Ints
from teletensor_server.backends.on_numpy.kernels.creation import allocate
from teletensor_server.backends.on_numpy.kernels.table import kernel


@kernel("copy")
def copy(x: Array, *, order: Ints | None = None) -> Array:
    if order is None:
        return x.copy("K")
    array = allocate(np.empty, x.shape, x.dtype, order)
    array[...] = x
    return array


@kernel("concat")
def _concat(*arrays: Array, axis: int = 0) -> Array:
    return np.concatenate(arrays, axis)


@kernel("stack")
def _stack(*arrays: Array, axis: int = 0) -> Array:
    return np.stack(arrays, axis)


@kernel("permute_dims")
def _permute_dims(x: Array, *, axes: Ints | None = None) -> Array:
    return x.transpose(axes)


kernel("broadcast_to")(np.broadcast_to)


@kernel("reshape")
def _reshape(x: Array, *, shape: Ints) -> Array:
    return x.reshape(shape)


@kernel("getitem")
def _getitem(x: Array, *, index: Sequence[str]) -> Array:
    terms = indexing.from_text(index)
    # With an ellipsis the result is always an array, never a scalar.
    return x[terms if ... in terms else (*terms, ...)]


@kernel("unstack")
def _unstack(x: Array, *, axis: int = 0) -> list[Array]:
    moved = np.moveaxis(x, axis, 0)
    return [moved[i, ...] for i in range(len(moved))]
