"""The client's half of exactly-once delivery: batches, credit and replay. It does no I/O."""

import collections
import logging
import queue
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from teletensor._transport import BATCH_OPS, patience, progress, tracebacks
from teletensor._transport.failures import Failures
from teletensor._transport.patience import POLL_SECONDS, Outage, Wait
from teletensor._transport.progress import Reading
from teletensor._transport.sites import BodySites, Site
from teletensor._transport.upload_cache import UploadCache
from teletensor_protocol import MAX_MESSAGE_BYTES, errors
from teletensor_protocol.errors import Error, LimitError
from teletensor_protocol.v1 import service_pb2 as pb
from teletensor_protocol.v1.data_pb2 import Literal

_LINGER_SECONDS = 0.002
_HAND_OVER_SECONDS = 0.001
_MAX_LINGER_SECONDS = 0.03
_IDLE_SECONDS = 0.05
# The server can fuse only what is in one batch, and large ops take far longer than these waits.
_PAUSE_SECONDS = 0.004
_BUSY_PAUSE_SECONDS = 0.03
_MAX_FORMULA_SECONDS = 0.1
_FIRST_BATCH_OPS = 128
_STATEMENT_OPS = 64
_BATCH_BYTES = 1 << 20
_FREE_BYTES = 6
_MAX_UNSENT_BATCHES = 16

T = TypeVar("T")

_log = logging.getLogger("teletensor")


class Listener(Protocol):
    """A `Meter`, which is told of all that every link does while it runs."""

    def follow(self, link: Any) -> None: ...

    def note_reply(self, reply: pb.Reply) -> None: ...

    def note_wait(self, seconds: float) -> None: ...


meters_running: list[Listener] = []


class Deferred(Protocol):
    def keep(self) -> bool:
        """Writes the record that it has put off. False if that was done before."""


class Batch:
    """A record joins `code` in one `extend`, after all that it refers to. So Ctrl-C at any
    point leaves a batch that is whole.
    """

    def __init__(self, sequence: int, max_command_bytes: int, max_ops: int) -> None:
        self.sequence = sequence
        self.max_ops = max_ops
        self._max_command_bytes = max_command_bytes
        self.code: list[int] = []
        self.floats: list[float] = []
        self.scalars: list[Literal] = []
        self.commands: list[pb.Command] = []
        self.sites: dict[int, Site] = {}  # by the id of an op's first output
        self.bodies: dict[int, list[BodySites]] = {}  # likewise, of the functions that it calls
        self.reads: list[int] = []
        self.checks: list[int] = []  # ops whose callers wait to learn whether they fail
        self.excused: list[int] = []
        self.takes_dropped = False  # whether a wait will raise a failure that no handle holds
        self.can_fail = False  # other than for want of memory
        self.namings: list[int] = []  # commands that nobody waits for, but whose failure matters
        self.on_failure: dict[int, Callable[[], None]] = {}  # by a command's index
        self.meters = meters_running[:]
        self.op_count = 0
        self.last_large = 0  # what `op_count` was after the last op with a large result
        self.last_store = 0  # and after the last update
        self._was_asked_to_end = False
        self._held_since = self._grew_at = 0.0
        self._seen_count = 0
        self.nbytes = 0
        self.serialized = b""
        self.reply: pb.Reply | None = None
        self.pending = threading.Lock()  # released with the reply; cheaper than an Event
        self.pending.acquire()

    def is_full(self) -> bool:
        if self.last_large:  # its formulas are worth more than an early start
            self.max_ops = BATCH_OPS
        most = 2 * BATCH_OPS if self.last_large == self.op_count else self.max_ops
        if self._is_mid_statement():
            most += _STATEMENT_OPS
        return self.op_count >= most or self.nbytes >= _BATCH_BYTES

    def _is_mid_statement(self) -> bool:
        """A loop's statement that is cut in two is a new pattern, which runs unfused."""
        return 0 < self.last_store < self.op_count

    def may_end_mid_formula(self, *, is_server_busy: bool) -> bool:
        """A pause counts from when the sender saw it begin, since the whole process can stall."""
        if not self.last_large:
            if self._was_asked_to_end or not self._is_mid_statement():
                return False
            self._was_asked_to_end, self.max_ops = True, self.op_count
            return True
        now = time.monotonic()
        self._held_since = self._held_since or now
        if self._seen_count != self.op_count:
            self._seen_count, self._grew_at = self.op_count, now
        pause = _BUSY_PAUSE_SECONDS if is_server_busy else _PAUSE_SECONDS
        return now - self._grew_at < pause and now - self._held_since < _MAX_FORMULA_SECONDS

    def await_reply(self) -> bool:
        if self.reply is None:
            self.pending.acquire(timeout=POLL_SECONDS)
        return self.reply is not None

    def add_command(self, command: pb.Command) -> int:
        nbytes = command.ByteSize()
        if nbytes > self._max_command_bytes:
            raise LimitError(
                f"a function or attribute takes at most {self._max_command_bytes:,} bytes (half of "
                f"the server's --max-message-size), not {nbytes:,}: pass large arrays as inputs"
            )
        index = len(self.commands)
        self.commands.append(command)
        if command.HasField("set_name"):
            self.namings.append(index)
        self.op_count += 1
        self.nbytes += nbytes
        self.code.extend((0, index))
        return index

    def serialize(self, acknowledged: int) -> None:
        message = pb.ClientMessage()
        message.acknowledged = acknowledged
        batch = message.batch
        batch.sequence, batch.op_count = self.sequence, self.op_count
        batch.code.extend(self.code)
        if self.floats:
            batch.floats.extend(self.floats)
        batch.reads.extend(self.reads)
        batch.takes_dropped = self.takes_dropped
        if self.checks or self.excused:
            batch.checks.extend(self.checks)
            batch.excused.extend(self.excused)
        if self.meters:
            batch.is_timed = True
        if self.scalars or self.commands:
            batch.scalars.extend(self.scalars)
            batch.commands.extend(self.commands)
        self.serialized = message.SerializeToString()
        self.nbytes = max(self.nbytes, len(self.serialized))
        self.code, self.floats, self.scalars, self.commands = [], [], [], []


class Outbox:
    """Users' threads fill batches, a sender takes them, and a reader settles them."""

    def __init__(self, credit: pb.Credit, max_message_bytes: int = MAX_MESSAGE_BYTES) -> None:
        self.grant(credit)
        self._max_message_bytes = max_message_bytes
        self._max_frees = self._max_message_bytes // 64  # at a time, so that a batch always fits
        self.lock = threading.RLock()
        # Finalizers append to these two, and do nothing else.
        self.dropped: list[int] = []
        self.retired_functions: list[str] = []
        self.deferred: list[weakref.ref[Deferred]] = []  # any thread may append to it
        self._newest_deferred: object = None  # as the sender last saw it, and since when
        self._deferred_at = 0.0
        self.error: Error | None = None
        self.outage: Outage | None = None
        self.patience = patience.default()
        self.replied = self.acknowledged = self.cancelled_through = 0
        self.newest_id = 0  # on the server, as of the last heartbeat
        self.wants_news = False  # of that, for a progress bar
        self.lasting = 0  # the last batch whose effects outlive the attachment
        self.wake: queue.SimpleQueue[None] = queue.SimpleQueue()  # for the sender
        self.sender_is_dozing = True
        self._room = threading.Condition(self.lock)
        self.open: Batch | None = None  # if there is one, it is the last of `_unsent`
        self._unsent: collections.deque[Batch] = collections.deque()
        self._unreplied: collections.deque[Batch] = collections.deque()
        self._ops_in_flight = self._bytes_in_flight = 0
        self.keeps_batch = False
        self.failures = Failures()
        self.uploads = UploadCache()
        self._ops_since_wait = 2 * BATCH_OPS

    # ---- For users' threads

    def locked(self, work: Callable[..., T], *args: Any) -> T:
        """Not `with`: on Python 3.14, Ctrl-C can land after it has the lock and before it would
        give it back, and nothing would be sent again.
        """
        try:
            self.lock.acquire()
            return work(*args)
        finally:
            try:  # noqa: SIM105 (Ctrl-C could land in `suppress` too)
                self.lock.release()
            except RuntimeError:  # interrupted while waiting for the lock
                pass

    def batch(self) -> Batch:
        """The batch to add to, with the frees so far. The caller holds the lock."""
        batch = self.open
        if batch is None:
            batch = self._wait_for_batch()
        elif batch.op_count >= batch.max_ops or batch.nbytes >= _BATCH_BYTES:  # noqa: SIM102
            if batch.is_full() and not self.keeps_batch:
                self.add_frees()  # they tell the server which results it need not keep
                self._ops_since_wait += batch.op_count
                self._hand_over()
                batch = self._wait_for_batch()
        if self.dropped:
            self.add_frees()
        return batch

    def _hand_over(self) -> None:
        """Lets the sender run. It needs the GIL three times for a batch, and a thread that is
        issuing ops gives that up only every 5 ms, so the server would get its work late.
        """
        self.send_now()
        if self.outage is None:
            self._room.wait_for(
                lambda: not (self._unsent and self._has_credit()), _HAND_OVER_SECONDS
            )

    def in_one_batch(self, work: Callable[[], T]) -> T:
        """The caller holds the lock. Any wait for room, which gives it up, comes before `work`."""
        self.batch()
        was_kept = self.keeps_batch
        try:
            self.keeps_batch = True
            result = work()
        finally:
            self.keeps_batch = was_kept
        self.add_frees()  # tells the server that it may reuse the buffers of replaced values
        return result

    def _wait_for_batch(self) -> Batch:
        self.raise_if_failed()
        if self.open is not None or self.sender_is_dozing:
            self.send_now()
        if len(self._unsent) >= _MAX_UNSENT_BATCHES:
            self._wait_for_room(lambda: len(self._unsent) < _MAX_UNSENT_BATCHES)
        return self._start_batch()

    def _wait_for_room(self, has_room: Callable[[], bool]) -> None:
        if not has_room():
            self.wait_until(lambda: self._room.wait_for(has_room, POLL_SECONDS))
        self.raise_if_failed()

    @property
    def last_sequence(self) -> int:
        """The caller holds the lock."""
        return self.replied + len(self._unreplied) + len(self._unsent)

    def _start_batch(self) -> Batch:
        # A wait leaves the server idle, so the next batches are short.
        max_ops = min(max(self._ops_since_wait // 2, _FIRST_BATCH_OPS), BATCH_OPS)
        batch = Batch(self.last_sequence + 1, self._max_message_bytes // 2, max_ops)
        self.open = None
        self._unsent.append(batch)
        self.open = batch
        while self.retired_functions:
            name = self.retired_functions.pop()
            batch.add_command(pb.Command(remove_function=pb.FunctionRequest(name=name)))
        return batch

    def add_frees(self) -> None:
        """Puts the frees right behind the last record, in the same batch."""
        if self.open is not None:
            frees = self.dropped[: self._max_frees]
            self.open.code += frees
            self.open.nbytes += _FREE_BYTES * len(frees)
            del self.dropped[: len(frees)]  # last, since a free that is sent twice does no harm

    def keep_deferred(self, spared: Deferred | None = None) -> bool:
        """Says whether any was still alive, and so wrote a record. The caller holds the lock."""
        waiting, has_written = self.deferred[:], False
        for reference in waiting:
            if (x := reference()) is None:
                pass
            elif x is spared:
                self.deferred.append(reference)
            elif x.keep():
                has_written = True
        del self.deferred[: len(waiting)]
        return has_written

    def send_now(self) -> None:
        self.open = None
        self.wake.put(None)

    def end_batch(self) -> Batch | None:
        """Sends what is queued, and gives the last unanswered batch. The caller holds the lock."""
        self.send_now()
        return next(reversed(self._unsent or self._unreplied), None)

    def hurry_frees(self) -> None:
        """Sends them now, unless that would mean waiting."""
        if self.dropped and self.error is None and self.lock.acquire(timeout=_LINGER_SECONDS):
            try:
                if len(self._unsent) < _MAX_UNSENT_BATCHES:
                    self.batch()
                    self.send_now()
            finally:
                self.lock.release()

    def wait_until(
        self, is_done: Callable[[], object], measure: Callable[[], Reading | None] | None = None
    ) -> None:
        """Every wait is this one. `is_done` blocks for a moment, and `measure` is a transfer's."""
        began = time.monotonic()
        try:
            if not is_done():
                self._wait_longer(is_done, measure, began)
        except KeyboardInterrupt as interrupt:
            self.cancel()
            tracebacks.shorten_in_ipython(interrupt)
            raise
        finally:
            for meter in meters_running:
                meter.note_wait(time.monotonic() - began)

    def _wait_longer(
        self,
        is_done: Callable[[], object],
        measure: Callable[[], Reading | None] | None,
        began: float,
    ) -> None:
        wait = Wait(self.patience, began)
        queued = self.locked(lambda: [*self._unreplied, *self._unsent])
        total = sum(len(batch.sites) for batch in queued) or 1
        with progress.reporter(began) as reporter:
            while True:
                self.raise_if_failed()
                wait.check(self.outage, reporter)
                self.wants_news = reporter.is_shown
                done = self._count_done(queued)
                reading = measure and measure()
                reporter.show(reading or Reading("waiting for the server", done, total, "op"))
                if is_done():
                    patience.check_awaiter()  # a bar must not reach its end for nobody
                    return

    def _count_done(self, batches: list[Batch]) -> int:
        running = next((x for x in batches if x.reply is None), None)
        begun = sum(i <= self.newest_id for i in list(running.sites)) if running else 0
        return begun + sum(len(x.sites) for x in batches if x.reply is not None)

    def cancel(self) -> None:
        self.locked(self._cancel)

    def _cancel(self) -> None:
        self.send_now()  # the next op starts a batch that is not cancelled
        self.cancelled_through = self.last_sequence
        self.uploads.clear()

    def wait_for_reply(self, batch: Batch) -> pb.Reply:
        self._ops_since_wait = 0
        self.wait_until(batch.await_reply)
        assert batch.reply is not None
        return batch.reply

    def wait_for_lasting(self) -> None:
        """The caller holds the lock."""
        self.send_now()
        self._wait_for_room(lambda: self.replied >= self.lasting)

    def wait_for_credit(self) -> None:
        """Holds back a large upload while earlier ones are still waiting to be used.

        The caller holds the lock.
        """

        def has_room() -> bool:
            return self._bytes_in_flight + sum(b.nbytes for b in self._unsent) < self._credit_bytes

        self._wait_for_room(has_room)

    def raise_if_failed(self) -> None:
        if self.error is not None:
            raise errors.translate(self.error)

    def error_for(self, failure: pb.Failure) -> Error:
        return self.failures.take(failure)

    def raise_dropped(self, reply: pb.Reply) -> None:
        if reply.HasField("dropped"):
            raise self.error_for(reply.dropped)

    def last_fallible(self) -> Batch | None:
        """Sends what is queued, and gives the last unanswered batch with an op that can fail."""
        self.send_now()
        return next((x for x in reversed([*self._unreplied, *self._unsent]) if x.can_fail), None)

    # ---- For the sender and the reader, which Ctrl-C never interrupts

    def take(self, after: int, *, flush: bool) -> Batch | None:
        """The next batch for a connection that has sent those up to `after`.

        `flush` says that the open batch has waited long enough.
        """
        with self.lock:
            position = max(after - self.replied, 0)
            if position < len(self._unreplied):
                return self._unreplied[position]
            if self.error is not None or not self._has_credit():
                return None
            if flush and not self._unsent and self.deferred and self._is_idle():
                self.keep_deferred()
            if flush and not self._unsent and (self.dropped or self.retired_functions):
                self._start_batch()
            if not self._unsent or (self._unsent[0] is self.open and not flush):
                return None
            if self._unsent[0] is self.open:
                if self.open.may_end_mid_formula(is_server_busy=bool(self._unreplied)):
                    return None
                self.add_frees()
                self.open = None
            batch = self._unsent.popleft()
            self._unreplied.append(batch)
            while self.failures.excused:
                batch.excused.append(self.failures.excused.pop())
            batch.serialize(self.replied)
            self.acknowledged = self.replied
            self._ops_in_flight += batch.op_count
            self._bytes_in_flight += batch.nbytes
            self._room.notify_all()
            return batch

    def _is_idle(self) -> bool:
        """An element that is copied between its read and its use can cost a loop a wait."""
        now = time.monotonic()
        if self._newest_deferred is not self.deferred[-1]:
            self._newest_deferred, self._deferred_at = self.deferred[-1], now
        return now - self._deferred_at > _IDLE_SECONDS

    def grant(self, credit: pb.Credit) -> None:
        self._credit_ops, self._credit_bytes = credit.ops, credit.bytes

    def _has_credit(self) -> bool:
        return self._ops_in_flight < self._credit_ops and self._bytes_in_flight < self._credit_bytes

    def linger(self) -> float:
        """How long an op waits for company. Small batches only distract a server that is behind."""
        return min(_LINGER_SECONDS * max(len(self._unreplied) / 2, 1), _MAX_LINGER_SECONDS)

    def has_leftovers(self) -> bool:
        """Whether there are records to write that no op has asked for."""
        return bool(self.dropped or self.retired_functions or self.deferred)

    def may_doze(self) -> bool:
        """Whether the sender can sleep, until an op, a reply or the watchdog wakes it."""
        with self.lock:
            has_work = self._unsent or self.has_leftovers()
            self.sender_is_dozing = not (has_work and self._has_credit())
            return self.sender_is_dozing

    def acknowledge(self, reply: pb.Reply) -> bool:
        """Returns False if the reply is not the next one, as after a reconnection."""
        with self.lock:
            if reply.sequence != self.replied + 1 or not self._unreplied:
                return False
            had_credit = self._has_credit()
            batch = self._unreplied.popleft()
            self.replied += 1
            self._ops_in_flight -= batch.op_count
            self._bytes_in_flight -= batch.nbytes
            if reply.failed or reply.HasField("unseen"):
                self.failures.note(reply, batch.sites, batch.bodies)
                self.uploads.clear()  # one of them may be what failed
            self.uploads.note_spare(reply.spare_bytes)
            for index in batch.namings:
                if index in reply.results:
                    _log.warning("teletensor: %s", self.error_for(reply.results[index].failure))
            for index, undo in batch.on_failure.items():
                if index in reply.results:
                    undo()
            for meter in batch.meters:
                meter.note_reply(reply)
            batch.reply = reply
            if not had_credit:
                self.wake.put(None)
            if not had_credit or self._unsent or self.replied == self.lasting:
                self._room.notify_all()
        batch.pending.release()
        return True

    def fail(self, error: Error) -> bool:
        """Ends the attachment for good. Returns False if it had already ended."""
        with self.lock:
            if self.error is not None:
                return False
            self.error = error
            self.uploads.clear()
            for batch in (*self._unreplied, *self._unsent):
                batch.pending.release()
            self._unreplied.clear()
            self._unsent.clear()
            self._room.notify_all()
            self.send_now()
            return True

    def disown(self, error: Error) -> None:
        """For a forked child, where the lock may belong to a thread that no longer exists."""
        self.lock = threading.RLock()
        self._room = threading.Condition(self.lock)
        self.open, self.lasting = None, 0
        self.error = error
