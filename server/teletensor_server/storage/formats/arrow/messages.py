"""What the messages of an IPC file say about their size.

pyarrow tells a batch's length and its size only by reading and decompressing it, which has to come
after its memory is reserved. The fields' numbers are those of Arrow's Message.fbs and File.fbs.
"""

import io
import itertools
import struct
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import pyarrow as pa

from teletensor_protocol.errors import InvalidValueError
from teletensor_server.runtime.cancelling import stop_if_cancelled
from teletensor_server.runtime.jobs import Job
from teletensor_server.storage.formats import blocks

MAGIC = b"ARROW1"
_DICTIONARY, _BATCH = 2, 3
_CONTINUATION = -1
_MAX_METADATA_BYTES = 64 << 20


class _Fields(NamedTuple):
    """A table of FlatBuffers."""

    data: bytes
    start: int

    def _read(self, layout: str, at: int) -> int:
        if at < 0:
            raise InvalidValueError("its metadata is damaged")
        return int(struct.unpack_from(f"<{layout}", self.data, at)[0])

    def _place(self, field: int) -> int:
        """0 if the field is absent."""
        index, at = self.start - self._read("i", self.start), 4 + 2 * field
        offset = self._read("H", index + at) if at < self._read("H", index) else 0
        return offset and self.start + offset

    def has(self, field: int) -> bool:
        return bool(self._place(field))

    def number(self, field: int, layout: str) -> int:
        return (at := self._place(field)) and self._read(layout, at)

    def table(self, field: int) -> "_Fields":
        return _Fields(self.data, self._place(field) + self.number(field, "I"))

    def structs(self, field: int, layout: str) -> list[tuple[int, ...]]:
        if not self.has(field):
            return []
        at = self.table(field).start
        nbytes = self._read("I", at) * struct.calcsize(layout)
        return list(struct.iter_unpack(layout, self.data[at + 4 : at + 4 + nbytes]))


class Message(NamedTuple):
    kind: int
    rows: int
    body: int  # its place in the file
    end: int
    buffers: list[tuple[int, ...]]  # the offset and the length of each
    is_compressed: bool


def _read(file: Any, at: int, count: int) -> bytes:
    file.seek(at)
    if not 0 <= count <= _MAX_METADATA_BYTES or len(data := file.read(count)) < count:
        raise InvalidValueError("the file is truncated, or is not in Arrow's IPC format")
    return bytes(data)


def _integer(file: Any, at: int, count: int) -> int:
    return int.from_bytes(_read(file, at, count), "little", signed=True)


def _root(data: bytes) -> _Fields:
    return _Fields(data, int.from_bytes(data[:4], "little"))


def _message(file: Any, at: int, job: Job) -> Message | None:
    """None marks the end of a stream."""
    stop_if_cancelled(job)
    at += 4 * (_integer(file, at, 4) == _CONTINUATION)
    if not (length := _integer(file, at, 4)):
        return None
    with blocks.reserving(
        job, blocks.BYTES_FOR_METADATA * len(data := _read(file, at + 4, length))
    ):
        root, body = _root(data), at + 4 + length
        kind, end = root.number(1, "B"), body + root.number(3, "q")
        if not body <= end <= file.seek(0, io.SEEK_END):
            raise InvalidValueError("the file is truncated: it ends inside a batch")
        if kind not in (_DICTIONARY, _BATCH):
            return Message(kind, 0, body, end, [], False)
        batch = root.table(2) if kind == _BATCH else root.table(2).table(1)
        if (rows := batch.number(0, "q")) < 0:
            raise InvalidValueError("its metadata is damaged")
        return Message(kind, rows, body, end, batch.structs(2, "<qq"), batch.has(3))


class Messages:
    """Those of a file, which lists them in a footer, or of a stream."""

    def __init__(self, file: Any, job: Job) -> None:
        self._file, self._job = file, job
        self._size = file.seek(0, io.SEEK_END)
        self.is_stream = _read(file, 0, len(MAGIC)) != MAGIC
        self.metadata_bytes = 0  # that pyarrow keeps
        self.lengths: list[int] = []  # of the batches
        self.dictionary_bytes = 0
        self._batches: list[int] = []  # their places
        for at, message in self._in_stream() if self.is_stream else self._in_footer():
            if message.kind == _BATCH:
                self._batches.append(at)
                self.lengths.append(message.rows)
            elif message.kind == _DICTIONARY:
                self.dictionary_bytes += self._bytes_of(message, None)

    def _in_stream(self) -> Iterator[tuple[int, Message]]:
        at = 0
        while at < self._size and (message := _message(self._file, at, self._job)):
            self.metadata_bytes = max(self.metadata_bytes, message.body - at)
            yield at, message
            at = message.end

    def _in_footer(self) -> Iterator[tuple[int, Message]]:
        end = self._size - len(MAGIC) - 4
        if _read(self._file, end + 4, len(MAGIC)) != MAGIC:
            raise InvalidValueError("the file is truncated: it has no footer")
        self.metadata_bytes = length = _integer(self._file, end, 4)
        footer = _root(_read(self._file, max(end - length, 0), length))
        with blocks.reserving(self._job, blocks.BYTES_FOR_METADATA * length):
            for field in (_DICTIONARY, _BATCH):  # whose lists have the same numbers
                for at, _, nbytes in footer.structs(field, "<qi4xq"):
                    message = _message(self._file, at, self._job)
                    if not message or (message.kind, message.end - message.body) != (field, nbytes):
                        raise InvalidValueError("its footer does not match its batches")
                    yield at, message

    def batch_bytes(self, batch: int, schema: Any, fields: Collection[int]) -> int:
        """What pyarrow holds while it reads those fields."""
        message = _message(self._file, self._batches[batch], self._job)
        assert message
        counts = [_buffer_count(x.type) for x in schema]
        if self.is_stream or None in counts[: max(fields) + 1]:
            return self._bytes_of(message, None)
        starts = [0, *itertools.accumulate(n or 0 for n in counts)]
        return self._bytes_of(message, [slice(starts[i], starts[i + 1]) for i in fields])

    def _bytes_of(self, message: Message, parts: list[slice] | None) -> int:
        """A compressed buffer starts with its full length."""
        buffers = [x for part in parts or [slice(None)] for x in message.buffers[part]]
        nbytes = sum(max(n, 0) for _, n in buffers) if parts else message.end - message.body
        for offset, length in buffers if message.is_compressed else ():
            nbytes += max(_integer(self._file, message.body + offset, 8), 0) if length >= 8 else 0
        return nbytes


def _buffer_count(kind: Any) -> int | None:
    """None for a type whose number of them varies, or differs between versions of the format."""
    if pa.types.is_primitive(kind) and not pa.types.is_null(kind):
        return 2
    if pa.types.is_dictionary(kind) or pa.types.is_decimal(kind):
        return 2
    if kind in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
        return 3
    if isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.StructType):
        inner = [_buffer_count(kind.field(i).type) for i in range(kind.num_fields)]
        return None if None in inner else int(kind.num_buffers) + sum(n or 0 for n in inner)
    return 0 if pa.types.is_null(kind) else None
