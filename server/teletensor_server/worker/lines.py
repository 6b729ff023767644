"""How the gateway and a worker talk. Each call has a pair of sockets of its own.

So the system does the flow control, no call waits behind another, and either end's death or loss of
interest is a hang-up. A frame is its length and its kind, and then that many bytes.

The chunks of a long transfer go through slots of shared memory, which takes half as many copies.
"""

import asyncio
import collections
import contextlib
import json
import mmap
import os
import socket
import struct
from collections.abc import Sequence
from typing import Any

from google.protobuf.message import DecodeError

from teletensor_protocol.chunks import CHUNK_BYTES
from teletensor_protocol.errors import InvalidValueError
from teletensor_protocol.v1.service_pb2 import Failure
from teletensor_server.engine.table import FailedValueError, failure_of
from teletensor_server.runtime import pages

DATA, END, FAILURE = range(3)
# These have no bytes. They bring the slots, fill the next one, and give one back.
_SLOTS, _IN_SLOT, _SLOT_FREE = range(3, 6)
_SLOT_COUNT, _SLOT_BYTES = 4, CHUNK_BYTES + mmap.PAGESIZE
_HEADER = struct.Struct("<IB")
_READ_BYTES = 64 << 10
_MAX_UNREAD_BYTES = 1 << 20
_DESCRIPTOR = struct.Struct("i")
_ROOM_FOR_DESCRIPTOR = socket.CMSG_SPACE(_DESCRIPTOR.size)


class HungUpError(Exception):
    pass


def failure_for(error: Exception) -> Failure:
    if isinstance(error, DecodeError):
        error = InvalidValueError("the request is not a valid message")
    return failure_of(error)


class _Slots:
    """They are filled and emptied in turn."""

    def __init__(self, descriptor: int) -> None:
        self._memory = memoryview(mmap.mmap(descriptor, _SLOT_COUNT * _SLOT_BYTES))
        self._used = 0

    def next(self, size: int) -> memoryview:
        start, self._used = self._used % _SLOT_COUNT * _SLOT_BYTES, self._used + 1
        return self._memory[start : start + size]


class Line:
    """One end, for one reader and one writer on the event loop."""

    def __init__(self, end: socket.socket) -> None:
        end.setblocking(False)
        self.descriptors: list[int] = []  # those that have come
        self.lends_frames = False  # if so, one may be a view that lasts until the next `read`
        self._loop = asyncio.get_running_loop()
        self.hung_up: asyncio.Future[None] = self._loop.create_future()
        self._socket = end

        self._frames: collections.deque[tuple[int, Any]] = collections.deque()
        self._unread_bytes = 0
        self._partial = b""  # of a header
        self._kind = self._missing = 0  # of the frame that is arriving
        self._pieces: list[bytes] = []
        self._their_slots: _Slots | None = None
        self._has_lent = False
        self._arrival: asyncio.Future[None] | None = None

        self._unsent: collections.deque[memoryview | bytes] = collections.deque()
        self._own_slots: _Slots | None = None
        self._free_slots: int | None = None  # None until the other end has mapped them
        self._chunks_sent = 0
        self._room: asyncio.Future[None] | None = None

        self._is_reading, self._is_writing = True, False
        self._loop.add_reader(end.fileno(), self._on_readable)

    def _on_readable(self) -> None:
        """If the other end has closed with something unread, uvloop makes only one more call.

        So it looks again, but after the reader has had its turn, for which a client is waiting.
        """
        if self._is_reading and self._receive():
            self._loop.call_soon(self._on_readable)

    def _receive(self) -> bool:
        try:
            size = max(self._missing, _READ_BYTES)
            data, extra, _, _ = self._socket.recvmsg(size, _ROOM_FOR_DESCRIPTOR)
        except BlockingIOError:
            return False
        except OSError:
            data, extra = b"", []
        for _, _, packed in extra:
            self.descriptors += [x for [x] in _DESCRIPTOR.iter_unpack(packed)]
        self._split(self._partial + data)
        if not data or self._unread_bytes > _MAX_UNREAD_BYTES:
            self._is_reading = False
            self._loop.remove_reader(self._socket.fileno())
            _settle(self._room)
        if not data:
            _settle(self.hung_up)
        if self._frames or not data:
            _settle(self._arrival)
        return True

    def _split(self, data: bytes) -> None:
        at, self._partial = 0, b""
        while at < len(data):
            if not self._missing:
                if len(data) - at < _HEADER.size:
                    self._partial = data[at:]
                    return
                size, self._kind = _HEADER.unpack_from(data, at)
                at += _HEADER.size
                if self._kind >= _SLOTS:
                    self._note_slot(size)
                    continue
                self._missing = size
            self._pieces.append(piece := data[at : at + self._missing])
            at += len(piece)
            self._missing -= len(piece)
            if not self._missing:
                self._frames.append((self._kind, frame := b"".join(self._pieces)))
                self._unread_bytes += len(frame) + _HEADER.size
                self._pieces.clear()

    def _note_slot(self, size: int) -> None:
        if self._kind == _SLOT_FREE:
            self._free_slots = (self._free_slots or 0) + size
            _settle(self._room)
        elif self._kind == _IN_SLOT:
            assert self._their_slots
            self._frames.append((_IN_SLOT, self._their_slots.next(size)))
        elif self.descriptors:  # else none was free
            with contextlib.suppress(OSError):
                self._their_slots = _Slots(self.descriptors[-1])
                self._send([_HEADER.pack(_SLOT_COUNT, _SLOT_FREE)])
            os.close(self.descriptors.pop())

    async def read(self) -> bytes | None:
        """None at the end. It raises the other end's failure."""
        if self._has_lent:
            self._give_slot_back()
        while not self._frames:
            if self.hung_up.done():
                raise HungUpError
            self._arrival = self._loop.create_future()
            await self._arrival
        kind, frame = self._frames.popleft()
        if not (self._is_reading or self._frames or self.hung_up.done()):
            self._is_reading = True
            self._loop.add_reader(self._socket.fileno(), self._on_readable)
        if kind != _IN_SLOT:
            self._unread_bytes -= len(frame) + _HEADER.size
        elif self.lends_frames:
            self._has_lent = True
        else:
            frame = bytes(frame)
            self._give_slot_back()
        if kind == FAILURE:
            raise FailedValueError(Failure.FromString(frame))
        return None if kind == END else frame

    def _give_slot_back(self) -> None:
        self._has_lent = False
        self._send([_HEADER.pack(1, _SLOT_FREE)])

    async def write(self, frame: bytes, kind: int = DATA, descriptors: Sequence[int] = ()) -> None:
        """After a hang-up it does nothing: the reader learns of that, and of what came before."""
        if len(frame) > _READ_BYTES and kind == DATA:
            return await self.write_joined([frame])
        self._send([_HEADER.pack(len(frame), kind), frame], descriptors)
        while self._unsent:
            await self._wait_for_room()
        return None

    async def write_joined(self, parts: Sequence[bytes | memoryview]) -> None:
        size = sum(map(len, parts))
        is_chunk = _READ_BYTES < size <= _SLOT_BYTES
        self._chunks_sent += is_chunk
        if is_chunk and self._chunks_sent == _SLOT_COUNT:  # fewer would not pay for new pages
            self._offer_slots()
        while is_chunk and self._free_slots == 0 and self._is_reading:
            await self._wait_for_room()
        if is_chunk and self._own_slots and self._free_slots:
            self._free_slots -= 1
            slot = self._own_slots.next(size)
            for part in parts:
                slot[: len(part)], slot = part, slot[len(part) :]
            self._send([_HEADER.pack(size, _IN_SLOT)])
        else:
            self._send([_HEADER.pack(size, DATA), *parts])
        while self._unsent:
            await self._wait_for_room()

    def _offer_slots(self) -> None:
        with contextlib.suppress(OSError, ValueError), open(pages.anonymous_file(), "rb") as file:
            os.pwrite(file.fileno(), bytes(_SLOT_COUNT * _SLOT_BYTES), 0)  # so no touch can fail
            self._own_slots = _Slots(file.fileno())
            self._send([_HEADER.pack(0, _SLOTS)], [file.fileno()])

    def _send(self, parts: Sequence[bytes | memoryview], descriptors: Sequence[int] = ()) -> None:
        """What does not fit is sent later, but its descriptors are not."""
        self._unsent += parts
        extra = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, _DESCRIPTOR.pack(x)) for x in descriptors]
        try:
            sent = self._socket.sendmsg(self._unsent, extra)
        except BlockingIOError:
            sent = 0
        except OSError:
            sent = sum(map(len, self._unsent))
        while self._unsent and len(self._unsent[0]) <= sent:
            sent -= len(self._unsent.popleft())
        if sent:
            self._unsent[0] = memoryview(self._unsent[0])[sent:]
        if self._is_writing != bool(self._unsent):
            self._is_writing = not self._is_writing
            if self._is_writing:
                self._loop.add_writer(self._socket.fileno(), self._send, ())
            else:
                self._loop.remove_writer(self._socket.fileno())
                _settle(self._room)

    async def _wait_for_room(self) -> None:
        self._room = self._loop.create_future()
        await self._room

    async def write_json(self, value: Any, descriptors: Sequence[int] = ()) -> None:
        await self.write(json.dumps(value).encode(), DATA, descriptors)

    async def read_json(self) -> Any:
        return json.loads(await self.read() or b"null")

    def close(self) -> None:
        if self._socket.fileno() >= 0:
            self._loop.remove_reader(self._socket.fileno())
            self._loop.remove_writer(self._socket.fileno())
            self._socket.close()
        self._is_reading = self._is_writing = False
        self._unsent.clear()
        while self.descriptors:
            os.close(self.descriptors.pop())
        for waiter in (self.hung_up, self._arrival, self._room):
            _settle(waiter)


def _settle(future: "asyncio.Future[None] | None") -> None:
    if future is not None and not future.done():
        future.set_result(None)
