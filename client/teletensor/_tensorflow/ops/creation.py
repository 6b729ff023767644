"""Ops that make arrays: constants, ranges and fillings."""

import math

import numpy as np

from teletensor import nn
from teletensor._array import creation
from teletensor._tensorflow import values
from teletensor._tensorflow.attributes import Shape
from teletensor._tensorflow.data_types import ANY, ARRAY, INTEGER, REAL, STRING, VARIANT, TypeName
from teletensor._tensorflow.ops._op import Attrs, Takes, op, passing
from teletensor._tensorflow.ops.lists import zeros_like_variant
from teletensor._tensorflow.values import Kept, Value, known, known_int, known_ints, known_shape
from teletensor_protocol import shapes
from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import InvalidTypeError, InvalidValueError

# A larger constant is uploaded once, and not with each trace and each call of its function.
_MAX_INLINED_BYTES = 1 << 16


def _check_constant(attrs: Attrs) -> None:
    has = STRING if attrs["value"].dtype == object else attrs["value"].dtype.name
    if attrs.setdefault("dtype", has) != has:
        raise InvalidTypeError(f"the dtype is {attrs['dtype']}, but the value is {has}")


@op("Const", "-> output: dtype", check=_check_constant, dtype=ANY)
def _const(*, value: Array, kept: Kept) -> Value:
    if value.nbytes <= _MAX_INLINED_BYTES or 0 in value.strides or value.dtype == object:
        return value
    return kept.get(lambda: values.remote(value))


def check_scalars(*inputs: Value) -> None:
    for x in inputs:
        if x.shape != ():
            raise InvalidValueError(f"expected a scalar, not an array of shape {x.shape}")


@op("Fill", "$dims: index_type, value: T -> output: T")
def _fill(dims: Value, value: Value) -> Value:
    shapes.check(shape := known_ints(dims))
    return np.broadcast_to(value.reshape(()), shape)


def _like(x: Value, fill: int, name: str) -> Value:
    if not values.is_local(x) and shapes.known(values.unpacked(x).shape) is None:
        return creation.full_like(x, fill)
    return np.broadcast_to(np.array(fill, name), known_shape(x))


@passing("ZerosLike", "x: T -> y: T", T=(*ARRAY, VARIANT))
def _zeros_like(x: Value, *, T: TypeName) -> Value:
    return zeros_like_variant(x) if T == VARIANT else _like(x, 0, T)


@op("OnesLike", "x: T -> y: T", takes=Takes.ANYTHING)
def _ones_like(x: Value, *, T: TypeName) -> Value:
    return _like(x, 1, T)


@op("FakeParam", "-> output: dtype")
def _fake_param(*, dtype: TypeName, shape: Shape) -> Value:
    """What a branch returns in place of a value that only the other branch computes."""
    return np.broadcast_to(np.zeros((), dtype), [n or 0 for n in shape or ()])


@op("Range", "$start: Tidx, $limit: Tidx, $delta: Tidx -> output: Tidx", Tidx=REAL)
def _range(*bounds: Value, Tidx: TypeName) -> Value:
    start, limit, delta = (known(x).reshape(()) for x in bounds)
    if delta == 0 or not np.isfinite([start, limit, delta]).all():
        raise InvalidValueError(f"cannot count from {start} to {limit} in steps of {delta}")
    if limit < start if delta > 0 else limit > start:
        raise InvalidValueError(f"steps of {delta} lead away from {limit}, starting at {start}")
    if Tidx in INTEGER:
        count = -((start.item() - limit.item()) // delta.item())
    else:
        count = math.ceil(abs((limit - start) / delta))
    if count <= values.MAX_SMALL_SIZE:
        return start + np.arange(count).astype(Tidx) * delta
    return start.item() + creation.arange(count, device=values.device()).astype(Tidx) * delta.item()


@op("OneHot", "indices: TI, $depth: int32, on_value: T, off_value: T -> output: T", TI=INTEGER)
def _one_hot(indices: Value, depth: Value, on: Value, off: Value, *, axis: int = -1) -> Value:
    check_scalars(on, off)
    if axis < -1:
        raise InvalidValueError(f"the axis is -1 or a position in the result, not {axis}")
    is_on = nn.one_hot(values.remote(indices), known_int(depth), axis=axis, dtype=bool)
    return np.where(is_on, on, off)
