"""Ops that cut arrays into windows."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from teletensor._array import creation
from teletensor._handles.handle import TensorHandle
from teletensor._tensorflow import values
from teletensor._tensorflow.attributes import Count
from teletensor._tensorflow.ops._op import Attrs, op
from teletensor._tensorflow.ops.variables import check_holds
from teletensor._tensorflow.values import Value, elements, known_int, known_ints, known_shape
from teletensor_protocol import shapes
from teletensor_protocol.errors import InvalidValueError

_ALL = slice(None)
_BOUNDS = "$begin: Index, $end: Index, $strides: Index"


def _check_masks(attrs: Attrs) -> None:
    if attrs["ellipsis_mask"] & (attrs["ellipsis_mask"] - 1):
        raise InvalidValueError(f"ellipsis_mask {attrs['ellipsis_mask']} has more than one bit set")


def _key(begin: Value, end: Value, strides: Value, masks: Sequence[int]) -> tuple[Any, ...]:
    """NumPy's index for a strided slice. An integer in it can be a handle."""
    starts, stops, steps = elements(begin), elements(end), known_ints(strides)
    if not len(starts) == len(stops) == len(steps):
        raise InvalidValueError("begin, end and strides must have the same length")
    key: list[Any] = []
    for i, (start, stop, step) in enumerate(zip(starts, stops, steps, strict=True)):
        from_start, to_end, is_ellipsis, is_new, is_index = (mask >> i & 1 for mask in masks)
        if is_ellipsis or is_new:
            key.append(... if is_ellipsis else None)
        elif step == 0 or (is_index and step < 0):
            raise InvalidValueError(f"strides[{i}] cannot be {step}")
        elif is_index:
            key.append(int(start) if values.is_local(start) else start)
        else:
            first = None if from_start else _bound(start, begin)
            key.append(slice(first, None if to_end else _bound(stop, end), step))
    return tuple(key) if any(term is ... for term in key) else (*key, ...)


def _bound(element: Value, vector: Value) -> int:
    try:
        return known_int(element)
    except values.NeedsValues as error:
        raise values.NeedsValues(str(error), [vector]) from None


def _indexed(x: Value, key: tuple[Any, ...]) -> Value:
    if not any(isinstance(term, TensorHandle) for term in key):
        return x[key]
    return values.snapshot(values.remote(x)[key])


def _strided(name: str, signature: str, apply: Any, **options: Any) -> None:
    """`apply` takes the inputs, with a key in place of the bounds."""

    @op(name, signature.format(_BOUNDS), check=_check_masks, **options)
    def kernel(
        first: Value,
        begin: Value,
        end: Value,
        strides: Value,
        *rest: Value,
        begin_mask: int = 0,
        end_mask: int = 0,
        ellipsis_mask: int = 0,
        new_axis_mask: int = 0,
        shrink_axis_mask: int = 0,
    ) -> Value:
        masks = begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask
        return apply(first, _key(begin, end, strides, masks), *rest)


def _spread(shape: Value, key: tuple[Any, ...], dy: Value) -> Value:
    result = creation.zeros(known_ints(shape), dy.dtype, device=values.device())
    result[key] = dy
    return result


def _updated(x: Value, key: tuple[Any, ...], value: Value) -> Value:
    result = values.snapshot(x)
    result[key] = values.remote(value)
    return result


def _assign(variable: Value, key: tuple[Any, ...], value: Value) -> None:
    check_holds(variable, value.dtype)
    variable[key] = values.remote(value)


_strided("StridedSlice", "input: T, {} -> output: T", _indexed)
_strided("StridedSliceGrad", "$shape: Index, {}, dy: T -> output: T", _spread)
_strided("TensorStridedSliceUpdate", "input: T, {}, value: T -> output: T", _updated)
_strided("ResourceStridedSliceAssign", "ref: resource, {}, value: T ->", _assign, is_stateful=True)


@op("Slice", "input: T, $begin: Index, $size: Index -> output: T")
def _slice(x: Value, begin: Value, size: Value) -> Value:
    shape, starts, sizes = known_shape(x), elements(begin), known_ints(size)
    if not len(shape) == len(starts) == len(sizes):
        raise InvalidValueError(f"begin and size need an entry for each axis of shape {shape}")
    for axis, (n, start, count) in enumerate(zip(shape, starts, sizes, strict=True)):
        if values.is_local(start) or count <= 0:
            first = _bound(start, begin)
            stop = n if count == -1 else first + count
            if not 0 <= first <= stop <= n:
                raise InvalidValueError(
                    f"cannot take {count} from {first} along axis {axis} of shape {shape}"
                )
            x = x[(*[_ALL] * axis, slice(first, stop))]
        else:  # a negative start is sent past the end, so that it fails too
            offsets = creation.arange(count, device=values.device())
            positions = np.where(start < 0, n, start) + offsets
            x = np.take(values.remote(x), positions, axis)
    return x


def _pieces(x: Value, axis: int, sizes: Sequence[int]) -> list[Value]:
    ends = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [x[(*[_ALL] * axis, slice(start, stop))] for start, stop in ends]


@op("Split", "$split_dim: int32, value: T -> output: num_split*T")
def _split(split_dim: Value, x: Value, *, num_split: Count) -> list[Value]:
    axis = shapes.axis_index(known_int(split_dim), x.ndim)
    length = known_shape(x)[axis]
    if not num_split or length % num_split:
        raise InvalidValueError(f"an axis of length {length} has no {num_split} equal parts")
    return _pieces(x, axis, [length // num_split] * num_split)


@op("SplitV", "value: T, $size_splits: Tlen, $split_dim: int32 -> output: num_split*T")
def _split_v(x: Value, size_splits: Value, split_dim: Value, *, num_split: Count) -> list[Value]:
    axis = shapes.axis_index(known_int(split_dim), x.ndim)
    length, given = known_shape(x)[axis], known_ints(size_splits)
    sizes = list(given)
    if -1 in sizes:
        sizes[sizes.index(-1)] = length - sum(sizes) - 1
    if len(sizes) != num_split or sum(sizes) != length or min(sizes, default=0) < 0:
        raise InvalidValueError(
            f"an axis of length {length} has no {num_split} parts of sizes {given}"
        )
    return _pieces(x, axis, sizes)


@op("Unpack", "value: T -> output: num*T")
def _unpack(x: Value, *, num: Count, axis: int = 0) -> list[Value]:
    along = shapes.axis_index(axis, x.ndim)
    if not shapes.agree(x.shape[along], num):
        raise InvalidValueError(f"axis {axis} of shape {x.shape} does not have length {num}")
    return [x[(*[_ALL] * along, i, ...)] for i in range(num)]
