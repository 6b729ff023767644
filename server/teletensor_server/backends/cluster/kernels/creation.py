"""Ops that make arrays: each worker makes its own chunks."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from teletensor_protocol import ops
from teletensor_server.backends.cluster import chunking, graphs, tasks
from teletensor_server.backends.cluster.graphs import DaskArray
from teletensor_server.backends.cluster.kernels import views
from teletensor_server.backends.cluster.kernels.table import ClusterCall, kernel, require

_MAX_DIAGONAL = 2**62


def _generated(call: ClusterCall, make: Callable[..., Any], *arguments: Any) -> DaskArray:
    chunks = call.chunking.choose(call.shape, call.dtype)
    return graphs.generated(call.op.name, functools.partial(make, *arguments), chunks, call.dtype)


@kernel("zeros ones")
def _constant(call: ClusterCall) -> DaskArray:
    return _generated(call, tasks.filled, np.array(call.op.name == "ones", call.dtype))


@kernel("full full_like")
def _full(call: ClusterCall, *operands: Any) -> DaskArray:
    fill = operands[-1]
    if chunking.is_array(fill):
        spread = call.chunking.broadcast(fill, call.shape)
        return call.chunking.each(np.array, [spread], call.dtype)
    one = tasks.OpKernel("full", (("shape", ()), ("dtype", call.dtype)))(fill)
    return _generated(call, tasks.filled, one)


@kernel("arange")
def _arange(call: ClusterCall) -> DaskArray:
    require(call.shape[0] > 2)
    start, step = call.options.get("start", 0), call.options.get("step", 1)
    return _generated(call, tasks.counted, np.array([start, start + step], call.dtype))


@kernel("eye")
def _eye(call: ClusterCall) -> DaskArray:
    k = call.options.get("k", 0)
    require(abs(k) < _MAX_DIAGONAL)
    return _generated(call, tasks.diagonal, k, call.dtype)


@kernel(
    "random_sample",
    scope="for one number at a time from scalar parameters, and integers of 32 bits or more",
    reads=True,
)
def _random_sample(call: ClusterCall, state: DaskArray, *parameters: Any) -> list[DaskArray]:
    """Each chunk starts from the state that the last one left, so the numbers are NumPy's."""
    options, (shape, dtype) = call.options, call.outputs[1][:2]
    require(options["distribution"] in ops.random.ELEMENTWISE and math.prod(shape) > 1)
    require(dtype.itemsize >= 4)  # NumPy cuts several narrower ones from a word, and drops the rest
    require(not any(chunking.is_array(x) and x.ndim for x in parameters))
    given = [call.read(x) if chunking.is_array(x) else x for x in parameters]

    def draw(size: tuple[int, ...]) -> tasks.OpKernel:
        return tasks.OpKernel(call.op.name, tuple({**options, "size": size}.items()))

    draw((1,))(np.zeros(state.shape, state.dtype), *given)  # NumPy checks the parameters
    row = math.prod(shape[1:])
    rows = call.chunking.chunk_bytes // (row * dtype.itemsize)
    tail = shape[1:] if rows else ()
    [lengths] = (
        [chunking.evenly(shape[0], -(-shape[0] // -(-shape[0] // rows)))]
        if rows
        else call.chunking.choose((math.prod(shape),), dtype)
    )
    state = chunking.rechunked(state, (state.shape,))
    pairs, states, name = (graphs.new_name(x) for x in ("draw", "state", "random"))
    layer: dict[Any, Any] = {}
    last = (state.name, 0)
    for i, length in enumerate(lengths):
        layer[pairs, i] = (functools.partial(tasks.drawn, draw((length, *tail)), given), last)
        layer[(name, i, *[0] * len(tail))] = (operator.itemgetter(1), (pairs, i))
        layer[last := (states, i)] = (operator.itemgetter(0), (pairs, i))
    sample = graphs.array(name, layer, (lengths, *((n,) for n in tail)), dtype, state)
    final = graphs.new_name("state")
    following = {(final, 0): (tasks.same, last)}
    return [
        graphs.array(final, following, state.chunks, state.dtype, sample),
        views.reshaped(call.chunking, sample, shape),
    ]
