"""Random numbers."""

import functools
import math
import operator
from typing import Any

import numpy as np

from teletensor_protocol import ops
from teletensor_server.backends.chunked import chunking, graphs, reshaping, tasks
from teletensor_server.backends.chunked.graphs import DaskArray
from teletensor_server.backends.chunked.kernels.table import ChunkedCall, kernel
from teletensor_server.backends.sources.cutting import evenly
from teletensor_server.backends.sources.kernels.table import is_array, require
from teletensor_server.backends.sources.tasks import OpKernel, same


@kernel(
    "random_sample",
    scope="for one number at a time from scalar parameters, and integers of 32 bits or more",
    reads=True,
)
def _random_sample(call: ChunkedCall, state: DaskArray, *parameters: Any) -> list[DaskArray]:
    """Each chunk starts from the state that the last one left, so the numbers are NumPy's."""
    options, (shape, dtype) = call.options, call.outputs[1][:2]
    require(options["distribution"] in ops.random.ELEMENTWISE and math.prod(shape) > 1)
    require(dtype.itemsize >= 4)  # NumPy cuts several narrower ones from a word, and drops the rest
    require(not any(is_array(x) and x.ndim for x in parameters))
    given = [call.read(x) if is_array(x) else x for x in parameters]

    def draw(size: tuple[int, ...]) -> OpKernel:
        return OpKernel(call.op.name, tuple({**options, "size": size}.items()))

    draw((1,))(np.zeros(state.shape, state.dtype), *given)  # NumPy checks the parameters
    row = math.prod(shape[1:])
    rows = call.chunking.chunk_bytes // (row * dtype.itemsize)
    tail = shape[1:] if rows else ()
    [lengths] = (
        [evenly(shape[0], -(-shape[0] // -(-shape[0] // rows)))]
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
    following = {(final, 0): (same, last)}
    return [
        graphs.array(final, following, state.chunks, state.dtype, sample),
        reshaping.reshaped(call.chunking, sample, shape),
    ]
