"""Activations, and the other kernels that take one element at a time."""

import math
from typing import Any

import numpy as np

from teletensor_protocol.dtypes import Array, DType, Scalar
from teletensor_protocol.errors import InvalidValueError
from teletensor_protocol.ops.neural import GELU_CUBIC, GELU_LIMIT, GELU_LINEAR
from teletensor_server.backends.on_numpy.kernels.neural.erf import erfc
from teletensor_server.backends.on_numpy.kernels.neural.precision import as_floats
from teletensor_server.backends.on_numpy.kernels.table import kernel


@kernel("nn_relu")
def relu(x: Array) -> Any:
    return np.maximum(x, 0)


@kernel("nn_sigmoid")
def sigmoid(x: Array) -> Any:
    """Where the exponential overflows, the quotient is the 0 that it should be."""
    return 1 / (1 + np.exp(-as_floats(x)))


@kernel("nn_gelu")
def gelu(x: Array, *, approximate: bool = False) -> Any:
    x = np.maximum(as_floats(x), -GELU_LIMIT)  # or -inf would give -inf * 0
    if approximate:
        return x * sigmoid(x * (GELU_LINEAR + GELU_CUBIC * x * x))
    return x * (erfc(x * -math.sqrt(0.5)) / 2)


@kernel("nn_divide_no_nan")
def divide_no_nan(x1: Array | Scalar, x2: Array | Scalar) -> Array:
    quotient = np.asarray(np.divide(x1, x2))
    # In the quotient's dtype, where a small Python float can be 0.
    np.copyto(quotient, 0, where=np.asarray(x2, quotient.dtype) == 0)
    return quotient


@kernel("nn_check_numerics")
def check_numerics(x: Array, *, message: str = "") -> Array:
    if not np.isfinite(x).all():
        counts = {"NaN": np.count_nonzero(np.isnan(x)), "Inf": np.count_nonzero(np.isinf(x))}
        found = " and ".join(f"{count} {name}" for name, count in counts.items() if count)
        prefix = f"{message}: " if message else ""
        raise InvalidValueError(f"{prefix}found {found} in an array of shape {x.shape}")
    return x.copy("K")


@kernel("nn_one_hot")
def one_hot(indices: Array, *, depth: int, axis: int = -1, dtype: DType) -> Array:
    axis %= indices.ndim + 1
    result = np.zeros((*indices.shape[:axis], depth, *indices.shape[axis:]), dtype)
    if result.size:
        places = np.expand_dims(indices, axis).astype(np.intp)
        in_range = (places >= 0) & (places < depth)
        np.put_along_axis(result, places * in_range, in_range, axis)
    return result
