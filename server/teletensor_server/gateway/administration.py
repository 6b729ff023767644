"""The RPCs that reach every user's worker, to show their work or to stop it."""

import time

from teletensor_protocol.errors import NotFoundError, quote
from teletensor_protocol.v1 import admin_pb2 as admin
from teletensor_protocol.v1.service_pb2 import Empty
from teletensor_server import __version__
from teletensor_server.gateway import routing
from teletensor_server.gateway.rpc import Gateway, GrpcCall
from teletensor_server.runtime.users import DEFAULT_USER
from teletensor_server.worker.rpc import only_request

_OF_SERVER = ("threads", "busy_threads", "checkpoints", "failed_checkpoints")
_OF_USER = (
    *("memory_used", "handles", "functions", "queued_ops", "queued_bytes", "checkpoint_bytes"),
    *("spilled_bytes", "ops", "failed_ops", "busy_seconds", "pid"),
)


async def status(gateway: Gateway, only_user: str | None = None) -> admin.ServerStatus:
    parts, limits, grants = await gateway.workers.statuses(), gateway.limits, gateway.gate.grants
    whole = admin.ServerStatus(
        version=__version__,
        backend=gateway.workers.backend,
        uptime_seconds=time.monotonic() - gateway.started,
        state=gateway.health.state,
        memory_used=sum(x.memory_used for x in parts),
        memory_limit=limits.memory_limit,
    )
    rows = [row for part in parts for row in part.users]
    # The first worker is the default user's, whether or not there is one.
    names = {x.name for x in rows if x.name != DEFAULT_USER or x.contexts or x.ops}
    for name in [only_user] if only_user else sorted(names | {x.user for x in grants}):
        own = [x for x in rows if x.name == name]
        whole.users.add(
            name=name,
            is_admin=any(x.is_admin for x in grants if x.user == name),
            memory_limit=limits.user_memory_limit,
            contexts=[context for x in own for context in x.contexts],
            is_current=all(x.is_current for x in own),
            **{field: sum(getattr(x, field) for x in own) for field in _OF_USER},
        )
    if only_user is None:
        for part in parts:
            for field in _OF_SERVER:
                setattr(whole, field, getattr(whole, field) + getattr(part, field))
            for op, count in part.numpy_fallbacks.items():
                whole.numpy_fallbacks[op] += count
        whole.failed_logins = gateway.gate.failed_logins
        for (method, code), count in sorted(gateway.calls.items()):
            whole.calls.add(method=method, code=code, count=count)
    return whole


async def get_status(gateway: Gateway, method: str, call: GrpcCall) -> None:
    Empty.FromString(await only_request(call))
    found = await status(gateway, None if call.caller.is_admin else call.caller.user)
    await call.write(found.SerializeToString())


async def reach_context(gateway: Gateway, method: str, call: GrpcCall) -> None:
    """Passes the call to whichever worker has the context."""
    request, caller = admin.ContextRequest.FromString(await only_request(call)), call.caller
    users = (await status(gateway, None if caller.is_admin else caller.user)).users
    owner = next((x for x in users if any(y.id == request.id for y in x.contexts)), None)
    if owner is None or (worker := gateway.workers.running().get(owner.name)) is None:
        whose = "context" if caller.is_admin else "context of yours"
        raise NotFoundError(f"no {whose} has the id {quote(request.id)}")
    await call.write(await routing.ask(worker, method, request, caller))
