"""gRPC's health check, which fails while the server drains and while the back end is broken."""

import asyncio
from typing import Any

import grpc
from google.protobuf.message import DecodeError
from grpc_health.v1 import health, health_pb2

# Anyone may call, and while a request is being read it can fill a message and a window.
_MAX_READING = 4
_READ_SECONDS = 5
_MAX_REQUEST_BYTES = 1024


class Health:
    def __init__(self) -> None:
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

    async def set(self, service: str, state: str) -> None:
        """To "serving", "faulty" or "draining". The last is for good."""
        answers = health_pb2.HealthCheckResponse
        if self.state != "draining":
            self.state = state
            for name in ("", service):
                await self._servicer.set(
                    name, answers.SERVING if state == "serving" else answers.NOT_SERVING
                )


async def _read_only_request(call: grpc.aio.ServicerContext[Any, Any]) -> Any:
    """Reads to the end, after which the caller can send nothing for the server to hold."""
    serialized = await call.read()
    if serialized is grpc.aio.EOF or len(serialized) > _MAX_REQUEST_BYTES:
        return None
    is_last = await call.read() is grpc.aio.EOF
    return health_pb2.HealthCheckRequest.FromString(serialized) if is_last else None
