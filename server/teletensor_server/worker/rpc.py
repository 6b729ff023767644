"""A call, as its handler sees it."""

import json
import urllib.parse
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Protocol, TypeAlias

from teletensor_protocol.errors import InvalidValueError
from teletensor_server.contexts.attachment import Attachment
from teletensor_server.runtime.users import Grant
from teletensor_server.worker.hosting import Host


class Call(Protocol):
    """One whose token is good. Its messages are bytes."""

    caller: Grant

    @property
    def peer(self) -> str: ...

    async def read(self) -> bytes | None:
        """None at the end."""

    async def write(self, message: bytes, /) -> None: ...

    async def write_joined(self, parts: Sequence[bytes | memoryview], /) -> None: ...


async def only_request(call: Call) -> bytes:
    serialized = await call.read()
    if serialized is None:
        raise InvalidValueError("the call has no request")
    if await call.read() is not None:  # so a call that waits in a queue holds nothing more
        raise InvalidValueError("the call has more than one request")
    return serialized


class Rpc:
    def __init__(self, host: Host, call: Call) -> None:
        self.host = host
        self.caller, self.peer = call.caller, call.peer
        self.read, self.write, self.write_joined = call.read, call.write, call.write_joined
        self._call = call

    async def request(self) -> bytes:
        return await only_request(self._call)

    def attachment(self, attachment_id: str) -> Attachment:
        return self.host.registry.find(attachment_id)


Handler: TypeAlias = Callable[[Rpc], Awaitable[None]]


def unary(request_type: Any, answer: Callable[[Rpc, Any], Awaitable[Any]]) -> Handler:
    async def handler(rpc: Rpc) -> None:
        response = await answer(rpc, request_type.FromString(await rpc.request()))
        await rpc.write(response.SerializeToString())

    return handler


def order(answer: Callable[..., Awaitable[Any]]) -> Handler:
    """For the gateway's own requests, which are keyword arguments in JSON."""

    async def handler(rpc: Rpc) -> None:
        response = await answer(rpc.host, **json.loads(await rpc.request()))
        await rpc.write(json.dumps(response).encode())

    return handler


def address_of(peer: str) -> str:
    """gRPC's name for a connection, less its port."""
    kind, _, place = urllib.parse.unquote(peer).partition(":")
    return place.rpartition(":")[0] if kind.startswith("ipv") else kind
