"""Recognises a request that differs from an earlier one only in its arrays' elements.

Parsing and checking a small request would take as long as running its function.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from teletensor_protocol.v1.calling_pb2 import CallRequest, InlineArray

_MAX_REQUEST_BYTES = 128 << 10
_MAX_FIXED_BYTES = 4096
_MAX_OUTLINES = 1024
_VARINT, _DELIMITED = 0, 2  # protobuf's wire types
_DOUBLE_BYTES = 8


class Outline(NamedTuple):
    context: str
    function: str
    length: int
    head: bytes  # up to the first elements
    rest: tuple[tuple[int, bytes], ...]  # what follows each input's elements, with its offset
    spans: tuple[tuple[int, int], ...]  # of those elements


_known: dict[tuple[int, bytes], Outline] = {}  # by length and head
_head_lengths: dict[int, frozenset[int]] = {}  # by length


def find(serialized: bytes) -> Outline | None:
    length = len(serialized)
    for count in _head_lengths.get(length, ()):
        if outline := _known.get((length, serialized[:count])):
            for offset, fixed in outline.rest:
                if not serialized.startswith(fixed, offset):
                    break
            else:
                return outline
    return None


def remember(outline: Outline) -> None:
    """From any thread. A race can only make `find` miss one."""
    if len(_known) >= _MAX_OUTLINES:
        _known.clear()
        _head_lengths.clear()
    length = outline.length
    _known[length, outline.head] = outline
    _head_lengths[length] = _head_lengths.get(length, frozenset()) | {len(outline.head)}


def of(request: CallRequest, serialized: bytes) -> Outline | None:
    """For a small one, each of whose inputs has its elements in one run of bytes or of doubles."""
    length = len(serialized)
    if length > _MAX_REQUEST_BYTES:
        return None
    sizes = [len(x.data) + _DOUBLE_BYTES * len(x.values) for x in request.inputs]
    if length - sum(sizes) > _MAX_FIXED_BYTES:
        return None
    numbers = InlineArray.VALUES_FIELD_NUMBER, InlineArray.DATA_FIELD_NUMBER
    try:
        inputs = _fields(serialized, 0, length, CallRequest.INPUTS_FIELD_NUMBER)
        spans = [span for x in inputs for span in _fields(serialized, *x, *numbers)]
    except _UnusualError:
        return None
    if [end - start for start, end in spans] != sizes:  # which leaves out `integers` too
        return None
    edges = [0, *itertools.chain(*spans), length]
    (_, head), *rest = ((a, serialized[a:b]) for a, b in zip(edges[::2], edges[1::2], strict=True))
    return Outline(request.context, request.function, length, head, (*rest,), (*spans,))


class _UnusualError(Exception):
    pass


def _fields(data: bytes, at: int, end: int, *numbers: int) -> Iterator[tuple[int, int]]:
    """Where a message that protobuf has accepted has those fields, unless they are empty."""
    while at < end:
        tag, at = _varint(data, at)
        number, wire_type = divmod(tag, 8)
        if wire_type not in (_VARINT, _DELIMITED):
            raise _UnusualError
        size, at = _varint(data, at)
        if wire_type == _DELIMITED and size:
            if number in numbers:
                yield at, at + size
            at += size


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while True:
        byte, at = data[at], at + 1
        value |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            return value, at
