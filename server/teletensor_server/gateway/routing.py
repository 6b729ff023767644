"""How the gateway reaches a user's worker, whether that is another process or this one."""

import asyncio
import json
from collections.abc import Awaitable, Sequence
from typing import Any, Protocol

from teletensor_protocol.errors import Error
from teletensor_protocol.v1.admin_pb2 import ServerStatus
from teletensor_protocol.v1.service_pb2 import Empty
from teletensor_server.runtime.users import DEFAULT_USER, Grant
from teletensor_server.worker import methods
from teletensor_server.worker.hosting import Host
from teletensor_server.worker.rpc import Call, Rpc

GATEWAY = Grant(DEFAULT_USER, "", is_admin=True)  # as the caller of its own requests


class Worker(Protocol):
    async def serve(self, method: str, call: Call) -> None: ...


class Workers(Protocol):
    backend: str
    devices: list[str]

    @property
    def is_faulty(self) -> bool: ...

    async def start(self) -> None:
        """Returns once the named contexts are restored. A ValueError stops the command."""

    async def serve(self, method: str, call: Call, patience: float | None) -> None:
        """By the caller's worker, for whose start it waits up to so many seconds."""

    def call_by_express(self, user: str, request: bytes) -> Awaitable[bytes] | None:
        """The response to a `Call`, if there is a quicker way to it than `serve`."""

    def running(self) -> dict[str, Worker]:
        """By user."""

    async def statuses(self) -> list[ServerStatus]:
        """Parts that add up to the server's."""

    def revoke(self, grant: Grant, reason: Error) -> None: ...

    async def stop(self, drain_seconds: float) -> bool:
        """Returns whether every named context is on disk. A second call can cut the drain short."""


class OneRequest:
    def __init__(self, caller: Grant, request: bytes) -> None:
        self.caller, self.peer, self.answer = caller, "", b""
        self._requests = [request]

    async def read(self) -> bytes | None:
        return self._requests.pop() if self._requests else None

    async def write(self, message: bytes) -> None:
        self.answer = message

    async def write_joined(self, parts: Sequence[bytes | memoryview]) -> None:
        self.answer = b"".join(parts)


async def ask(worker: Worker, method: str, request: Any, caller: Grant = GATEWAY) -> bytes:
    await worker.serve(method, call := OneRequest(caller, request.SerializeToString()))
    return call.answer


async def order(worker: Worker, method: str, **arguments: Any) -> Any:
    await worker.serve(method, call := OneRequest(GATEWAY, json.dumps(arguments).encode()))
    return json.loads(call.answer)


async def status_of(worker: Worker) -> ServerStatus:
    status = ServerStatus.FromString(await ask(worker, "GetStatus", Empty()))
    status.users[0].is_current = True
    return status


class OwnWorker:
    """For a server with one user, who need not pay for a hop."""

    def __init__(self, host: Host, *, has_chores: bool) -> None:
        self._host, self._has_chores = host, has_chores
        self.backend, self.devices = host.registry.backend.name, host.registry.backend.names

    @property
    def is_faulty(self) -> bool:
        return self._host.is_faulty

    async def start(self) -> None:
        if self._has_chores:
            await self._host.start()

    async def serve(self, method: str, call: Call, patience: float | None = None) -> None:
        await methods.ALL[method](Rpc(self._host, call))

    def call_by_express(self, user: str, request: bytes) -> None:
        """There is no hop to save."""

    def running(self) -> dict[str, Worker]:
        return {self._host.user.name: self}

    async def statuses(self) -> list[ServerStatus]:
        return [await status_of(self)]

    def revoke(self, grant: Grant, reason: Error) -> None:
        self._host.registry.revoke(grant.sha256, reason)

    async def stop(self, drain_seconds: float) -> bool:
        return await asyncio.shield(self._host.stop(drain_seconds))
