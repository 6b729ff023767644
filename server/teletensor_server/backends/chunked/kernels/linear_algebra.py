"""Products, as sums of the blocks' products; and the factors of tall, skinny matrices."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import dask.array as da
import numpy as np

from teletensor_protocol import shapes
from teletensor_protocol.dtypes import Array
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops.linear_algebra import einsum_labels
from teletensor_server.backends.chunked import graphs, tasks
from teletensor_server.backends.chunked.chunking import Labels, rechunked
from teletensor_server.backends.chunked.graphs import DaskArray
from teletensor_server.backends.chunked.kernels.table import ChunkedCall, kernel
from teletensor_server.backends.sources.cutting import evenly
from teletensor_server.backends.sources.kernels.table import require, require_arrays
from teletensor_server.backends.sources.tasks import same

_SKINNY = "for one matrix whose shorter side, squared, is small"


def _contracted(
    call: ChunkedCall, operands: Sequence[DaskArray], labels: Sequence[Labels], output: Labels
) -> DaskArray:
    """The op's own kernel multiplies the blocks. It is linear in each, so the results add up."""
    summed = list(dict.fromkeys(x for axes in labels for x in axes if x not in output))
    parts = call.chunking.blockwise(
        call.numpy_kernel,
        operands,
        labels,
        [*output, *summed],
        call.dtype,
        collapsed=summed,
        keepdims=False,
    )
    return graphs.with_ones(
        graphs.folded(parts, range(len(output), parts.ndim), np.add), call.shape
    )


@kernel("matmul")
def _matmul(call: ChunkedCall, x1: DaskArray, x2: DaskArray) -> DaskArray:
    left, right = ["row", "inner"][-x1.ndim :], ["inner", "column"][: x2.ndim]
    output = [*range(2 - max(x1.ndim, x2.ndim), 0), *left[:-1], *right[1:]]
    left = left[::-1] if call.options.get("transpose_a") else left
    right = right[::-1] if call.options.get("transpose_b") else right
    labels = [[*range(2 - x1.ndim, 0), *left], [*range(2 - x2.ndim, 0), *right]]
    return _contracted(call, [x1, x2], labels, output)


@kernel("dot inner_product tensordot")
def _tensordot(call: ChunkedCall, x1: DaskArray, x2: DaskArray) -> DaskArray:
    require_arrays(x1, x2)
    first, second = call.options.get("axes1", ()), call.options.get("axes2", ())
    if call.op.name != "tensordot" and x1.ndim and x2.ndim:
        first, second = (-1,), (-2 if call.op.name == "dot" and x2.ndim > 1 else -1,)
    left, right = list(range(x1.ndim)), list(range(x1.ndim, x1.ndim + x2.ndim))
    for a, b in zip(first, second, strict=True):
        right[b] = left[a]
    output = [label for label in left + right if (label in left) != (label in right)]
    return _contracted(call, [x1, x2], [left, right], output)


@kernel("vecdot")
def _vecdot(call: ChunkedCall, *operands: DaskArray) -> DaskArray:
    require_arrays(*operands)
    labels: list[list[Any]] = [list(range(1 - x.ndim, 0)) for x in operands]
    for axes in labels:
        axes.insert(shapes.axis_index(call.options.get("axis", -1), len(axes) + 1), "inner")
    return _contracted(call, operands, labels, range(-len(call.shape), 0))


@kernel("einsum")
def _einsum(call: ChunkedCall, *operands: DaskArray) -> DaskArray:
    require_arrays(*operands)
    labels, output = einsum_labels(call.options["subscripts"], [x.ndim for x in operands])
    return _contracted(call, operands, labels, output)


def _shortened(
    call: ChunkedCall, x: DaskArray
) -> tuple[DaskArray, Callable[[DaskArray], DaskArray]]:
    """One block with the same R as a tall matrix, and what turns its Q or U into the matrix's.

    It is the top square, above the R of the other rows. LAPACK takes its signs from that square,
    so they come out as NumPy's do.
    """
    rows, columns = x.shape
    dtype = x.dtype if x.dtype.kind in "fc" else np.dtype(float)
    require(rows >= columns and columns**2 * dtype.itemsize <= call.small_bytes)
    require(x.npartitions > 1 or x.nbytes > call.small_bytes)
    # Dask's tree only narrows if a block has twice as many rows as columns.
    if x.numblocks[1] > 1 or min(x.chunks[0]) < 2 * columns:
        height = max(call.chunking.chunk_bytes // (columns * dtype.itemsize), 2 * columns)
        *heights, last = evenly(rows, height)
        is_short = heights and last < columns
        x = rechunked(
            x, ((*heights[:-1], height + last) if is_short else (*heights, last), (columns,))
        )
    # Under a new name, or two factorisations of one array would share tasks.
    x = x.map_blocks(np.asarray, dtype, name=graphs.new_name("cast"), meta=np.empty((0, 0), dtype))
    if x.npartitions == 1:
        return x, same
    q, r = da.linalg.tsqr(x[columns:])
    name = graphs.new_name("shorten")
    layer = {(name, 0, 0): (tasks.shortened, (x.name, 0, 0), (r.name, 0, 0))}

    def lengthen(factor: DaskArray) -> DaskArray:
        own = graphs.new_name("lengthen")
        layer = {
            (own, i, 0): (tasks.lengthened, (q.name, i, 0), (factor.name, 0, 0), i == 0)
            for i in range(q.npartitions)
        }
        return graphs.array(own, layer, x.chunks, factor.dtype, q, factor)

    return graphs.array(name, layer, ((2 * columns,), (columns,)), dtype, x, r), lengthen


def _factors(call: ChunkedCall, x: DaskArray, sizes: Sequence[Ints]) -> list[DaskArray]:
    """The op's own kernel on one block: Dask's SVD would loop for ever on an infinity."""
    name = graphs.new_name("factors")
    whole = {name: (call.numpy_kernel, (x.name, 0, 0))}
    results = []
    for position, (shape, output) in enumerate(zip(sizes, call.outputs, strict=True)):
        own = graphs.new_name("factor")
        pick = operator.itemgetter(position) if len(sizes) > 1 else same
        layer: dict[Any, Any] = {**whole, (own, *[0] * len(shape)): (pick, name)}
        results.append(graphs.array(own, layer, tuple((n,) for n in shape), output.dtype, x))
    return results


@kernel("qr", scope=f"{_SKINNY}, if it is tall and the mode is 'reduced' or 'r'")
def _qr(call: ChunkedCall, x: DaskArray) -> list[DaskArray]:
    require_arrays(x)
    require(x.ndim == 2 and call.options.get("mode", "reduced") in ("reduced", "r"))
    short, lengthen = _shortened(call, x)
    *q, r = _factors(call, short, [short.shape, x.shape[1:] * 2][-len(call.outputs) :])
    return [*map(lengthen, q), r]


@kernel("svd", scope=f"{_SKINNY}, with full_matrices=False or compute_uv=False")
def _svd(call: ChunkedCall, x: DaskArray) -> list[DaskArray]:
    require_arrays(x)
    has_vectors = len(call.outputs) > 1
    require(x.ndim == 2 and not call.options.get("hermitian"))
    require(not has_vectors or not call.options.get("full_matrices", True))
    is_wide, side = x.shape[0] < x.shape[1], min(x.shape)
    short, lengthen = _shortened(call, x.T if is_wide else x)
    short, call.awaited_result = short.T if is_wide else short, int(has_vectors)
    if not has_vectors:
        return _factors(call, short, [(side,)])
    u, s, vh = _factors(call, short, [(short.shape[0], side), (side,), (side, short.shape[1])])
    return [u, s, lengthen(vh.T).T] if is_wide else [lengthen(u), s, vh]


@kernel("lstsq", scope="for a small matrix, or for a tall one and few columns", reads=True)
def _lstsq(call: ChunkedCall, a: DaskArray, b: DaskArray) -> list[DaskArray]:
    require_arrays(a, b)
    (rows, unknowns), dtype = a.shape, call.dtype
    rcond = call.options.get("rcond", np.finfo(float).eps * max(a.shape))
    if b.ndim == 1 or a.nbytes > call.small_bytes or rows > b.shape[1]:
        columns = b if b.ndim == 2 else graphs.with_ones(b, (rows, 1))
        both = da.concatenate([a.astype(np.result_type(dtype, float)), columns], 1)
        short = call.read(_shortened(call, both)[0])
        right = short[:, unknowns:] if b.ndim == 2 else short[:, -1]
        found = np.linalg.lstsq(short[:, :unknowns], right, rcond)
        pairs = zip(found, call.outputs, strict=True)
        return [graphs.embedded(np.asarray(x, spec.dtype)) for x, spec in pairs]
    matrix = call.read(a)
    _, residual, *rest = np.linalg.lstsq(matrix, np.zeros(rows, b.dtype), rcond)
    solve = functools.partial(_solved, matrix, rcond)
    solved = call.chunking.by_lanes(solve, b, {0: unknowns + len(residual)}, dtype)
    residuals = solved[unknowns].real if len(residual) else graphs.embedded(residual)
    pairs = zip(rest, call.outputs[2:], strict=True)
    return [
        solved[:unknowns],
        residuals,
        *(graphs.embedded(np.asarray(x, y.dtype)) for x, y in pairs),
    ]


def _solved(matrix: Array, rcond: float, block: Array) -> Array:
    """With the residuals, if there are any, as a last row."""
    solution, residuals, _, _ = np.linalg.lstsq(matrix, block, rcond)
    return np.vstack([solution, residuals.reshape(-1, block.shape[1])])
