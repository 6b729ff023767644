"""What every RPC goes through: the token check, and the way from an error to a status."""

import contextlib
import logging
from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias

import grpc
from google.protobuf.message import DecodeError

from teletensor_protocol import errors
from teletensor_protocol.errors import InvalidValueError
from teletensor_server.contexts.attachment import Attachment
from teletensor_server.engine.table import failure_of
from teletensor_server.gateway.gate import UnknownTokenError
from teletensor_server.gateway.hosting import Host
from teletensor_server.runtime.users import BusyError, Grant

_log = logging.getLogger(__name__)
_STATUS_CODES = {code.value[0]: code for code in grpc.StatusCode}
_CALLS_PER_CLIENT = 2  # its stream, and an upload
_SPARE_CALLS = 256


class Rpc:
    """A call whose token is good. Its messages are bytes."""

    def __init__(self, host: Host, caller: Grant, call: grpc.aio.ServicerContext[Any, Any]) -> None:
        self.host = host
        self.caller = caller
        self.peer = call.peer()
        self.write = call.write
        self._call = call
        # gRPC holds what a call sends until it is read, and no other limit sees that.
        most = _CALLS_PER_CLIENT * host.registry.users.limits.max_contexts + _SPARE_CALLS
        if host.sending[caller.user] >= most:
            raise BusyError(f"this user has {most:,} calls sending, all that --max-contexts allows")
        host.sending[caller.user] += 1
        self._may_send = True

    def close(self) -> None:
        """Notes that nothing more can arrive."""
        self.host.sending[self.caller.user] -= self._may_send
        self._may_send = False

    async def read(self) -> bytes | None:
        """None at the end."""
        serialized = await self._call.read()
        self.host.gate.check(self.caller)
        if serialized is grpc.aio.EOF:
            self.close()
            return None
        message: bytes = serialized
        return message

    async def request(self) -> bytes:
        serialized = await self.read()
        if serialized is None:
            raise InvalidValueError("the call has no request")
        if await self.read() is not None:  # so a call that waits in a queue holds nothing more
            raise InvalidValueError("the call has more than one request")
        return serialized

    def attachment(self, attachment_id: str) -> Attachment:
        return self.host.registry.find(self.caller.user, attachment_id)


Handler: TypeAlias = Callable[[Rpc], Awaitable[None]]


def unary(request_type: Any, answer: Callable[[Rpc, Any], Awaitable[Any]]) -> Handler:
    async def handler(rpc: Rpc) -> None:
        response = await answer(rpc, request_type.FromString(await rpc.request()))
        await rpc.write(response.SerializeToString())

    return handler


def guarded(host: Host, method: str, handler: Handler) -> "grpc.RpcMethodHandler[Any, Any]":
    """A streaming handler answers a call of any kind, and reads nothing before the token check."""

    async def serve(requests: Any, call: grpc.aio.ServicerContext[Any, Any]) -> None:
        code, caller = grpc.StatusCode.CANCELLED, None
        try:
            given = dict(call.invocation_metadata() or ()).get("authorization", "")
            caller = host.gate.admit(str(given), call.peer())
            with host.gate.watching(caller), contextlib.closing(Rpc(host, caller, call)) as rpc:
                await handler(rpc)
            code = grpc.StatusCode.OK
        except grpc.aio.BaseError:
            pass  # the client has gone
        except Exception as error:
            code = _report(error, call)
            if code is grpc.StatusCode.INTERNAL:
                _log.exception("a call failed", extra={"user": caller and caller.user})
        finally:
            host.calls[method, code.name] += 1

    return grpc.stream_stream_rpc_method_handler(serve)


def _report(error: Exception, call: grpc.aio.ServicerContext[Any, Any]) -> grpc.StatusCode:
    """Not `abort`: its exception would keep the handler's arrays until the next collection."""
    if isinstance(error, DecodeError):
        error = InvalidValueError("the request is not a valid message")
    failure = failure_of(error)
    call.set_code(_STATUS_CODES[failure.code])
    call.set_details(failure.message)
    if not isinstance(error, UnknownTokenError):
        call.set_trailing_metadata(((errors.KIND_METADATA_KEY, failure.kind),))
    return _STATUS_CODES[failure.code]
