"""Ops that work element by element: NumPy's own kernel runs on each block."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from teletensor_protocol import ops
from teletensor_server.backends.cluster import tasks
from teletensor_server.backends.cluster.chunking import is_array
from teletensor_server.backends.cluster.graphs import DaskArray
from teletensor_server.backends.cluster.kernels.table import Call, kernel, require


def try_scalars(function: Callable[..., Any], operands: Sequence[Any]) -> None:
    """Raises now what a Python scalar would make every block raise."""
    if not all(map(is_array, operands)):
        function(*(np.ones(1, x.dtype) if is_array(x) else x for x in operands))


def may_fail(name: str, operands: Sequence[Any]) -> bool:
    """An integer power fails on a negative exponent."""
    if name != "pow" or not is_array(exponent := operands[1]):
        return name == "nn_check_numerics"
    base = operands[0].dtype if is_array(operands[0]) else np.dtype(type(operands[0]))
    return exponent.dtype.kind == "i" and base.kind in "biu"


@kernel(" ".join(op.name for op in ops.elementwise.BY_UFUNC.values()))
@kernel("where clip isclose round real imag astype byteswap sinc i0 nan_to_num")
@kernel("nn_relu nn_sigmoid nn_erf nn_erfc nn_gelu nn_divide_no_nan nn_check_numerics")
def _each(call: Call, *operands: Any) -> list[DaskArray]:
    require(any(map(is_array, operands)))
    try_scalars(call.numpy_kernel, operands)
    if may_fail(call.op.name, operands):
        call.witness = 0
    has_several = len(call.outputs) > 1
    return [
        call.chunking.each(
            tasks.OpKernel(call.op.name, call.attrs, i if has_several else None), operands, x.dtype
        )
        for i, x in enumerate(call.outputs)
    ]
