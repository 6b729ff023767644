"""Turns attribute and tensor messages into Python values."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from teletensor._tensorflow.data_types import ARRAY, STRING, type_name
from teletensor_protocol import shapes
from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import (
    InvalidValueError,
    LimitError,
    NotFoundError,
    UnsupportedError,
    quote,
    translating,
)
from teletensor_protocol.v1 import tensorflow_pb2 as pb

# No file can spell out more, so only a constant that repeats its last value gets near this.
_MAX_CONSTANT_BYTES = 1 << 31

# The list that holds a type's elements, and that list's own dtype.
_LISTS = {
    "bool": ("bool_val", "bool"),
    "int64": ("int64_val", "int64"),
    "uint32": ("uint32_val", "uint32"),
    "uint64": ("uint64_val", "uint64"),
    "float16": ("half_val", "int32"),
    "float32": ("float_val", "float32"),
    "float64": ("double_val", "float64"),
    "complex64": ("scomplex_val", "float32"),
    "complex128": ("dcomplex_val", "float64"),
}
_SMALL_INTEGERS = "int_val", "int32"


class FunctionRef(NamedTuple):
    """A function's name, and values for the attributes that it declares."""

    name: str
    attrs: Mapping[str, Any]


def enum_name(number: int) -> str:
    return pb.DataType.Name(number) if number in pb.DataType.values() else f"DT_{number}"


class Decoder:
    """Decodes one file, whose constants share a budget."""

    def __init__(self) -> None:
        self._constant_bytes = 0
        self._by_field: dict[str, Callable[[Any], Any]] = {
            "s": lambda text: text.decode(errors="replace"),
            "i": int,
            "f": float,
            "b": bool,
            "type": enum_name,
            "shape": _shape,
            "tensor": self._tensor,
        }

    def attrs(self, attrs: Mapping[str, pb.AttrValue], bound: Mapping[str, Any]) -> dict[str, Any]:
        """`bound` has the enclosing function's attributes, which placeholders stand for."""
        decoded = {}
        for name in attrs:
            if not name.startswith("_"):
                with translating(f"attribute {quote(name)}"):
                    decoded[name] = self.value(attrs[name], bound)
        return decoded

    def value(self, attr: pb.AttrValue, bound: Mapping[str, Any]) -> Any:
        field = attr.WhichOneof("value")
        if field is None:
            raise InvalidValueError("it has no value")
        if field == "placeholder":
            if attr.placeholder not in bound:
                raise NotFoundError(f"the function has no attribute {quote(attr.placeholder)}")
            return bound[attr.placeholder]
        if field == "list":
            lists = attr.list.ListFields()
            return [self._member(of.name, x, bound) for of, members in lists for x in members]
        return self._member(field, getattr(attr, field), bound)

    def _member(self, field: str, x: Any, bound: Mapping[str, Any]) -> Any:
        if field == "func":
            return FunctionRef(x.name, self.attrs(x.attr, bound))
        return self._by_field[field](x)

    def _tensor(self, tensor: pb.TensorProto) -> Array:
        name, shape = type_name(enum_name(tensor.dtype)), shapes.known(_shape(tensor.tensor_shape))
        if name not in (*ARRAY, STRING):
            raise UnsupportedError(f"a constant of type {name} is not supported")
        if shape is None:
            raise InvalidValueError("a constant's shape must be fully known")
        dtype, size = np.dtype(object if name == STRING else name), math.prod(shape)
        self._constant_bytes += size * dtype.itemsize
        if self._constant_bytes > _MAX_CONSTANT_BYTES:
            raise LimitError(
                f"a constant of shape {quote(shape)} is too large: it takes "
                f"{size * dtype.itemsize:,} bytes, and the limit for all of a file's constants "
                f"is {_MAX_CONSTANT_BYTES:,}"
            )
        shapes.check(shape)
        if content := tensor.tensor_content:
            return _from_content(content, name, size).reshape(shape)
        listed = _listed(tensor, name)[:size]
        if len(listed) == size:
            return listed.reshape(shape)
        if len(listed) > 1:
            return np.pad(listed, (0, size - len(listed)), "edge").reshape(shape)
        # This takes no memory here: the server fills it in.
        return np.broadcast_to(listed[0] if len(listed) else np.zeros((), dtype), shape)


def _shape(shape: pb.TensorShapeProto) -> shapes.Dims | None:
    return None if shape.unknown_rank else tuple(None if d.size < 0 else d.size for d in shape.dim)


def _from_content(content: bytes, name: str, size: int) -> Array:
    if name == STRING:
        raise UnsupportedError("strings in tensor_content are not supported")
    dtype = np.dtype("uint8" if name == "bool" else name)
    if len(content) != size * dtype.itemsize:
        raise InvalidValueError(
            f"a constant of {size} {name} elements cannot have {len(content)} bytes of content"
        )
    return np.frombuffer(content, dtype.newbyteorder("<")).astype(name, copy=False)


def _listed(tensor: pb.TensorProto, name: str) -> Array:
    if name == STRING:
        return np.array([x.decode(errors="replace") for x in tensor.string_val], object)
    field, stored = _LISTS.get(name, _SMALL_INTEGERS)
    with np.errstate(over="ignore"):
        listed = np.array(getattr(tensor, field), stored)
    if name == "float16":
        return listed.astype(np.uint16).view(name)
    if name.startswith("complex"):
        if len(listed) % 2:
            raise InvalidValueError(f"{field} has a real part with no imaginary part")
        return listed.view(name)
    return listed.astype(name, copy=False)
