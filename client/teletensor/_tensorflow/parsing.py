"""Turns a file's bytes or text into messages."""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any

from google.protobuf import text_format
from google.protobuf.message import DecodeError

from teletensor_protocol.errors import InvalidTypeError, InvalidValueError, quote
from teletensor_protocol.v1 import tensorflow_pb2 as pb

_EXPECTED = "a TensorFlow FunctionDef or FunctionDefLibrary"
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x1f]")


def parse(data: Any) -> dict[str, pb.FunctionDef]:
    """The functions by name, in the file's order."""
    if not isinstance(data, str | bytes | bytearray | memoryview):
        raise InvalidTypeError(
            f"from_tensorflow takes the bytes or the text of {_EXPECTED}, not a "
            f"{type(data).__name__}: read the file, or call SerializeToString() on a message"
        )
    if not len(data):
        raise InvalidValueError(f"expected {_EXPECTED}, but the data is empty")
    functions = _from_text(data) if isinstance(data, str) else _from_bytes(bytes(data))
    by_name: dict[str, pb.FunctionDef] = {}
    for function in functions:
        first = by_name.setdefault(function.signature.name, function)
        if first is not function and first != function:
            raise InvalidValueError(
                f"duplicate name: two different functions are {quote(function.signature.name)}"
            )
    return by_name


def _either_message(read: Callable[[Any], Any]) -> Sequence[pb.FunctionDef]:
    """Nothing in a file says which message it holds, but only the right one has names."""
    for message in (pb.FunctionDefLibrary(), pb.FunctionDef()):
        try:
            read(message)
        except (DecodeError, UnicodeError):
            continue
        functions: Any = getattr(message, "function", [message])
        names = [f.signature.name for f in functions]
        if names and all(name and name.isprintable() for name in names):
            return list(functions)
    return []


def _from_bytes(data: bytes) -> Sequence[pb.FunctionDef]:
    if functions := _either_message(lambda message: message.ParseFromString(data)):
        return functions
    text = data.decode(json.detect_encoding(data), errors="replace")
    if _CONTROL_CHARACTER.search(text):
        raise InvalidValueError(f"not {_EXPECTED}, or one that is damaged or truncated")
    return _from_text(text)


def _from_text(text: str) -> Sequence[pb.FunctionDef]:
    text = text.removeprefix("\ufeff")
    try:
        functions = _either_message(
            lambda message: text_format.Parse(text, message, allow_unknown_field=True)
        )
    except (text_format.ParseError, ValueError, RecursionError) as error:
        raise InvalidValueError(
            f"not {_EXPECTED}, or one that is damaged or truncated: {quote(str(error))}"
        ) from None
    if not functions:
        raise InvalidValueError(
            f"not {_EXPECTED}, or one that is truncated: it has no function with a named signature"
        )
    return functions
