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
from teletensor_server.worker import lines, main
from teletensor_server.worker.exchange import Exchange
from teletensor_server.worker.hosting import Charter
from teletensor_server.worker.lines import HungUpError, Line
from teletensor_server.worker.rpc import Call, only_request

_DEATH_SECONDS = 0.5  # between the closing of two of a dying process's sockets
_SPARE_SECONDS = 2  # for which a line is kept for another `Call`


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
        self._spare_lines: list[Line] = []
        self._sweep: asyncio.TimerHandle | None = None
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
        if method == "Call":
            return await call.write(await self._call(await only_request(call)))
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
        return None

    async def _call(self, request: bytes) -> bytes:
        """A new line would cost more than a small call. Closing one cancels its call."""
        line = self._take_spare() or await self._dial({"method": "calls"})
        try:
            await line.write(request)
            if (response := await line.read()) is None:
                raise HungUpError
        except FailedValueError:
            self._keep(line)
            raise
        except BaseException as error:
            line.close()
            if isinstance(error, HungUpError):
                raise await self._why_hung_up() from None
            raise
        self._keep(line)
        return response

    def _take_spare(self) -> Line | None:
        while self._spare_lines:
            if not (line := self._spare_lines.pop()).hung_up.done():
                return line
            line.close()
        return None

    def _keep(self, line: Line) -> None:
        self._spare_lines.append(line)
        if self._sweep is None:
            self._sweep = asyncio.get_running_loop().call_later(_SPARE_SECONDS, self._close_spares)

    def _close_spares(self) -> None:
        self._sweep = None
        while self._spare_lines:
            self._spare_lines.pop().close()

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
