"""The ops of packs that are elementwise or have a `reach`: each block, with Dask's overlap."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import NoReturn

import numpy as np
from dask.array.overlap import overlap

from teletensor_protocol import dtypes, errors, shapes
from teletensor_protocol.dtypes import Array, DType
from teletensor_protocol.errors import StateError
from teletensor_protocol.packs import arguments
from teletensor_server.backends.chunked import graphs
from teletensor_server.backends.chunked.chunking import rechunked
from teletensor_server.backends.chunked.graphs import DaskArray
from teletensor_server.backends.chunked.kernels.table import ChunkedCall, kernel
from teletensor_server.backends.on_numpy import pack_steps, stoppable
from teletensor_server.backends.resident import DeclinedError
from teletensor_server.backends.sources.cutting import Chunks, check_count
from teletensor_server.backends.sources.kernels.table import require, require_arrays
from teletensor_server.packs import blocks
from teletensor_server.packs.blocks import Stage
from teletensor_server.runtime import forking, jobs
from teletensor_server.runtime.metering import Meter

_SCOPE = (
    "if it is elementwise, or a filter whose window (for a running sum, a lane) fits in a chunk"
)


@kernel("pack_op", scope=_SCOPE, reads=True)
def _pack_op(call: ChunkedCall, *operands: DaskArray) -> list[DaskArray]:
    require_arrays(*operands)
    require("gradients" not in call.options)
    try:
        arrays, plans = _plans(call, operands)
        options = [[(x, _chunks(call, x, arrays)) for x in stages] for stages in plans]
        require(possible := [cuts for cuts in options if all(chunks for _, chunks in cuts)])
        cuts = min(possible, key=_cost)
        kinds = _result_dtypes(call, cuts[0][0], arrays)
    except errors.TRANSLATED as error:
        raise _named(error, call.options["name"]) from None
    for i, (stage, chunks) in enumerate(cuts):
        arrays = _mapped(stage, chunks, list(map(call.settle, arrays)) if i else arrays, kinds)
    call.awaited_result = 0
    return arrays


def _cost(cuts: Sequence[tuple[Stage, Chunks]]) -> tuple[bool, float]:
    """One stage stores the least, but has wider margins, and may refuse values that passes take."""
    first, chunks = cuts[0]
    may_refuse = any(x and x.check and len(n) > 1 for x, n in zip(first.reach, chunks, strict=True))
    return may_refuse, sum(stage.work(chunks) + 1 for stage, chunks in cuts)


def _named(error: Exception, name: str) -> Exception:
    return errors.translate(error, name.rpartition(".")[2][:60])


def _plans(
    call: ChunkedCall, operands: Sequence[DaskArray]
) -> tuple[list[DaskArray], list[list[Stage]]]:
    """Also gives the arrays that are cut. It reads the others."""
    name, text = call.options["name"], call.options.get("arguments", "")
    op = pack_steps.find(name)
    stand_ins = [blocks.stand_in(x.shape, x.dtype) for x in operands]
    args, kwargs = arguments.read(text, stand_ins)
    given = op.signature.bind(*args, **kwargs).arguments
    cut = [id(given[x]) for x in blocks.cut_parameters(op, given)]
    uses = [*args, *kwargs.values()]
    require(cut and sum(id(x) in cut for x in uses) == len(cut))
    by_id = dict(zip(map(id, stand_ins), operands, strict=True))
    inputs = [x if id(x) in cut else call.read(by_id[id(x)]) for x in stand_ins]
    return [by_id[x] for x in cut], blocks.plans(name, pack_steps.bind(op, text, inputs, _no_files))


def _no_files(path: str) -> NoReturn:
    raise DeclinedError  # a cluster's workers may not see them


def _chunks(call: ChunkedCall, stage: Stage, arrays: Sequence[DaskArray]) -> Chunks:
    """The input's own, if they will do. There are none if a block would be too large."""
    kinds = [x.dtype for x in (*arrays, *call.outputs) if x.dtype is not None]
    itemsize = max(x.itemsize for x in kinds)
    own = [x.chunks for x in arrays if x.shape == stage.shape and stage.work(x.chunks) < 2][:1]
    sizes = [factor * call.chunking.chunk_bytes // itemsize for factor in (1, 2)]
    for chunks in (*own, *map(stage.chunks, sizes)):
        nbytes = math.prod(stage.largest(chunks)) * itemsize
        if stage.allows(chunks) and call.chunking.can_hold(nbytes):
            return chunks
    return ()


def _result_dtypes(call: ChunkedCall, stage: Stage, arrays: Sequence[DaskArray]) -> list[DType]:
    """Where the client has left them open, a small block shows them."""
    if not all(shapes.compatible(stage.shape, x.shape) for x in call.outputs):
        raise StateError(f"it gives arrays of shape {stage.shape}, and its rule has another")
    kinds = [x.dtype for x in call.outputs]
    if all(x is not None for x in kinds):
        return kinds
    pairs = zip(stage.shape, stage.reach, strict=True)
    shape = tuple(min(n, 2 * x.depth + 1) if x else n for n, x in pairs)
    # Any other number might be outside the op's domain.
    corners = [np.full(shape, call.read(x[(slice(1),) * x.ndim]).ravel()[0]) for x in arrays]
    found = _run_safely(stage, corners, (slice(None),) * len(shape))
    return [
        dtypes.canonical(y.dtype) if x is None else x for x, y in zip(kinds, found, strict=True)
    ]


def _mapped(
    stage: Stage, chunks: Chunks, arrays: Sequence[DaskArray], kinds: list[DType]
) -> list[DaskArray]:
    counts, inputs = tuple(map(len, chunks)), []
    depths = dict(enumerate(stage.depths(counts)))
    # The overlap has tasks for each of a block's neighbours.
    check_count(math.prod(counts) * 3 ** max(sum(map(bool, depths.values())) - 1, 0))
    edges = {i: "periodic" if x and x.wraps else "none" for i, x in enumerate(stage.reach)}
    for x in arrays:
        own = zip(x.shape, chunks[-x.ndim :], strict=True)
        x = rechunked(x, tuple((1,) if n == 1 else lengths for n, lengths in own))
        inputs.append(overlap(x, depths, edges) if any(depths.values()) else x)
    name = graphs.new_name("pack")
    layer = {
        (name, *at): (
            functools.partial(_on_block, stage, stage.kept(at, counts), kinds),
            *((x.name, *map(operator.mod, at[-x.ndim :], x.numblocks)) for x in inputs),
        )
        for at in np.ndindex(*counts)
    }
    together = graphs.array(name, layer, chunks, kinds[0], *inputs)
    return [_member(together, i, dtype) for i, dtype in enumerate(kinds)]


def _member(together: DaskArray, position: int, dtype: DType) -> DaskArray:
    name, pick = graphs.new_name("result"), operator.itemgetter(position)
    layer = {(name, *at): (pick, (together.name, *at)) for at in np.ndindex(*together.numblocks)}
    return graphs.array(name, layer, together.chunks, dtype, together)


def _on_block(
    stage: Stage, kept: tuple[slice, ...], kinds: list[DType], *given: Array
) -> tuple[Array, ...]:
    try:
        results = _run_safely(stage, given, kept)
        pairs = list(zip(results, kinds, strict=True))
        if not all(np.can_cast(x.dtype, dtype, "safe") for x, dtype in pairs):
            raise StateError("its results have other dtypes than its rule, or than its first block")
    except Exception as error:
        raise _named(error, stage.name) from None
    return tuple(np.array(x, dtype) for x, dtype in pairs)  # a view would keep the margins


def _run_safely(stage: Stage, given: Sequence[Array], kept: tuple[slice, ...]) -> list[Array]:
    """In the user's worker, a block that may take long has a process of its own."""
    run, job = functools.partial(stage.run, given, kept), jobs.current.get()
    shape = np.broadcast_shapes(*(x.shape for x in given))
    with np.errstate(all="ignore"):
        if job and not stage.seconds(shape, [x.dtype for x in given]) < stoppable.LONG_SECONDS:
            with Meter(job.account) as meter:
                if (results := forking.run(job, run, meter)) is not None:
                    return results
        return run()
