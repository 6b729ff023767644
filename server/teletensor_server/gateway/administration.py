"""The RPCs that show the server's users, and stop their work. They never wait behind it."""

import logging
import time

from teletensor_protocol.errors import AbortedError, NotFoundError, quote
from teletensor_protocol.v1 import admin_pb2 as admin
from teletensor_protocol.v1.service_pb2 import Empty
from teletensor_server import __version__
from teletensor_server.contexts.attachment import Attachment
from teletensor_server.contexts.context import Context
from teletensor_server.contexts.registry import Registry
from teletensor_server.gateway.hosting import Host
from teletensor_server.gateway.rpc import Rpc
from teletensor_server.runtime.users import User

_log = logging.getLogger(__name__)


def status(host: Host, only_user: str | None = None) -> admin.ServerStatus:
    registry, users = host.registry, host.registry.users
    whole = admin.ServerStatus(
        version=__version__,
        backend=registry.backend.name,
        uptime_seconds=time.monotonic() - host.started,
        state=host.health.state,
        memory_used=users.memory.used,
        memory_limit=users.memory.limit,
    )
    admins = {grant.user for grant in host.gate.grants if grant.is_admin}
    names = {only_user} if only_user else {*users, *(grant.user for grant in host.gate.grants)}
    rows = {name: _user_status(users[name], name in admins) for name in sorted(names)}
    for context, attachments in _contexts(registry).items():
        if context.user.name in rows:
            rows[context.user.name].contexts.append(_context_status(context, attachments))
    whole.users.extend(rows.values())
    if only_user is None:
        whole.threads, whole.busy_threads = registry.workers.started, registry.workers.busy
        whole.numpy_fallbacks.update(registry.backend.fallbacks())
        whole.failed_logins = host.gate.failed_logins
        if host.state is not None:
            whole.checkpoints, whole.failed_checkpoints = host.state.saved, host.state.failed
        for (method, code), count in sorted(host.calls.items()):
            whole.calls.add(method=method, code=code, count=count)
    return whole


def _contexts(registry: Registry) -> dict[Context, list[Attachment]]:
    found: dict[Context, list[Attachment]] = {x: [] for x in registry.contexts.values()}
    for attachment in registry.attachments.values():
        found.setdefault(attachment.context, []).append(attachment)
    return found


def _user_status(user: User, is_admin: bool) -> admin.UserStatus:
    return admin.UserStatus(
        name=user.name,
        is_admin=is_admin,
        memory_used=user.memory.used,
        memory_limit=user.memory.limit,
        handles=user.handles,
        functions=user.functions,
        queued_ops=user.queued_ops,
        queued_bytes=user.queued_bytes,
        checkpoint_bytes=user.checkpoint_bytes,
        ops=user.ops,
        failed_ops=user.failed_ops,
        busy_seconds=user.busy_seconds,
    )


def _context_status(context: Context, attachments: list[Attachment]) -> admin.ContextStatus:
    now = time.monotonic()
    return admin.ContextStatus(
        id=context.id,
        name=context.name,
        clients=len(attachments),
        connected=sum(x.outgoing is not None for x in attachments),
        memory_used=sum(account.used for account in context.accounts),
        handles=sum(len(x.table.entries) for x in attachments),
        names=context.name_count,
        queued_ops=sum(x.queued_ops for x in attachments),
        busy_seconds=now - min((x.busy_since or now for x in attachments), default=now),
        idle_seconds=now - max((x.last_used for x in attachments), default=context.last_used),
    )


async def get_status(rpc: Rpc, request: Empty) -> admin.ServerStatus:
    return status(rpc.host, None if rpc.caller.is_admin else rpc.caller.user)


def _find(rpc: Rpc, context_id: str) -> tuple[Context, list[Attachment]]:
    for context, attachments in _contexts(rpc.host.registry).items():
        if context.id == context_id and (
            rpc.caller.is_admin or context.user.name == rpc.caller.user
        ):
            return context, attachments
    whose = "context" if rpc.caller.is_admin else "context of yours"
    raise NotFoundError(f"no {whose} has the id {quote(context_id)}")


async def cancel_context(rpc: Rpc, request: admin.ContextRequest) -> Empty:
    context, attachments = _find(rpc, request.id)
    for attachment in attachments:
        attachment.cancel()
    _log.info("a context's work was cancelled", extra={**context.log_fields, "by": rpc.caller.user})
    return Empty()


async def end_context(rpc: Rpc, request: admin.ContextRequest) -> Empty:
    context, attachments = _find(rpc, request.id)
    by = rpc.caller.user
    _log.info("a context was closed", extra={**context.log_fields, "by": by})
    for attachment in attachments:
        deed = "deleted" if request.delete else "closed"
        rpc.host.registry.end(attachment, AbortedError(f"the context was {deed} by {quote(by)}"))
    if request.delete and context.name and not context.is_deleted:
        await rpc.host.delete_context(*context.key)
    return Empty()
