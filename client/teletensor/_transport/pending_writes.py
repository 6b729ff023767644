"""What has to reach the server before a client leaves: names, and the ends of unclosed files."""

import collections
import contextlib
import logging
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from teletensor._transport.outbox import Batch, Outbox
from teletensor_protocol.errors import AuthenticationError, CancelledError, Error, NotFoundError
from teletensor_protocol.v1 import service_pb2 as pb
from teletensor_protocol.v1.files_pb2 import FileRequest

_BRIEF_PATIENCE = 1.0  # seconds

_log = logging.getLogger("teletensor")


class PendingWrites:
    def __init__(self, outbox: Outbox) -> None:
        self.writers: weakref.WeakSet[Any] = weakref.WeakSet()  # each has `_leave_last_call`
        # The last calls of files that were never closed. Finalizers only append.
        self.last_calls: collections.deque[FileRequest] = collections.deque()
        self._outbox = outbox
        self._last_naming = 0  # the last batch that changes what a name holds
        self._last_checkpoint = 0  # and the last whose checkpoint has been answered
        self.request_checkpoint: Callable[[], None] | None = None  # if the server keeps them
        self._last_writes: collections.deque[tuple[Batch, int]] = collections.deque(maxlen=64)

    def note_naming(self) -> None:
        """The caller holds the outbox's lock."""
        self._outbox.lasting = self._last_naming = self._outbox.last_sequence

    def forget_names(self) -> None:
        self._outbox.lasting = self._last_naming = 0

    @contextlib.contextmanager
    def checkpointing(self, sequence: int) -> Iterator[None]:
        """A failure that the caller has seen is not raised again when the context closes."""
        try:
            yield
        except Error as error:
            if not isinstance(error, ConnectionError | CancelledError):
                self._last_checkpoint = sequence
            raise
        self._last_checkpoint = sequence

    def send_last_calls(self) -> None:
        while self.last_calls:
            self._outbox.locked(self._queue_last_call)

    def _queue_last_call(self) -> None:
        batch = self._outbox.batch()
        if self.last_calls:  # another thread may have taken it
            request = self.last_calls.popleft()
            index = batch.add_command(pb.Command(file=request))
            if request.HasField("write"):
                self._outbox.lasting = batch.sequence
                self._last_writes.append((batch, index))

    def advance(self) -> bool:
        """For the link's own threads, which must not wait for room. Says whether any are left."""
        outbox = self._outbox
        with outbox.lock:
            if self.last_calls and outbox.replied == outbox.last_sequence:
                self._queue_last_call()
            return bool(self.last_calls) or outbox.replied < outbox.lasting

    def flush(self, patience: float, *, may_raise: bool = False) -> None:
        """Waits for them, and then until the names are on disk. Logs what may be lost."""
        outbox = self._outbox
        if outbox.error is not None:
            return
        has_names = outbox.replied < self._last_naming
        outbox.patience = patience if has_names else min(patience, _BRIEF_PATIENCE)
        try:
            for writer in list(self.writers):
                writer._leave_last_call()
            self.send_last_calls()
            if outbox.replied < outbox.lasting:
                outbox.locked(outbox.wait_for_lasting)
        except Error as error:
            reason = outbox.outage.reason if outbox.outage else error
            what = "changes to names" if has_names else "writes to files"
            _log.warning("teletensor: the last %s may be lost: %s", what, reason)
        for batch, index in list(self._last_writes):
            if batch.reply is not None and batch.reply.results[index].HasField("failure"):
                message = batch.reply.results[index].failure.message
                _log.warning("teletensor: a file that was never closed is incomplete: %s", message)
        if outbox.replied >= self._last_naming:
            self._save_names(may_raise)

    def _save_names(self, may_raise: bool) -> None:
        """A server that cannot be reached has the names, and saves them by itself if it lives."""
        if self.request_checkpoint is None or self._last_naming <= self._last_checkpoint:
            return
        try:
            with self.checkpointing(self._last_naming):
                self.request_checkpoint()
        except NotFoundError:
            pass  # the context was deleted
        except Error as error:
            if may_raise and not isinstance(error, ConnectionError | AuthenticationError):
                raise
            _log.warning("teletensor: the last changes to names may not be on disk: %s", error)
