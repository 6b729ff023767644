"""Bulk data as `Chunk` messages.

Protobuf copies a `bytes` field twice in each direction. A chunk of data is only a
tag, a length and the bytes, so it is framed here and copied once.
"""

import threading
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from teletensor_protocol import tensors
from teletensor_protocol.dtypes import LITTLE_ENDIAN, Array, DType
from teletensor_protocol.errors import InvalidValueError
from teletensor_protocol.specs import Spec, order_of
from teletensor_protocol.v1.service_pb2 import Chunk

CHUNK_BYTES = 1 << 20
_DATA_TAG = b"\x0a"
_PAGE_BYTES = 4096
_TOUCH_BYTES = 4 << 20
# With its prefix, and wherever in their pages the two start, it fits one of Linux's pipes.
PIECE_BYTES = CHUNK_BYTES - 3 * _PAGE_BYTES


def serialize(data: memoryview) -> bytes:
    """A `data` chunk."""
    return b"".join(serialized_parts(data))


def serialized_parts(data: memoryview) -> Sequence[bytes | memoryview]:
    return _prefix(len(data)), data


def pieces(array: Array, dtype: DType, offset: int = 0) -> Iterator[memoryview]:
    """The array as `dtype`, in its header's order, from byte `offset`, a chunk's worth at a time.

    A piece may be the array's own memory.
    """
    order = order_of(array)
    ordered = array.reshape(-1) if order is None else array.transpose(order)
    for block in _blocks(ordered, PIECE_BYTES // dtype.itemsize):
        size = block.size * dtype.itemsize
        if offset < size:
            with np.errstate(all="ignore"):
                packed = np.ascontiguousarray(block, LITTLE_ENDIAN[dtype])
            yield packed.reshape(-1).view(np.uint8).data[offset:]
        offset = max(offset - size, 0)


def _blocks(array: Array, limit: int) -> Iterator[Array]:
    """Consecutive views of at most `limit` elements, so that no large copy is made."""
    if array.size <= limit:
        yield array
    elif rows := limit // (array.size // len(array)):
        for start in range(0, len(array), rows):
            yield array[start : start + rows]
    else:
        for row in array:
            yield from _blocks(row, limit)


def _prefix(length: int) -> bytes:
    prefix = bytearray(_DATA_TAG)
    while length > 0x7F:
        prefix.append(length & 0x7F | 0x80)
        length >>= 7
    prefix.append(length)
    return bytes(prefix)


def parse(serialized: bytes) -> Chunk | memoryview:
    """The bytes of a `data` chunk, or the message of any other."""
    for start in range(2, min(6, len(serialized))):
        if serialized[:start] == _prefix(len(serialized) - start):
            return memoryview(serialized)[start:]
    chunk = Chunk.FromString(bytes(serialized))
    return memoryview(chunk.data) if chunk.WhichOneof("kind") == "data" else chunk


class Assembly:
    """An array that is allocated once and filled as its chunks arrive."""

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.received = 0
        self._bytes = np.empty(spec.nbytes, np.uint8)
        self._lock = threading.Lock()  # a ring's thread may overlap the call that replaces it
        self._touched_from = spec.nbytes
        self._touching = threading.Lock()

    @property
    def is_complete(self) -> bool:
        return self.received == len(self._bytes)

    def write(self, offset: int, data: memoryview) -> None:
        """Bytes that are already here are left alone: they may be in use."""
        end = offset + len(data)
        with self._lock:
            if offset > self.received or end > len(self._bytes):
                raise self._misfit(offset, end)
            if end > self.received:
                self._await_touch(end)
                # NumPy releases the GIL for this copy, so the next chunk can arrive meanwhile.
                fresh = np.frombuffer(data[self.received - offset :], np.uint8)
                self._bytes[self.received : end] = fresh
                self.received = end

    def fill(self, offset: int, size: int, read_into: Callable[[Array], None]) -> None:
        """As `write`, for bytes that are all new. `read_into` gives all of them, or raises."""
        end = offset + size
        with self._lock:
            if offset != self.received or end > len(self._bytes):
                raise self._misfit(offset, end)
            self._await_touch(end)
            read_into(self._bytes[offset:end])
            self.received = end

    def touch_pages(self, is_wanted: Callable[[], bool]) -> None:
        """For a spare thread, from the end back to the data: new memory can be slow to come."""
        while is_wanted():
            with self._lock:
                start = self._touched_from - _TOUCH_BYTES
                if start < self.received:
                    return
                self._touched_from = start
                self._touching.acquire()
            try:
                self._bytes[start : start + _TOUCH_BYTES : _PAGE_BYTES] = 0
            finally:
                self._touching.release()

    def _await_touch(self, end: int) -> None:
        """The caller holds the lock, so no other touch begins."""
        if end > self._touched_from:
            with self._touching:
                pass

    def _misfit(self, offset: int, end: int) -> InvalidValueError:
        return InvalidValueError(
            f"bytes {offset} to {end} do not continue a transfer that has "
            f"{self.received} of {len(self._bytes)}"
        )

    def array(self) -> Array:
        return tensors.arrange(self._bytes.view(LITTLE_ENDIAN[self.spec.dtype]), self.spec)
