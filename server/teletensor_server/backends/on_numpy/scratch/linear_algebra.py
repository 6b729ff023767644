"""Products of matrices and tensors. NumPy casts whole operands, and BLAS needs them gapless."""

import math
from typing import Any

import numpy as np

from teletensor_protocol.dtypes import DType
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops.linear_algebra import Label, einsum_labels, einsum_strategy
from teletensor_server.backends.on_numpy.scratch.model import Operand, SizedCall, estimates


def for_matmul(x: Operand, dtype: DType) -> int:
    """Newer versions of NumPy also copy each matrix in turn, if BLAS cannot step through it."""
    if dtype.char not in "fdFD" or len(x.shape) < 2:
        return x.cast(dtype)
    (rows, columns), size = x.shape[-2:], x.itemsize
    down, across = (x.strides or (0, 0))[-2:]
    suits = (across == size and down >= columns * size) or (down == size and across >= rows * size)
    is_repacked = x.dtype != dtype and len(x.shape) == 2 and x.is_gapless
    return x.cast(dtype) + (0 if suits or is_repacked else rows * columns * dtype.itemsize)


@estimates("matmul")
def _matmul(call: SizedCall, x1: Operand, x2: Operand, **_: Any) -> float:
    if min(len(x1.shape), len(x2.shape)) == 1:
        return _with_vectors(call, x1, x2)
    return call.out + for_matmul(x1, call.dtype) + for_matmul(x2, call.dtype)


@estimates("vecdot matvec vecmat")
def _with_vectors(call: SizedCall, x1: Operand, x2: Operand, **_: Any) -> float:
    return call.out + x1.cast(call.dtype) + x2.cast(call.dtype)


def _for_dot(x: Operand, dtype: DType) -> int:
    return x.cast(dtype) if x.is_gapless else x.copy_as(dtype)


@estimates("dot inner_product")
def _dot(call: SizedCall, x1: Operand, x2: Operand) -> float:
    if max(len(x1.shape), len(x2.shape)) > 2:  # it goes lane by lane, and not through BLAS
        return _with_vectors(call, x1, x2)
    return call.out + _for_dot(x1, call.dtype) + _for_dot(x2, call.dtype)


@estimates("multi_dot")
def _multi_dot(call: SizedCall, *arrays: Operand) -> float:
    """In the cheapest order, no partial product is larger than all the inputs and the result."""
    largest = max(call.size, *(x.size for x in arrays)) * call.dtype.itemsize
    is_cast = any(x.dtype != call.dtype for x in arrays)
    copies = sum(_for_dot(x, call.dtype) for x in arrays)
    return call.out + copies + (len(arrays) - 2) * largest * (1 + is_cast)


@estimates("tensordot")
def _tensordot(call: SizedCall, x1: Operand, x2: Operand, *, axes1: Ints, axes2: Ints) -> float:
    def as_matrix(x: Operand, axes: Ints) -> int:
        summed = [axis % len(x.shape) for axis in axes]
        kept = [axis for axis in range(len(x.shape)) if axis not in summed]
        shape = tuple(math.prod(x.shape[axis] for axis in part) for part in (kept, summed))
        copy = x.transposed(kept + summed).reshaped(shape)
        return copy + x.cast(call.dtype) if copy else _for_dot(x, call.dtype)

    return call.out + as_matrix(x1, axes1) + as_matrix(x2, axes2)


@estimates("cross")
def _cross(call: SizedCall, x1: Operand, x2: Operand, **_: Any) -> float:
    return 2 * call.out + x1.copy_as(call.dtype) + x2.copy_as(call.dtype)


@estimates("einsum")
def _einsum(
    call: SizedCall,
    *operands: Operand,
    subscripts: str,
    optimize: str | None = None,
    path: Ints | None = None,
    **_: Any,
) -> float:
    """Follows NumPy's path. At each step it may copy the operands, cast them and reorder."""
    if not (optimize or path):
        return call.out
    terms, output = einsum_labels(subscripts, [len(x.shape) for x in operands])
    lengths: dict[Label, int] = {}
    for term, x in zip(terms, operands, strict=True):
        for label, n in zip(term, x.shape, strict=True):
            lengths[label] = max(n, lengths.get(label, 0))
    width = np.result_type(call.dtype, *(x.dtype for x in operands)).itemsize
    # Of each operand: its labels, the bytes that it holds, and those of its copies.
    remaining = [
        (set(term), 0, x.size * width * (1 + (x.dtype != call.dtype or len(term) > 2)))
        for term, x in zip(terms, operands, strict=True)
    ]
    stand_ins = [np.broadcast_to(0, x.shape) for x in operands]
    peak, strategy = 0, einsum_strategy(optimize, len(operands), path)
    for step in np.einsum_path(subscripts, *stand_ins, optimize=strategy)[0][1:]:
        held = sum(nbytes for _, nbytes, _ in remaining)
        taken = [remaining.pop(position) for position in sorted(step, reverse=True)]
        needed = set(output).union(*(labels for labels, _, _ in remaining))
        labels = needed & set().union(*(labels for labels, _, _ in taken))
        nbytes = width * math.prod(lengths[label] for label in labels)
        peak = max(peak, held + sum(copies for _, _, copies in taken) + 2 * nbytes)
        remaining.append((labels, nbytes, 2 * nbytes))
    return peak
