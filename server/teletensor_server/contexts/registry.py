"""One user's contexts and attachments. It is used on the event loop only."""

import functools
import logging
import re
import secrets
import time
import weakref

from teletensor_protocol import errors, functions
from teletensor_protocol.errors import (
    AbortedError,
    Error,
    NotFoundError,
    UnavailableError,
    quote,
)
from teletensor_server.backends.backend import Backend
from teletensor_server.contexts import holdings
from teletensor_server.contexts.attachment import Attachment
from teletensor_server.contexts.background import Scheduler
from teletensor_server.contexts.context import Context
from teletensor_server.contexts.invoking.dispatcher import Dispatcher
from teletensor_server.contexts.publications import Publications
from teletensor_server.runtime.threads import Threads
from teletensor_server.runtime.users import Grant, User
from teletensor_server.storage.files.roots import Roots

LEASE_SECONDS = 12 * 3600
RESTARTED = (
    "the server has restarted, and this context's arrays are gone. tt.connect() makes a new one, "
    "with the named values of the last checkpoint"
)
MAX_ENDINGS = 2000
_HEARTBEAT_GRACE_SECONDS = 15  # so that even a short lease outlasts the gaps between heartbeats
_ATTACHMENT_ID = re.compile(r"([0-9a-f]{8})-([0-9a-f]{8})[0-9a-f]{24}")  # its server and its worker

_log = logging.getLogger(__name__)


class Registry:
    def __init__(
        self,
        user: User,
        backend: Backend,
        roots: Roots,
        publications: Publications,
        *,
        lease: float,
        server_id: str,
        worker_id: str,
    ) -> None:
        self.server_id = server_id
        self.user = user
        self.backend = backend
        self.lease = lease
        self.publications = publications
        self.contexts: dict[str, Context] = {}  # the named ones
        self.attachments: dict[str, Attachment] = {}
        self.threads = Threads(user.limits.max_threads)
        self.scheduler = Scheduler(self.threads, user)
        self.dispatcher = Dispatcher(self.threads, user)
        self.has_garbage = False  # something has ended since memory was last given back
        # The kind and the text of the error for a client that comes back to an attachment that was
        # ended without it: by the attachment's id, or by that of an earlier worker.
        self.endings: dict[str, tuple[str, str]] = {}
        self._id_prefix = f"{server_id[:8]}-{worker_id}"
        self._roots = roots
        self._closing: set[str] = set()
        self._restoring: weakref.ref[Context] | None = None

    def holdings(self) -> list[holdings.Holding]:
        """From any thread."""
        attachments = list(self.attachments.values())
        contexts = {*list(self.contexts.values()), *(x.context for x in attachments)}
        if restoring := self._restoring and self._restoring():
            contexts.add(restoring)
        return holdings.find(attachments, contexts)

    def is_closing(self) -> bool:
        """Whether some client has left whose arrays are still to be freed."""
        return bool(self._closing)

    def to_restore(self, name: str) -> Context:
        """A checkpoint can hold more than fits in memory, so what is read of it can be spilled."""
        self._restoring = weakref.ref(context := Context(self.user, self.backend, name))
        return context

    def add(self, context: Context) -> None:
        self.contexts[context.name] = context
        if context.published():
            self.publications.include(context)

    def attach(self, caller: Grant, context_name: str, protocol_version: int) -> Attachment:
        """A context with no name lives only as long as its one attachment."""
        user, limits = self.user, self.user.limits
        limits.check("max_contexts", user.clients + 1, "clients")
        context = self.contexts.get(context_name) or Context(user, self.backend, context_name)
        if context_name and context_name not in self.contexts:
            functions.check_name(context_name)
            limits.check("max_contexts", len(self.contexts) + 1, "named contexts")
            self.add(context)
        attachment_id = self._id_prefix + secrets.token_hex(12)
        self.attachments[attachment_id] = Attachment(
            attachment_id,
            caller,
            protocol_version,
            context,
            self.scheduler,
            self._roots,
            self.publications,
        )
        user.clients += 1
        return self.attachments[attachment_id]

    def find(self, attachment_id: str) -> Attachment:
        if attachment := self.attachments.get(attachment_id):
            attachment.last_used = time.monotonic()
            return attachment
        if issuers := _ATTACHMENT_ID.fullmatch(attachment_id):
            if not self.server_id.startswith(issuers[1]):
                raise AbortedError(RESTARTED)
            if ending := self.endings.get(attachment_id) or self.endings.get(issuers[2]):
                raise errors.of_kind(*ending)
        raise NotFoundError(
            f"unknown attachment {quote(attachment_id)}: it was closed, or its lease ended"
        )

    def detach(self, attachment_id: str) -> Context | None:
        """Returns the context that it has left, if it was in one."""
        attachment = self.attachments.get(attachment_id)
        if attachment is None:
            return None
        self._remove(attachment, NotFoundError("the context was closed"))
        return attachment.context

    def _remove(self, attachment: Attachment, reason: Error) -> None:
        del self.attachments[attachment.id]
        self.has_garbage = True
        self.user.clients -= 1
        self._closing.add(attachment.id)
        attachment.close(reason, then=functools.partial(self._closing.remove, attachment.id))
        if not attachment.context.name:
            self.cancel_jobs(attachment.context)
        _log.info("a client has left", extra={**attachment.context.log_fields, "why": str(reason)})

    def end(self, attachment: Attachment, reason: Error) -> None:
        self.endings[attachment.id] = reason.kind, str(reason)
        if len(self.endings) > MAX_ENDINGS:
            del self.endings[next(iter(self.endings))]
        self._remove(attachment, reason)

    def attached_to(self, context: Context) -> list[Attachment]:
        return [x for x in self.attachments.values() if x.context is context]

    def cancel_jobs(self, context: Context) -> None:
        context.jobs.cancel_all()
        self.scheduler.advance()

    def delete(self, name: str, spared: str = "") -> Context:
        context = self.contexts.pop(name, None)
        if context is None:
            raise NotFoundError(f"no context is named {quote(name)}")
        context.is_deleted = self.has_garbage = True
        self.cancel_jobs(context)
        reason = NotFoundError(f"the context {quote(name)} was deleted")
        self.dispatcher.cancel(context, reason)
        context.clear()
        for attachment in self.attached_to(context):
            if attachment.id != spared:
                self.end(attachment, reason)
        _log.info("a context was deleted", extra=context.log_fields)
        return context

    def revoke(self, sha256: str, reason: Error) -> None:
        """The named contexts stay, for a new token to find."""
        for attachment in list(self.attachments.values()):
            if attachment.caller.sha256 == sha256:
                self.end(attachment, reason)
        for context in self.contexts.values():
            self.cancel_jobs(context)

    def end_leases(self, now: float) -> None:
        for attachment in list(self.attachments.values()):
            grace = 0 if attachment.outgoing is None else _HEARTBEAT_GRACE_SECONDS
            if now - attachment.last_used > self.lease + grace and not attachment.is_awaited:
                reason = NotFoundError(
                    f"the lease ended: this client was away for over {self.lease:g} s, so its "
                    "work was stopped and its unnamed arrays were freed. tt.connect() starts "
                    "again, with the named ones"
                )
                self.end(attachment, reason)

    def close(self) -> None:
        """Some work may still be winding down afterwards."""
        self.scheduler.suspend()
        self.dispatcher.cancel(None, reason := UnavailableError("the server is shutting down"))
        for attachment in list(self.attachments.values()):
            self.end(attachment, reason)
