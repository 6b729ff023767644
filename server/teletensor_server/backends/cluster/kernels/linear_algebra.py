"""Products, as sums of the blocks' products; and the factors of tall, skinny matrices."""

import operator
from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np

from teletensor_protocol import shapes
from teletensor_protocol.ops.linear_algebra import einsum_labels
from teletensor_server.backends.cluster import graphs
from teletensor_server.backends.cluster.chunking import Labels, evenly, rechunked
from teletensor_server.backends.cluster.graphs import DaskArray
from teletensor_server.backends.cluster.kernels.table import Call, kernel, require, require_arrays

_SKINNY = "for one matrix whose shorter side, squared, is small"


def _contracted(
    call: Call, operands: Sequence[DaskArray], labels: Sequence[Labels], output: Labels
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
def _matmul(call: Call, x1: DaskArray, x2: DaskArray) -> DaskArray:
    left, right = ["row", "inner"][-x1.ndim :], ["inner", "column"][: x2.ndim]
    output = [*range(2 - max(x1.ndim, x2.ndim), 0), *left[:-1], *right[1:]]
    left = left[::-1] if call.options.get("transpose_a") else left
    right = right[::-1] if call.options.get("transpose_b") else right
    labels = [[*range(2 - x1.ndim, 0), *left], [*range(2 - x2.ndim, 0), *right]]
    return _contracted(call, [x1, x2], labels, output)


@kernel("dot inner_product tensordot")
def _tensordot(call: Call, x1: DaskArray, x2: DaskArray) -> DaskArray:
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
def _vecdot(call: Call, *operands: DaskArray) -> DaskArray:
    require_arrays(*operands)
    labels: list[list[Any]] = [list(range(1 - x.ndim, 0)) for x in operands]
    for axes in labels:
        axes.insert(shapes.axis_index(call.options.get("axis", -1), len(axes) + 1), "inner")
    return _contracted(call, operands, labels, range(-len(call.shape), 0))


@kernel("einsum")
def _einsum(call: Call, *operands: DaskArray) -> DaskArray:
    require_arrays(*operands)
    labels, output = einsum_labels(call.options["subscripts"], [x.ndim for x in operands])
    return _contracted(call, operands, labels, output)


def _tall_qr(call: Call, x: DaskArray) -> tuple[DaskArray, DaskArray]:
    rows, columns = x.shape
    dtype = x.dtype if x.dtype.kind in "fc" else np.dtype(float)
    require(rows >= columns and columns**2 * dtype.itemsize <= call.gather_bytes)
    require(x.npartitions > 1 or x.nbytes > call.gather_bytes)  # else even the signs are NumPy's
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
    q, r = da.linalg.tsqr(x)
    return q, r


@kernel("qr", scope=f"{_SKINNY}, if it is tall and the mode is 'reduced' or 'r'")
def _qr(call: Call, x: DaskArray) -> list[DaskArray]:
    require_arrays(x)
    require(x.ndim == 2 and call.options.get("mode", "reduced") in ("reduced", "r"))
    return list(_tall_qr(call, x)[-len(call.outputs) :])


@kernel("svd", scope=f"{_SKINNY}, with full_matrices=False or compute_uv=False")
def _svd(call: Call, x: DaskArray) -> list[DaskArray]:
    """Through R, and the op's own kernel: Dask's would loop for ever on an infinity."""
    require_arrays(x)
    has_vectors = len(call.outputs) > 1
    require(x.ndim == 2 and not call.options.get("hermitian"))
    require(not has_vectors or not call.options.get("full_matrices", True))
    is_wide = x.shape[0] < x.shape[1]
    q, r = _tall_qr(call, x.T if is_wide else x)
    side, call.witness = r.shape[:1], int(has_vectors)
    name = graphs.new_name("svd")
    small = {(name, 0): (call.numpy_kernel, (r.name, 0, 0))}
    factors = graphs.array(name, small, (side,), call.outputs[call.witness].dtype, r)
    if not has_vectors:
        return [factors]

    def factor(position: int, chunks: graphs.Chunks) -> DaskArray:
        own = graphs.new_name("factor")
        layer = {(own, *[0] * len(chunks)): (operator.itemgetter(position), (name, 0))}
        return graphs.array(own, layer, chunks, call.outputs[position].dtype, factors)

    u, s, vh = factor(0, (side, side)), factor(1, (side,)), factor(2, (side, side))
    own = graphs.new_name("rotate")
    layer = {(own, i, 0): (np.matmul, (q.name, i, 0), (u.name, 0, 0)) for i in range(q.npartitions)}
    u = graphs.array(own, layer, q.chunks, u.dtype, q, u)
    return [vh.T, s, u.T] if is_wide else [u, s, vh]
