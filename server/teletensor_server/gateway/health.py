"""gRPC's health check, which fails while the server drains and once the back end is broken."""

import asyncio
import logging
from typing import Any

import grpc
from google.protobuf.message import DecodeError
from grpc_health.v1 import health, health_pb2

from teletensor_server.backends.backend import Backend

_log = logging.getLogger(__name__)
# Anyone may call, and while a request is being read it can fill a message and a window.
_MAX_READING = 4
_READ_SECONDS = 5
_MAX_REQUEST_BYTES = 1024


class Health:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._servicer = health.aio.HealthServicer()
        self._reading = 0
        self.state = "serving"

    def handlers(self) -> dict[str, "grpc.RpcMethodHandler[Any, Any]"]:
        """Streaming ones, since gRPC would read the request of any other before calling it."""
        serialize = health_pb2.HealthCheckResponse.SerializeToString
        return {
            f"/{health.SERVICE_NAME}/{name}": grpc.stream_stream_rpc_method_handler(
                answer, response_serializer=serialize
            )
            for name, answer in (("Check", self._check), ("Watch", self._watch))
        }

    async def _check(self, requests: Any, call: grpc.aio.ServicerContext[Any, Any]) -> None:
        """In a crowd it answers for the whole server, so that no caller can make a probe fail."""
        is_crowded = self._reading >= _MAX_READING
        request = health_pb2.HealthCheckRequest() if is_crowded else await self._request(call)
        await call.write(await self._servicer.Check(request, call))

    async def _watch(self, requests: Any, call: grpc.aio.ServicerContext[Any, Any]) -> None:
        if self._reading >= _MAX_READING:
            await call.abort(grpc.StatusCode.UNAVAILABLE, "too many health checks at once")
        await self._servicer.Watch(await self._request(call), call)

    async def _request(self, call: grpc.aio.ServicerContext[Any, Any]) -> Any:
        self._reading += 1
        try:
            request = await asyncio.wait_for(_read_only_request(call), _READ_SECONDS)
        except (asyncio.TimeoutError, DecodeError):
            request = None
        finally:
            self._reading -= 1
        if request is None:
            await call.abort(grpc.StatusCode.INVALID_ARGUMENT, "it takes one short request")
        return request

    async def start(self, service: str) -> None:
        await self._servicer.set(service, health_pb2.HealthCheckResponse.SERVING)

    async def fail(self, state: str) -> None:
        """For good: only a restart makes it pass again."""
        self.state = state
        await self._servicer.enter_graceful_shutdown()

    async def try_back_end(self) -> None:
        """An op's error cannot tell bad input from a broken back end, but known input can."""
        if self.state != "serving":
            return
        try:
            await asyncio.to_thread(self._backend.try_out)
        except MemoryError:
            pass  # it passes when someone frees an array
        except Exception:
            _log.critical("the back end has failed: restart the server", exc_info=True)
            await self.fail("faulty")


async def _read_only_request(call: grpc.aio.ServicerContext[Any, Any]) -> Any:
    """Reads to the end, after which the caller can send nothing for the server to hold."""
    serialized = await call.read()
    if serialized is grpc.aio.EOF or len(serialized) > _MAX_REQUEST_BYTES:
        return None
    is_last = await call.read() is grpc.aio.EOF
    return health_pb2.HealthCheckRequest.FromString(serialized) if is_last else None
