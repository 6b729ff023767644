"""Python values to and from `Literal` messages."""

import abc
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from teletensor_protocol import dtypes, specs, tensors
from teletensor_protocol.attributes import FunctionName
from teletensor_protocol.dtypes import Scalar
from teletensor_protocol.errors import InvalidTypeError, InvalidValueError, quote
from teletensor_protocol.v1.data_pb2 import Complex, Literal, LiteralList

INT64_RANGE = range(-(2**63), 2**63)
# Past every dtype's range. NumPy may compute with such an operand as a Python object.
_MAX_OPERAND = 2**2048


class Callee(abc.ABC):
    """Base of the objects that stand for a function in an attribute."""

    @property
    @abc.abstractmethod
    def name(self) -> str: ...


def encode(value: Any) -> Literal:
    """A tuple of sizes is a shape; any other tuple or list is a list."""
    if isinstance(value, tuple) and all(map(_is_dimension, value)):
        shape = tuple(n if n is None else int(n) for n in value)
        return Literal(shape_value=tensors.encode_spec(specs.Spec(shape, None, None)))
    if isinstance(value, list | tuple):
        items = [encode(item) for item in value]
        if any(item.HasField("list_value") for item in items):
            raise InvalidTypeError("a list attribute cannot hold lists")
        return Literal(list_value=LiteralList(items=items))
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, Callee | FunctionName):
        return Literal(function_value=value.name if isinstance(value, Callee) else str(value))
    if isinstance(value, str):
        return Literal(string_value=value)
    if isinstance(value, bytes):
        return Literal(bytes_value=value)
    if isinstance(value, bool):
        return Literal(bool_value=value)
    if isinstance(value, int):
        fits = int(value) in INT64_RANGE
        return Literal(int_value=value) if fits else Literal(big_int_value=hex(value))
    if isinstance(value, float):
        return Literal(float_value=value)
    if isinstance(value, complex):
        return Literal(complex_value=Complex(real=value.real, imag=value.imag))
    if isinstance(value, np.dtype | type):
        return Literal(dtype_value=dtypes.NAMES[dtypes.canonical(value)])
    if isinstance(value, np.ndarray):
        literal = Literal()
        tensors.write(literal.tensor_value, value, dtypes.canonical(value.dtype))
        return literal
    raise InvalidTypeError(f"an attribute cannot hold a {type(value).__name__}")


def _is_dimension(n: object) -> bool:
    if isinstance(n, int | np.integer) and not isinstance(n, bool):
        return 0 <= int(n) < 2**63
    return n is None


def _decode_list(message: LiteralList) -> list[Any]:
    if any(item.HasField("list_value") for item in message.items):
        raise InvalidTypeError("a list attribute cannot hold lists")
    return [decode(item) for item in message.items]


_DECODERS: dict[str, Callable[[Literal], Any]] = {
    "string_value": lambda m: m.string_value,
    "bytes_value": lambda m: m.bytes_value,
    "int_value": lambda m: m.int_value,
    "big_int_value": lambda m: int(m.big_int_value, 16),
    "float_value": lambda m: m.float_value,
    "complex_value": lambda m: complex(m.complex_value.real, m.complex_value.imag),
    "bool_value": lambda m: m.bool_value,
    "dtype_value": lambda m: dtypes.named(m.dtype_value),
    "shape_value": lambda m: tensors.decode_shape(m.shape_value),
    "tensor_value": lambda m: tensors.decode(m.tensor_value),
    "function_value": lambda m: FunctionName(m.function_value),
    "list_value": lambda m: _decode_list(m.list_value),
}


def decode(message: Literal) -> Any:
    kind = message.WhichOneof("kind")
    if kind is None:
        raise InvalidValueError("a literal has no value")
    return _DECODERS[kind](message)


def decode_scalar(message: Literal) -> Scalar:
    value: Scalar = decode(message)
    if type(value) not in specs.SCALAR_SPECS:
        raise InvalidTypeError(f"expected a bool, int, float or complex, not {quote(value)}")
    return max(-_MAX_OPERAND, min(value, _MAX_OPERAND)) if type(value) is int else value


def encode_attrs(attrs: Iterable[tuple[str, Any]]) -> dict[str, Literal]:
    return {name: encode(value) for name, value in attrs}


def decode_attrs(messages: Mapping[str, Literal]) -> dict[str, Any]:
    return {name: decode(message) for name, message in messages.items()}
