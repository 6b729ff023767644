"""The server's contexts and attachments. It is used on the event loop only."""

import collections
import os
import re
import secrets
import time

from teletensor_protocol import errors, functions
from teletensor_protocol.errors import AbortedError, Error, NotFoundError, UnavailableError, quote
from teletensor_server.attachment import Attachment
from teletensor_server.context import Context
from teletensor_server.files.roots import Roots
from teletensor_server.memory import Memory
from teletensor_server.workers import Workers

LEASE_SECONDS = 12 * 3600
RESTARTED = (
    "the server has restarted, and this context's arrays are gone. tt.connect() makes a new one, "
    "with the named values of the last checkpoint"
)
_HEARTBEAT_GRACE_SECONDS = 15  # so that even a short lease outlasts the gaps between heartbeats
_MAX_ENDINGS = 10_000
_PREFIX_LENGTH = 8


class Registry:
    def __init__(self, memory: Memory, roots: Roots, lease: float = LEASE_SECONDS) -> None:
        self.server_id = secrets.token_hex(16)
        self.lease = lease
        self.contexts: dict[str, Context] = {}  # the named ones
        self._memory = memory
        self._roots = roots
        self._workers = Workers(max(8, 2 * (os.cpu_count() or 1)))
        self._attachments: dict[str, Attachment] = {}
        # What to tell a client that comes back to an attachment that was ended without it.
        self._endings: collections.OrderedDict[str, Error] = collections.OrderedDict()

    def attach(self, context_name: str) -> Attachment:
        """A context with no name lives only as long as its one attachment."""
        context = Context(context_name)
        if context_name:
            functions.check_name(context_name)
            context = self.contexts.setdefault(context_name, context)
        attachment_id = f"{self.server_id[:_PREFIX_LENGTH]}-{secrets.token_hex(16)}"
        attachment = Attachment(attachment_id, context, self._memory, self._workers, self._roots)
        self._attachments[attachment_id] = attachment
        return attachment

    def find(self, attachment_id: str) -> Attachment:
        attachment = self._attachments.get(attachment_id)
        if attachment is not None:
            attachment.last_used = time.monotonic()
            return attachment
        if attachment_id in self._endings:
            raise errors.translate(self._endings[attachment_id])
        issuer = re.fullmatch(r"([0-9a-f]{8})-[0-9a-f]{32}", attachment_id)
        if issuer and not self.server_id.startswith(issuer[1]):
            raise AbortedError(RESTARTED)
        raise NotFoundError(
            f"unknown attachment {quote(attachment_id)}: it was closed, or its lease ended"
        )

    def detach(self, attachment_id: str) -> None:
        if attachment := self._attachments.pop(attachment_id, None):
            attachment.close(NotFoundError("the context was closed"))

    def _end(self, attachment: Attachment, reason: Error) -> None:
        self._endings[attachment.id] = errors.translate(reason)  # a copy that is never raised
        if len(self._endings) > _MAX_ENDINGS:
            self._endings.popitem(last=False)
        self._attachments.pop(attachment.id).close(reason)

    def delete(self, name: str, caller: str) -> None:
        context = self.contexts.pop(name, None)
        if context is None:
            raise NotFoundError(f"no context is named {quote(name)}")
        context.is_deleted = True
        context.clear()
        for attachment in list(self._attachments.values()):
            if attachment.context is context and attachment.id != caller:
                self._end(attachment, NotFoundError(f"the context {quote(name)} was deleted"))

    def end_leases(self, now: float) -> None:
        for attachment in list(self._attachments.values()):
            grace = 0 if attachment.outgoing is None else _HEARTBEAT_GRACE_SECONDS
            if now - attachment.last_used > self.lease + grace and not attachment.is_busy:
                reason = NotFoundError(
                    f"the lease ended: this client was away for over {self.lease:g} s, so its "
                    "unnamed arrays were freed. tt.connect() starts again, with the named ones"
                )
                self._end(attachment, reason)

    def close(self) -> list[Attachment]:
        """Returns the attachments, some of which may still be winding down."""
        closed = list(self._attachments.values())
        for attachment in closed:
            self._end(attachment, UnavailableError("the server is shutting down"))
        return closed
