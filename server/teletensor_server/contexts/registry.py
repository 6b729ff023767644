"""The server's contexts and attachments. It is used on the event loop only."""

import collections
import logging
import re
import secrets
import time

from teletensor_protocol import errors, functions
from teletensor_protocol.errors import (
    AbortedError,
    Error,
    NotFoundError,
    UnavailableError,
    quote,
)
from teletensor_server.backends.backend import Backend
from teletensor_server.contexts.attachment import Attachment
from teletensor_server.contexts.context import Context
from teletensor_server.contexts.publications import Publications
from teletensor_server.runtime.users import Grant, Users
from teletensor_server.runtime.workers import Workers
from teletensor_server.storage.files.roots import Roots

LEASE_SECONDS = 12 * 3600
RESTARTED = (
    "the server has restarted, and this context's arrays are gone. tt.connect() makes a new one, "
    "with the named values of the last checkpoint"
)
_HEARTBEAT_GRACE_SECONDS = 15  # so that even a short lease outlasts the gaps between heartbeats
_MAX_ENDINGS = 10_000
_PREFIX_LENGTH = 8

_log = logging.getLogger(__name__)


class Registry:
    """Every look-up takes the caller's name. What is another user's does not exist for them."""

    def __init__(
        self, users: Users, backend: Backend, roots: Roots, lease: float = LEASE_SECONDS
    ) -> None:
        self.server_id = secrets.token_hex(16)
        self.users = users
        self.backend = backend
        self.lease = lease
        self.contexts: dict[tuple[str, str], Context] = {}  # the named ones, by owner and name
        self.attachments: dict[str, Attachment] = {}
        self.workers = Workers(users.limits.max_threads)
        self.has_garbage = False  # something has ended since memory was last given back
        self._roots = roots
        self._publications = Publications()
        # What to tell a client that comes back to an attachment that was ended without it.
        self._endings: collections.OrderedDict[tuple[str, str], Error] = collections.OrderedDict()

    def new_context(self, owner: str, name: str) -> Context:
        return Context(self.users[owner], self.backend, name)

    def add(self, context: Context) -> None:
        self.contexts[context.key] = context
        context.user.named_contexts += 1
        if context.published():
            self._publications.include(context)

    def attach(self, caller: Grant, context_name: str, protocol_version: int) -> Attachment:
        """A context with no name lives only as long as its one attachment."""
        user, limits = self.users[caller.user], self.users.limits
        limits.check("max_contexts", user.clients + 1, "clients")
        context = self.contexts.get((user.name, context_name)) or self.new_context(
            user.name, context_name
        )
        if context_name and context.key not in self.contexts:
            functions.check_name(context_name)
            limits.check("max_contexts", user.named_contexts + 1, "named contexts")
            self.add(context)
        attachment_id = f"{self.server_id[:_PREFIX_LENGTH]}-{secrets.token_hex(16)}"
        self.attachments[attachment_id] = Attachment(
            attachment_id,
            caller,
            protocol_version,
            context,
            self.workers,
            self._roots,
            self._publications,
        )
        user.clients += 1
        return self.attachments[attachment_id]

    def _find(self, user: str, attachment_id: str) -> Attachment | None:
        attachment = self.attachments.get(attachment_id)
        return attachment if attachment and attachment.caller.user == user else None

    def find(self, user: str, attachment_id: str) -> Attachment:
        if attachment := self._find(user, attachment_id):
            attachment.last_used = time.monotonic()
            return attachment
        if (user, attachment_id) in self._endings:
            raise errors.translate(self._endings[user, attachment_id])
        issuer = re.fullmatch(r"([0-9a-f]{8})-[0-9a-f]{32}", attachment_id)
        if issuer and not self.server_id.startswith(issuer[1]):
            raise AbortedError(RESTARTED)
        raise NotFoundError(
            f"unknown attachment {quote(attachment_id)}: it was closed, or its lease ended"
        )

    def detach(self, user: str, attachment_id: str) -> Context | None:
        """Returns the context that it has left, if it was in one."""
        attachment = self._find(user, attachment_id)
        if attachment is None:
            return None
        self._remove(attachment, NotFoundError("the context was closed"))
        return attachment.context

    def _remove(self, attachment: Attachment, reason: Error) -> None:
        del self.attachments[attachment.id]
        self.has_garbage = True
        attachment.context.user.clients -= 1
        attachment.close(reason)
        _log.info("a client has left", extra={**attachment.context.log_fields, "why": str(reason)})

    def end(self, attachment: Attachment, reason: Error) -> None:
        # A copy that is never raised.
        self._endings[attachment.caller.user, attachment.id] = errors.translate(reason)
        if len(self._endings) > _MAX_ENDINGS:
            self._endings.popitem(last=False)
        self._remove(attachment, reason)

    def attached_to(self, context: Context) -> list[Attachment]:
        return [x for x in self.attachments.values() if x.context is context]

    def delete(self, user: str, name: str, spared: str = "") -> Context:
        context = self.contexts.pop((user, name), None)
        if context is None:
            raise NotFoundError(f"no context is named {quote(name)}")
        context.user.named_contexts -= 1
        context.is_deleted = self.has_garbage = True
        context.clear()
        for attachment in self.attached_to(context):
            if attachment.id != spared:
                self.end(attachment, NotFoundError(f"the context {quote(name)} was deleted"))
        _log.info("a context was deleted", extra=context.log_fields)
        return context

    def revoke(self, grant: Grant, reason: Error) -> None:
        """The user's named contexts stay, for a new token to find."""
        for attachment in list(self.attachments.values()):
            if attachment.caller.sha256 == grant.sha256:
                self.end(attachment, reason)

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

    def close(self) -> list[Attachment]:
        """Returns the attachments, some of which may still be winding down."""
        closed = list(self.attachments.values())
        for attachment in closed:
            self.end(attachment, UnavailableError("the server is shutting down"))
        return closed
