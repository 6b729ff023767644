"""Ops that make arrays, or work element by element."""

from typing import Any

import numpy as np

from teletensor_protocol.dtypes import working
from teletensor_protocol.ops import Op
from teletensor_server.backends.on_numpy.scratch.model import (
    Estimate,
    Operand,
    SizedCall,
    broadcast_size,
    double,
    estimates,
    inexact,
    only_results,
)

estimates("as_element on_scalars reinterpret")(only_results)
estimates("constant zeros ones full full_like arange eye assert")(only_results)


def from_traits(op: Op) -> Estimate:
    """For an elementwise op with no estimate of its own."""

    def with_copies(call: SizedCall, *inputs: Operand, **_: Any) -> float:
        """The inputs are cast to the working dtype first, and the result from it last."""
        dtype = working(call.dtype)
        casts = sum(x.cast(dtype) for x in inputs)
        return op.copies * call.size * dtype.itemsize + max(casts, call.out * (call.dtype != dtype))

    return with_copies if op.copies else only_results


@estimates("isclose")
def _isclose(call: SizedCall, x1: Operand, x2: Operand, **_: Any) -> float:
    dtype = inexact(x1, x2)
    return call.size * (2 * dtype.itemsize + 2) + x2.cast(inexact(x2)) + x2.copy_as(dtype)


@estimates("round")
def _round(call: SizedCall, x: Operand, *, decimals: int = 0) -> float:
    if x.dtype.kind == "c":
        return 1.5 * call.out
    return call.out + (x.copy_as(double(x)) if x.dtype.kind in "iu" and decimals < 0 else 0)


@estimates("sinc")
def _sinc(call: SizedCall, x: Operand) -> float:
    return 4 * call.out + x.size


@estimates("i0")
def _i0(call: SizedCall, x: Operand) -> float:
    return 11 * call.out + 3 * x.size


@estimates("nan_to_num")
def _nan_to_num(call: SizedCall, x: Operand, **_: Any) -> float:
    return call.out + {"f": 5, "c": 8}.get(x.dtype.kind, 0) * x.size


@estimates("real_if_close")
def _real_if_close(call: SizedCall, x: Operand, **_: Any) -> float:
    return x.nbytes


@estimates("complex_if")
def _complex_if(call: SizedCall, x: Operand, condition: Operand) -> float:
    return x.copy_as(
        np.result_type(x.dtype, np.complex64) if condition.count_nonzero() else x.dtype
    )


@estimates("linspace geomspace")
def _spaced(call: SizedCall, start: Operand, stop: Operand, *, num: int, **_: Any) -> float:
    width, ends = double(start, stop).itemsize, broadcast_size(start, stop)
    if call.name == "geomspace":
        width = max(width, call.dtype.itemsize)
        return width * (2 * call.size + num + 8 * ends) + call.out
    is_cast = call.dtype != double(start, stop)
    return width * (call.size + (num + 4 * ends) * (ends > 1)) + call.out * is_cast
