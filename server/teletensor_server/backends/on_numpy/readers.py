"""Takes an input of a quick runner from the words of its record, as a bare array."""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from teletensor_protocol import specs
from teletensor_protocol.dtypes import DType
from teletensor_protocol.layout import Ints
from teletensor_protocol.specs import Spec
from teletensor_protocol.v1 import service_pb2 as pb
from teletensor_server.ir.records import Field

# Gives an input's array or scalar, and its spec, which may be a plain tuple.
Reader: TypeAlias = Callable[[list[Any]], tuple[Any, Any]]


class NeedsStepError(Exception):
    """A quick runner leaves this record to a prepared step."""


def reader(field: Field, example: Spec, *, as_scalar: bool = False) -> Reader:
    """It refuses a tensor of another dtype, rank or device than the example's, and a window that
    is empty or out of bounds. `as_scalar` has a 0-d input read as one of NumPy's scalars.
    """
    at, stop, order = field.start, field.stop, field.order
    dtype, device = example.dtype, example.device
    itemsize, ndarray = dtype.itemsize, np.ndarray
    rank = len(example.shape if order is None else order)
    is_transposed = order is not None and order != tuple(range(rank))
    accepted: Any = None  # the tensor's last spec
    length = step = 0  # of the last vector
    cut_spec: Any = None
    words: list[int] = []  # the lengths and strides of the last window of any rank
    extent: Any = None

    def accept(spec: Spec) -> None:
        nonlocal accepted
        if spec.device is not device or spec.dtype != dtype or len(spec.shape) != rank:
            raise NeedsStepError
        accepted = spec

    def number(operands: list[Any]) -> tuple[Any, Any]:
        if specs.SCALAR_SPECS[type(operands[at])] is not example:
            raise NeedsStepError
        return operands[at], example

    def whole(operands: list[Any]) -> tuple[Any, Any]:
        value = operands[at]
        if value.spec is not accepted:
            accept(value.spec)
        return value.array[()] if as_scalar else value.array, accepted

    def element(operands: list[Any]) -> tuple[Any, Any]:
        value, offset = operands[at], operands[at + 1]
        if value.spec is not accepted:
            accept(value.spec)
        base = value.array.transpose(order) if is_transposed else value.array
        if offset < 0 or not base.flags.c_contiguous:
            raise NeedsStepError
        return base.ravel()[offset] if as_scalar else base.ravel()[offset, ...], example

    def vector(operands: list[Any]) -> tuple[Any, Any]:
        nonlocal length, step, cut_spec
        value, offset, n, stride = operands[at:stop]
        if value.spec is not accepted:
            accept(value.spec)
        base = value.array.transpose(order) if is_transposed else value.array
        if not (n > 0 and stride > 0 and offset >= 0 and base.flags.c_contiguous):
            return window(operands)
        view = (base if rank == 1 else base.ravel())[offset : offset + n * stride : stride]
        if len(view) != n:
            raise NeedsStepError
        if n != length or stride != step:
            length, step, cut_spec = n, stride, ((n,), dtype, (stride,), specs.ARRAY, device)
        return view, cut_spec

    def window(operands: list[Any]) -> tuple[Any, Any]:
        nonlocal words, extent
        value, offset = operands[at], operands[at + 1]
        if value.spec is not accepted:
            accept(value.spec)
        base = value.array.transpose(order) if is_transposed else value.array
        if (given := operands[at + 2 : stop]) != words:
            extent, words = _extent(dtype, device, *given), given
        spec, steps, before, after = extent
        if offset + before < 0 or offset + after >= base.size or not base.flags.c_contiguous:
            raise NeedsStepError
        return ndarray(spec[0], dtype, base, offset * itemsize, steps), spec

    if order is None:
        return whole if field.source == pb.Define.TENSOR else number
    return (element, vector, window)[min(field.rank, 2)]


@functools.lru_cache(maxsize=1024)
def _extent(dtype: DType, device: Any, *words: int) -> tuple[Any, Ints, int, int]:
    """A window's spec, its strides in bytes, and how far it reaches before and after its offset."""
    shape, strides = words[: len(words) // 2], words[len(words) // 2 :]
    steps, before, after = [], 0, 0
    for axis, stride in enumerate(strides):
        if shape[axis] <= 0:
            raise NeedsStepError
        steps.append(stride * dtype.itemsize)
        if stride < 0:
            before += (shape[axis] - 1) * stride
        else:
            after += (shape[axis] - 1) * stride
    return (shape, dtype, strides, specs.ARRAY, device), tuple(steps), before, after
