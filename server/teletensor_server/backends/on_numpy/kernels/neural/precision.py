"""The dtypes that kernels compute in."""

import numpy as np

from teletensor_protocol.dtypes import Array, DType, working


def float_dtype(x: Array) -> DType:
    """float32 or float64: float16 overflows too soon, and NumPy only emulates it."""
    return np.promote_types(x.dtype, np.float32)


def as_floats(x: Array) -> Array:
    """x itself, if it is wide enough already."""
    return x.astype(float_dtype(x), copy=False)


def sum_dtype(*arrays: Array) -> DType:
    """As `float_dtype`, except that integers stay exact."""
    return working(np.result_type(*arrays))
