"""Tensor lists and optionals, which loops, `TensorArray` and the gradients of control flow use.

They exist only on the client, as tuples of values. A loop that changes one is unrolled.
"""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from teletensor._tensorflow import values
from teletensor._tensorflow.attributes import TypeNames
from teletensor._tensorflow.data_types import ARRAY, VARIANT, TypeName
from teletensor._tensorflow.ops._op import Register, Takes, op
from teletensor._tensorflow.values import Value, known, known_int, known_shape
from teletensor_protocol import shapes
from teletensor_protocol.errors import (
    InvalidIndexError,
    InvalidTypeError,
    InvalidValueError,
    LimitError,
)
from teletensor_protocol.shapes import Dims

_MAX_LENGTH = 1 << 20


@dataclass(frozen=True, eq=False)
class TensorList:
    dtype: str
    shape: Dims | None  # of an element
    members: tuple[Value | None, ...]  # None has not been set, and reads as zeros

    def holding(self, members: tuple[Value | None, ...]) -> "TensorList":
        return dataclasses.replace(self, members=members)

    def or_zeros(self, member: Value | None, hint: Value) -> Value:
        if member is not None:
            return member
        if self.dtype == VARIANT:
            return Optional(None)
        seen = (known_shape(x) for x in self.members if x is not None)
        for shape in (shapes.known(self.shape), shapes.known(_dims(hint)), next(seen, None)):
            if shape is not None:
                return np.broadcast_to(np.zeros((), self.dtype), shape)
        raise InvalidValueError("an element that was never set has no known shape")


@dataclass(frozen=True, eq=False)
class Optional:
    components: tuple[Value, ...] | None


def _variant(names: str, signature: str, **options: Any) -> Register:
    if "element_dtype" in signature:
        options["element_dtype"] = (*ARRAY, VARIANT)
    return op(names, signature, takes=Takes.ANYTHING, **options)


def _dims(element_shape: Value) -> Dims | None:
    given = known(element_shape)
    return tuple(None if n < 0 else n for n in given.tolist()) if given.ndim else None


def _list(x: Value, dtype: str | None = None) -> TensorList:
    if not isinstance(x, TensorList):
        raise InvalidTypeError("expected a tensor list, not an optional")
    if dtype not in (None, x.dtype):
        raise InvalidTypeError(f"the list holds {x.dtype}, not {dtype}")
    return x


def _unset(count: int) -> tuple[None, ...]:
    if not 0 <= count <= _MAX_LENGTH:
        raise LimitError(f"a list has 0 to {_MAX_LENGTH:,} elements, not {count}")
    return (None,) * count


def _position(index: Value, length: int) -> int:
    if not 0 <= (position := known_int(index)) < length:
        raise InvalidIndexError(f"a list of {length} elements has no element {position}")
    return position


@_variant(
    "EmptyTensorList", "$element_shape: shape_type, $max_num_elements: int32 -> handle: variant"
)
def _empty(shape: Value, _: Value, *, element_dtype: TypeName) -> Value:
    return TensorList(element_dtype, _dims(shape), ())


@_variant(
    "TensorListReserve", "$element_shape: shape_type, $num_elements: int32 -> handle: variant"
)
def _reserve(shape: Value, count: Value, *, element_dtype: TypeName) -> Value:
    return TensorList(element_dtype, _dims(shape), _unset(known_int(count)))


@op(
    "TensorListFromTensor",
    "tensor: element_dtype, $element_shape: shape_type -> output_handle: variant",
)
def _from_tensor(x: Value, _: Value, *, element_dtype: TypeName) -> Value:
    rows = tuple(x[i, ...] for i, _ in enumerate(_unset(len(x))))
    return TensorList(element_dtype, x.shape[1:], rows)


@_variant(
    "TensorListStack", "input_handle: variant, $element_shape: int32 -> tensor: element_dtype"
)
def _stack(x: Value, shape: Value, *, element_dtype: TypeName, num_elements: int = -1) -> Value:
    members = [x.or_zeros(member, shape) for member in _list(x, element_dtype).members]
    if num_elements not in (-1, len(members)):
        raise InvalidValueError(f"the list has {len(members)} elements, not {num_elements}")
    if not members:
        return x.or_zeros(None, shape)[None][:0]
    return np.stack(list(map(values.remote, members)))


@_variant(
    "TensorListGetItem",
    "input_handle: variant, $index: int32, $element_shape: Tshape -> item: element_dtype",
)
def _get_item(x: Value, index: Value, shape: Value, *, element_dtype: TypeName) -> Value:
    members = _list(x, element_dtype).members
    return x.or_zeros(members[_position(index, len(members))], shape)


@_variant(
    "TensorListSetItem",
    "input_handle: variant, $index: int32, item: element_dtype -> output_handle: variant",
)
def _set_item(
    x: Value,
    index: Value,
    item: Value,
    *,
    element_dtype: TypeName,
    resize_if_index_out_of_bounds: bool = False,
) -> Value:
    members = _list(x, element_dtype).members
    if resize_if_index_out_of_bounds:
        members += _unset(max(known_int(index) + 1 - len(members), 0))
    at = _position(index, len(members))
    return x.holding((*members[:at], item, *members[at + 1 :]))


@_variant(
    "TensorListPushBack", "input_handle: variant, tensor: element_dtype -> output_handle: variant"
)
def _push_back(x: Value, item: Value, *, element_dtype: TypeName) -> Value:
    return x.holding((*_list(x, element_dtype).members, item))


@_variant(
    "TensorListPopBack",
    "input_handle: variant, $element_shape: int32 -> output_handle: variant, tensor: element_dtype",
)
def _pop_back(x: Value, shape: Value, *, element_dtype: TypeName) -> list[Value]:
    if not _list(x, element_dtype).members:
        raise InvalidIndexError("the list is empty")
    return [x.holding(x.members[:-1]), x.or_zeros(x.members[-1], shape)]


@_variant("TensorListLength", "input_handle: variant -> length: int32")
def _length(x: Value) -> Value:
    return len(_list(x).members)


@_variant("TensorListElementShape", "input_handle: variant -> element_shape: shape_type")
def _element_shape(x: Value) -> Value:
    shape = _list(x).shape
    return -1 if shape is None else [-1 if n is None else n for n in shape]


@_variant("OptionalFromValue", "components: *Toutput_types -> optional: variant")
def _from_value(components: list[Value]) -> Value:
    return Optional(tuple(components))


@_variant("OptionalNone", "-> optional: variant")
def _none() -> Value:
    return Optional(None)


@_variant(
    "OptionalGetValue", "optional: variant -> components: *output_types", ignored="output_shapes"
)
def _get_value(x: Value, *, output_types: TypeNames) -> list[Value]:
    if not isinstance(x, Optional) or len(x.components or ()) != len(output_types):
        raise InvalidValueError(f"expected an optional that holds {len(output_types)} values")
    return list(x.components or ())


def zeros_like_variant(x: Value) -> Value:
    if isinstance(x, TensorList):
        return x.holding(tuple(None if y is None else _zeros(y) for y in x.members))
    return Optional(None if x.components is None else tuple(map(_zeros, x.components)))


def _zeros(x: Value) -> Value:
    if isinstance(x, TensorList | Optional):
        return zeros_like_variant(x)
    x = values.unpacked(x)
    return np.broadcast_to(np.zeros((), x.dtype), known_shape(x))


def add_lists(first: Value, second: Value) -> Value:
    """For `AddN`, which sums the gradients of a list."""
    ours, theirs = _list(first).members, _list(second, first.dtype).members
    if len(ours) != len(theirs):
        raise InvalidValueError(f"cannot add lists of {len(ours)} and {len(theirs)} elements")
    return first.holding(
        tuple(
            y if x is None else x if y is None else values.remote(x) + values.remote(y)
            for x, y in zip(ours, theirs, strict=True)
        )
    )
