"""Kernels that make arrays."""

from typing import Any

import numpy as np

from teletensor_protocol import layout
from teletensor_protocol.dtypes import FLOAT64, Array, DType, Scalar
from teletensor_protocol.layout import Ints
from teletensor_server.backends.on_numpy.kernels.table import Kernel, kernel


def allocate(make: Kernel, shape: Ints, dtype: DType, order: Ints | None) -> Array:
    array: Array = make([shape[axis] for axis in order] if order else shape, dtype)
    return array.transpose(layout.inverse([a % len(shape) for a in order])) if order else array


@kernel("constant")
def _constant(*, value: Array) -> Array:
    return value


@kernel("zeros")
def _zeros(*, shape: Ints, dtype: DType = FLOAT64, order: Ints | None = None) -> Array:
    return allocate(np.zeros, shape, dtype, order)


@kernel("full")
def _full(
    fill: Array | Scalar, *, shape: Ints, dtype: DType | None = None, order: Ints | None = None
) -> Array:
    array = allocate(np.empty, shape, np.result_type(fill) if dtype is None else dtype, order)
    np.copyto(array, fill, casting="unsafe")
    return array


@kernel("arange")
def _arange(*, start: Any = 0, stop: Any, step: Any = 1, dtype: DType | None = None) -> Any:
    return np.arange(start, stop, step, dtype=dtype)


@kernel("eye")
def _eye(*, n_rows: int, n_cols: int | None = None, **options: Any) -> Array:
    return np.eye(n_rows, n_cols, **options)
