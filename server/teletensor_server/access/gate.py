"""The token check in front of every RPC but health."""

import hmac
from collections.abc import Awaitable, Callable
from typing import Any

import grpc

_HEALTH = "/grpc.health.v1.Health/"


async def _refuse(requests: Any, rpc: grpc.aio.ServicerContext[Any, Any]) -> None:
    await rpc.abort(grpc.StatusCode.UNAUTHENTICATED, "the token is missing or wrong")


class TokenCheck(grpc.aio.ServerInterceptor):
    def __init__(self, token: str) -> None:
        self._expected = f"Bearer {token}".encode()

    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]],
        details: grpc.HandlerCallDetails,
    ) -> Any:
        given = str(dict(details.invocation_metadata or ()).get("authorization", ""))
        if details.method.startswith(_HEALTH) or hmac.compare_digest(
            given.encode(errors="replace"), self._expected
        ):
            return await continuation(details)
        # A streaming handler answers a call of any kind, and reads none of its messages.
        return grpc.stream_stream_rpc_method_handler(_refuse)
