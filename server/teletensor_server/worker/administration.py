"""The requests that show a user's work, and stop it. They never wait behind it."""

import asyncio
import logging
import os
import time
from collections.abc import Iterator
from typing import Any

from teletensor_protocol.errors import AbortedError, CancelledError, NotFoundError, of_kind, quote
from teletensor_protocol.v1 import admin_pb2 as admin
from teletensor_protocol.v1.service_pb2 import Empty
from teletensor_server.contexts.attachment import Attachment
from teletensor_server.contexts.context import Context
from teletensor_server.contexts.registry import Registry
from teletensor_server.contexts.spilling import Urgency
from teletensor_server.runtime import pages
from teletensor_server.runtime.jobs import Job
from teletensor_server.worker.hosting import Host
from teletensor_server.worker.rpc import Rpc

_log = logging.getLogger(__name__)


async def get_status(rpc: Rpc, request: Empty) -> admin.ServerStatus:
    """This worker's part, which the gateway adds to the others."""
    host = rpc.host
    registry, user, threads = host.registry, host.user, host.registry.threads
    row = admin.UserStatus(
        name=user.name,
        memory_used=user.memory.used,
        handles=user.handles,
        functions=user.functions,
        queued_ops=user.queued_ops,
        queued_bytes=user.queued_bytes,
        checkpoint_bytes=user.checkpoint_bytes,
        spilled_bytes=user.spilled_bytes,
        ops=user.ops,
        failed_ops=user.failed_ops,
        busy_seconds=threads.busy_seconds,
        contexts=[
            _context_status(context, attachments, registry.dispatcher.jobs_in(context))
            for context, attachments in _contexts(registry).items()
        ],
        pid=os.getpid(),
    )
    return admin.ServerStatus(
        memory_used=user.account.server.used,
        users=[row],
        threads=threads.started,
        busy_threads=threads.busy,
        numpy_fallbacks=registry.backend.fallbacks(),
        checkpoints=host.state.saved if host.state else 0,
        failed_checkpoints=host.state.failed if host.state else 0,
    )


def _contexts(registry: Registry) -> dict[Context, list[Attachment]]:
    found: dict[Context, list[Attachment]] = {x: [] for x in registry.contexts.values()}
    for attachment in registry.attachments.values():
        found.setdefault(attachment.context, []).append(attachment)
    return found


def _context_status(
    context: Context, attachments: list[Attachment], calls: list[Job]
) -> admin.ContextStatus:
    now = time.monotonic()
    busy_since = [*(x.busy_since or now for x in attachments), *(x.queued_at for x in calls)]
    last_used = max((x.last_used for x in attachments), default=context.last_used)
    return admin.ContextStatus(
        id=context.id,
        name=context.name,
        clients=len(attachments),
        connected=sum(x.outgoing is not None for x in attachments),
        memory_used=sum(account.used for account in context.accounts),
        handles=sum(len(x.table.entries) for x in attachments),
        names=context.name_count,
        queued_ops=sum(x.queued_ops for x in attachments) + len(calls),
        busy_seconds=now - min(busy_since, default=now),
        idle_seconds=now - max(last_used, context.last_called),
        running=_running(context, [*(x.running for x in attachments), *calls]),
        jobs=[x.status() for x in context.jobs.all()],
    )


def _running(context: Context, of_clients: list[Job | None]) -> Iterator[admin.RunningOp]:
    works = [(x, "") for x in of_clients]
    works += [(x.work, x.name) for x in context.jobs.all() if x.is_active]
    for work, job in works:
        if work and work.began:
            op, since = work.task or ("small ops", work.began)
            yield admin.RunningOp(op=op, seconds=time.monotonic() - since, job=job)


def _find(rpc: Rpc, context_id: str) -> tuple[Context, list[Attachment]]:
    for context, attachments in _contexts(rpc.host.registry).items():
        if context.id == context_id:
            return context, attachments
    raise NotFoundError(f"no context has the id {quote(context_id)}")


async def cancel_context(rpc: Rpc, request: admin.ContextRequest) -> Empty:
    context, attachments = _find(rpc, request.id)
    for attachment in attachments:
        attachment.cancel()
    rpc.host.registry.cancel_jobs(context)
    reason = CancelledError(f"the call was cancelled by {quote(rpc.caller.user)}")
    rpc.host.registry.dispatcher.cancel(context, reason)
    _log.info("a context's work was cancelled", extra={**context.log_fields, "by": rpc.caller.user})
    return Empty()


async def end_context(rpc: Rpc, request: admin.ContextRequest) -> Empty:
    context, attachments = _find(rpc, request.id)
    by = rpc.caller.user
    _log.info("a context was closed", extra={**context.log_fields, "by": by})
    deed = "deleted" if request.delete else "closed"
    reason = AbortedError(f"the context was {deed} by {quote(by)}")
    for attachment in attachments:
        rpc.host.registry.end(attachment, reason)
    rpc.host.registry.cancel_jobs(context)
    rpc.host.registry.dispatcher.cancel(context, reason)
    if request.delete and context.name and not context.is_deleted:
        await rpc.host.delete_context(context.name)
    return Empty()


async def revoke(host: Host, sha256: str, kind: str, text: str) -> None:
    host.registry.revoke(sha256, of_kind(kind, text))


async def retire(host: Host) -> list[Any] | None:
    """If the worker may end: what its successor is to tell its clients."""
    endings = host.registry.endings.items()
    return [(key, *ending) for key, ending in endings] if host.holds_nothing else None


async def give_back(host: Host, nbytes: int, urgency: int) -> None:
    memory = host.user.account.server
    memory.shrink()
    await asyncio.to_thread(host.spiller.spill, nbytes, Urgency(urgency))
    if urgency == Urgency.SLACK:
        await asyncio.to_thread(pages.trim_heap)
    memory.shrink()


async def list_published(host: Host) -> list[str]:
    return host.registry.publications.own_names()
