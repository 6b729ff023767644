"""The kernels that take one element at a time, and are not formulas."""

import numpy as np

from teletensor_protocol.dtypes import Array, DType, Scalar
from teletensor_protocol.errors import InvalidValueError
from teletensor_server.backends.on_numpy.kernels.table import kernel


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
        positions = np.expand_dims(indices, axis).astype(np.intp)
        in_range = (positions >= 0) & (positions < depth)
        np.put_along_axis(result, positions * in_range, in_range, axis)
    return result
