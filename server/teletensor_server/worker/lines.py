"""How the gateway and a worker talk. Each call has a pair of sockets of its own.

So the system does the flow control, no call waits behind another, and either end's death or loss of
interest is a hang-up. A frame is its length and its kind, and then that many bytes.
"""

import asyncio
import collections
import contextlib
import json
import os
import socket
import struct
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from google.protobuf.message import DecodeError

from teletensor_protocol.errors import InvalidValueError
from teletensor_protocol.v1.service_pb2 import Failure
from teletensor_server.engine.table import FailedValueError, failure_of

DATA, END, FAILURE = range(3)
_HEADER = struct.Struct("<IB")
_READ_BYTES = 64 << 10
_MAX_UNREAD_BYTES = 1 << 20
_SOCKET_BYTES = 4 << 20  # or as much as the system allows
_RETRY_SECONDS = 0.005


class HungUpError(Exception):
    pass


def failure_for(error: Exception) -> Failure:
    if isinstance(error, DecodeError):
        error = InvalidValueError("the request is not a valid message")
    return failure_of(error)


class Line:
    """One end, for one reader and one writer on the event loop."""

    def __init__(self, end: socket.socket) -> None:
        end.setblocking(False)
        end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BYTES)
        self.descriptors: list[int] | None = None  # those that have come, if any are expected
        self._loop = asyncio.get_running_loop()
        self.hung_up: asyncio.Future[None] = self._loop.create_future()
        self._socket = end
        self._frames: collections.deque[tuple[int, bytes]] = collections.deque()
        self._unread_bytes = 0
        self._partial = b""  # of a header
        self._kind = self._missing = 0  # of the frame that is arriving
        self._pieces: list[bytes] = []
        self._arrival: asyncio.Future[None] | None = None
        self._room: asyncio.Future[None] | None = None
        self._is_reading = True
        self._loop.add_reader(end.fileno(), self._on_readable)

    def _on_readable(self) -> None:
        size = max(self._missing, _READ_BYTES)
        try:
            if self.descriptors is None:
                data = self._socket.recv(size)
            else:
                data, descriptors, _, _ = socket.recv_fds(self._socket, size, 1)
                self.descriptors += descriptors
        except BlockingIOError:
            return
        except OSError:
            data = b""
        self._split(self._partial + data)
        if not data or self._unread_bytes > _MAX_UNREAD_BYTES:
            self._is_reading = False
            self._loop.remove_reader(self._socket.fileno())
        if not data:
            _settle(self.hung_up)
        if self._frames or not data:
            _settle(self._arrival)

    def _split(self, data: bytes) -> None:
        at, self._partial = 0, b""
        while at < len(data):
            if not self._missing:
                if len(data) - at < _HEADER.size:
                    self._partial = data[at:]
                    return
                self._missing, self._kind = _HEADER.unpack_from(data, at)
                at += _HEADER.size
            self._pieces.append(piece := data[at : at + self._missing])
            at += len(piece)
            self._missing -= len(piece)
            if not self._missing:
                self._frames.append((self._kind, frame := b"".join(self._pieces)))
                self._unread_bytes += len(frame) + _HEADER.size
                self._pieces.clear()

    async def read(self) -> bytes | None:
        """None at the end. It raises the other end's failure."""
        while not self._frames:
            if self.hung_up.done():
                raise HungUpError
            self._arrival = self._loop.create_future()
            await self._arrival
        kind, frame = self._frames.popleft()
        self._unread_bytes -= len(frame) + _HEADER.size
        if not (self._is_reading or self._frames or self.hung_up.done()):
            self._is_reading = True
            self._loop.add_reader(self._socket.fileno(), self._on_readable)
        if kind == FAILURE:
            raise FailedValueError(Failure.FromString(frame))
        return frame if kind == DATA else None

    async def write(self, frame: bytes, kind: int = DATA, descriptors: Sequence[int] = ()) -> None:
        """After a hang-up it does nothing: the reader learns of that, and of what came before."""
        parts: list[Any] = [_HEADER.pack(len(frame), kind), frame]
        extra = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", x)) for x in descriptors]
        left = _HEADER.size + len(frame)
        while left:
            try:
                sent = self._socket.sendmsg(parts, extra)
            except BlockingIOError:
                await self._wait_for_room()
                continue
            except OSError:
                return
            left, extra = left - sent, []
            if left:
                rest = memoryview(frame)[max(len(frame) - left, 0) :]
                parts = [parts[0][sent:], rest] if left > len(frame) else [rest]

    async def _wait_for_room(self) -> None:
        self._room = self._loop.create_future()
        self._loop.add_writer(self._socket.fileno(), _settle, self._room)
        try:
            await self._room
        except asyncio.CancelledError:
            self.close()  # half a frame may have gone
            raise
        finally:
            if self._socket.fileno() >= 0:
                self._loop.remove_writer(self._socket.fileno())

    async def write_json(self, value: Any, descriptors: Sequence[int] = ()) -> None:
        await self.write(json.dumps(value).encode(), DATA, descriptors)

    async def read_json(self) -> Any:
        return json.loads(await self.read() or b"null")

    def close(self) -> None:
        if self._socket.fileno() >= 0:
            self._loop.remove_reader(self._socket.fileno())
            self._loop.remove_writer(self._socket.fileno())
            self._socket.close()
        while self.descriptors:
            os.close(self.descriptors.pop())
        for waiter in (self.hung_up, self._arrival, self._room):
            _settle(waiter)


def _settle(future: "asyncio.Future[None] | None") -> None:
    if future is not None and not future.done():
        future.set_result(None)


class Exchange:
    """One end of the socket over which new lines are passed, in both directions."""

    def __init__(self, end: socket.socket, answer: Callable[[Line, Any], Awaitable[None]]) -> None:
        """`answer` gets a line and its first frame. It is cancelled if the caller hangs up."""
        end.setblocking(False)
        self._socket, self._answer = end, answer
        self._loop = asyncio.get_running_loop()
        self.hung_up: asyncio.Future[None] = self._loop.create_future()
        self._answering: set[asyncio.Task[None]] = set()
        self._loop.add_reader(end.fileno(), self._accept)

    async def dial(self, opening: Any) -> Line:
        """If the other process has gone, so has the line's other end."""
        ours, theirs = socket.socketpair()
        with contextlib.ExitStack() as undo, theirs:
            line = undo.enter_context(contextlib.closing(Line(ours)))
            while not self._try_to_pass(theirs):
                await asyncio.sleep(_RETRY_SECONDS)
            theirs.close()
            await line.write_json(opening)
            undo.pop_all()
        return line

    def _try_to_pass(self, end: socket.socket) -> bool:
        try:
            socket.send_fds(self._socket, [b"."], [end.fileno()])
        except OSError as error:
            return not isinstance(error, BlockingIOError)
        return True

    def _accept(self) -> None:
        try:
            data, descriptors, _, _ = socket.recv_fds(self._socket, 1, 1)
        except BlockingIOError:
            return
        except OSError:
            data, descriptors = b"", []
        if not data:
            self.close()
        for descriptor in descriptors:
            task = asyncio.create_task(self._serve(Line(socket.socket(fileno=descriptor))))
            self._answering.add(task)
            task.add_done_callback(self._answering.discard)

    async def _serve(self, line: Line) -> None:
        task = asyncio.current_task()
        assert task

        def stop(_: object) -> None:
            task.cancel()

        line.hung_up.add_done_callback(stop)
        with contextlib.closing(line), contextlib.suppress(HungUpError, asyncio.CancelledError):
            try:
                await self._answer(line, await line.read_json())
                last = b"", END
            except HungUpError:
                raise
            except Exception as error:
                last = failure_for(error).SerializeToString(), FAILURE
            await line.write(*last)
        line.hung_up.remove_done_callback(stop)

    def close(self) -> None:
        if self._socket.fileno() >= 0:
            self._loop.remove_reader(self._socket.fileno())
            self._socket.close()
        _settle(self.hung_up)
