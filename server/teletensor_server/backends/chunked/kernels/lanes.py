"""Ops that need some axes whole: NumPy's own kernel runs on blocks of lanes."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from teletensor_protocol.dtypes import Array
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops import fourier
from teletensor_server.backends.chunked import graphs
from teletensor_server.backends.chunked.graphs import DaskArray
from teletensor_server.backends.chunked.kernels import tallies
from teletensor_server.backends.chunked.kernels.reductions import LANES, in_lanes
from teletensor_server.backends.chunked.kernels.table import ChunkedCall, kernel
from teletensor_server.backends.sources.kernels.arithmetic import axes_of
from teletensor_server.backends.sources.kernels.table import is_array, require
from teletensor_server.backends.sources.tasks import OpKernel

_FEW_LANES = 256  # each takes two passes over the array
_STACKS = "for a stack of small matrices"


@kernel("sort argsort partition argpartition nn_softmax nn_log_softmax nn_standardize", scope=LANES)
@kernel("accumulate gradient unwrap", scope=LANES)
@kernel(" ".join(op.name for op in fourier.TRANSFORMS), scope=LANES)
def _mapping(call: ChunkedCall, x: DaskArray, *named: Any) -> DaskArray:
    require(is_array(x) and x.ndim == len(call.shape) > 0 and len(call.outputs) == 1)
    require(not named or call.op.name == "gradient")  # whose spacing is the same for all lanes
    default = 0 if call.op.name == "accumulate" else None if call.op.name == "gradient" else -1
    axes = call.options["axes"] if "axes" in call.options else axes_of(call, x, default)
    lengths = {axis % x.ndim: call.shape[axis] for axis in axes}
    require(lengths)
    if call.op.name == "accumulate":  # of an integer power, say
        call.awaited_result = 0
    each = functools.partial(_before, call.numpy_kernel, _read_all(call, named))
    return call.chunking.by_lanes(each, x, lengths, call.dtype)


@kernel("median nanmedian", scope=f"{LANES}, or for a few long lanes", reads=True)
def _median(call: ChunkedCall, x: DaskArray) -> DaskArray:
    axes = axes_of(call, x)
    if _is_long(call, x, axes):
        return tallies.quantiles(call, x, axes, None)
    return in_lanes(call, [x], axes)


@kernel(
    "quantile nanquantile percentile nanpercentile",
    scope=f"{LANES}, or linearly for a few long lanes, and with no weights",
    reads=True,
)
def _quantile(call: ChunkedCall, x: DaskArray, q: Any, *weights: Any) -> DaskArray:
    require(is_array(x) and x.ndim and not weights)
    q, axes = call.read(q) if is_array(q) else q, axes_of(call, x)
    find = functools.partial(_before, call.numpy_kernel, [q])
    find(np.zeros([1] * x.ndim, x.dtype))  # so that one out of range fails this op
    if _is_long(call, x, axes) and call.options.get("method", "linear") == "linear":
        whole = 100 if call.op.name.endswith("percentile") else 1
        return tallies.quantiles(call, x, axes, np.divide(q, whole))
    found = call.chunking.by_lanes(find, x, dict.fromkeys(axes, 1), call.dtype, np.shape(q))
    return graphs.with_ones(found, call.shape)


def _is_long(call: ChunkedCall, x: DaskArray, axes: Ints) -> bool:
    lane = math.prod(x.shape[axis] for axis in axes)
    return x.size // lane <= _FEW_LANES and not call.chunking.can_hold(lane * x.itemsize)


@kernel("trapezoid", scope=f"{LANES}, with one x or dx for all", reads=True)
def _trapezoid(call: ChunkedCall, y: DaskArray, *named: Any) -> DaskArray:
    options = call.op.arguments([y, *named], call.attrs)[1]
    require(is_array(y) and y.ndim and np.ndim(options.get("x", 0)) < 2)
    require(not np.ndim(options.get("dx", 0)))
    integrate = functools.partial(_before, call.numpy_kernel, _read_all(call, named))
    found = call.chunking.by_lanes(integrate, y, dict.fromkeys(axes_of(call, y, -1), 1), call.dtype)
    return graphs.with_ones(found, call.shape)


@kernel("inv pinv cholesky det slogdet eigh eigvalsh matrix_power", scope=_STACKS, reads=True)
def _each_matrix(call: ChunkedCall, x: DaskArray, *rest: Any) -> list[DaskArray]:
    require(is_array(x) and x.ndim > 2 and not any(is_array(y) and y.ndim for y in rest))
    given, call.awaited_result, results = _read_all(call, rest), 0, []
    for i, spec in enumerate(call.outputs):
        one = OpKernel(call.op.name, call.attrs, i if len(call.outputs) > 1 else None)
        own = (*spec.shape[x.ndim - 2 :], 1, 1)
        lengths = {x.ndim - 2: own[0], x.ndim - 1: own[1]}
        found = call.chunking.by_lanes(
            functools.partial(_before, one, given), x, lengths, spec.dtype
        )
        results.append(graphs.with_ones(found, spec.shape))
    return results


def _read_all(call: ChunkedCall, operands: tuple[Any, ...]) -> list[Any]:
    return [call.read(x) if is_array(x) else x for x in operands]


def _before(function: Callable[..., Any], others: list[Any], block: Array) -> Any:
    return function(block, *others)
