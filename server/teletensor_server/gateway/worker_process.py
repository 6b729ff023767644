"""One worker, as the gateway sees it."""

import asyncio
import contextlib
import os
import socket
import time
from collections.abc import Awaitable, Callable
from typing import Any

from teletensor_protocol.errors import AbortedError, Error, UnavailableError
from teletensor_protocol.v1.admin_pb2 import ServerStatus
from teletensor_server.engine.table import FailedValueError
from teletensor_server.gateway.nursery import Nursery
from teletensor_server.runtime import children
from teletensor_server.runtime.users import BusyError
from teletensor_server.worker import express, lines, main
from teletensor_server.worker.exchange import Exchange
from teletensor_server.worker.hosting import Charter
from teletensor_server.worker.lines import HungUpError, Line
from teletensor_server.worker.rpc import Call

_DEATH_SECONDS = 0.5  # between the closing of two of a dying process's sockets


class WorkerProcess:
    def __init__(
        self,
        charter: Charter,
        row: int,
        nursery: Nursery,
        answer: Callable[["WorkerProcess", Line, Any], Awaitable[None]],
    ) -> None:
        """`answer` takes what it asks of the gateway. `row` is its own in the ledger."""
        self.charter, self.row, self.user = charter, row, charter.user
        self.calls = 0  # of clients, that are open
        self.began = self.last_called = time.monotonic()
        self.start_seconds = 0.0
        self.last_status = ServerStatus()
        self.is_stopping = self.is_retired = False
        self.exit_status: int | None = None
        self._nursery = nursery
        self.express: express.Caller | None = None  # from its first `Call` on
        self._opening_express: asyncio.Task[None] | None = None
        ours, theirs = socket.socketpair()
        self.exchange = Exchange(ours, lambda line, request: answer(self, line, request))
        self._spawned = asyncio.Event()
        self.ended = asyncio.create_task(self._live(theirs))
        self.started = asyncio.create_task(self._start())

    @property
    def is_ready(self) -> bool:
        return self.started.done() and self.started.exception() is None

    async def _live(self, theirs: socket.socket) -> None:
        with contextlib.suppress(OSError), contextlib.ExitStack() as cleanup:
            cleanup.callback(self.exchange.close)
            cleanup.callback(self._spawned.set)
            with theirs, contextlib.ExitStack() as of_worker:
                lifeline, held = os.pipe()
                of_worker.callback(os.close, lifeline)
                cleanup.callback(os.close, held)
                pid = await asyncio.to_thread(self._nursery.spawn, theirs, lifeline)
            self._spawned.set()
            await self.exchange.hung_up
            self.exit_status = await asyncio.to_thread(self._nursery.end, pid)

    async def _start(self) -> Any:
        """Gives its back end and devices."""
        await self._spawned.wait()
        opening = {"method": "start", "row": self.row, "charter": self.charter}
        try:
            with contextlib.closing(await self.exchange.dial(opening)) as line:
                answer = await line.read_json()
        except BaseException as error:
            self.kill()
            if isinstance(error, HungUpError):
                await asyncio.shield(self.ended)
                raise UnavailableError(f"a worker {self.fate} as it started") from None
            raise
        self.start_seconds = time.monotonic() - self.began
        return answer

    def kill(self) -> None:
        self.exchange.close()

    async def stop(self, drain_seconds: float) -> None:
        """It exits once it has saved its contexts."""
        self.is_stopping = True
        await asyncio.wait([self.started])
        opening = {"method": "stop", "drain_seconds": drain_seconds}
        with contextlib.closing(await self.exchange.dial(opening)):
            await asyncio.shield(self.ended)

    @property
    def fate(self) -> str:
        if self.exit_status is None:
            return "has ended"
        if self.exit_status == main.FAULTY:
            return "found its back end broken"
        if self.exit_status == main.STUCK:
            return "was replaced, to end a kernel that could not be stopped"
        is_stopped = self.exit_status in (0, main.UNSAVED)
        return "was stopped" if is_stopped else children.describe_end(self.exit_status)

    def obituary(self) -> Error:
        kept = "with the named values of the last checkpoint"
        return AbortedError(
            f"your worker on the server {self.fate}, and this context's arrays are gone. "
            f"tt.connect() makes a new one{f', {kept}' if self.charter.state_folder else ''}"
        )

    async def serve(self, method: str, call: Call) -> None:
        if method == "Call" and self._opening_express is None:
            self._opening_express = asyncio.create_task(self._open_express())
        line = await self._dial({"method": method, "caller": call.caller, "peer": call.peer})
        forwarding = asyncio.create_task(_forward(call, line))
        try:
            while (message := await line.read()) is not None:
                await call.write(message)
        except HungUpError:
            if forwarding.done() and (cause := forwarding.result()):
                raise cause from None
            raise await self._why_hung_up() from None
        finally:
            forwarding.cancel()
            line.close()

    async def _open_express(self) -> None:
        """Without it each call takes a line, and the next one tries again."""
        try:
            with contextlib.ExitStack() as undo:
                ours, theirs = map(undo.enter_context, socket.socketpair())
                with theirs, contextlib.closing(await self._dial({"method": "calls"})) as line:
                    await line.write(b"", descriptors=[theirs.fileno()])
                    await line.read()
                loop = asyncio.get_running_loop()
                _, self.express = await loop.create_unix_connection(express.Caller, sock=ours)
                undo.pop_all()
        except (OSError, FailedValueError, HungUpError):
            self._opening_express = None

    async def call_by_express(self, request: bytes) -> bytes:
        assert self.express
        self.calls += 1
        try:
            return await self.express.call(request)
        except HungUpError:
            raise await self._why_hung_up() from None
        finally:
            self.calls -= 1
            self.last_called = time.monotonic()

    async def _dial(self, opening: dict[str, Any]) -> Line:
        try:
            return await self.exchange.dial(opening)
        except OSError as error:
            raise BusyError(f"the server cannot take another call: {error.strerror}") from None

    async def _why_hung_up(self) -> Error:
        await asyncio.wait([self.exchange.hung_up], timeout=_DEATH_SECONDS)
        if self.is_stopping:
            return UnavailableError("the server is shutting down")
        if self.exchange.hung_up.done():
            await asyncio.wait([self.ended])
            return self.obituary()
        return UnavailableError("your worker could not take the call")


async def _forward(call: Call, line: Line) -> Exception | None:
    try:
        while (message := await call.read()) is not None:
            await line.write(message)
            del message
        await line.write(b"", lines.END)
    except Exception as error:
        line.close()
        return error
    return None
