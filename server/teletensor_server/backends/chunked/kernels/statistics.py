"""Weighted means and covariances, from sums."""

import functools
import math
from typing import Any

import numpy as np

from teletensor_protocol.dtypes import FLOAT64, Array, working
from teletensor_protocol.errors import DivisionByZeroError
from teletensor_protocol.ops import statistical
from teletensor_server.backends.chunked import graphs
from teletensor_server.backends.chunked.graphs import DaskArray
from teletensor_server.backends.chunked.kernels.reductions import folded
from teletensor_server.backends.chunked.kernels.table import ChunkedCall, kernel
from teletensor_server.backends.sources.kernels.arithmetic import axes_of
from teletensor_server.backends.sources.kernels.table import require, require_arrays


@kernel("average", scope="without returned=, if the weights' sums are small", reads=True)
def _average(call: ChunkedCall, x: DaskArray, *weights: DaskArray) -> DaskArray:
    require_arrays(x, *weights)
    require(len(call.outputs) == 1)
    axes, dtype = axes_of(call, x), working(call.dtype)
    scale: Any = math.prod(x.shape[axis] for axis in axes)
    if weights and weights[0].shape != x.shape:  # they have the lengths of the axes, as given
        shape = tuple(n if axis in axes else 1 for axis, n in enumerate(x.shape))
        weights = (graphs.with_ones(weights[0].transpose(*map(int, np.argsort(axes))), shape),)
    if weights:
        sums = call.read(folded(call, statistical.sum, weights, axes, dtype))
        if not sums.all():
            raise DivisionByZeroError("the weights sum to zero")
        scale = graphs.embedded(sums)
    product = functools.partial(np.multiply, dtype=dtype)
    total = folded(call, statistical.sum, [x, weights[0] if weights else 1], axes, dtype, product)
    return graphs.with_ones(call.chunking.each(np.divide, [total, scale], call.dtype), call.shape)


@kernel("cov corrcoef", scope="for a small result, with no weights", reads=True)
def _covariance(call: ChunkedCall, x: DaskArray, *weights: Any) -> DaskArray:
    require_arrays(x)
    require(not weights and x.ndim and call.outputs[0].nbytes <= call.small_bytes)
    x, dtype = graphs.with_ones(x, (1, *x.shape)[-2:]), np.result_type(x.dtype, FLOAT64)
    require(call.dtype.kind == dtype.kind)
    means = call.read(folded(call, statistical.sum, [x], (1,), dtype)) / x.shape[1]
    centred = call.chunking.each(np.subtract, [x, graphs.embedded(means)], dtype)
    parts = call.chunking.blockwise(
        _gram, [centred] * 2, ["ik", "jk"], "ijk", dtype, collapsed="k", keepdims=False
    )
    found = call.read(graphs.folded(parts, [2], np.add))[..., 0]
    with np.errstate(all="ignore"):
        found *= np.divide(1, max(x.shape[1] - call.options.get("ddof", 1), 0))
        if call.op is statistical.corrcoef:
            deviations = np.sqrt(found.diagonal().real)
            found = (found / deviations[:, None] / deviations).view(float).clip(-1, 1).view(dtype)
    return graphs.embedded(found.astype(call.dtype).reshape(call.shape))


def _gram(rows: Array, columns: Array) -> Any:
    return rows @ columns.T.conj()
