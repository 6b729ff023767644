"""The life of a worker process: it answers the gateway's calls until it is told to stop."""

import argparse
import asyncio
import functools
import logging
import signal
import socket
from typing import Any

import grpc
import uvloop

from teletensor_protocol.errors import InvalidValueError, UnavailableError
from teletensor_protocol.v1.service_pb2 import Failure
from teletensor_server.runtime import children
from teletensor_server.runtime.ledger import Ledger, Share
from teletensor_server.runtime.users import Grant
from teletensor_server.storage.files.roots import Roots
from teletensor_server.worker import calling, express, lending, lines, methods
from teletensor_server.worker.exchange import Exchange
from teletensor_server.worker.hosting import Charter, Host
from teletensor_server.worker.lines import HungUpError, Line
from teletensor_server.worker.neighbours import Neighbours
from teletensor_server.worker.rpc import Rpc

UNSAVED, FAULTY, STUCK = 3, 4, 5  # exit statuses
_POLL_SECONDS, _RETRY_SECONDS = 0.25, 10

_log = logging.getLogger(__name__)


class _RelayedCall:
    def __init__(self, line: Line, caller: list[Any], peer: str) -> None:
        self.caller, self.peer = Grant(*caller), peer
        self.read, self.write, self.write_joined = line.read, line.write, line.write_joined


def _failure_for(method: str, error: Exception) -> Failure:
    """One that is the server's own fault is logged."""
    failure = lines.failure_for(error)
    if failure.code == grpc.StatusCode.INTERNAL.value[0]:
        _log.error("a call failed", exc_info=error, extra={"method": method})
    return failure


def run(args: argparse.Namespace, ledger: Ledger, gateway: socket.socket) -> int:
    """Gives the exit status."""
    children.offer_to_oom_killer(500)

    async def serve() -> int:
        return await _Worker(args, ledger, gateway).ended

    return uvloop.new_event_loop().run_until_complete(serve())


class _Worker:
    host: Host

    def __init__(self, args: argparse.Namespace, ledger: Ledger, gateway: socket.socket) -> None:
        self._args, self._ledger = args, ledger
        self._loop = asyncio.get_running_loop()
        self.ended: asyncio.Future[int] = self._loop.create_future()
        self._gateway = Exchange(gateway, self._answer)
        self._gateway.hung_up.add_done_callback(lambda _: self._end(UNSAVED))

    def _end(self, status: int) -> None:
        if not self.ended.done():
            self.ended.set_result(status)

    async def _answer(self, line: Line, opening: dict[str, Any]) -> None:
        method = opening.pop("method")
        try:
            if method == "start":
                await line.write_json(
                    await self._start(opening["row"], Charter(*opening["charter"]))
                )
            elif method == "stop":
                self._stop(opening["drain_seconds"])
            elif method == "lend":
                await lending.lend(self.host, line, opening["name"])
            elif method == "calls":
                await self._open_express(line)
            else:
                await methods.ALL[method](Rpc(self.host, _RelayedCall(line, **opening)))
        except HungUpError:
            raise
        except Exception as error:
            _failure_for(method, error)
            raise

    async def _open_express(self, line: Line) -> None:
        await line.read()
        if not line.descriptors:
            raise UnavailableError("the worker has no descriptor to spare")
        begin = functools.partial(calling.begin, self.host)
        answerer = express.Answerer(begin, functools.partial(_failure_for, "Call"))
        end = socket.socket(fileno=line.descriptors.pop())
        await self._loop.create_unix_connection(lambda: answerer, sock=end)

    async def _start(self, row: int, charter: Charter) -> dict[str, Any]:
        args, neighbours = self._args, Neighbours(self._gateway)
        memory = Share(self._ledger, row, charter.limits["memory_limit"])
        try:
            self.host = host = Host(args, charter, Roots.from_flags(args), memory, neighbours)
        except ValueError as error:
            raise InvalidValueError(str(error)) from None
        backend = host.registry.backend
        if not (charter.is_first or backend.works()):
            raise InvalidValueError("the back end is still broken")
        neighbours.account, neighbours.device = host.user.account, backend.first
        await host.start()
        # A service manager may signal all of the server's processes at once.
        self._loop.add_signal_handler(signal.SIGTERM, self._stop, args.drain_time)
        self._watching = asyncio.create_task(self._watch())
        return {"backend": backend.name, "devices": backend.names}

    async def _watch(self) -> None:
        """Only a new process helps with a broken back end, or a kernel that will not stop."""
        host = self.host
        while not host.is_faulty:
            if host.is_stuck:
                if await host.try_to_save() and host.is_stuck:
                    return self._stop(0, STUCK)
                await asyncio.sleep(_RETRY_SECONDS)  # a full disk must not cost the names
            await asyncio.sleep(_POLL_SECONDS)
        return self._stop(0, FAULTY)

    def _stop(self, drain_seconds: float, status: int = 0) -> None:
        def end(stopping: "asyncio.Task[bool]") -> None:
            is_saved = stopping.exception() is None and stopping.result()
            self._end(status or (0 if is_saved else UNSAVED))

        self.host.stop(drain_seconds).add_done_callback(end)
