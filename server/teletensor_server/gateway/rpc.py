"""What every RPC goes through: the token check, and the way from an error to a status."""

import collections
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

    def __init__(
        self, gateway: Gateway, caller: Grant, call: grpc.aio.ServicerContext[Any, Any]
    ) -> None:
        self.caller = caller
        self.write = call.write
        self._gateway, self._call = gateway, call
        # gRPC holds what a call sends until it is read, and no other limit sees that.
        most = _CALLS_PER_CLIENT * gateway.limits.max_contexts + _SPARE_CALLS
        if gateway.sending[caller.user] >= most:
            raise BusyError(f"this user has {most:,} calls sending, all that --max-contexts allows")
        gateway.sending[caller.user] += 1
        self._may_send = True

    @property
    def peer(self) -> str:
        return self._call.peer()

    @property
    def patience(self) -> float | None:
        seconds = self._call.time_remaining()
        return seconds and max(seconds - _MARGIN_SECONDS, seconds / 2)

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


Handler: TypeAlias = Callable[[Gateway, str, GrpcCall], Awaitable[bytes | None]]


def guarded(
    gateway: Gateway, method: str, handler: Handler, *, is_unary: bool = False
) -> "grpc.RpcMethodHandler[Any, Any]":
    """A streaming handler answers a call of any kind, and reads nothing before the token check.

    One that `is_unary` returns its response, which then leaves together with the status.
    """

    async def serve(requests: Any, call: grpc.aio.ServicerContext[Any, Any]) -> bytes | None:
        code, caller, gate = "CANCELLED", None, gateway.gate
        try:
            given = dict(call.invocation_metadata() or ()).get("authorization", "")
            caller = gate.admit(str(given), call.peer, will_check=is_unary)
            ours = GrpcCall(gateway, caller, call)
            try:
                response = await gate.watching(caller, handler(gateway, method, ours))
            finally:
                ours.close()
            code = "OK"
            return response
        except grpc.aio.BaseError:
            pass  # the client has gone
        except Exception as error:
            code = _report(error, call).name
            if code == "INTERNAL" and not isinstance(error, FailedValueError):
                _log.exception("a call failed", extra={"user": caller and caller.user})
        finally:
            gateway.calls[method, code] += 1
        return b"" if is_unary else None

    if is_unary:
        return grpc.stream_unary_rpc_method_handler(serve)
    return grpc.stream_stream_rpc_method_handler(serve)


def _report(error: Exception, call: grpc.aio.ServicerContext[Any, Any]) -> grpc.StatusCode:
    """Not `abort`: its exception would keep the handler's arrays until the next collection."""
    failure = lines.failure_for(error)
    call.set_code(_STATUS_CODES[failure.code])
    call.set_details(failure.message)
    if not isinstance(error, UnknownTokenError):
        call.set_trailing_metadata(((errors.KIND_METADATA_KEY, failure.kind),))
    return _STATUS_CODES[failure.code]
