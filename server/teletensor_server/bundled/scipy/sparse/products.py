"""Matrix products. One with a dense array is a loop's usual line, so it is worth saving a fork."""

import operator
from typing import Any

import numpy as np
from scipy.sparse import _sparsetools

from teletensor_protocol import specs
from teletensor_protocol.dtypes import Array
from teletensor_protocol.packs import sparse
from teletensor_server.backends.on_numpy.threaded.team import Team, between, require
from teletensor_server.bundled.scipy.sparse import operands
from teletensor_server.bundled.scipy.sparse.operands import Operand

# They add to their result, so pieces give the bits of the whole. They let go of the GIL.
_KERNELS = {
    "csr": (_sparsetools.csr_matvec, _sparsetools.csr_matvecs),
    "csc": (_sparsetools.csc_matvec, _sparsetools.csc_matvecs),
}
_PIECE = 1 << 18  # multiplications. A piece's indices are still in the cache after their check
_LONGEST_PIECE = 1 << 26


def _seconds(x: Operand, y: Any) -> float:
    if isinstance(y, Operand):
        is_diagonal = "dia" in (x.kind[:3], y.kind[:3])
        pairs = x.size * y.size
        if is_diagonal:
            pairs = min(
                len(a.parts[0]) * b.size for a, b in ((x, y), (y, x)) if a.kind[:3] == "dia"
            )
        return 2 * operands.linear(x, y) + pairs * 1e-8
    width = y.size / max(x.shape[-1], 1) + sum(y.shape[1:]) * (not y.size)
    return operands.linear(y) + float((x.size + x.shape[0]) * (1 + width)) * 1e-8


def _in_pieces(team: Team, like: Any, /, *args: Any, **kwargs: Any) -> Array:
    require(len(args) == 2 and not kwargs and like and like["kind"] is None)
    x, y = operands.parsed(args)
    require(isinstance(x, Operand) and x.kind[:3] in _KERNELS and len(x.shape) == 2)
    require(isinstance(y, np.ndarray) and y.ndim in (1, 2) and len(y) == x.shape[1] and y.size)
    width = y.size // len(y)
    require(x.size * width > _PIECE and y.dtype.kind in "biufc")
    sparse.check_outline(*x)
    data, indices, indptr = x.parts
    dtype = np.result_type(data, y)
    require(dtype == like["dtype"] and indices.dtype == indptr.dtype in (np.int32, np.int64))
    require(max(x.shape) * width <= np.iinfo(indices.dtype).max)
    ends = np.arange(0, x.size, max(_PIECE // width, x.size >> 12, 1), dtype=indptr.dtype)
    cuts = np.unique([0, *np.searchsorted(indptr, ends), len(indptr) - 1])
    longest = int(np.diff(indptr[cuts]).max())
    require(longest * width <= _LONGEST_PIECE)
    team.reserve(indptr.nbytes + team.threads * longest * (dtype.itemsize + indices.itemsize))
    if y.dtype != dtype or not y.flags.c_contiguous:
        team.reserve(y.size * dtype.itemsize)
        y = np.ascontiguousarray(y, dtype)
    result = team.empty(specs.dense((x.shape[0], *y.shape[1:]), dtype))
    result.fill(0)
    is_by_row, length = x.kind[:3] == "csr", sparse.extents(x.kind, x.shape)[1]
    kernel, widths = _KERNELS[x.kind[:3]][width > 1], [width] * (width > 1)

    def multiply(lines: slice) -> None:
        pointers = indptr[lines.start : lines.stop + 1]
        stored = slice(pointers[0], pointers[-1])
        sparse.check_range("indices", indices[stored], length)
        source, target = (y, result[lines]) if is_by_row else (y[lines], result)
        piece = pointers - pointers[0], indices[stored], data[stored].astype(dtype, copy=False)
        kernel(len(target), len(source), *widths, *piece, source.ravel(), target.ravel())

    pieces = between(cuts.tolist())
    for batch in [pieces] if is_by_row else [[x] for x in pieces]:  # columns add to the same sums
        team.map(multiply, batch)
    return result


OPS = {
    "matmul": operands.served(
        operator.matmul, _seconds, count=2, make=Operand.shared, threaded=_in_pieces
    )
}
