"""What every RPC goes through: the token check, and the way from an error to a status."""

import collections
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import grpc

from teletensor_protocol import errors
from teletensor_server.engine.table import FailedValueError
from teletensor_server.gateway.gate import Gate, UnknownTokenError
from teletensor_server.gateway.health import Health
from teletensor_server.gateway.routing import Workers
from teletensor_server.runtime.limits import Limits
from teletensor_server.runtime.users import BusyError, Grant
from teletensor_server.worker import lines

_log = logging.getLogger(__name__)
_STATUS_CODES = {code.value[0]: code for code in grpc.StatusCode}
_CALLS_PER_CLIENT = 2  # its stream, and an upload
_SPARE_CALLS = 256
_MARGIN_SECONDS = 1  # before a caller's deadline, for an answer to reach it


@dataclass
class Gateway:
    """The parts of a running server that its RPCs share."""

    gate: Gate
    limits: Limits
    workers: Workers
    health: Health = field(default_factory=Health)
    started: float = field(default_factory=time.monotonic)
    # How many have ended, by method and status code.
    calls: collections.Counter[tuple[str, str]] = field(default_factory=collections.Counter)
    # By user, the calls that may still send something.
    sending: collections.Counter[str] = field(default_factory=collections.Counter)

    def __post_init__(self) -> None:
        self.gate.on_revoked = self.workers.revoke


class GrpcCall:
    """A call whose token is good."""

    handler_type: Any = staticmethod(grpc.stream_stream_rpc_method_handler)
    response = b""  # what the handler returns, which gRPC ignores for a stream

    def __init__(
        self, gateway: Gateway, caller: Grant, call: grpc.aio.ServicerContext[Any, Any]
    ) -> None:
        self.caller = caller
        self.peer = call.peer()
        self._gateway, self._call = gateway, call
        # gRPC holds what a call sends until it is read, and no other limit sees that.
        most = _CALLS_PER_CLIENT * gateway.limits.max_contexts + _SPARE_CALLS
        if gateway.sending[caller.user] >= most:
            raise BusyError(f"this user has {most:,} calls sending, all that --max-contexts allows")
        gateway.sending[caller.user] += 1
        self._may_send = True

    @property
    def patience(self) -> float | None:
        seconds = self._call.time_remaining()
        return seconds and max(seconds - _MARGIN_SECONDS, seconds / 2)

    async def write(self, message: bytes, /) -> None:
        await self._call.write(message)

    async def write_joined(self, parts: Sequence[bytes | memoryview]) -> None:
        await self.write(b"".join(parts))

    def close(self) -> None:
        """Notes that nothing more can arrive."""
        self._gateway.sending[self.caller.user] -= self._may_send
        self._may_send = False

    async def read(self) -> bytes | None:
        """None at the end."""
        serialized = await self._call.read()
        self._gateway.gate.check(self.caller)
        if serialized is grpc.aio.EOF:
            self.close()
            return None
        message: bytes = serialized
        return message


class UnaryCall(GrpcCall):
    """Its response leaves together with the status, and it does not wait for the request's end.

    That saves a quarter of a small call. In return it counts as sending until it has ended.
    """

    handler_type = staticmethod(grpc.stream_unary_rpc_method_handler)
    _has_read = False

    async def read(self) -> bytes | None:
        if self._has_read:
            return None
        self._has_read = True
        return await super().read()

    async def write(self, message: bytes, /) -> None:
        self.response = message


Handler: TypeAlias = Callable[[Gateway, str, GrpcCall], Awaitable[None]]


def guarded(
    gateway: Gateway, method: str, handler: Handler, kind: type[GrpcCall] = GrpcCall
) -> "grpc.RpcMethodHandler[Any, Any]":
    """A streaming handler answers a call of any kind, and reads nothing before the token check."""

    async def serve(requests: Any, call: grpc.aio.ServicerContext[Any, Any]) -> bytes:
        code, caller, gate = grpc.StatusCode.CANCELLED, None, gateway.gate
        try:
            given = dict(call.invocation_metadata() or ()).get("authorization", "")
            caller = gate.admit(str(given), call.peer())
            with gate.watching(caller), contextlib.closing(kind(gateway, caller, call)) as ours:
                await handler(gateway, method, ours)
            code = grpc.StatusCode.OK
            return ours.response
        except grpc.aio.BaseError:
            pass  # the client has gone
        except Exception as error:
            code = _report(error, call)
            if code is grpc.StatusCode.INTERNAL and not isinstance(error, FailedValueError):
                _log.exception("a call failed", extra={"user": caller and caller.user})
        finally:
            gateway.calls[method, code.name] += 1
        return b""

    method_handler: grpc.RpcMethodHandler[Any, Any] = kind.handler_type(serve)
    return method_handler


def _report(error: Exception, call: grpc.aio.ServicerContext[Any, Any]) -> grpc.StatusCode:
    """Not `abort`: its exception would keep the handler's arrays until the next collection."""
    failure = lines.failure_for(error)
    call.set_code(_STATUS_CODES[failure.code])
    call.set_details(failure.message)
    if not isinstance(error, UnknownTokenError):
        call.set_trailing_metadata(((errors.KIND_METADATA_KEY, failure.kind),))
    return _STATUS_CODES[failure.code]
