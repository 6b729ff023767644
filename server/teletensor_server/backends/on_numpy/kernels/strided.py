"""Kernels that read and write through a window: an offset, a shape and strides."""

import functools
from typing import Any

import numpy as np

from teletensor_protocol import dtypes, indexing, layout
from teletensor_protocol.attributes import Strings
from teletensor_protocol.dtypes import Array, DType, Scalar
from teletensor_protocol.errors import InvalidIndexError, translating
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops.strided import COMBINERS
from teletensor_protocol.ops.ufunc_methods import ufunc_named
from teletensor_server.backends.on_numpy.kernels.references import is_oversized
from teletensor_server.backends.on_numpy.kernels.table import find, kernel


@functools.lru_cache(maxsize=4096)
def _reach(shape: Ints, strides: Ints, itemsize: int) -> tuple[int, int, Ints]:
    """How far a window extends before and after its offset, and its strides in bytes."""
    steps = [stride * itemsize if n > 1 else 0 for n, stride in zip(shape, strides, strict=True)]
    return *layout.reach(shape, strides), tuple(steps)


@kernel("strided_view")
def _strided_view(base: Array, offset: int, *, order: Ints, shape: Ints, strides: Ints) -> Array:
    """`base` is gapless in `order`."""
    if 0 in shape:
        return np.empty(shape, base.dtype)
    size = base.itemsize
    before, after, steps = _reach(shape, strides, size)
    if offset + before < 0 or offset + after >= base.size:
        raise InvalidIndexError(
            f"elements {offset + before} to {offset + after} are not all in an array of {base.size}"
        )
    return np.ndarray(shape, base.dtype, base.transpose(order), offset * size, steps)


def _window(base: Array, offset: int, part: str = "", **window: Any) -> Array:
    whole = _strided_view(base, offset, **window) if window else base
    return whole.real if part == "real" else whole.imag if part else whole


# The two updates write into `base`, but only once nothing can fail.


def stops_halfway(function: Any, dtype: DType) -> bool:
    """An integer power can meet a negative exponent, and a time can overflow."""
    return dtypes.is_time(dtype) or (function is np.power and dtype.kind not in "fc")


def _in_unit_of(target: Array, operand: Any) -> Any:
    """A change of unit can overflow halfway."""
    is_cast = dtypes.is_time(target.dtype) and isinstance(operand, np.ndarray | np.generic)
    return operand.astype(target.dtype, copy=False) if is_cast else operand


@kernel("strided_update")
def _strided_update(
    base: Array, offset: int, operand: Array | Scalar, *, combine: str = "", **window: Any
) -> None:
    target = _window(base, offset, **window)
    if not combine:
        target[...] = _in_unit_of(target, operand)
        return
    combiner = COMBINERS[combine]
    function = find(combiner)
    inputs: tuple[Any, ...] = (target, operand)[: len(combiner.inputs)]
    if isinstance(function, np.ufunc) and not stops_halfway(function, target.dtype):
        function(*inputs, out=target)
    else:
        with translating(combine):
            target[...] = _in_unit_of(target, function(*inputs))


@kernel("scatter")
def _scatter(
    base: Array,
    offset: int,
    operand: Array | Scalar,
    *indices: Any,
    index: Strings,
    combine: str = "",
    **window: Any,
) -> None:
    """NumPy checks all the indices before it writes."""
    target, key = _window(base, offset, **window), indexing.fill_in(index, indices)
    if not combine:
        target[key] = _in_unit_of(target, operand)
        return
    ufunc = ufunc_named(combine)
    if is_oversized(operand):  # `at` would compute with Python objects, perhaps for ever
        operand = np.asarray(operand, np.result_type(target, np.int8))
    scratch = target.copy() if stops_halfway(ufunc, target.dtype) else target
    ufunc.at(scratch, key, *[operand][: ufunc.nin - 1])
    if scratch is not target:
        target[...] = scratch
