"""Turns a file's bytes or text into messages."""

import json
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from google.protobuf import text_format
from google.protobuf.message import DecodeError

from teletensor_protocol.errors import InvalidTypeError, InvalidValueError, quote
from teletensor_protocol.v1 import tensorflow_pb2 as pb

_EXPECTED = "a TensorFlow FunctionDef or FunctionDefLibrary"
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x1f]")


class Contents(NamedTuple):
    functions: dict[str, pb.FunctionDef]  # in the file's order
    # The names of gradient functions: by a function's name, and by a node's `_gradient_op_type`.
    function_gradients: dict[str, str]
    node_gradients: dict[str, str]


def parse(data: Any) -> Contents:
    if not isinstance(data, str | bytes | bytearray | memoryview):
        raise InvalidTypeError(
            f"from_tensorflow takes the bytes or the text of {_EXPECTED}, not a "
            f"{type(data).__name__}: read the file, or call SerializeToString() on a message"
        )
    if not len(data):
        raise InvalidValueError(f"expected {_EXPECTED}, but the data is empty")
    library = _from_text(data) if isinstance(data, str) else _from_bytes(bytes(data))
    by_name: dict[str, pb.FunctionDef] = {}
    for function in library.function:
        first = by_name.setdefault(function.signature.name, function)
        if first is not function and first != function:
            raise InvalidValueError(
                f"duplicate name: two different functions are {quote(function.signature.name)}"
            )
    return Contents(
        by_name,
        {x.function_name: x.gradient_func for x in library.gradient},
        {x.registered_op_type: x.gradient_func for x in library.registered_gradients},
    )


def _either_message(read: Callable[[Any], Any]) -> pb.FunctionDefLibrary | None:
    """Nothing in a file says which message it holds, but only the right one has names."""
    message: Any
    for message in (pb.FunctionDefLibrary(), pb.FunctionDef()):
        try:
            read(message)
        except (DecodeError, UnicodeError):
            continue
        library: pb.FunctionDefLibrary = (
            pb.FunctionDefLibrary(function=[message])
            if isinstance(message, pb.FunctionDef)
            else message
        )
        names = [f.signature.name for f in library.function]
        if names and all(name and name.isprintable() for name in names):
            return library
    return None


def _from_bytes(data: bytes) -> pb.FunctionDefLibrary:
    if library := _either_message(lambda message: message.ParseFromString(data)):
        return library
    text = data.decode(json.detect_encoding(data), errors="replace")
    if _CONTROL_CHARACTER.search(text):
        raise InvalidValueError(f"not {_EXPECTED}, or one that is damaged or truncated")
    return _from_text(text)


def _from_text(text: str) -> pb.FunctionDefLibrary:
    text = text.removeprefix("\ufeff")
    try:
        library = _either_message(
            lambda message: text_format.Parse(text, message, allow_unknown_field=True)
        )
    except (text_format.ParseError, ValueError, RecursionError) as error:
        raise InvalidValueError(
            f"not {_EXPECTED}, or one that is damaged or truncated: {quote(str(error))}"
        ) from None
    if library is None:
        raise InvalidValueError(
            f"not {_EXPECTED}, or one that is truncated: it has no function with a named signature"
        )
    return library
