"""Takes each RPC of `teletensor.v1.Teletensor` to its caller's worker, and answers reflection."""

from collections.abc import AsyncIterator
from typing import Any

import grpc
from grpc_health.v1 import health

from teletensor_protocol.errors import InvalidValueError, UnsupportedError
from teletensor_protocol.v1 import service_pb2 as pb
from teletensor_server.gateway import administration
from teletensor_server.gateway.routing import OneRequest
from teletensor_server.gateway.rpc import Gateway, GrpcCall, Handler, guarded

_SERVICE = pb.DESCRIPTOR.services_by_name["Teletensor"]
NAME: str = _SERVICE.full_name
_REFLECTION = "grpc.reflection.v1alpha.ServerReflection"


async def _route(gateway: Gateway, method: str, call: GrpcCall) -> None:
    await gateway.workers.serve(method, call, call.patience)


async def _call(gateway: Gateway, method: str, call: GrpcCall) -> bytes:
    """To save time it does not wait for the request's end, so it counts as sending throughout."""
    if (request := await call.read()) is None:
        raise InvalidValueError("the call has no request")
    if response := gateway.workers.call_by_express(call.caller.user, request):
        return await response
    relayed = OneRequest(call.caller, request)
    del request
    await gateway.workers.serve(method, relayed, call.patience)
    return relayed.answer


async def _reflect(gateway: Gateway, method: str, call: GrpcCall) -> None:
    from grpc_reflection.v1alpha import reflection, reflection_pb2  # few clients ask

    async def requests() -> AsyncIterator[Any]:
        while (serialized := await call.read()) is not None:
            yield reflection_pb2.ServerReflectionRequest.FromString(serialized)

    names = [NAME, health.SERVICE_NAME, _REFLECTION]
    servicer = reflection.aio.ReflectionServicer(names)
    async for response in servicer.ServerReflectionInfo(requests(), None):
        await call.write(response.SerializeToString())


async def _refuse(gateway: Gateway, method: str, call: GrpcCall) -> None:
    raise UnsupportedError("this server has no such method")


_OWN: dict[str, Handler] = {
    "GetStatus": administration.get_status,
    "CancelContext": administration.reach_context,
    "EndContext": administration.reach_context,
}


class Service(grpc.GenericRpcHandler):
    """Answers every method, so that none but those of health escapes the token check."""

    def __init__(self, gateway: Gateway) -> None:
        self._handlers = {
            f"/{NAME}/{name}": guarded(gateway, name, _OWN.get(name, _route))
            for name in _SERVICE.methods_by_name
        }
        self._handlers[f"/{NAME}/Call"] = guarded(gateway, "Call", _call, is_unary=True)
        name = "ServerReflectionInfo"
        self._handlers[f"/{_REFLECTION}/{name}"] = guarded(gateway, name, _reflect)
        self._handlers.update(gateway.health.handlers())
        self._unknown = guarded(gateway, "unknown", _refuse)

    def service(self, details: grpc.HandlerCallDetails) -> "grpc.RpcMethodHandler[Any, Any]":
        return self._handlers.get(details.method, self._unknown)
