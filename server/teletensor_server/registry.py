"""The server's contexts and attachments. It is used on the event loop only."""

import collections
import os
import secrets
import time

from teletensor_protocol import functions
from teletensor_protocol.errors import NotFoundError, UnavailableError, quote
from teletensor_server.attachment import Attachment, Context
from teletensor_server.files.roots import Roots
from teletensor_server.memory import Memory
from teletensor_server.workers import Workers

LEASE_SECONDS = 12 * 3600


class Registry:
    def __init__(self, memory_limit: int, roots: Roots) -> None:
        self._roots = roots
        self.server_id = secrets.token_hex(16)
        self._memory = Memory(memory_limit)
        self._workers = Workers(max(8, 2 * (os.cpu_count() or 1)))
        self._named: collections.defaultdict[str, Context] = collections.defaultdict(Context)
        self._attachments: dict[str, Attachment] = {}

    def attach(self, context_name: str) -> Attachment:
        """A context with no name lives only as long as its one attachment."""
        if context_name:
            functions.check_name(context_name)
        context = self._named[context_name] if context_name else Context()
        attachment = Attachment(context, self._memory, self._workers, self._roots)
        self._attachments[attachment.id] = attachment
        return attachment

    def find(self, attachment_id: str) -> Attachment:
        attachment = self._attachments.get(attachment_id)
        if attachment is None:
            raise NotFoundError(
                f"unknown attachment {quote(attachment_id)}: it was closed, its lease ended, "
                "or the server restarted"
            )
        attachment.last_used = time.monotonic()
        return attachment

    def detach(self, attachment_id: str) -> None:
        if attachment := self._attachments.pop(attachment_id, None):
            attachment.close(NotFoundError("the context was closed"))

    def end_leases(self, now: float) -> None:
        for attachment in list(self._attachments.values()):
            if now - attachment.last_used > LEASE_SECONDS and not attachment.is_busy:
                self.detach(attachment.id)

    def close(self) -> None:
        while self._attachments:
            self._attachments.popitem()[1].close(UnavailableError("the server is shutting down"))
