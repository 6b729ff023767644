"""One lasting socket that all of a worker's small `Call` RPCs share.

A line of its own would cost such a call more than all the rest. A frame is its length, its call's
number and its kind, and then that many bytes. Each request gets one frame back, unless it is
cancelled.
"""

import asyncio
import collections
import struct
from collections.abc import Awaitable, Callable
from typing import Any

from teletensor_protocol.v1.service_pb2 import Failure
from teletensor_server.engine.table import FailedValueError
from teletensor_server.worker.lines import DATA, END, FAILURE, HungUpError

MAX_REQUEST_BYTES = 128 << 10
_HEADER = struct.Struct("<IQB")


class _End(asyncio.Protocol):
    _transport: Any

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._pieces: list[bytes] = []  # of a frame that is not whole yet
        self._missing = 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        if self._pieces:
            self._pieces.append(data)
            self._missing -= len(data)
            if self._missing > 0:
                return
            data, self._pieces = b"".join(self._pieces), []
        at = 0
        while at < len(data):
            end = start = at + _HEADER.size
            if end <= len(data):
                size, number, kind = _HEADER.unpack_from(data, at)
                end += size
            if end > len(data):
                self._pieces, self._missing = [data[at:]], end - len(data)
                return
            self._receive(number, kind, data[start:end], end < len(data))
            at = end

    def _receive(self, number: int, kind: int, frame: bytes, has_more: bool) -> None:
        raise NotImplementedError

    def _send(self, number: int, kind: int, frame: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.writelines((_HEADER.pack(len(frame), number, kind), frame))


class Caller(_End):
    """The gateway's end."""

    def __init__(self) -> None:
        super().__init__()
        self.has_room = True  # else the worker is behind, and a call takes a line of its own
        self._count = 0
        self._answers: dict[int, asyncio.Future[tuple[int, bytes]]] = {}

    async def call(self, request: bytes) -> bytes:
        """It raises the worker's failure. If it is cancelled, so is the worker's part."""
        self._count = number = self._count + 1
        answer: asyncio.Future[tuple[int, bytes]] = self._loop.create_future()
        self._answers[number] = answer
        self._send(number, DATA, request)
        try:
            kind, frame = await answer
        finally:
            if self._answers.pop(number, None):
                self._send(number, END, b"")
        if kind == DATA:
            return frame
        raise FailedValueError(Failure.FromString(frame)) if kind == FAILURE else HungUpError()

    def _receive(self, number: int, kind: int, frame: bytes, has_more: bool) -> None:
        if (answer := self._answers.pop(number, None)) and not answer.done():
            answer.set_result((kind, frame))

    def pause_writing(self) -> None:
        self.has_room = False

    def resume_writing(self) -> None:
        self.has_room = not self._transport.is_closing()

    def connection_lost(self, error: Exception | None) -> None:
        self.has_room = False
        for number in list(self._answers):
            self._receive(number, END, b"", has_more=False)


class Answerer(_End):
    """The worker's end."""

    def __init__(
        self,
        begin: Callable[[bytes], bytes | Callable[[Any], Awaitable[None]]],
        failure_for: Callable[[Exception], Failure],
    ) -> None:
        """`begin` gives a response, or else the rest of the work, which takes a way to send one."""
        super().__init__()
        self._begin, self._failure_for = begin, failure_for
        self._backlog: collections.deque[tuple[int, int, bytes]] = collections.deque()
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self._has_room = asyncio.Event()
        self._has_room.set()

    def _receive(self, number: int, kind: int, frame: bytes, has_more: bool) -> None:
        """One in each turn of the loop, so that many calls together hold up nothing else."""
        if not (has_more or self._backlog):
            return self._take(number, kind, frame)
        if not self._backlog:
            self._transport.pause_reading()
            self._loop.call_soon(self._catch_up)
        return self._backlog.append((number, kind, frame))

    def _catch_up(self) -> None:
        self._take(*self._backlog.popleft())
        if self._backlog:
            self._loop.call_soon(self._catch_up)
        elif not self._transport.is_closing():
            self._transport.resume_reading()

    def _take(self, number: int, kind: int, frame: bytes) -> None:
        if kind == END:
            if task := self._tasks.get(number):
                task.cancel()
            return
        try:
            outcome = self._begin(frame)
        except Exception as error:
            self._send(number, FAILURE, self._failure_for(error).SerializeToString())
            return
        if isinstance(outcome, bytes):
            self._send(number, DATA, outcome)
        else:
            self._tasks[number] = task = asyncio.create_task(self._finish(number, outcome))
            task.add_done_callback(lambda _: self._tasks.pop(number))

    async def _finish(self, number: int, rest: Callable[[Any], Awaitable[None]]) -> None:
        async def send(response: bytes) -> None:
            self._send(number, DATA, response)
            await self._has_room.wait()  # it counts against its user until it has gone

        try:
            await rest(send)
        except Exception as error:
            self._send(number, FAILURE, self._failure_for(error).SerializeToString())

    def pause_writing(self) -> None:
        self._has_room.clear()

    def resume_writing(self) -> None:
        self._has_room.set()

    def connection_lost(self, error: Exception | None) -> None:
        for task in self._tasks.values():
            task.cancel()
