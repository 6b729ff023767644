"""Reading and writing by windows, arrays of indices and masks."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from teletensor_protocol import layout, specs
from teletensor_protocol.attributes import Strings
from teletensor_protocol.dtypes import INT64, is_time
from teletensor_protocol.indexing import ARRAY_TERM
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops.strided import COMBINERS
from teletensor_server.backends.on_numpy.scratch.linear_algebra import for_matmul
from teletensor_server.backends.on_numpy.scratch.model import (
    INDEX,
    Operand,
    SizedCall,
    estimates,
    only_results,
)

estimates("ravel_multi_index")(only_results)


def _positions(rank: int, index: Strings, indices: Sequence[Operand]) -> tuple[int, int]:
    """The most elements that a mask picks, and the bytes of the positions that masks turn into."""
    masks = [(x.count_nonzero(), len(x.shape)) for x in indices if x.dtype.kind == "b"]
    is_direct = index == (ARRAY_TERM,) and bool(masks) and masks[0][1] == rank
    nbytes = 0 if is_direct else sum(count * axes * INDEX for count, axes in masks)
    return max((count for count, _ in masks), default=0), nbytes


@estimates("gather")
def _gather(call: SizedCall, x: Operand, *indices: Operand, index: Strings) -> float:
    count, positions = _positions(len(x.shape), index, indices)
    size: int = math.prod(count if n is None else n for n in call.outputs[0].shape)
    return positions + size * x.itemsize


@estimates("scatter")
def _scatter(
    call: SizedCall,
    base: Operand,
    offset: Operand,
    operand: Operand,
    *indices: Operand,
    index: Strings,
    combine: str = "",
    shape: Ints | None = None,
    part: str = "",
    **_: Any,
) -> float:
    shape = base.shape if shape is None else shape
    positions = _positions(-1 if combine else len(shape), index, indices)[1]
    if not combine:
        return positions + operand.cast(np.empty(0, base.dtype).real.dtype if part else base.dtype)
    is_copied = is_time(base.dtype) or (combine == "pow" and base.dtype.kind in "biu")
    return positions + math.prod(shape) * base.itemsize * is_copied


@estimates("strided_update")
def _strided_update(
    call: SizedCall,
    base: Operand,
    offset: Operand,
    operand: Operand,
    *,
    combine: str = "",
    shape: Ints | None = None,
    strides: Ints | None = None,
    **_: Any,
) -> float:
    """It works in place, unless the result could be spoilt or the kernel could fail halfway."""
    if not combine:
        return operand.cast(base.dtype) if is_time(base.dtype) else 0
    window = Operand(specs.Spec(base.shape if shape is None else shape, base.dtype, None))
    if is_time(base.dtype):  # the result, and that in the window's unit
        return window.copy_as(base.dtype) * (1 + (operand.dtype != base.dtype))
    dtype = np.result_type(base.dtype, operand.dtype) if operand.shape else base.dtype
    if combine == "matmul":
        return window.copy_as(dtype) + 2 * for_matmul(window, dtype) + for_matmul(operand, dtype)
    if combine in ("ceil", "floor", "trunc") or (combine == "pow" and base.dtype.kind in "biu"):
        return window.copy_as(np.result_type(dtype, operand.dtype) if operand.shape else dtype)
    if strides is not None and layout.may_overlap(window.shape, strides):
        inputs = [specs.dense((), x.dtype) for x in (base, operand)]
        combiner = COMBINERS[combine]
        return window.copy_as(combiner.infer(inputs[: len(combiner.inputs)], ())[0].dtype)
    return 0


@estimates("take")
def _take(call: SizedCall, x: Operand, indices: Operand, **_: Any) -> float:
    return call.out + x.packed() + indices.for_c(INT64)


@estimates("take_along_axis")
def _take_along_axis(call: SizedCall, x: Operand, indices: Operand, *, axis: int) -> float:
    return call.out + INDEX * sum(x.with_last(axis).shape[:-1])


@estimates("choose")
def _choose(call: SizedCall, which: Operand, *choices: Operand, **_: Any) -> float:
    return call.out + which.cast(INT64) + sum(x.for_c(call.dtype) for x in choices)


@estimates("unravel_index")
def _unravel_index(call: SizedCall, indices: Operand, **_: Any) -> float:
    """NumPy's results are columns of one array, so each is copied."""
    return 2 * call.out


@estimates("nonzero argwhere")
def _nonzero(call: SizedCall, x: Operand) -> float:
    is_copied = len(x.shape) > 1 or call.name == "argwhere"
    return x.count_nonzero() * max(len(x.shape), 1) * INDEX * (1 + is_copied)
