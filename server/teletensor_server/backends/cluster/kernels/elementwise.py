"""Ops that work element by element: NumPy's own kernel runs on each block."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from teletensor_protocol.ops import Op
from teletensor_protocol.specs import SCALAR_SPECS, Spec
from teletensor_server.backends.cluster import tasks
from teletensor_server.backends.cluster.chunking import is_array
from teletensor_server.backends.cluster.graphs import DaskArray
from teletensor_server.backends.cluster.kernels.table import (
    ClusterCall,
    ClusterKernel,
    kernel,
    require,
)


def try_scalars(function: Callable[..., Any], operands: Sequence[Any]) -> None:
    """Raises now what a Python scalar would make every block raise."""
    if not all(map(is_array, operands)):
        function(*(np.ones(1, x.dtype) if is_array(x) else x for x in operands))


def may_fail(op: Op, operands: Sequence[Any]) -> bool:
    """By its arrays' values."""
    inputs = [
        Spec(x.shape, x.dtype, None) if is_array(x) else SCALAR_SPECS[type(x)] for x in operands
    ]
    return bool(op.raises(inputs, {}))


@kernel("nn_check_numerics")
def _each(call: ClusterCall, *operands: Any) -> list[DaskArray]:
    require(any(map(is_array, operands)))
    try_scalars(call.numpy_kernel, operands)
    if may_fail(call.op, operands):
        call.awaited_result = 0
    has_several = len(call.outputs) > 1
    return [
        call.chunking.each(
            tasks.OpKernel(call.op.name, call.attrs, i if has_several else None), operands, x.dtype
        )
        for i, x in enumerate(call.outputs)
    ]


ENTRY = ClusterKernel(_each)  # of any elementwise op
