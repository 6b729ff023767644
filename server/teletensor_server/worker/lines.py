"""How the gateway and a worker talk. Each call has a pair of sockets of its own.

So the system does the flow control, no call waits behind another, and either end's death or loss of
interest is a hang-up. A frame is its length and its kind, and then that many bytes.

The chunks of a long transfer go through a pipe, into which the writer puts its own pages. Their one
copy is then the one that gRPC needs anyway.
"""

import asyncio
import collections
import contextlib
import fcntl
import json
import os
import socket
import struct
import sys
from collections.abc import Sequence
from typing import Any

from google.protobuf.message import DecodeError

from teletensor_protocol.chunks import CHUNK_BYTES
from teletensor_protocol.errors import InvalidValueError
from teletensor_protocol.v1.service_pb2 import Failure
from teletensor_server.engine.table import FailedValueError, failure_of
from teletensor_server.runtime import pages

DATA, END, FAILURE = range(3)
# These have no bytes. They bring the pipe, say that a frame is in it, and that it is empty.
_PIPE, _IN_PIPE, _PIPE_EMPTY = range(3, 6)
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


class _Pipe:
    """The writer's side. It keeps the other end too, to take back what was not read."""

    def __init__(self) -> None:
        self.outlet, self._inlet = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self.is_accepted = False
        self.lent: Sequence[bytes | memoryview] = ()  # whose pages are in it
        with contextlib.suppress(OSError):  # a user has only so many large pipes
            fcntl.fcntl(self._inlet, fcntl.F_SETPIPE_SZ, CHUNK_BYTES)

    def lend(self, parts: Sequence[bytes | memoryview]) -> bool:
        self.is_accepted = pages.splice(self._inlet, parts)
        self.lent = parts if self.is_accepted else ()
        return self.is_accepted

    def close(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.read(self.outlet, CHUNK_BYTES)
        os.close(self.outlet)
        os.close(self._inlet)


class Line:
    """One end, for one reader and one writer on the event loop."""

    def __init__(self, end: socket.socket) -> None:
        end.setblocking(False)
        self.descriptors: list[int] = []  # those that have come
        self._loop = asyncio.get_running_loop()
        self.hung_up: asyncio.Future[None] = self._loop.create_future()
        self._socket = end

        self._frames: collections.deque[tuple[int, Any]] = collections.deque()
        self._unread_bytes = 0
        self._partial = b""  # of a header
        self._kind = self._missing = 0  # of the frame that is arriving
        self._pieces: list[bytes] = []
        self._their_pipe = -1
        self._arrival: asyncio.Future[None] | None = None

        self._unsent: collections.deque[memoryview | bytes] = collections.deque()
        self._own_pipe: _Pipe | None = None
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
                if self._kind >= _PIPE:
                    self._note_pipe(size)
                    continue
                self._missing = size
            self._pieces.append(piece := data[at : at + self._missing])
            at += len(piece)
            self._missing -= len(piece)
            if not self._missing:
                self._frames.append((self._kind, frame := b"".join(self._pieces)))
                self._unread_bytes += len(frame) + _HEADER.size
                self._pieces.clear()

    def _note_pipe(self, size: int) -> None:
        if self._kind == _PIPE_EMPTY:
            assert self._own_pipe
            self._own_pipe.is_accepted, self._own_pipe.lent = True, ()
            _settle(self._room)
        elif self._kind == _IN_PIPE:
            self._frames.append((_IN_PIPE, size))
        elif self.descriptors:  # else none was free
            self._their_pipe = self.descriptors[-1]
            self._send([_HEADER.pack(0, _PIPE_EMPTY)])

    async def read(self) -> bytes | None:
        """None at the end. It raises the other end's failure."""
        while not self._frames:
            if self.hung_up.done():
                raise HungUpError
            self._arrival = self._loop.create_future()
            await self._arrival
        kind, frame = self._frames.popleft()
        if not (self._is_reading or self._frames or self.hung_up.done()):
            self._is_reading = True
            self._loop.add_reader(self._socket.fileno(), self._on_readable)
        if kind == _IN_PIPE:
            return self._read_pipe(frame)
        self._unread_bytes -= len(frame) + _HEADER.size
        if kind == FAILURE:
            raise FailedValueError(Failure.FromString(frame))
        return None if kind == END else frame

    def _read_pipe(self, size: int) -> bytes:
        with contextlib.suppress(OSError):
            if self.descriptors and len(frame := os.read(self._their_pipe, size)) == size:
                self._send([_HEADER.pack(0, _PIPE_EMPTY)])
                return frame
        raise HungUpError

    async def write(self, frame: bytes, kind: int = DATA, descriptors: Sequence[int] = ()) -> None:
        """After a hang-up it does nothing: the reader learns of that, and of what came before."""
        if len(frame) > _READ_BYTES and kind == DATA:
            return await self.write_joined([frame])
        if kind != DATA:  # the line may be closed next
            await self._wait_for_pipe()
        self._send([_HEADER.pack(len(frame), kind), frame], descriptors)
        while self._unsent:
            await self._wait_for_room()
        return None

    async def write_joined(self, parts: Sequence[bytes | memoryview]) -> None:
        size = sum(map(len, parts))
        is_chunk = _READ_BYTES < size < CHUNK_BYTES
        self._chunks_sent += is_chunk
        if is_chunk and self._chunks_sent == 2 and sys.platform == "linux":
            with contextlib.suppress(OSError):
                self._own_pipe = _Pipe()
                self._send([_HEADER.pack(0, _PIPE)], [self._own_pipe.outlet])
        pipe = self._own_pipe if is_chunk else None
        await self._wait_for_pipe()
        if pipe and pipe.is_accepted and self._is_reading and pipe.lend(parts):
            self._send([_HEADER.pack(size, _IN_PIPE)])
            if memoryview in map(type, parts):  # its array may change once this returns
                await self._wait_for_pipe()
        else:
            self._send([_HEADER.pack(size, DATA), *parts])
        while self._unsent:
            await self._wait_for_room()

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

    async def _wait_for_pipe(self) -> None:
        while self._own_pipe and self._own_pipe.lent and self._is_reading:
            await self._wait_for_room()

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
        if pipe := self._own_pipe:
            self._own_pipe = None
            pipe.close()
        while self.descriptors:
            os.close(self.descriptors.pop())
        for waiter in (self.hung_up, self._arrival, self._room):
            _settle(waiter)


def _settle(future: "asyncio.Future[None] | None") -> None:
    if future is not None and not future.done():
        future.set_result(None)
