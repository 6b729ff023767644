"""Ops that need some axes whole: NumPy's own kernel runs on blocks of lanes."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from teletensor_protocol.dtypes import Array
from teletensor_protocol.ops import fourier
from teletensor_server.backends.chunked import graphs
from teletensor_server.backends.chunked.graphs import DaskArray
from teletensor_server.backends.chunked.kernels.reductions import LANES
from teletensor_server.backends.chunked.kernels.table import ChunkedCall, kernel
from teletensor_server.backends.sources.kernels.arithmetic import axes_of
from teletensor_server.backends.sources.kernels.table import is_array, require
from teletensor_server.backends.sources.tasks import OpKernel

_STACKS = "for a stack of small matrices"


@kernel("sort argsort partition argpartition nn_softmax nn_log_softmax nn_standardize", scope=LANES)
@kernel("accumulate gradient unwrap", scope=LANES)
@kernel(" ".join(op.name for op in fourier.TRANSFORMS), scope=LANES)
def _mapping(call: ChunkedCall, x: DaskArray, *named: Any) -> DaskArray:
    require(is_array(x) and x.ndim == len(call.shape) > 0 and not named and len(call.outputs) == 1)
    default = 0 if call.op.name == "accumulate" else None if call.op.name == "gradient" else -1
    axes = call.options["axes"] if "axes" in call.options else axes_of(call, x, default)
    lengths = {axis % x.ndim: call.shape[axis] for axis in axes}
    require(lengths)
    if call.op.name == "accumulate":  # of an integer power, say
        call.awaited_result = 0
    return call.chunking.by_lanes(call.numpy_kernel, x, lengths, call.dtype)


@kernel(
    "quantile nanquantile percentile nanpercentile", scope=f"{LANES}, with no weights", reads=True
)
def _quantile(call: ChunkedCall, x: DaskArray, q: Any, *weights: Any) -> DaskArray:
    require(is_array(x) and x.ndim and not weights)
    q = call.read(q) if is_array(q) else q
    find = functools.partial(_before, call.numpy_kernel, [q])
    find(np.zeros([1] * x.ndim, x.dtype))  # so that one out of range fails this op
    lengths = dict.fromkeys(axes_of(call, x), 1)
    found = call.chunking.by_lanes(find, x, lengths, call.dtype, np.shape(q))
    return graphs.with_ones(found, call.shape)


@kernel("inv pinv cholesky det slogdet eigh eigvalsh matrix_power", scope=_STACKS, reads=True)
def _each_matrix(call: ChunkedCall, x: DaskArray, *rest: Any) -> list[DaskArray]:
    require(is_array(x) and x.ndim > 2 and not any(is_array(y) and y.ndim for y in rest))
    given, call.awaited_result, results = [call.read(y) if is_array(y) else y for y in rest], 0, []
    for i, spec in enumerate(call.outputs):
        one = OpKernel(call.op.name, call.attrs, i if len(call.outputs) > 1 else None)
        own = (*spec.shape[x.ndim - 2 :], 1, 1)
        lengths = {x.ndim - 2: own[0], x.ndim - 1: own[1]}
        found = call.chunking.by_lanes(
            functools.partial(_before, one, given), x, lengths, spec.dtype
        )
        results.append(graphs.with_ones(found, spec.shape))
    return results


def _before(function: Callable[..., Any], others: list[Any], block: Array) -> Any:
    return function(block, *others)
