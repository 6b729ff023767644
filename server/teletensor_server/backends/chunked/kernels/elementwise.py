"""Ops that work element by element: NumPy's own kernel runs on each block."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from teletensor_server.backends.chunked.graphs import DaskArray
from teletensor_server.backends.chunked.kernels.table import ChunkedCall, ChunkedKernel, kernel
from teletensor_server.backends.sources.kernels import arithmetic
from teletensor_server.backends.sources.kernels.table import is_array, require


@kernel("nn_check_numerics")
def _each(call: ChunkedCall, *operands: Any) -> list[DaskArray]:
    return arithmetic.each(call, *operands, mapping=call.chunking.each)


ENTRY = ChunkedKernel(_each)  # of any elementwise op


@kernel("isin digitize interp searchsorted polyval", scope="with a small table", reads=True)
def _looked_up(call: ChunkedCall, *operands: Any) -> DaskArray:
    at = int(call.op.name in ("searchsorted", "polyval"))
    require(is_array(x := operands[at]) and x.ndim and not call.options.get("assume_unique"))
    require(call.op.name != "polyval" or operands[0].ndim == 1)
    given = [call.read(y) if i != at and is_array(y) else y for i, y in enumerate(operands)]
    look_up = functools.partial(_among, call.numpy_kernel, given[:at], given[at + 1 :])
    look_up(np.zeros(1, x.dtype))  # so that a bad table fails this op
    return call.chunking.each(look_up, [x], call.dtype)


def _among(
    function: Callable[..., Any], before: Sequence[Any], after: Sequence[Any], x: Any
) -> Any:
    return function(*before, x, *after)
